FROM python:3.11-slim AS build
RUN python -m venv /opt/storysofar
COPY . /source
RUN /opt/storysofar/bin/pip install --no-cache-dir "/source[postgres]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home storysofar && install -d -m 700 -o storysofar /data
COPY --from=build /opt/storysofar /opt/storysofar
ENV PATH=/opt/storysofar/bin:$PATH PYTHONUNBUFFERED=1 STORYSOFAR_HOME=/data
USER 10001
WORKDIR /home/storysofar
VOLUME /data
EXPOSE 5800
# Listening beyond loopback needs STORYSOFAR_ACCESS_KEY.
CMD ["storysofar", "up", "--host", "0.0.0.0"]

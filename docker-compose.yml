# Copy .env.example to .env, fill it in, and run `docker compose up`. Add workers with `--scale worker=3`.
name: storysofar

x-redis-url: &redis-url redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-image: &image
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-app: &app
  <<: *image
  env_file:
    - path: .env
      required: false
  environment:
    DATABASE_URL: postgresql://storysofar:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/storysofar
    DEEPSEEK_API_KEY: ${DEEPSEEK_API_KEY:?set it in .env}
    REDIS_URL: *redis-url
    STORYSOFAR_ACCESS_KEY: ${STORYSOFAR_ACCESS_KEY:?set it in .env}
    STORYSOFAR_FLOWER_URL: http://127.0.0.1:5555
    STORYSOFAR_HOME: /data
  volumes: ["data:/data"]
  # Open streams get 30 seconds to end.
  stop_grace_period: 35s
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-check: &check
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 30s

services:
  migrate:
    <<: *app
    command: [storysofar, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  web:
    <<: *app
    command: [storysofar, web, --host, 0.0.0.0, --port, "5800", --processes, "2"]
    ports: ["5800:5800"]
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:5800/healthz')"]

  worker:
    <<: *app
    command: [storysofar, worker, --pulse, /tmp/pulse]
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import os, time; assert time.time() - os.path.getmtime('/tmp/pulse') < 30"]

  flower:
    <<: *image
    command: [storysofar, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      REDIS_URL: *redis-url
      STORYSOFAR_FLOWER_PASSWORD: ${STORYSOFAR_FLOWER_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5555:5555"]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:5555/healthcheck')"]

  # Jobs are rows in PostgreSQL, so Redis holds nothing that needs a disk.
  redis:
    image: redis:7-alpine
    user: redis
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      <<: *check
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  postgres:
    image: postgres:17-alpine
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: storysofar
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *check
      # Over TCP, because the server that sets up a new volume answers only on its socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, storysofar]

volumes:
  data:
  postgres:

"""Starts the provider and the three proxies, each as its users would."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from tests.servers import STORYSOFAR, Postgres, Redis, free_port, wait_until

ROOT = Path(__file__).parents[2]
KEY = "sk-benchmark"
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
# LiteLLM tries an import on every request. With no bytecode it compiles that module each time, and is a third slower.
NOT_INHERITED = ("STORYSOFAR_", "DEEPSEEK_", "DATABASE_", "REDIS_", "PYTHONDONTWRITEBYTECODE")

MODELS = {"chat": "deepseek-flash", "messages": "claude-sonnet-4-5", "responses": "gpt-5"}


@dataclass
class Contender:
    port: int
    process: psutil.Process
    folder: Path
    environment: dict[str, str]

    @property
    def is_product(self) -> bool:
        return "DEEPSEEK_API_KEY" in self.environment

    def connect(self) -> AbstractContextManager[http.client.HTTPConnection]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.connect()
        return closing(connection)

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def megabytes(self) -> float:
        return sum(each.memory_full_info().pss for each in self.family()) / 2**20

    def settle(self) -> None:
        def idle() -> bool:
            time.sleep(0.02)
            with self.connect() as connection:
                return json.loads(ask(connection, "GET", "/healthz")[0])["jobs_pending"] == 0

        wait_until(idle, seconds=600)

    def command(self, *arguments: object) -> None:
        command = [*STORYSOFAR, *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)


def ask(
    connection: http.client.HTTPConnection, method: str, path: str, body: bytes | None = None, dialog: str = ""
) -> tuple[bytes, dict[str, str]]:
    connection.request(method, path, body, HEADERS | ({"X-Storysofar-Dialog": dialog} if dialog else {}))
    response = connection.getresponse()
    data = response.read()
    if response.status >= 300:
        raise RuntimeError(f"{path} answered {response.status}: {data[:300]!r}")
    return data, dict(response.headers)


@contextmanager
def _running(command: list[object], port: int, **variables: str) -> Iterator[Contender]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
    with TemporaryDirectory() as folder, (Path(folder) / "log").open("wb") as log:
        environment = inherited | {"PYTHONPATH": str(ROOT), "STORYSOFAR_HOME": f"{folder}/data", **variables}
        process = subprocess.Popen(
            list(map(str, command)), env=environment, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        contender = Contender(port, psutil.Process(process.pid), Path(folder), environment)
        try:
            wait_until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, 180, [OSError])
            yield contender
        finally:
            for each in contender.family():
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


def provider(data: Path) -> AbstractContextManager[Contender]:
    return _running([sys.executable, "-m", "benchmarks.speed.provider", port := free_port(), data.resolve()], port)


@contextmanager
def product(base: str, postgres: bool = False) -> Iterator[Contender]:
    with ExitStack() as stack:
        variables = {"DEEPSEEK_API_BASE": base, "DEEPSEEK_API_KEY": KEY}
        if postgres:
            database, redis = Postgres(durable=True), Redis()
            database.start()
            stack.callback(database.remove)
            redis.start()
            stack.callback(redis.stop)
            variables |= {"DATABASE_URL": database.new_database(), "REDIS_URL": redis.url}
        running = stack.enter_context(_running([*STORYSOFAR, "up", "--port", port := free_port()], port, **variables))
        wait_until(lambda: b"is ready" in (running.folder / "log").read_bytes())
        yield running


def relay(base: str) -> AbstractContextManager[Contender]:
    options = ["--threads=16", "--keep-alive=600", f"--bind=127.0.0.1:{(port := free_port())}"]
    return _running(
        [sys.executable, "-m", "gunicorn", *options, "benchmarks.speed.relay:app"], port, DEEPSEEK_API_BASE=base
    )


@contextmanager
def litellm(base: str, program: str) -> Iterator[Contender]:
    """Each model is at a provider that speaks its protocol, so that nothing is translated."""
    models = []
    for protocol, name in MODELS.items():
        maker, address = ("anthropic", base.removesuffix("/v1")) if protocol == "messages" else ("openai", base)
        route = {"model": f"{maker}/{name}", "api_base": address, "api_key": KEY}
        models.append({"model_name": name, "litellm_params": route})
    config = {"model_list": models, "general_settings": {"master_key": KEY}}
    with TemporaryDirectory() as folder:
        (file := Path(folder) / "config.yaml").write_text(json.dumps(config))
        command = [program, "--config", file, "--host", "127.0.0.1", "--port", port := free_port()]
        with _running(command, port, LITELLM_LOCAL_MODEL_COST_MAP="True", PYTHONPATH="") as running:
            yield running

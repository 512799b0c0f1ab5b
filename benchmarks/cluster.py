"""Real web and worker processes on their own PostgreSQL and Redis, all on loopback."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import requests

from storysofar.config.settings import Settings, variable_name
from storysofar.demo.provider import StandIn
from storysofar.launch.service import Service
from storysofar.store.migrate import migrate
from tests.servers import Command, Postgres, Redis, free_port, wait_until


@dataclass
class Cluster:
    service: Service  # for adding keys, and for looking into the store
    postgres: Postgres
    redis: Redis
    urls: list[str]
    webs: list[Command]
    workers: list[Command]

    def wait_until_served(self) -> None:
        for url in self.urls:
            wait_until(lambda url=url: _health(url)["status"] == "ok", 180, ignoring=[requests.RequestException])

    def settle(self) -> None:
        wait_until(lambda: not any(_health(url)["jobs_pending"] for url in self.urls), seconds=120)

    def postgres_processes(self) -> list[psutil.Process]:
        with self.service.database.read() as connection:
            server = psutil.Process(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()).parent()
        return [server, *server.children()]


@contextmanager
def cluster(provider: StandIn, webs: int, workers: int, **own: object) -> Iterator[Cluster]:
    if not (Postgres.initdb and Redis.program):
        raise SystemExit("Install PostgreSQL and Redis first (Debian: postgresql redis-server).")
    with ExitStack() as stack:
        folder, postgres, redis = Path(stack.enter_context(TemporaryDirectory())), Postgres(), Redis()
        postgres.start()
        stack.callback(postgres.remove)
        redis.start()
        stack.callback(redis.stop)
        own |= {"api_base": provider.url, "api_key": provider.key, "home": folder, "access_key": "benchmark-owner"}
        own |= {"database_url": postgres.new_database(), "redis_url": redis.url}
        service = Service(Settings(**own))
        stack.callback(service.database.close)
        migrate(service.settings)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("STORYSOFAR_")}
        environment |= {variable_name(name): str(value) for name, value in own.items()}
        ports = [free_port() for _ in range(webs)]
        commands = [Command(["web", "--port", port], folder, environment) for port in ports]
        commands += [Command(["worker"], folder, environment) for _ in range(workers)]
        for command in commands:
            stack.callback(command.start().kill)
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        running = Cluster(service, postgres, redis, urls, commands[:webs], commands[webs:])
        running.wait_until_served()
        yield running


def _health(url: str) -> dict[str, object]:
    return requests.get(f"{url}/healthz", timeout=30).json()

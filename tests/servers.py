"""Real servers for the tests, each on a free loopback port: Redis, PostgreSQL and the product itself."""

import atexit
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import redis
import requests

STORYSOFAR = [sys.executable, "-P", "-m", "storysofar"]


# Below the ports that the system hands out by itself, which any connection may take at any moment.
PORTS = range(20_000, 32_000)


def free_port():
    """No other test gets it while this process lives, for it holds the UDP port of the same number."""
    while True:
        port, claim = random.SystemRandom().choice(PORTS), socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            atexit.register(claim.close)
            return port


def wait_until(condition, seconds=60, ignoring=()):
    """Returns the condition's first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(*ignoring):
            if value := condition():
                return value
        time.sleep(0.02)
    raise TimeoutError(f"still waiting for {condition}")


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Redis:
    program = shutil.which("redis-server")
    password = "redis-test-password"

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"

    def start(self):
        """Starts empty, as after a crash."""
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--requirepass", self.password]
        self.process = subprocess.Popen([self.program, *options], stdout=subprocess.DEVNULL)
        with redis.Redis.from_url(self.url, retry=None) as client:
            wait_until(client.ping, ignoring=[redis.ConnectionError])

    def stop(self):
        self.process.kill()
        self.process.wait()


class Postgres:
    # Debian keeps the server's programs off the PATH.
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)

    def __init__(self, durable=False):
        self.port, self._fsync = free_port(), "on" if durable else "off"
        self._folder = Path(tempfile.mkdtemp(prefix="storysofar-postgres-"))
        self._account, self._shared = {}, None
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._account = {"user": "nobody"}
        options = ["-U", "storysofar", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self._run("initdb", *options)

    def _run(self, program, *arguments):
        command = [Path(self.initdb).with_name(program), "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self._folder, **self._account)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c max_connections=300"
        options += f" -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "-l", self._folder / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        """Returns the URL of an empty database."""
        server, name = f"postgresql://storysofar:postgres-test-password@127.0.0.1:{self.port}", f"t{uuid.uuid4().hex}"
        self._execute(f"{server}/postgres", f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    @contextmanager
    def new_schema(self):
        """Yields a URL that sees only an empty schema. A database has hundreds of files to copy, and to delete."""
        self._shared, name = self._shared or self.new_database(), f"t{uuid.uuid4().hex}"
        self._execute(self._shared, f"CREATE SCHEMA {name}")
        yield f"{self._shared}?options=-csearch_path%3D{name}"
        # Before its files reach the disk. If the test has left it locked, it goes with the server.
        with suppress(psycopg.OperationalError):
            self._execute(self._shared, f"SET lock_timeout = 100; DROP SCHEMA {name} CASCADE")

    def _execute(self, url, statement):
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(statement)


class Command:
    """One `storysofar` command, running in `folder` with its output in a file."""

    def __init__(self, arguments, folder, environment):
        self.arguments, self.folder, self.environment = [str(each) for each in arguments], folder, environment
        self.log = folder / f"{self.arguments[0]}-{uuid.uuid4().hex[:6]}.log"

    def start(self):
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*STORYSOFAR, *self.arguments],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    @property
    def output(self):
        return self.log.read_text(self.environment.get("PYTHONIOENCODING", "utf-8"), errors="replace")

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output

    def family(self):
        """The process and all that it started."""
        if self.process.poll() is not None:
            return []
        process = psutil.Process(self.process.pid)
        return [process, *process.children(recursive=True)]

    def kill(self):
        """A power cut."""
        family = self.family()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(is_running, family)))


class Up(Command):
    """`storysofar up`. After `kill()`, `start()` brings it back on the same data and port."""

    def __init__(self, arguments, folder, environment):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.home = Path(environment["STORYSOFAR_HOME"])
        super().__init__(["up", "--port", self.port, "--flower-port", 0, *arguments], folder, environment)

    def start(self):
        super().start()
        self.wait_for("storysofar is ready")
        return self

    def call(self, method, path, **options):
        """A request with the owner's key, if there is one."""
        key = self.environment.get("STORYSOFAR_ACCESS_KEY")
        headers = {**({"Authorization": f"Bearer {key}"} if key else {}), **options.pop("headers", {})}
        return requests.request(method, self.url + path, headers=headers, timeout=60, **options)

    def chat(self, message, dialog_id="test", **fields):
        response = self.call("POST", "/chat", json={"dialog_id": dialog_id, "message": message, **fields})
        assert response.status_code == 200, response.text
        return response.json()

    def settle(self):
        """Waits until no job is due or running."""
        wait_until(lambda: self.call("GET", "/healthz").json()["jobs_pending"] == 0)

    @property
    def flower(self):
        url, password = re.search(r"Flower +(\S+) +\(login: admin / (.+)\)", self.output).groups()
        return Flower(url, self.environment.get("STORYSOFAR_FLOWER_PASSWORD", password))


class Flower:
    def __init__(self, url, password):
        self.url, self.login = url, ("admin", password)

    def get(self, path):
        return requests.get(self.url + path, auth=self.login, timeout=60)

    def workers(self):
        """Those that Flower has heard from. Before there is one, it may miss a task."""
        return self.get("/workers?json=1").json()["data"]

    def tasks(self, state=None):
        return [task for task in self.get("/api/tasks").json().values() if state in (None, task["state"])]

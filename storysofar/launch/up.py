"""`storysofar up`: the web process, a worker and Flower on one machine."""

import os
import secrets
import shutil
import signal
import subprocess
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from filelock import FileLock, Timeout

from storysofar.broker.publishing import broker_folder, check_redis_url
from storysofar.config.logs import configure_logging
from storysofar.config.settings import Settings, load_settings
from storysofar.errors import Conflict, Unavailable
from storysofar.launch import lan, welcome
from storysofar.launch.address import local_url, require_free
from storysofar.launch.child import SUPERVISOR_PID
from storysofar.launch.heap import give_memory_back
from storysofar.launch.processes import command, require_key_beyond_loopback, run_step
from storysofar.launch.supervisor import Child, Supervisor


@dataclass(frozen=True)
class Start:
    host: str
    port: int
    server: str
    flower_port: int
    lan: bool = False
    open_browser: bool = False


def up(start: Start, when_ready: Callable[[str, str | None], None] | None = None) -> None:
    """Serves until it is told to stop. `when_ready` gets the app's URL and Flower's."""
    host, port = start.host, start.port
    os.environ.update({"STORYSOFAR_SUPERVISED": "1", SUPERVISOR_PID: str(os.getpid())})
    settings = load_settings()
    check_redis_url(settings)
    configure_logging(settings)
    _treat_every_stop_as_ctrl_c()

    with suppress(KeyboardInterrupt), _only_one(settings), Supervisor() as supervisor:
        require_free(host, port)
        if not start.open_browser:  # or the dashboard asks
            welcome.ask_for_key(settings)
        shutil.rmtree(broker_folder(settings), ignore_errors=True)

        password = settings.flower_password.get_secret_value() if settings.flower_password else secrets.token_hex(8)
        os.environ["STORYSOFAR_FLOWER_PASSWORD"] = password
        # Flower goes first, as it shows only the tasks that run while it listens.
        flower = supervisor.start(
            "Flower", [*_flower_command(start.flower_port), "--or-any-port"], stdout=subprocess.PIPE
        )
        store = run_step("migrate", "--refuse-foreign")
        if start.lan:
            lan.make_access_key(settings)
        require_key_beyond_loopback(settings, host)
        if flower_url := _flower_url(flower):
            os.environ["STORYSOFAR_FLOWER_URL"] = flower_url

        url = local_url(host, port)
        web = supervisor.start(
            "The web server", command("web", "--host", host, "--port", port, "--server", start.server)
        )
        supervisor.start("The worker", command("worker"))
        _wait_for(web, url)
        welcome.announce(settings, url, flower_url, password, store)
        if start.lan:
            lan.invite(settings, host, port)
        if start.open_browser:
            webbrowser.open(url)
        if when_ready:
            when_ready(url, flower_url)
        give_memory_back()
        while True:
            supervisor.restart_the_dead()
            time.sleep(0.2)


def _treat_every_stop_as_ctrl_c() -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        # `nohup` ignores SIGHUP on purpose.
        if number and not (name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN):
            signal.signal(number, signal.default_int_handler)


@contextmanager
def _only_one(settings: Settings) -> Iterator[None]:
    """The system drops the lock with the process, so a crash leaves none behind."""
    try:
        settings.make_home()
        held = FileLock(settings.home / "up.lock").acquire(timeout=0)
    except Timeout:
        raise Conflict(
            f"storysofar is already running on {settings.home}. Stop it, or set another STORYSOFAR_HOME. "
            "该数据目录已有 storysofar 在运行。",
            "already_running",
        ) from None
    except OSError as error:
        raise Unavailable(
            f"Cannot use the folder {settings.home} ({error.strerror}). Set another STORYSOFAR_HOME. "
            "无法使用数据目录，请另设 STORYSOFAR_HOME。",
            "bad_home",
        ) from None
    with held:
        yield


def _flower_command(port: int) -> list[str]:
    return command("storysofar.launch.monitor", "127.0.0.1", port)


def _flower_url(flower: Child) -> str | None:
    assert flower.process.stdout
    with flower.process.stdout as output:
        port = output.readline().strip()
    if not port.isdigit():
        return None
    flower.command = _flower_command(int(port))  # A restart must keep the address that was printed.
    return local_url("127.0.0.1", int(port))


def _wait_for(web: Child, url: str) -> None:
    while web.process.poll() is None:
        with suppress(OSError, HTTPException), closing(HTTPConnection(url.removeprefix("http://"), timeout=5)) as probe:
            probe.request("GET", "/healthz")
            probe.getresponse().read()
            return
        time.sleep(0.02)
    raise Unavailable("The web server did not start; the lines above say why. 网页服务未能启动。", "cannot_start")

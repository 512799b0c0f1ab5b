"""The two WSGI servers. Both give each request a thread, which a stream keeps until it ends."""

import gc
import signal
import sys
from typing import Any

from storysofar.config.settings import Settings
from storysofar.launch.address import authority
from storysofar.launch.child import die_with
from storysofar.launch.heap import give_memory_back

# With every stream taken, health checks and refusals still need a thread.
SPARE_THREADS = 32
IDLE_CONNECTIONS = 1000
# A long request holds thousands of objects at once. At Python's 700, it would wait for several needless collections.
YOUNG_OBJECTS = 10_000
# Above the app's own limit, so that the app words the refusal.
WAITRESS_BODY_BYTES = 256 * 2**20


def _load_app(settings: Settings) -> Any:
    # Imported late, so that gunicorn's master stays small and no connection is shared between processes.
    from storysofar.launch.service import start_upkeep, warn_of_retired_models
    from storysofar.store.release import require_this_release
    from web.app import create_app
    from web.dashboard import compile_pages

    require_this_release(settings)  # A process that is started again may be of a later release.
    app = create_app(settings)
    compile_pages(app)
    warn_of_retired_models(app.extensions["storysofar"])
    start_upkeep(app.extensions["storysofar"], app.extensions["gate"].refresh)
    gc.freeze()  # or each full collection would hold a request up while it walks every imported module
    gc.set_threshold(YOUNG_OBJECTS)
    return app


def serve_with_gunicorn(settings: Settings, host: str, port: int, processes: int) -> None:
    from gunicorn.app.base import BaseApplication
    from gunicorn.glogging import Logger

    threads = settings.max_streams + SPARE_THREADS
    _allow_open_files(2 * threads + IDLE_CONNECTIONS)

    class OurLog(Logger):  # type: ignore[misc]
        def setup(self, cfg: Any) -> None:
            super().setup(cfg)
            self.error_log.handlers.clear()
            self.error_log.propagate = True

    config = {
        "bind": authority(host, port),
        "workers": processes,
        "worker_class": "gthread",
        "threads": threads,
        "worker_connections": threads + IDLE_CONNECTIONS,
        # Longer than a reverse proxy's usual minute, so that it never reuses a connection that we are closing.
        "keepalive": 75,
        "graceful_timeout": 2 if settings.supervised else 30,
        "logger_class": OurLog,
        "loglevel": "error",
        "control_socket_disable": True,
        "post_fork": lambda arbiter, worker: die_with(worker.ppid),
    }

    class Server(BaseApplication):  # type: ignore[misc]
        def load_config(self) -> None:
            for name, value in config.items():
                self.cfg.set(name, value)

        def load(self) -> Any:
            return _load_app(settings)

    give_memory_back()
    gc.freeze()  # A collection writes to every object, so a web process would copy all that it shares with this one.
    Server().run()


def _allow_open_files(count: int) -> None:
    """A stream holds two sockets, and the usual limit is 1,024 files on Linux and 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))


def serve_with_waitress(settings: Settings, host: str, port: int) -> None:
    import waitress

    threads = settings.max_streams + SPARE_THREADS
    _allow_open_files(2 * threads + IDLE_CONNECTIONS)
    signal.signal(signal.SIGTERM, lambda *signalled: sys.exit())
    waitress.serve(
        _load_app(settings),
        listen=authority(host, port),
        threads=threads,
        # Windows has no poll(), and its select() takes at most 512 sockets.
        connection_limit=500 if sys.platform == "win32" else threads + IDLE_CONNECTIONS,
        asyncore_use_poll=True,
        # Waitress sees a hang-up only if it goes on reading while the request runs.
        channel_request_lookahead=1,
        max_request_body_size=WAITRESS_BODY_BYTES,
    )

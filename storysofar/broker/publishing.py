"""Tells the workers that a job is due. Only the job's id travels, and a lost message only delays a fold."""

import logging
import queue
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from storysofar.config.settings import Settings, SettingsError

if TYPE_CHECKING:
    from celery import Celery

FOLD_TASK = "storysofar.fold"

# By default a publish to an absent Redis is retried for over a minute.
_FAIL_FAST = {"max_retries": 0, "socket_connect_timeout": 1, "socket_timeout": 1}

log = logging.getLogger(__name__)


def broker_folder(settings: Settings) -> Path:
    return settings.home / "broker"


def check_redis_url(settings: Settings) -> None:
    """A parser's own complaint could quote the password."""
    if not settings.redis_url:
        return
    with suppress(ValueError):
        url = urlsplit(settings.redis_url.get_secret_value())
        if url.scheme in ("redis", "rediss") and url.hostname and url.port != 0:
            return
    raise SettingsError("REDIS_URL: not a URL such as redis://:password@host:6379/0")


def describe(settings: Settings) -> str:
    """Names the broker without its password."""
    if not settings.redis_url:
        return f"files in {broker_folder(settings)}"
    url = urlsplit(settings.redis_url.get_secret_value())
    return f"Redis at {url.netloc.rpartition('@')[2]}{url.path}"


def celery_app(settings: Settings) -> "Celery":
    from celery import Celery

    app = Celery("storysofar", set_as_current=False)
    app.conf.update(
        _redis(settings.redis_url.get_secret_value()) if settings.redis_url else _folder(settings),
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        task_default_queue="storysofar",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_send_task_events=True,
    )
    return app


def _at(url: str) -> dict[str, Any]:
    # Unlike `broker_url`, these two win over a CELERY_BROKER_URL that another project left in the environment.
    return {"broker_read_url": url, "broker_write_url": url}


def _redis(url: str) -> dict[str, Any]:
    options = {
        "global_keyprefix": "storysofar:",
        "socket_connect_timeout": 5,
        "socket_keepalive": True,
        "socket_timeout": 10,
    }
    query = urlsplit(url).query
    if url.startswith("rediss:") and "ssl_cert_reqs=" not in query:
        # Left alone, Kombu accepts any certificate.
        url = f"{url.removesuffix('?')}{'&' if query else '?'}ssl_cert_reqs=required"
    return {**_at(url), "broker_transport_options": options}


def _folder(settings: Settings) -> dict[str, Any]:
    from kombu.transport import TRANSPORT_ALIASES

    TRANSPORT_ALIASES["folder"] = "storysofar.broker.directory:Transport"
    settings.make_home()
    messages, bindings = broker_folder(settings) / "messages", broker_folder(settings) / "bindings"
    messages.mkdir(parents=True, exist_ok=True)
    bindings.mkdir(exist_ok=True)
    options = {"data_folder_in": str(messages), "data_folder_out": str(messages), "control_folder": str(bindings)}
    return {**_at("folder://"), "broker_transport_options": options}


class Publisher:
    """Sends fold tasks over one connection, for one thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._app: Celery | None = None
        self._connection: Any = None
        self.reachable = True

    def publish(self, job_id: str) -> bool:
        """Returns whether the broker took the message."""
        try:
            self._app = self._app or celery_app(self._settings)
            self._connection = self._connection or self._app.connection_for_write(transport_options=_FAIL_FAST)
            self._app.send_task(FOLD_TASK, [job_id], connection=self._connection, ignore_result=True)
        except Exception as error:
            if self.reachable:
                log.warning("The broker cannot be reached (%s). The worker will find due jobs by itself.", error)
            self.reachable = False
            self.close()
        else:
            if not self.reachable:
                log.info("The broker is back.")
            self.reachable = True
        return self.reachable

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with suppress(Exception):
                connection.release()


class Broker:
    def __init__(self, settings: Settings) -> None:
        self._publisher = Publisher(settings)
        self._waiting: queue.Queue[str] = queue.Queue(maxsize=1000)
        self._unstarted = threading.Lock()

    @property
    def is_down(self) -> bool:
        """Whether the last message could not be sent."""
        return not self._publisher.reachable

    def announce(self, job_id: str) -> None:
        """Never blocks or raises. Call it after the job's row is committed."""
        with suppress(queue.Full, RuntimeError):
            self._waiting.put_nowait(job_id)
            if self._unstarted.acquire(blocking=False):
                threading.Thread(target=self._publish_forever, name="broker", daemon=True).start()

    def _publish_forever(self) -> None:
        while True:
            if not self._publisher.publish(self._waiting.get()):
                # The sweeper runs these before the broker is back, so they would arrive with nothing to do.
                while not self._waiting.empty():
                    self._waiting.get()

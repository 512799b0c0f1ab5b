"""Ends provider calls that pass their deadline or whose client has hung up.

A busy provider sends keep-alives, so a read timeout never fires; and a thread that waits for the provider cannot
see its client leave. One thread looks after all open calls and shuts their sockets.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

LOOK_SECONDS = 0.25
# Home routers forget a quiet connection without a word, and a call sent into it would hang.
IDLE_SECONDS = 100

Gone = Callable[[], bool]


@dataclass(eq=False)
class Watch:
    deadline: float
    client_gone: Gone | None
    connection: Any = None
    sock: socket.socket | None = None
    reused: bool = False  # the connection had served an earlier call
    ended: str | None = None  # "deadline" or "hung_up"

    def end(self) -> None:
        _open.discard(self)


_current: ContextVar[Watch] = ContextVar("watch")
_open: set[Watch] = set()
_unstarted = threading.Lock()


def begin_watch(seconds: float, client_gone: Gone | None) -> Watch:
    """Watches the next request that this thread sends through a pool given to `make_watchable`."""
    watch = Watch(time.monotonic() + seconds, client_gone)
    _current.set(watch)
    _open.add(watch)
    if _unstarted.acquire(blocking=False):
        threading.Thread(target=_look_forever, name="watchman", daemon=True).start()
    return watch


def _look_forever() -> None:
    while True:
        time.sleep(LOOK_SECONDS)
        for watch in _open.copy():
            if time.monotonic() > watch.deadline:
                watch.ended = "deadline"
            elif watch.client_gone and watch.client_gone():
                watch.ended = "hung_up"
            # A connection that has gone back to the pool may be serving another call by now.
            if watch.ended and watch.sock and watch.connection.watch is watch and watch in _open:
                _shut(watch.sock)


def _shut(sock: socket.socket) -> None:
    """Beneath TLS: its own `shutdown` unwraps the socket, and the reading thread would then get raw records."""
    with suppress(OSError):
        # Through an HTTPS proxy, urllib3 wraps the socket once more.
        socket.socket.shutdown(getattr(sock, "socket", sock), socket.SHUT_RDWR)


class _Watched(HTTPConnection):
    watch: Watch
    _used: tuple[object, float] = (None, 0.0)  # the socket of the last request, and when that was sent

    @property
    def is_connected(self) -> bool:
        """The pool asks this before it reuses a connection."""
        return super().is_connected and time.monotonic() - self._used[1] < IDLE_SECONDS

    def request(self, *arguments: Any, **options: Any) -> None:
        self.watch = _current.get()
        self.watch.reused = self.sock is not None and self.sock is self._used[0]
        super().request(*arguments, **options)
        self.watch.connection, self.watch.sock = self, self.sock
        self._used = self.sock, time.monotonic()


def make_watchable(pool: HTTPConnectionPool) -> None:
    if not issubclass(pool.ConnectionCls, _Watched):
        pool.ConnectionCls = type("WatchedConnection", (_Watched, pool.ConnectionCls), {})

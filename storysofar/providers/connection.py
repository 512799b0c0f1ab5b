"""HTTP calls to one host. A call ends when it passes its deadline, or when its client hangs up.

A busy provider sends keep-alives, so a read timeout never fires; and a thread that waits for the provider cannot
see its client leave. One thread looks after all open calls and shuts their sockets.
"""

import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import certifi
import requests
from requests.utils import select_proxy
from urllib3 import BaseHTTPResponse, HTTPConnectionPool, PoolManager, ProxyManager, Retry, Timeout, make_headers
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HTTPError, ProtocolError, ProxyError, ProxySchemeUnknown, SSLError
from urllib3.util import parse_url

from storysofar.errors import ProviderError
from storysofar.providers.refusals import fault_in

WATCH_POLL_SECONDS = 0.25
# Home routers forget a quiet connection without a word, and a call sent into it would hang.
IDLE_SECONDS = 100
CONNECT_SECONDS = 10
# A connection that breaks later than this after a request was sent has carried it, and the provider may bill it.
ROUND_TRIP_SECONDS = 5
# Local servers take a placeholder such as "x", which is no secret and occurs in ordinary words.
SHORTEST_SECRET = 8

Gone = Callable[[], bool]  # tells whether the client has hung up

_ERROR = re.compile(rb'"error"(?!:\s*null)')
_NO_RETRIES = Retry(False, redirect=False)


@dataclass(eq=False)
class Watch:
    """What the watchman knows of one open call."""

    deadline: float
    client_gone: Gone | None
    connection: Any = None
    sock: socket.socket | None = None
    reused: bool = False  # the connection had served an earlier call
    sent_at: float | None = None  # when the whole request had left
    ended: str | None = None  # "deadline" or "hung_up"

    @property
    def met_stale_connection(self) -> bool:
        """Did the provider close an idle connection just as we used it? Then it never saw the request."""
        at_once = self.sent_at is None or time.monotonic() - self.sent_at < ROUND_TRIP_SECONDS
        return self.reused and at_once and not self.ended

    def end(self) -> None:
        _open.discard(self)


_current: ContextVar[Watch] = ContextVar("watch")
_open: set[Watch] = set()
_watchman_started = threading.Lock()  # taken once, and never given back


def _begin_watch(seconds: float, client_gone: Gone | None) -> Watch:
    """Watches the next request that this thread sends through a pool given to `_make_watchable`."""
    watch = Watch(time.monotonic() + seconds, client_gone)
    _current.set(watch)
    _open.add(watch)
    if _watchman_started.acquire(blocking=False):
        threading.Thread(target=_look_forever, name="watchman", daemon=True).start()
    return watch


def _look_forever() -> None:
    while True:
        time.sleep(WATCH_POLL_SECONDS)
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
        watch = self.watch = _current.get()
        watch.reused = self.sock is not None and self.sock is self._used[0]
        if self.sock is None:
            self.connect()
        watch.connection, watch.sock = self, self.sock
        self._used = self.sock, time.monotonic()
        # urllib3 would give an upload only the time for connecting, which a large image on a slow line can pass.
        self.timeout = max(1, watch.deadline - time.monotonic())
        super().request(*arguments, **options)
        watch.sent_at = time.monotonic()


def _make_watchable(pool: HTTPConnectionPool) -> None:
    if not issubclass(pool.ConnectionCls, _Watched):
        pool.ConnectionCls = type("WatchedConnection", (_Watched, pool.ConnectionCls), {})


class Call:
    """A response whose body is still to be read. Closing it early ends the provider's work."""

    def __init__(self, response: BaseHTTPResponse, watch: Watch, connections: "Connections") -> None:
        # The SDKs take any 2xx for an answer, and some gateways say 201.
        self.status = 200 if 200 <= response.status < 300 else response.status
        self.headers = response.headers
        self._response, self._watch, self._connections = response, watch, connections
        self._content_type = response.headers.get("Content-Type", "").lower()
        self._body: bytes | None = None
        self._unread = _arriving(response, watch, connections)
        self._streams: bool | None = None

    @property
    def streams(self) -> bool:
        # Python 3.11's `cached_property` has one lock for all calls, so each would wait for the slowest provider.
        if self._streams is None:
            self._streams = self._starts_with_events()
        return self._streams

    def _starts_with_events(self) -> bool:
        """Waits for the first bytes, since some relays label a whole JSON answer or error as a stream."""
        if self.status != 200 or not self._content_type.startswith("text/event-stream"):
            return False
        first = next(self._unread, b"")
        self._unread = chain([first], self._unread)
        return not (self._body or first).lstrip().startswith(b"{")

    @property
    def is_page(self) -> bool:
        return self._content_type.startswith("text/html")

    def chunks(self) -> Iterator[bytes]:
        """Each piece of the body, as soon as it arrives."""
        return self._unread

    def read(self) -> bytes:
        if self._body is None:
            with closing(self):
                self._body = self.masked(b"".join(self.chunks()))
        return self._body

    def masked(self, data: bytes) -> bytes:
        """Some providers quote the key that they refuse, also within a 200. A reply's own words stay."""
        for secret in self._connections.secrets:
            if secret in data and (self.status != 200 or _ERROR.search(data) or fault_in(200, data)):
                data = data.replace(secret, b"[key]")
        return data

    def close(self) -> None:
        self._watch.end()
        self._response.close()
        self._response.release_conn()


def _arriving(response: BaseHTTPResponse, watch: Watch, connections: "Connections") -> Iterator[bytes]:
    try:
        if response.chunked:
            yield from response.read_chunked(decode_content=True)
        else:
            yield from iter(partial(response.read1, 65536, decode_content=True), b"")
    except (HTTPError, OSError) as error:
        raise connections.failure(watch, error) from None
    # The connection is back in the pool, so a client that leaves now must not have it shut under another call.
    watch.end()
    if watch.ended:
        raise connections.failure(watch, None)


class Connections:
    """The kept connections to one host. `secrets` are hidden in any error that quotes them."""

    def __init__(self, url: str, most: int, secrets: Sequence[str] = ()) -> None:
        self.secrets = [secret.encode() for secret in secrets if len(secret) >= SHORTEST_SECRET]
        parts = urlsplit(url)
        self.host = parts.hostname or ""
        self._origin, self._most = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", most

    def open(
        self,
        target: str,
        body: bytes | None,
        headers: Mapping[str, str],
        seconds: float,
        gone: Gone | None,
        may_retry: bool = True,
    ) -> Call:
        """Posts `body`, or gets if there is none. A redirect is never followed, for the key would go with it."""
        timeout = Timeout(connect=min(seconds, CONNECT_SECONDS), read=seconds + 1)
        options: dict[str, Any] = {"retries": _NO_RETRIES, "assert_same_host": False, "preload_content": False}
        method, watch = "GET" if body is None else "POST", _begin_watch(seconds, gone)
        try:
            pool, prefix = self._route
            response = pool.urlopen(method, prefix + target, body, headers, redirect=False, timeout=timeout, **options)
        except (HTTPError, OSError) as error:
            watch.end()
            if may_retry and isinstance(error, ProtocolError) and watch.met_stale_connection:
                return self.open(target, body, headers, seconds, gone, may_retry=False)
            raise self.failure(watch, error) from None
        return Call(response, watch, self)

    def failure(self, watch: Watch, error: Exception | None) -> ProviderError:
        failure = self._failure(watch, error)
        failure.sent = watch.sent_at is not None
        return failure

    def _failure(self, watch: Watch, error: Exception | None) -> ProviderError:
        if watch.ended == "hung_up":
            return ProviderError("The client hung up.", "client_gone", 499)
        if watch.ended == "deadline":
            return ProviderError(f"The provider at {self.host} did not finish in time.", "provider_timeout", 504)
        advice = "Check the network and the base URL."
        if isinstance(error, ProxyError | ProxySchemeUnknown):
            advice = "Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY: they must name a running HTTP proxy."
        elif isinstance(error, SSLError):
            advice = "For a private certificate, set REQUESTS_CA_BUNDLE. For a local server, try http://."
        message = f"The call to {self.host} failed ({type(error).__name__}). {advice} 无法连接模型服务。"
        return ProviderError(message, "provider_unreachable")

    @cached_property
    def _route(self) -> tuple[HTTPConnectionPool, str]:
        """The pool, and what comes before a request's path: a proxy for plain HTTP needs the whole URL."""
        with requests.Session() as session:
            environment = session.merge_environment_settings(self._origin, {}, None, None, None)
        trusted = environment["verify"] if isinstance(environment["verify"], str) else certifi.where()
        options: dict[str, Any] = {"ca_cert_dir" if Path(trusted).is_dir() else "ca_certs": trusted}
        if proxy := select_proxy(self._origin, environment["proxies"]):
            url = parse_url(proxy if "://" in proxy else f"http://{proxy}")
            login = make_headers(proxy_basic_auth=url.auth and unquote(url.auth))
            pools: PoolManager = ProxyManager(url.url, proxy_headers=login, maxsize=self._most, **options)
        else:
            pools = PoolManager(maxsize=self._most, **options)
        pool = pools.connection_from_url(self._origin)
        _make_watchable(pool)
        return pool, self._origin if proxy and self._origin.startswith("http:") else ""

"""What every request passes first: the Host and Origin guards, the access key or a client's token, and the limits."""

import math
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from functools import wraps
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, TypeVar

from flask import Flask, Response, current_app, g, request
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage, RedisStorage
from limits.strategies import FixedWindowRateLimiter

from storysofar.access.keys import Gate, hash_of
from storysofar.config.logs import request_id
from storysofar.errors import Busy, Forbidden, RateLimited, Refusal, Unauthorized
from storysofar.launch.service import Service
from storysofar.store.access import Client, is_approved, read_client
from storysofar.store.redis import OptionalRedis
from web.context import service

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIApplication, WSGIEnvironment

SYNCED_ID = "storysofar.synced_id"  # in the environ
View = TypeVar("View", bound=Callable[..., object])

_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_FOREIGN = "Another site's page needs an access key to call this server. Set STORYSOFAR_ACCESS_KEY, and send it."


def install_guards(app: Flask, gate: Gate) -> None:
    app.extensions["gate"] = gate
    app.wsgi_app = _with_synced_prefix(app.wsgi_app)  # type: ignore[assignment]
    app.before_request(_guard)
    app.after_request(_stamp)


def _with_synced_prefix(app: "WSGIApplication") -> "WSGIApplication":
    """`/synced/{id}` before a proxy's address names the chat, for clients that can change a URL but add no header."""

    def route(environ: "WSGIEnvironment", start_response: "StartResponse") -> Iterable[bytes]:
        if (path := environ.get("PATH_INFO", "")).startswith("/synced/"):
            id, _, rest = path.removeprefix("/synced/").partition("/")
            environ[SYNCED_ID] = id.encode("latin-1").decode(errors="replace").replace("\0", "")
            environ["PATH_INFO"] = f"/{rest}"
        return app(environ, start_response)

    return route


def gate() -> Gate:
    found: Gate = current_app.extensions["gate"]
    return found


def checks_access_itself(view: View) -> View:
    """Marks a view that takes no bearer token."""
    vars(view)["checks_access_itself"] = True
    return view


def admit(tenant: str) -> None:
    """Lets the request go on as this tenant, once the store has the turns that the tenant was last answered."""
    g.tenant = tenant
    service().chats.unrecorded.wait(tenant)


def open_to_clients(view: View) -> View:
    """Marks a view that an approved client's token may call. It must then keep to synced chats."""
    vars(view)["open_to_clients"] = True
    return view


def client() -> Client | None:
    """The approved client whose token this request carries."""
    found: Client | None = g.get("client")
    return found


def _guard() -> Response | None:
    environ = request.environ
    g.started = time.time()
    given = environ.get("HTTP_X_REQUEST_ID", "")
    request_id.set(given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8))
    host, origin = environ.get("HTTP_HOST", ""), environ.get("HTTP_ORIGIN")
    # With no key, this is all that stands between the chats and a site whose name resolves to this machine.
    if not _LOOPBACK.fullmatch(host) and not gate().required():
        raise Forbidden("Use 127.0.0.1 or localhost, or set STORYSOFAR_ACCESS_KEY for other names.", "foreign_host")
    if environ.get("HTTP_USER_AGENT") == service().settings.user_agent:
        message = "The provider's base URL leads back to this server. Set it to the provider's own address."
        raise Refusal(message, "own_address", HTTPStatus.LOOP_DETECTED.value)
    view = current_app.view_functions.get(request.endpoint or "")
    takes_key = request.endpoint != "static" and not getattr(view, "checks_access_itself", False)
    foreign = origin if origin is not None and origin.partition("://")[2].lower() != host.lower() else None
    if foreign is not None:
        # The dashboard's pages go by a cookie, which a browser adds to another site's requests too.
        if not (takes_key and (gate().required() or service().database.query(is_approved, foreign))):
            raise Forbidden(_FOREIGN, "foreign_origin")
        g.foreign_origin = foreign
        if request.method == "OPTIONS":
            return _preflight()
    if takes_key:
        admit(_tenant(foreign, getattr(view, "open_to_clients", False)))
    return None


def _tenant(foreign_origin: str | None, is_open_to_clients: bool) -> str:
    scheme, _, bearer = request.environ.get("HTTP_AUTHORIZATION", "").partition(" ")
    key = bearer.strip() if scheme.lower() == "bearer" else request.environ.get("HTTP_X_API_KEY")
    if key and is_open_to_clients:
        found = service().database.query(read_client, hash_of(key))
        if found and foreign_origin in (None, found.origin):
            g.client = found
            return found.tenant
    if foreign_origin is not None and not gate().required():
        message = "This page may reach only synced chats, with a token that you have approved. Connect it again."
        raise Unauthorized(message, "not_connected")
    return gate().tenant(key)


def _preflight() -> Response:
    """A preflight carries no key, so it allows anything, and the request that follows is checked."""
    headers = {
        "Access-Control-Allow-Methods": "GET, POST, PUT, PATCH, DELETE",
        "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
        "Access-Control-Allow-Private-Network": "true",
        "Access-Control-Max-Age": "7200",
    }
    return Response(status=204, headers=headers)


def _stamp(response: Response) -> Response:
    response.headers.add("X-Request-Id", request_id.get() or "")
    response.headers.add("X-Content-Type-Options", "nosniff")
    if "foreign_origin" in g:
        response.headers.add("Access-Control-Allow-Origin", g.foreign_origin)
        response.headers.add("Access-Control-Expose-Headers", "*")
        response.vary.add("Origin")
    return response


def install_limits(app: Flask, service: Service) -> None:
    app.extensions["streams"] = threading.Semaphore(service.settings.max_streams)
    if service.settings.rate_limit:
        app.extensions["rate"] = _Rate(service.settings.rate_limit, service.chats.redis)
        app.before_request(check_rate)


def check_rate() -> None:
    if "tenant" in g and gate().required() and (rate := current_app.extensions.get("rate")):
        rate.count(g.tenant)


def holds_a_stream(view: Callable[..., Response]) -> Callable[..., Response]:
    """The cap is below the number of threads, so that health checks and refusals still get one."""

    @wraps(view)
    def holding(**arguments: Any) -> Response:
        streams = current_app.extensions["streams"]
        if not streams.acquire(blocking=False):
            raise Busy("Too many chats are waiting for the provider. Try again in a moment.", "too_many_streams")
        try:
            response = view(**arguments)
        except BaseException:
            streams.release()
            raise
        response.call_on_close(streams.release)
        return response

    return holding


class _Rate:
    """Counts each key's requests by the minute, in Redis if there is one. While Redis is away it refuses nobody."""

    def __init__(self, most: int, redis: OptionalRedis) -> None:
        storage = RedisStorage("redis://", redis.client.connection_pool) if redis.client else MemoryStorage()
        self._redis, self._counter = redis, FixedWindowRateLimiter(storage)
        self._limit = RateLimitItemPerMinute(most, namespace="storysofar")

    def count(self, tenant: str) -> None:
        if self._redis.client:
            self._redis.ask(lambda _: self._count(tenant))
        else:
            self._count(tenant)

    def _count(self, tenant: str) -> None:
        if not self._counter.hit(self._limit, tenant):
            seconds = self._counter.get_window_stats(self._limit, tenant).reset_time - time.time()
            most = self._limit.amount
            message = f"This key has made {most} requests within a minute. Wait, or raise STORYSOFAR_RATE_LIMIT."
            raise RateLimited(message, "rate_limited", max(1, math.ceil(seconds)))

"""What every request passes first: the Host and Origin guards, then the access key or a client's token."""

import re
import secrets
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

from flask import Flask, Response, current_app, g, request

from storysofar.access import Gate, hash_of
from storysofar.errors import Forbidden, Refusal, Unauthorized
from storysofar.logs import request_id
from storysofar.store.clients import Client, is_approved, read_client
from web.context import service

View = TypeVar("View", bound=Callable[..., object])

_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_FOREIGN = "Another site's page needs an access key to call this server. Set STORYSOFAR_ACCESS_KEY, and send it."


def install_guards(app: Flask, gate: Gate) -> None:
    app.extensions["gate"] = gate
    app.before_request(_guard)
    app.after_request(_stamp)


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

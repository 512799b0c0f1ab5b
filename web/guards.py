"""What every request passes first: the Host and Origin guards, then the access key."""

import re
import secrets
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

from flask import Flask, Response, current_app, g, request

from storysofar.access import Gate
from storysofar.errors import Forbidden, Refusal
from storysofar.logs import request_id
from web.context import service

View = TypeVar("View", bound=Callable[..., object])

_LOOPBACK = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)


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


def _guard() -> None:
    environ = request.environ
    g.started = time.time()
    given = environ.get("HTTP_X_REQUEST_ID", "")
    request_id.set(given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(8))
    host, origin = environ.get("HTTP_HOST", ""), environ.get("HTTP_ORIGIN")
    if origin is not None and origin.partition("://")[2].lower() != host.lower():
        raise Forbidden("Another site's page may not call this server. Call it from a back end.", "foreign_origin")
    # With no key, this is all that stands between the chats and a site whose name resolves to this machine.
    if not _LOOPBACK.fullmatch(host) and not gate().required():
        raise Forbidden("Use 127.0.0.1 or localhost, or set STORYSOFAR_ACCESS_KEY for other names.", "foreign_host")
    if environ.get("HTTP_USER_AGENT") == service().settings.user_agent:
        message = "The provider's base URL leads back to this server. Set it to the provider's own address."
        raise Refusal(message, "own_address", HTTPStatus.LOOP_DETECTED.value)
    view = current_app.view_functions.get(request.endpoint or "")
    if request.endpoint != "static" and not getattr(view, "checks_access_itself", False):
        scheme, _, key = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        admit(gate().tenant(key.strip() if scheme.lower() == "bearer" else environ.get("HTTP_X_API_KEY")))


def _stamp(response: Response) -> Response:
    response.headers.add("X-Request-Id", request_id.get() or "")
    response.headers.add("X-Content-Type-Options", "nosniff")
    return response

"""What a view needs from the app and from the request."""

import socket
from codecs import BOM_UTF8
from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar

import orjson
from flask import Response, current_app, g, request
from pydantic import BaseModel, ValidationError

from storysofar.errors import BadInput, TooLarge
from storysofar.launch.service import Service
from storysofar.memory.message import Json
from storysofar.turns.exchange import Caller
from storysofar.wire.decoding import parse_json

MOST_BODY_BYTES = 32 * 2**20
TOO_LARGE = "The body is over the limit of 32 MB."
EVENT_STREAM = "text/event-stream; charset=utf-8"
Model = TypeVar("Model", bound=BaseModel)


def service() -> Service:
    found: Service = current_app.extensions["storysofar"]
    return found


def tenant() -> str:
    """Set by the access guard."""
    return str(g.tenant)


def caller(provider: str | None = None) -> Caller:
    environ = request.environ
    sock = environ.get("gunicorn.socket")
    gone = partial(_has_closed, sock) if sock else environ.get("waitress.client_disconnected")
    return Caller(g.tenant, gone, switch("X-Storysofar-Cache"), g.started, provider)


def switch(header: str) -> bool | None:
    value = request.headers.get(header)
    if value is not None and value.lower() not in ("on", "off"):
        raise BadInput(f"The header {header} is `on` or `off`.", "bad_header")
    return None if value is None else value.lower() == "on"


def raw_body() -> bytes:
    data = request.get_data(cache=False)
    if len(data) > MOST_BODY_BYTES:
        raise TooLarge(TOO_LARGE, "body_too_large")
    return data.removeprefix(BOM_UTF8)


def json_body(optional: bool = False) -> Json:
    data = raw_body()
    body = {} if optional and not data else parse_json(data)
    if not isinstance(body, dict):
        raise BadInput("The body must be a JSON object.", "bad_json")
    return body


def checked(model: type[Model], fields: object) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        place, reason = ".".join(map(str, problem["loc"]))[:100], problem["msg"].removeprefix("Value error, ")
        raise BadInput(f"`{place}`: {reason}." if place else f"In the body, {reason}.", "bad_field") from None


def json_response(value: Any, status: int = 200) -> Response:
    content = value.model_dump(mode="json") if isinstance(value, BaseModel) else value
    return Response(orjson.dumps(content), status, content_type="application/json")


def event_stream(events: Iterable[bytes]) -> Response:
    """A reverse proxy must neither keep it nor hold it back."""
    return Response(events, headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}, content_type=EVENT_STREAM)


def _has_closed(sock: socket.socket) -> bool:
    try:
        return not sock.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except BlockingIOError:
        return False
    except OSError:
        return True

"""Every failure as `{"error": {"message", "type", "code"}}`, or as Anthropic's clients expect it."""

import logging
import re
from http import HTTPStatus

from flask import Response, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from storysofar.errors import NotFound, Refusal, TooLarge, Unavailable
from storysofar.store.database import STORE_FAILURES
from storysofar.wire.messages import MESSAGES
from web.addresses import is_unknown, served
from web.context import TOO_LARGE, json_response

_MESSAGES_PATH = re.compile(r"(/p/[^/]+)?/v1/messages")
_GEMINI_PATH = re.compile(r"/v1(beta|alpha)/|:(generateContent|streamGenerateContent|countTokens)$")
_NO_GEMINI = (
    "Google's own protocol is not served. In SillyTavern, use the storysofar extension with no reverse proxy, "
    "or choose the Custom source with a URL that ends in /v1."
)

log = logging.getLogger(__name__)


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return _from_flask(error)
    if isinstance(error, STORE_FAILURES):
        log.warning("The store failed (%s).", error)
        return Unavailable("The store cannot be reached. Try again shortly.", "store_down")
    log.error("A request failed.", exc_info=error)
    return Unavailable("Something went wrong on our side. The log has it under this request's id.", "internal", 500)


def error_response(refusal: Refusal) -> Response:
    anthropic = "anthropic-version" in request.headers or _MESSAGES_PATH.match(request.path)
    response = json_response(MESSAGES.error_body(refusal) if anthropic else refusal.as_json())
    response.status = status_line(refusal.status, refusal.message)
    response.headers.update(refusal.headers)
    return response


def status_line(status: int, message: str) -> str:
    """SillyTavern shows only the reason phrase of a call that does not stream, so the message goes there too."""
    phrase = " ".join(re.sub(r"[^ -~]+", " ", message[:200]).split())
    return f"{status} {phrase or 'Error'}"


def _from_flask(error: HTTPException) -> Refusal:
    if error.code == 413:
        return TooLarge(TOO_LARGE, "body_too_large")
    # Codex tries a WebSocket first. After a 426 it turns to HTTP at once, and after any other status it tries again.
    if request.headers.get("Upgrade", "").lower() == "websocket":
        return Refusal("WebSockets are not served. Send the request over HTTP.", "no_websockets", 426)
    if error.code == 404 and _GEMINI_PATH.search(request.path):
        return NotFound(_NO_GEMINI, "not_found")
    if error.code == 404 or (isinstance(error, MethodNotAllowed) and is_unknown(error)):
        hint = "No such address. A chat client's base URL ends in /v1."
        return NotFound(f"{hint} /openapi.json describes what is served: {', '.join(served())}.", "not_found")
    status = HTTPStatus(error.code or 400)
    refusal = Refusal(str(error.description), status.name.lower(), status.value)
    refusal.headers = {name: value for name, value in error.get_headers() if name == "Allow"}
    return refusal

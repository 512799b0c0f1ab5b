"""Reads a provider's refusal."""

import re

import orjson

from storysofar.errors import Fault, ProviderError
from storysofar.memory.message import Json
from storysofar.providers.wordings import CALLS_AT_ONCE, KEY_REFUSED, NO_BALANCE, RATE_OVER_TIME
from storysofar.wire.completion import Completion

# The provider refuses what this request holds, and may take another.
BAD_PROMPT = (400, 403, 404, 413, 422, 451)


def refusal(status: int, body: bytes) -> ProviderError:
    """The provider's own status and message."""
    answer, details = _parsed(body), details_of(body)
    code = str(details.get("code") or "provider_error")
    # OpenRouter puts the status that it could no longer send in the error's code.
    named = int(code) if status == 200 and re.fullmatch(r"[45]\d\d", code) else 502
    message = str(details.get("message") or _start(body) or f"HTTP {status}")
    refused = ProviderError(message, code, status if status >= 400 else named, fault_in(status, body))
    refused.verbatim = (
        isinstance(answer, dict) and isinstance(answer.get("error"), dict) and "message" in answer["error"]
    )
    return refused


def failure_in(answer: Completion) -> ProviderError | None:
    """The error with which a reply or its stream has ended, if any."""
    if not answer.error:
        return None
    return ProviderError(answer.error, "broken_reply", fault=fault_in(200, error_body(answer)))


def error_body(answer: Completion) -> bytes:
    """An error that came inside a reply or a stream, as it would have come by itself."""
    return orjson.dumps({"error": answer.cause})


def is_too_many_calls(error: ProviderError) -> bool:
    """Whether the provider may be refusing because the key has too many calls open."""
    words = error.message[:2000]
    return (
        error.status == 429
        and not error.fault
        and bool(CALLS_AT_ONCE.search(words) or not RATE_OVER_TIME.search(words))
    )


def billed(answer: Completion | None, failure: ProviderError | None, overflowed: bool = False) -> Completion | None:
    """What a call with status 200 is entered as. None if it was refused before the model had begun."""
    if failure and (failure.fault or overflowed) and not (answer and (answer.usage or answer.text)):
        return None
    return answer or Completion.missing(failure.message if failure else "")


def fault_in(status: int, body: bytes) -> Fault | None:
    """What a refusal says of the account, as opposed to the request."""
    if status >= 500:
        return None
    details = details_of(body)
    words = [str(details.get(name)) for name in ("code", "type", "message")]
    statuses = (str(status), words[0])
    if "402" in statuses or any(map(NO_BALANCE.match, words)):
        return Fault.NO_BALANCE
    return Fault.KEY_REFUSED if "401" in statuses or any(map(KEY_REFUSED.match, words)) else None


def details_of(body: bytes) -> Json:
    """The error's own object, wherever the provider has put it."""
    answer = _parsed(body)
    if isinstance(answer, list) and len(answer) == 1:
        answer = answer[0]
    error = answer.get("error", answer) if isinstance(answer, dict) else _start(body)
    return error if isinstance(error, dict) else {"message": error}


def is_outage(error: BaseException) -> bool:
    return isinstance(error, ProviderError) and (error.status in (408, 429) or error.status >= 500)


def _parsed(body: bytes) -> object:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        return None


def _start(body: bytes) -> str:
    return body[:300].decode(errors="replace").strip()

"""Reads a provider's refusal, and learns from it how much of a chat a model can take."""

import re
import threading

import orjson
from cachetools import TTLCache

from storysofar.config.settings import Settings
from storysofar.errors import Fault, ProviderError
from storysofar.memory.message import Json
from storysofar.providers.wordings import (
    CALLS_AT_ONCE,
    KEY_REFUSED,
    NO_BALANCE,
    OVERFLOW,
    OVERFLOW_FIGURES,
    RATE_OVER_TIME,
)
from storysofar.wire.protocol import Completion

# The provider refuses what this request holds, and may take another.
BAD_PROMPT = (400, 403, 404, 413, 422, 451)


# A local server may come back with a larger context.
LEARNT_CONTEXT_SECONDS = 3600
USABLE_CONTEXT_SHARE = 0.97
# If an overflow's message gives no figures that we can use, the next prompt is this share of the refused one.
RETRY_PROMPT_SHARE = 0.75
# No model counts text as more than this many times what we do. The rest is files and pictures.
MOST_TOKEN_RATIO = 3
# If less than this is left for the prompt, the history is not what overflows.
LEAST_PROMPT_TOKENS = 256


def refusal(status: int, body: bytes) -> ProviderError:
    """The provider's own status and message."""
    answer, details = _parsed(body), details_of(body)
    code = str(details.get("code") or "provider_error")
    # OpenRouter puts the status that it could no longer send in the error's code.
    named = int(code) if status == 200 and re.fullmatch(r"[45]\d\d", code) else 502
    message = str(details.get("message") or _start(body) or f"HTTP {status}")
    if 300 <= status < 400:
        message = f"The provider redirects to another address (HTTP {status}). Check the base URL, and its https://."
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
    """The answer to enter in the ledger for a call with status 200. None if it was refused before the model began."""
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
    if not isinstance(answer, dict):
        return {"message": _start(body)}
    error = answer.get("error") or answer
    # Some web frameworks give the status's name as the error, and the reason beside it.
    return error if isinstance(error, dict) else {"type": error, "message": answer.get("message") or error}


def is_outage(error: BaseException) -> bool:
    return isinstance(error, ProviderError) and (error.status in (408, 429) or error.status >= 500)


def _parsed(body: bytes) -> object:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        return None


def _start(body: bytes) -> str:
    return body[:300].decode(errors="replace").strip()


class Contexts:
    """The context sizes that overflow errors have shown, in our own tokens, since models count text differently.

    Each chat learns for itself, at the price of one refused call. An error can come from one request's files, its
    choice of host or words of its own that are quoted back, so it proves nothing about other chats.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._learnt: TTLCache[tuple[str, int], int] = TTLCache(10_000, LEARNT_CONTEXT_SECONDS)

    def size(self, model: str, family: int) -> int | None:
        with self._lock:
            return self._learnt.get((model, family), self._settings.context_tokens)

    def learn(
        self, model: str, status: int, body: bytes, prompt_tokens: int, reserved: int, family: int | None
    ) -> bool:
        """Whether the error was an overflow. `prompt_tokens` includes the tools, and `reserved` is for the reply."""
        if not is_overflow(status, body):
            return False
        figures = _figures(_words(body))
        # Some servers take a limit as large as their whole context, and keep no room for it.
        reserved = reserved if reserved < figures.get("context", reserved + 1) else 0
        if (fits := _prompt_that_fits(figures, prompt_tokens, reserved)) >= LEAST_PROMPT_TOKENS and family is not None:
            self.keep(model, family, fits + reserved)
        return True

    def keep(self, model: str, family: int, size: int) -> None:
        with self._lock:
            self._learnt[model, family] = min(size, self._settings.context_tokens or size)


def is_overflow(status: int, body: bytes) -> bool:
    """`body` is an error. LM Studio and OpenAI's Responses put it in a stream, so its status may be 200."""
    return status in (200, 400, 413, 422, 500) and bool(OVERFLOW.search(_words(body)))


def _words(body: bytes) -> str:
    """Gateways nest the provider's own error in theirs, and some group the digits of a number."""
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", str(details_of(body))[:4000])


def _figures(text: str) -> dict[str, int]:
    found = {name: pattern.search(text) for name, pattern in OVERFLOW_FIGURES.items()}
    return {name: int(match[match.lastindex or 0]) for name, match in found.items() if match}


def _prompt_that_fits(figures: dict[str, int], ours: int, reserved: int) -> int:
    """How many of our tokens would fit, from the error's figures and `ours`, our count of the refused prompt."""
    context, reply = figures.get("context", 0), figures.get("reply", reserved)
    room = USABLE_CONTEXT_SHARE * (figures.get("input") or max(0, context - reply))
    counted = figures.get("prompt") or max(0, figures.get("total", 0) - reply)
    if room and counted > room and ours:
        return int(ours - (counted - room) / min(counted / ours, MOST_TOKEN_RATIO))
    return int(room if 0 < room < ours else RETRY_PROMPT_SHARE * ours)

"""Learns how much of a chat a model can take, from the error that a too long prompt gets."""

import re
import threading

from cachetools import TTLCache

from storysofar.providers.refusals import details_of
from storysofar.providers.wordings import OVERFLOW, OVERFLOW_FIGURES
from storysofar.settings import Settings

# A local server may come back with a larger context.
REMEMBERED_SECONDS = 3600
MARGIN = 0.97
BLIND_STEP = 0.75
# No model counts text as more than this many times what we do. The rest is files and pictures.
MOST_RATIO = 3
# If less than this is left for the prompt, the history is not what overflows.
LEAST_TOKENS = 256


class Contexts:
    """Sizes are in our own tokens, since another model may count the same text as many more.

    Each chat learns for itself, at the price of one refused call. An error can come from one request's files, its
    choice of host or words of its own that are quoted back, so it proves nothing about other chats.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._learnt: TTLCache[tuple[str, int], int] = TTLCache(10_000, REMEMBERED_SECONDS)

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
        if (fits := _prompt_that_fits(figures, prompt_tokens, reserved)) >= LEAST_TOKENS and family is not None:
            with self._lock:
                self._learnt[model, family] = min(fits + reserved, self._settings.context_tokens or fits + reserved)
        return True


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
    context, reply = figures.get("context", 0), figures.get("reply", reserved)
    room = MARGIN * (figures.get("input") or max(0, context - reply))
    counted = figures.get("prompt") or max(0, figures.get("total", 0) - reply)
    if room and counted > room and ours:
        return int(ours - (counted - room) / min(counted / ours, MOST_RATIO))
    return int(room if 0 < room < ours else BLIND_STEP * ours)

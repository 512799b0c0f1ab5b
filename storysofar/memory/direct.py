"""What the provider's cache would hold if the client called it directly. Savings are measured against this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from storysofar.memory.message import Message, digest

REMEMBERED_HEADS = 8


class Cached(NamedTuple):
    """Under this head, the transcript from `start` to `end` has been sent."""

    head: str
    start: int
    end: int


@dataclass(frozen=True)
class DirectCache:
    prompts: tuple[Cached, ...] = ()  # newest first; lore that comes and goes makes several heads
    holds_replies: bool = False  # the provider was seen to cache its own output too
    parted: bool = False  # our own prompts have parted since the cache was last cold

    def after_change(self, position: int) -> "DirectCache":
        """The transcript is no longer what it was from `position` on."""
        return replace(self, prompts=tuple(Cached(p.head, p.start, min(p.end, position)) for p in self.prompts))

    def served(self, head: str, start: int) -> range | None:
        """The positions that would be hits after the head, or None if the head itself is new."""
        cached = next((prompt for prompt in self.prompts if prompt.head == head), None)
        return cached and range(start, max(start, cached.end) if cached.start == start else start)

    def after_request(self, request: Cached) -> "DirectCache":
        others = (prompt for prompt in self.prompts if prompt.head != request.head)
        return replace(self, prompts=(request, *others)[:REMEMBERED_HEADS])


def head_hash(head: Sequence[Message]) -> str:
    return digest(b"".join(message.key for message in head)).hex()

"""Models the provider's prompt cache.

`diagnose` finds where and why a prompt differs from the one before. `DirectCache` tracks what the cache would hold if
the client sent its own requests straight to the provider.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from storysofar.memory.message import Message, digest, total_tokens
from storysofar.memory.tokens import count_tokens
from storysofar.memory.transcript import shared_length

LONGEST_LINE = 200
# Providers cache in blocks, so a shorter prefix says nothing about expiry.
LEAST_CACHED_TOKENS = 256
# DeepSeek keeps a prompt for hours, and most others for minutes.
LONG_BREAK_SECONDS = 3600
# How many different heads `DirectCache` keeps track of.
REMEMBERED_HEADS = 8
# The prompts must grow by this much before we trust the ratio of the provider's tokens to ours.
LEAST_GROWTH_TOKENS = 100


class Miss(StrEnum):
    HEAD = "head"
    FIELDS = "fields"
    WINDOW = "window"
    NOTE = "note"
    RULES = "rules"
    EDIT = "edit"
    FOLD = "fold"
    RECALL = "recall"
    STEADY = "steady"
    EXPIRED = "expired"


@dataclass(frozen=True)
class Parting:
    cause: Miss | None  # None if the prompt only grew
    shared: int  # tokens that the cache could serve
    lost: int = 0  # tokens that it could have served, had the prompts not parted
    line: str | None = None  # the line of the head that changed
    partly: int = 0  # of the shared tokens, those inside the message that differs


@dataclass(frozen=True)
class Circumstances:
    """What is known about the request, besides its prompt."""

    head_length: int
    last_head_length: int
    fields_changed: bool
    window_moved: bool  # the client's window slid and was not restored, or messages were left out
    client_parted_at: int | None  # how far from the end the client's own history changed
    reach: int
    notes: Mapping[str, str]  # what each one-turn note of ours in the last prompt was, by key
    asides: Mapping[str, str]  # the same for the client's notes and trailer, in either prompt


def diagnose(last: Sequence[Message], sent: Sequence[Message], known: Circumstances) -> Parting:
    could_serve = min(total_tokens(last), total_tokens(sent))
    if known.fields_changed:
        return Parting(Miss.FIELDS, 0, could_serve)
    at = shared_length([message.key for message in last], [message.key for message in sent])
    shared = total_tokens(sent[:at])
    if at >= min(len(last), len(sent)):
        return Parting(None, shared)
    if at < max(known.head_length, known.last_head_length):
        cause, before, now = Miss.HEAD, last[at : known.last_head_length], sent[at : known.head_length]
    else:
        cause, before, now = _cause(last[at:], sent[at:], known), [last[at]], [sent[at]]
    partly = min(could_serve - shared, common_tokens(before, now))
    line = _changed_line(before, now) if cause is Miss.HEAD else None
    return Parting(cause, shared + partly, could_serve - shared - partly, line, partly)


def has_expired(parting: Parting, hit: float, stored_unit: int, break_seconds: float) -> bool:
    """Whether the provider had forgotten the chat. `hit` and `stored_unit` are in our tokens.

    DeepSeek serves a prefix only if a prompt ended or parted there before. So where prompts part, no hit at all
    is proof only if such a unit lay within what they share, or after a long break.
    """
    if parting.shared < LEAST_CACHED_TOKENS:
        return False
    if parting.cause is None:
        return hit < parting.shared / 2
    return hit == 0 and (0 < stored_unit <= parting.shared or break_seconds > LONG_BREAK_SECONDS)


def shortest_unit(stored_unit: int, parting: Parting) -> int:
    """The shortest prefix of this prompt that the provider now holds as a unit; 0 if none is known."""
    if parting.cause is Miss.EXPIRED or parting.shared < LEAST_CACHED_TOKENS:
        return 0
    return min(stored_unit or parting.shared, parting.shared)


def common_tokens(before: Sequence[Message], now: Sequence[Message]) -> int:
    """The tokens in the lines that both start with."""
    new = _lines(now)
    return count_tokens("\n".join(new[: shared_length(_lines(before), new)]))


def _cause(last: Sequence[Message], sent: Sequence[Message], known: Circumstances) -> Miss:
    """Takes both prompts from where they part."""
    if note := known.notes.get(last[0].key.hex()):
        return Miss(note)
    if known.window_moved:
        return Miss.WINDOW
    ours = last[0].is_ours or sent[0].is_ours
    if not ours and {last[0].key.hex(), sent[0].key.hex()} & known.asides.keys():
        # Long rules would miss the cache with or without a note before them.
        rules = total_tokens(message for message in last if known.asides.get(message.key.hex()) == Miss.RULES)
        return Miss.RULES if 2 * rules > total_tokens(last) else Miss.NOTE
    if known.client_parted_at is None or (ours and known.client_parted_at < len(sent)):
        return Miss.FOLD
    if known.client_parted_at <= known.reach:
        return Miss.NOTE
    return Miss.EDIT


def _changed_line(before: Sequence[Message], now: Sequence[Message]) -> str:
    """The first line that came, or else the first that went. A long one is shown from near its change."""
    old, new = _lines(before), _lines(now)
    same = shared_length(old, new)
    old, new = ([line for line in lines[same:] if line.strip()] or [""] for lines in (old, new))
    line = new[0] if new[0] and new[0] not in old else old[0] or new[0]
    start = shared_length(old[0], new[0]) - LONGEST_LINE // 2
    return line[:LONGEST_LINE] if len(line) <= LONGEST_LINE or start <= 0 else "…" + line[start:][: LONGEST_LINE - 1]


def _lines(messages: Sequence[Message]) -> list[str]:
    return [line for message in messages for line in message.text.split("\n")]


class Cached(NamedTuple):
    """Under this head, the transcript from `start` to `end` has been sent."""

    head: str
    start: int
    end: int
    first: str = ""  # a hash of the message with which the window starts
    version: int = 0  # of the recaps in our own prompt at the time


@dataclass(frozen=True)
class DirectCache:
    prompts: tuple[Cached, ...] = ()  # newest first; lore that comes and goes makes several heads
    # Hits beyond what two prompts share, as last seen: above 0 if the provider caches its replies, below if it lags.
    surplus: int = 0
    stored_unit: int = 0  # of our own prompt: the shortest prefix that the provider is known to hold
    disturbed: bool = False  # our last prompt parted where the client's own did not
    last_count: int = 0  # the provider's count of our last prompt
    grown_ours: int = 0  # by how much the prompts have grown, in our tokens
    grown_theirs: int = 0  # and in the provider's

    @property
    def rate(self) -> float | None:
        """The provider's tokens for each of ours. Taken from growth, since a whole prompt's count includes tools."""
        return self.grown_theirs / self.grown_ours if self.grown_ours >= LEAST_GROWTH_TOKENS else None

    def after_count(self, count: int, growth: int) -> "DirectCache":
        """`count` is the provider's, or 0. `growth` is the client's text that the prompt gained, in our tokens."""
        if not (growth > 0 and count > self.last_count > 0):
            return replace(self, last_count=count)
        theirs = self.grown_theirs + count - self.last_count
        return replace(self, last_count=count, grown_ours=self.grown_ours + growth, grown_theirs=theirs)

    def after_change(self, position: int) -> "DirectCache":
        """The transcript is no longer what it was from `position` on."""
        return replace(self, prompts=tuple(p._replace(end=min(p.end, position)) for p in self.prompts))

    def served(self, request: Cached) -> range | None:
        """The positions that would be hits after the head, or None if the head itself is new."""
        if (cached := next((prompt for prompt in self.prompts if prompt.head == request.head), None)) is None:
            return None
        same_start = (cached.start, cached.first) == (request.start, request.first)
        return range(request.start, max(request.start, cached.end) if same_start else request.start)

    def is_repeat(self, request: Cached) -> bool:
        """Whether our own prompt has had this head and these recaps before."""
        return any((p.head, p.version) == (request.head, request.version) for p in self.prompts)

    def after_request(self, request: Cached) -> "DirectCache":
        others = (prompt for prompt in self.prompts if prompt.head != request.head)
        return replace(self, prompts=(request, *others)[:REMEMBERED_HEADS])


def head_hash(head: Sequence[Message]) -> str:
    return digest(b"".join(message.key for message in head)).hex()

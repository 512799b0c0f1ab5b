"""The cache doctor: where a prompt first parted from the one before, and why."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from storysofar.memory.message import Message, total_tokens
from storysofar.memory.tokens import count_tokens
from storysofar.memory.transcript import shared_length

LONGEST_LINE = 200
# Providers cache in blocks, so a shorter prefix says nothing about expiry.
LEAST_CACHED = 256


class Miss(StrEnum):
    HEAD = "head"
    FIELDS = "fields"
    WINDOW = "window"
    NOTE = "note"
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


@dataclass(frozen=True)
class Circumstances:
    """What is known about the request, besides its prompt."""

    head_length: int
    fields_changed: bool
    window_moved: bool  # the client's window slid and was not restored, or messages were left out
    client_parted_at: int | None  # how far from the end the client's own history changed
    reach: int
    notes: dict[str, str]  # what each one-turn note in the last prompt was, by key


def diagnose(last: Sequence[Message], sent: Sequence[Message], known: Circumstances) -> Parting:
    could_serve = min(total_tokens(last), total_tokens(sent))
    if known.fields_changed:
        return Parting(Miss.FIELDS, 0, could_serve)
    at = shared_length([message.key for message in last], [message.key for message in sent])
    shared = total_tokens(sent[:at])
    if at >= min(len(last), len(sent)):
        return Parting(None, shared)
    if at < known.head_length or (at == known.head_length and last[at].is_instruction):
        tokens, line = common_lines(last[at:], sent[at : known.head_length])
        return Parting(Miss.HEAD, shared + tokens, max(0, could_serve - shared - tokens), line)
    return Parting(_cause(last[at], sent[at], len(sent) - at, known), shared, could_serve - shared)


def _cause(before: Message, now: Message, depth: int, known: Circumstances) -> Miss:
    if note := known.notes.get(before.key.hex()):
        return Miss(note)
    if known.window_moved:
        return Miss.WINDOW
    ours = before.is_aside or now.is_aside
    if known.client_parted_at is None or (ours and known.client_parted_at < depth):
        return Miss.FOLD
    return Miss.NOTE if known.client_parted_at <= known.reach else Miss.EDIT


def common_lines(before: Sequence[Message], now: Sequence[Message]) -> tuple[int, str]:
    """The tokens in the lines that two heads start with, and the line that came or went after them."""
    old, new = ([line for m in head if m.is_instruction for line in m.text.split("\n")] for head in (before, now))
    same = shared_length(old, new)
    candidates = [*(line for line in new[same : same + 1] if line not in old), *old[same : same + 1], *new[same:]]
    line = next((line for line in candidates if line.strip()), "")
    return count_tokens("\n".join(new[:same])), line[:LONGEST_LINE]


def has_expired(parting: Parting, hit: float, parted_before: bool) -> bool:
    """`hit` is in our tokens. DeepSeek serves a prefix only once two prompts have been seen to part there."""
    if parting.shared < LEAST_CACHED:
        return False
    return hit < parting.shared / 2 if parting.cause is None else hit == 0 and parted_before

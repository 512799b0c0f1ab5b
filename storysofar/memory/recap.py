"""Recaps, and where in a transcript they still hold."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from storysofar.memory.facts import Fact, listed
from storysofar.memory.markup import framed
from storysofar.memory.message import HASH_SIZE, unpack
from storysofar.memory.tokens import count_tokens
from storysofar.memory.transcript import Transcript

# A recap survives this many messages put in among its own; they stay verbatim.
MOST_INSERTED = 4


@dataclass(frozen=True)
class Recap:
    """A chapter, which is written from messages and lists facts, or a volume, which is written from other recaps."""

    id: str
    text: str  # the events
    tokens: int  # of all that the prompt shows of it, with its frame
    span: bytes  # the fingerprints of the messages that it stands for
    witnessed: bytes = b""  # those of other messages that its writer saw word for word
    parts: tuple["Recap", ...] = ()  # what a volume was written from
    edited: bool = False  # the events are in the user's words
    facts: tuple[Fact, ...] = ()  # a chapter's own; a volume has none
    carried: frozenset[str] = frozenset()  # the ids of those of its chapters' facts that a volume has room for

    @classmethod
    def chapter(cls, id: str, text: str, span: bytes, witnessed: bytes = b"", facts: Sequence[Fact] = ()) -> Self:
        return cls(id, text, 0, span, witnessed).changed(facts=tuple(facts))

    @classmethod
    def volume(cls, id: str, text: str, parts: Sequence["Recap"], carried: Iterable[str] = ()) -> Self:
        span = b"".join(part.span for part in parts)
        witnessed = b"".join(dict.fromkeys(seen for part in parts for seen in unpack(part.witnessed)))
        return cls(id, text, 0, span, witnessed, tuple(parts)).changed(carried=frozenset(carried))

    def changed(self, **fields: Any) -> Self:
        """A copy with its tokens counted again. A stored recap never changes, so a copy of one needs a new `id`."""
        copy = replace(self, **fields)
        return replace(copy, tokens=count_tokens(copy.block))

    @property
    def covered(self) -> int:
        return len(self.span) // HASH_SIZE

    @cached_property
    def shown(self) -> tuple[Fact, ...]:
        """The facts that the prompt has when this recap stands in it, oldest first."""
        return tuple(fact for fact in self.all_facts() if self.facts or fact.id in self.carried or fact.must_be_shown)

    @cached_property
    def full_text(self) -> str:
        """The events and the facts, as the chat's model reads them."""
        return f"{self.text}\n{listed(self.shown)}" if self.shown else self.text

    @cached_property
    def block(self) -> str:
        return framed("story_so_far", self.full_text)

    def all_facts(self) -> Iterator[Fact]:
        """Its own or its chapters', oldest first, less those that the user removed."""
        return (fact for recap in self.with_parts() for fact in recap.facts if not fact.removed)

    def with_parts(self) -> Iterator["Recap"]:
        yield self
        for part in self.parts:
            yield from part.with_parts()


@dataclass(frozen=True)
class Placement:
    recap: Recap
    ranges: tuple[range, ...]  # the positions that it replaces

    @property
    def start(self) -> int:
        return self.ranges[0].start

    @property
    def end(self) -> int:
        return self.ranges[-1].stop


def framed_tokens(text: str) -> int:
    return count_tokens(framed("story_so_far", text))


def place(transcript: Transcript, recaps: Sequence[Recap], limit: int, start: int = 0) -> list[Placement]:
    """The recaps that hold between `start` and `limit`. A volume that does not falls back to its parts."""
    placements: list[Placement] = []
    for recap in recaps:
        after = placements[-1].end if placements else start
        at = transcript.find(recap.span, after)
        if at is not None and _holds(transcript, whole := Placement(recap, (range(at, at + recap.covered),)), limit):
            placements.append(whole)
        elif recap.parts:
            placements += _place_volume(transcript, recap, limit, after)
        elif (spread := _spread(transcript, recap, after)) and _holds(transcript, spread, limit):
            placements.append(spread)
    return placements


def _place_volume(transcript: Transcript, volume: Recap, limit: int, after: int) -> list[Placement]:
    parts = place(transcript, volume.parts, limit, after)
    whole = Placement(volume, tuple(span for part in parts for span in part.ranges))
    intact = [part.recap.id for part in parts] == [part.id for part in volume.parts]
    return [whole] if intact and _holds(transcript, whole, limit) else parts


def _spread(transcript: Transcript, chapter: Recap, after: int) -> Placement | None:
    """Finds the chapter's messages in order, with others between them."""
    positions: list[int] = []
    fingerprints = unpack(chapter.span)
    for fingerprint in fingerprints:
        if (at := transcript.find(fingerprint, positions[-1] + 1 if positions else after)) is None:
            return None
        positions.append(at)
    ranges = [range(positions[-1], positions[-1] + 1)]
    # Going backwards pulls a repeated message, found too early, up to its neighbours.
    for at, fingerprint in zip(positions[-2::-1], fingerprints[-2::-1], strict=True):
        if transcript.messages[ranges[-1].start - 1].fingerprint == fingerprint:
            ranges[-1] = range(ranges[-1].start - 1, ranges[-1].stop)
        else:
            ranges.append(range(at, at + 1))
    ranges.reverse()
    # A lone message adrift at either end may be a note that was folded by mistake, and has moved on since.
    for edge, gap in ((ranges[0], ranges[:2]), (ranges[-1], ranges[-2:])):
        if len(edge) == 1 and transcript.spoken(gap[0].stop, gap[-1].start):
            return None
    return Placement(chapter, tuple(ranges))


def _holds(transcript: Transcript, placement: Placement, limit: int) -> bool:
    if placement.end > limit or not all(transcript.can_cut(span.stop) for span in placement.ranges):
        return False
    for before, after in zip(placement.ranges, placement.ranges[1:], strict=False):
        if not transcript.can_cut(after.start) or len(transcript.spoken(before.stop, after.start)) > MOST_INSERTED:
            return False
    return all(transcript.find(seen) is not None for seen in unpack(placement.recap.witnessed))

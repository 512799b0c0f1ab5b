"""What one request teaches us about the client, kept for reading its next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from storysofar.memory.recognise.window import Window

# A change to a message is remembered for this many turns.
REMEMBERED_TURNS = 24
SAME_DEPTH = 2  # a turn adds one or two messages, so a steady depth wobbles by as much
# A change at one depth on this many turns is a script's. Fewer may be edits by hand.
TURNS_TO_PROVE_SCRIPT = 3


class Change(NamedTuple):
    """A stored message came back changed."""

    turn: int
    position: int
    depth: int  # messages from the end


@dataclass(frozen=True)
class Asides:
    """The lines of the last request's notes and trailer, as hashes."""

    signs: frozenset[int] = frozenset()  # recognise a line anywhere
    places: frozenset[int] = frozenset()  # recognise a line in the same place
    moved: frozenset[int] = frozenset()  # lines that we have seen move, which proves that they are not story


@dataclass(frozen=True)
class Hold:
    """A request spoilt a recap before any prompt had used it, so automatic folds wait."""

    end: int = 0  # of the story that the recap covered
    turns: int = 0  # how many turns in a row have changed that story


@dataclass(frozen=True)
class Habits:
    turns: int = 0  # proxied ones; 0 for a chat that we keep ourselves, or that was only imported
    size: int = 0  # tokens in the last request, head included
    opening: int = 0  # this many leading messages are never folded
    start_is_set: bool = False  # the user, an import or a template has fixed where the head ends
    head_stayed: bool = False  # the head has as many messages as it had in the request before
    head_was_new: bool = False  # the last head shared no line with the one before it
    settled: int = 0  # this many leading messages have come back, and the rest are our best reading
    bare: int = 0  # this many leading messages stood with no note among them
    asides: Asides = field(default_factory=Asides)
    rewritten: frozenset[bytes] = frozenset()  # the fingerprints of messages that have just changed
    changes: tuple[Change, ...] = ()
    window: Window = field(default_factory=Window)
    hold: Hold = field(default_factory=Hold)

    @property
    def folds_must_wait(self) -> bool:
        """Would a recap that is written now probably go unused?"""
        return bool(self.hold.turns) or self.window.in_doubt(self.turns)

    @cached_property
    def reach(self) -> int:
        """How many messages from the end the client's scripts keep rewriting."""
        for depth in sorted({change.depth for change in self.changes}, reverse=True):
            near = [change for change in self.changes if 0 <= depth - change.depth <= SAME_DEPTH]
            if (
                min(len({change.turn for change in near}), len({change.position for change in near}))
                >= TURNS_TO_PROVE_SCRIPT
            ):
                return depth
        return 0

    @cached_property
    def restless_opening(self) -> bool:
        """Does a macro keep changing the opening? Then we hide it from the writer, or each change would void recaps."""
        return len({change.turn for change in self.changes if change.position < self.opening}) > 1

    def changes_with(self, positions: Sequence[int], length: int) -> tuple[Change, ...]:
        """`changes` after one more request, in which these positions changed."""
        turn = self.turns + 1
        # The first and last two are enough to show a changing opening, and the depth at which a script works.
        new = [Change(turn, position, length - position) for position in {*positions[:2], *positions[-2:]}]
        return (*(change for change in self.changes if change.turn > turn - REMEMBERED_TURNS), *new)

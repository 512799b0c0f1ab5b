"""What one request teaches us about the client, kept for reading its next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from storysofar.memory.recognise.window import Window

REMEMBERED_TURNS = 24
SAME_DEPTH = 2  # a turn adds one or two messages, so a steady depth wobbles by as much
# A change at one depth on this many turns is a script's. Fewer may be edits by hand.
SCRIPT_TURNS = 3


class Change(NamedTuple):
    turn: int
    position: int
    depth: int


@dataclass(frozen=True)
class Asides:
    """Hashes of the lines of the last request that were neither head nor story."""

    signs: frozenset[int] = frozenset()  # by which they are known again
    places: frozenset[int] = frozenset()  # each with the place where it stood
    moved: frozenset[int] = frozenset()  # those that have moved and have not stayed put since, and so are no story


@dataclass(frozen=True)
class Hold:
    """A request spoilt a recap before any prompt had used it, so automatic folds wait."""

    end: int = 0  # of the story that the recap covered
    turns: int = 0  # in a row that have changed that story


@dataclass(frozen=True)
class Habits:
    turns: int = 0  # stays 0 where we hold the history ourselves, so that no client rewrites it
    size: int = 0  # tokens in the last request, head included
    opening: int = 0  # this many leading messages are never folded
    start_is_set: bool = False  # by the user, or by a template; no more of the head becomes story
    head_stayed: bool = False  # the head has as many messages as it had in the request before
    head_was_new: bool = False  # it shared no line with the one before, so another new head is no sign of a side call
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
            if min(len({change.turn for change in near}), len({change.position for change in near})) >= SCRIPT_TURNS:
                return depth
        return 0

    @cached_property
    def restless_opening(self) -> bool:
        """Whether a macro keeps changing the opening. Writers are not shown it then, or their recaps would not last."""
        return len({change.turn for change in self.changes if change.position < self.opening}) > 1

    def log_with(self, positions: Sequence[int], length: int) -> tuple[Change, ...]:
        """The log after one more request, in which these positions changed."""
        turn = self.turns + 1
        # The oldest change is the one that may be in the opening, and the deepest that a script reaches.
        new = [Change(turn, position, length - position) for position in {*positions[:2], *positions[-2:]}]
        return (*(change for change in self.changes if change.turn > turn - REMEMBERED_TURNS), *new)

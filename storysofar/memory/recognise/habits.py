"""What a client's requests teach us about it, such as how far its scripts reach and whether its window slides.

A window cuts again and again, and each time only down to its limit. So we work out from each cut where that limit would
have to lie, and believe in a window only while one limit explains them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import add, le, lt
from typing import NamedTuple

# A window is proven by this many cuts, or by two once this many turns have not disproved it.
PROVING_TURNS = 3
# Two sizes are similar if the smaller is at least this share of the larger.
SIMILAR_SIZE_SHARE = 0.75

# A change to a message is remembered for this many turns.
REMEMBERED_TURNS = 24
SAME_DEPTH = 2  # a turn adds one or two messages, so a steady depth wobbles by as much
# A change at one depth on this many turns is a script's. Fewer may be edits by hand.
TURNS_TO_PROVE_SCRIPT = 3


class Size(NamedTuple):
    """The size of a request, in the three measures that a client might limit."""

    messages: int = 0  # of its story
    tokens: int = 0
    whole: int = 0  # tokens, with the head and all else

    def plus(self, other: "Size") -> "Size":
        return Size(*map(add, self, other))

    def is_far_below(self, other: "Size") -> bool:
        return self.messages < SIMILAR_SIZE_SHARE * other.messages and self.tokens < SIMILAR_SIZE_SHARE * other.tokens

    def is_similar_to(self, other: "Size") -> bool:
        return not (self.is_far_below(other) or other.is_far_below(self))


NOTHING = Size()


class Bounds(NamedTuple):
    """If the client has a limit, it lies between these two sizes."""

    fitted: Size = NOTHING  # the largest size that it has sent
    too_large: Size = NOTHING  # the smallest size that it has cut

    def joined(self, other: "Bounds") -> "Bounds":
        return Bounds(Size(*map(max, self.fitted, other.fitted)), Size(*map(min, self.too_large, other.too_large)))

    @property
    def possible(self) -> bool:
        """Could there be such a limit, in at least one of the three measures?"""
        return any(map(lt, self.fitted, self.too_large))


class Loss(NamedTuple):
    """What has just gone from the start of the story."""

    all: Size = NOTHING
    newest: Size = NOTHING  # its last exchange, for which a sliding window had no more room


@dataclass(frozen=True)
class Window:
    """What the client has cut from the start so far. Positions count in the story with any sleeping part put back."""

    size: Size = NOTHING  # of the last request
    start: int = 0  # the last request lacked the story from `start` to `end`
    end: int = 0
    opening: int = 0  # how many of those messages belong to the opening
    proven: bool = False  # if so, those messages are restored, and if not, they sleep
    cuts: int = 0  # how many cuts in a row one window could have made
    first_cut: int = 0  # the turn of the first of those cuts
    last_cut: int = 0  # the turn of the last
    loss: Size = NOTHING  # what the last cut took
    bounds: Bounds = field(default_factory=Bounds)  # on the size at which the client starts to cut
    kept: Bounds = field(default_factory=Bounds)  # on the size that it cuts down to

    @property
    def restored(self) -> int:
        return self.end - self.start if self.proven else 0

    def in_doubt(self, turn: int) -> bool:
        """Might the missing start soon be restored? A recap written without it would then be wasted."""
        return bool(self.cuts) and not self.proven and turn - self.last_cut < PROVING_TURNS - 1

    def after(self, turn: int, size: Size, loss: Loss) -> "Window":
        """The window after one more request. If a cut does not fit the earlier ones, `cuts` starts again at 1."""
        if not loss.all.messages:
            bounds = self.bounds.joined(Bounds(size, self.bounds.too_large))
            return replace(self, size=size, bounds=bounds)._proven_if_due(turn)
        bounds = Bounds(Size(*map(max, self.size, size)), size.plus(loss.all))
        kept = Bounds(size, size.plus(loss.newest))
        new = Window(size, cuts=1, first_cut=turn, last_cut=turn, loss=loss.all, bounds=bounds, kept=kept)
        if not (self.cuts and self._could_also_make(new)):
            return new
        if self.proven:  # The limit may drift, so we remember only the smallest request that a cut has left.
            return replace(new, proven=True, cuts=self.cuts + 1, kept=Bounds(Size(*map(min, size, self.kept.fitted))))
        joined = replace(new, bounds=self.bounds.joined(bounds), kept=self.kept.joined(kept))
        return replace(joined, cuts=self.cuts + 1, first_cut=self.first_cut)._proven_if_due(turn)

    def _could_also_make(self, new: "Window") -> bool:
        """Can one window have made both the earlier cuts and the new one?"""
        is_similar = new.size.is_similar_to(self.kept.fitted)
        if self.proven:
            # A cut that takes text for which the window had room is the user's own.
            is_usual = is_similar and new.loss.is_similar_to(self.loss)
            return is_usual or not all(map(lt, new.kept.too_large, self.kept.fitted))
        turns = new.last_cut - self.last_cut
        # A window cuts only what it must to get back to the last request's size. A user who hides a block cuts more.
        is_minimal = any(map(le, self.size, new.kept.too_large))
        has_one_limit = is_minimal and self.kept.joined(new.kept).possible
        return (turns <= 1 and is_similar) or (turns <= PROVING_TURNS and has_one_limit)

    def _proven_if_due(self, turn: int) -> "Window":
        """Proves the window if it has cut often enough, or if no request since has outgrown its limit."""
        is_undisputed = self.cuts > 1 and self.bounds.possible and turn - self.first_cut >= PROVING_TURNS
        return replace(self, proven=self.proven or is_undisputed or self.cuts >= PROVING_TURNS)


class Change(NamedTuple):
    """A stored message came back changed."""

    turn: int
    position: int
    depth: int  # messages from the end


@dataclass(frozen=True)
class Asides:
    """The lines of the last request's notes and trailer, as hashes."""

    signs: frozenset[int] = frozenset()  # these find a line anywhere
    places: frozenset[int] = frozenset()  # each line hashed with its position, to tell whether it has stayed put
    moved: frozenset[int] = frozenset()  # lines that we have seen move, which proves that they are not story


@dataclass(frozen=True)
class Hold:
    """A request spoilt a recap before any prompt had used it, so automatic folds wait."""

    end: int = 0  # of the story that the recap covered
    turns: int = 0  # how many turns in a row have changed that story


@dataclass(frozen=True)
class Habits:
    turns: int = 0  # how many were proxied; 0 for a chat that we keep ourselves, or that was only imported
    size: int = 0  # tokens in the last request, head included
    opening: int = 0  # this many leading messages are never folded
    start_is_set: bool = False  # the user, an import or a template has fixed where the head ends
    head_stayed: bool = False  # the head has as many messages as it had in the request before
    head_was_new: bool = False  # the last head shared no line with the one before it
    settled: int = 0  # this many leading messages have come back, and the rest are our best reading
    bare: int = 0  # this many leading messages had no note among them or glued to them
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

"""Tells a window that slides from a start that the user removed. Both cut the start off a story."""

from dataclasses import dataclass, field, replace
from operator import add, le, lt
from typing import NamedTuple

# A window is proven by this many cuts, or by two once this many turns have not disproved it.
PROVING_TURNS = 3
# Two sizes are level if the smaller is this share of the larger.
LEVEL = 0.75


class Size(NamedTuple):
    """Of a request. A client limits one of the three."""

    messages: int = 0  # of its story
    tokens: int = 0
    whole: int = 0  # tokens, with the head and all else

    def plus(self, other: "Size") -> "Size":
        return Size(*map(add, self, other))

    def fell_from(self, other: "Size") -> bool:
        return self.messages < LEVEL * other.messages and self.tokens < LEVEL * other.tokens

    def is_level_with(self, other: "Size") -> bool:
        return not (self.fell_from(other) or other.fell_from(self))


NOTHING = Size()


class Bounds(NamedTuple):
    """Where a limit must lie, if the client has one."""

    held: Size = NOTHING  # the most that a request has held
    refused: Size = NOTHING  # the least that it has not

    def joined(self, other: "Bounds") -> "Bounds":
        return Bounds(Size(*map(max, self.held, other.held)), Size(*map(min, self.refused, other.refused)))

    @property
    def possible(self) -> bool:
        return any(map(lt, self.held, self.refused))


class Loss(NamedTuple):
    """What has just gone from the start of the story."""

    all: Size = NOTHING
    newest: Size = NOTHING  # its last exchange, for which a sliding window had no more room


@dataclass(frozen=True)
class Window:
    size: Size = NOTHING  # of the last request
    start: int = 0  # with what sleeps put back, the last request lacked the story from here
    end: int = 0  # to here
    opening: int = 0  # of that, the messages that belong to the opening
    proven: bool = False  # so what is lacking is restored; otherwise it sleeps
    cuts: int = 0  # in a row
    first_cut: int = 0  # turns
    last_cut: int = 0
    loss: Size = NOTHING  # at the last cut
    bounds: Bounds = field(default_factory=Bounds)  # of the size at which the client cuts
    kept: Bounds = field(default_factory=Bounds)  # of the size that it cuts down to

    @property
    def restored(self) -> int:
        return self.end - self.start if self.proven else 0

    def in_doubt(self, turn: int) -> bool:
        """Whether what sleeps may yet be restored soon, so that a rewrite without it would be wasted."""
        return bool(self.cuts) and not self.proven and turn - self.last_cut < PROVING_TURNS - 1

    def after(self, turn: int, size: Size, loss: Loss) -> "Window":
        """After a request that lacks the start. With `cuts` back at 1, it has a cut that is not like those before."""
        if not loss.all.messages:
            return replace(self, size=size, bounds=self.bounds.joined(Bounds(size, self.bounds.refused)))._judged(turn)
        bounds, kept = (
            Bounds(Size(*map(max, self.size, size)), size.plus(loss.all)),
            Bounds(size, size.plus(loss.newest)),
        )
        new = Window(size, cuts=1, first_cut=turn, last_cut=turn, loss=loss.all, bounds=bounds, kept=kept)
        if not (self.cuts and self._goes_on_as(new)):
            return new
        if self.proven:  # Its limit may drift, so only the least that it has kept is remembered.
            return replace(new, proven=True, cuts=self.cuts + 1, kept=Bounds(Size(*map(min, size, self.kept.held))))
        joined = replace(new, bounds=self.bounds.joined(bounds), kept=self.kept.joined(kept))
        return replace(joined, cuts=self.cuts + 1, first_cut=self.first_cut)._judged(turn)

    def _goes_on_as(self, new: "Window") -> bool:
        """Whether one habit of a client explains both cuts."""
        is_level = new.size.is_level_with(self.kept.held)
        if self.proven:
            # The user's own cut takes text for which the window had room.
            is_usual = is_level and new.loss.is_level_with(self.loss)
            return is_usual or not all(map(lt, new.kept.refused, self.kept.held))
        turns = new.last_cut - self.last_cut
        # A block takes far more than was needed to get back under the size of the request before.
        is_needed = any(map(le, self.size, new.kept.refused))
        has_one_limit = is_needed and self.kept.joined(new.kept).possible
        return (turns <= 1 and is_level) or (turns <= PROVING_TURNS and has_one_limit)

    def _judged(self, turn: int) -> "Window":
        lasted = self.cuts > 1 and self.bounds.possible and turn - self.first_cut >= PROVING_TURNS
        return replace(self, proven=self.proven or lasted or self.cuts >= PROVING_TURNS)

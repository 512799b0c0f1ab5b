"""Tells a window that has slid from messages that the user removed, and restores what slid out."""

from collections.abc import Sequence
from dataclasses import dataclass

from storysofar.memory.align import Pair
from storysofar.memory.habits import Habits
from storysofar.memory.message import Message
from storysofar.memory.opening import LONGEST_OPENING


@dataclass(frozen=True)
class Hole:
    """Stored messages near the start that the request lacks."""

    start: int  # the request agrees with the transcript up to here,
    resumes: Pair  # and again from here

    @property
    def size(self) -> int:
        return self.resumes[0] - self.resumes[1]


def find_hole(pairs: Sequence[Pair]) -> Hole | None:
    start = 0
    for old, new in pairs[: LONGEST_OPENING + 1]:
        if old > new:
            return Hole(start, (old, new))
        start = new + 1
    return None


def at_the_start(hole: Hole, habits: Habits) -> bool:
    """Whether all that stands before the hole is head. A hole that opens at one place turn after turn shows that."""
    window_is_past = hole.resumes[0] >= habits.window > hole.start
    return hole.start <= habits.opening or window_is_past or (hole.start == habits.cut and habits.cuts >= 2)


def restore(
    stored: Sequence[Message], history: Sequence[Message], hole: Hole, habits: Habits, elsewhere: set[bytes]
) -> list[Message] | None:
    """What stands for `history[:hole.resumes[1]]` once the opening is back, or None if something took its place.

    `elsewhere` holds the fingerprints of instructions that the request has in another place.
    """
    old, new = hole.resumes
    front = min(new, max(hole.start, habits.opening))
    in_place = [message for message in history[front:new] if message.fingerprint not in elsewhere]
    if len(in_place) == 1 and _is_end_of(in_place[0], stored[old - 1]):
        # The window now starts inside a merged message.
        return [*history[:front], *stored[front:old], *(m for m in history[front:new] if m is not in_place[0])]
    if in_place and not habits.window:
        return None
    end = old - len(in_place)
    known = max(front, min(habits.window, end))
    just_slid = [message for message in stored[known:end] if message.fingerprint not in elsewhere]
    return [*history[:front], *stored[front:known], *just_slid, *history[front:new]]


def _is_end_of(part: Message, whole: Message) -> bool:
    return part.role == whole.role and whole.text.endswith("\n\n" + part.text)

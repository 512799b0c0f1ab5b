"""How much a turn may recall. Turns compete with the ones before them, so no counter has to be stored."""

from collections.abc import Iterable
from typing import NamedTuple

from storysofar.memory.query import Intent

RIVALS = 20

# The weakest match worth paying for, where 1 is a term that only one message has.
LEAST_STRENGTH = {Intent.REMARK: 1.2, Intent.QUESTION: 0.4, Intent.REMINDER: 0.2}

# A recall makes the next turn miss the cache on one more turn of text. So the longer the turns, the fewer may win.
WINNERS_TOKENS = 1500
MOST_WINNERS = 6


class Claim(NamedTuple):
    """Claims compare by intent first: any question outranks any remark."""

    intent: Intent
    strength: float

    @property
    def is_sound(self) -> bool:
        return self.strength >= LEAST_STRENGTH[self.intent]


def share_of(claim: Claim, rivals: Iterable[Claim], turn_tokens: int) -> float:
    """The part of the most that a turn may spend, given the claims of the turns before it and their usual size."""
    if not claim.is_sound:
        return 0.0
    winners = min(max(1, WINNERS_TOKENS // max(1, turn_tokens)), MOST_WINNERS)
    rank = 1 + sum(rival.is_sound and rival >= claim for rival in rivals)
    if claim.intent is Intent.REMARK:
        return min(1.0, 2 / rank) if rank <= winners else 0.0
    return 1.0 if rank <= 2 * claim.intent * winners else 0.0

"""How much a turn may recall. Turns compete with the ones before them, so no counter has to be stored."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from storysofar.memory.query import Intent

RIVALS = 20

# The weakest match worth paying for, where 1 is a term that only one message has.
LEAST_STRENGTH = {Intent.REMARK: 0.8, Intent.QUESTION: 0.4, Intent.REMINDER: 0.2}

# A recall makes the next turn miss the cache on one more turn of text. So the longer the turns, the fewer may win.
WINNERS_TOKENS = 1000
MOST_WINNERS = 10
# Remarks that rank lower than this get a shrinking share.
FULL_RANK = 6
# For each remark that may win, this many turns that ask.
WINNERS_FACTOR = {Intent.REMARK: 1, Intent.QUESTION: 3, Intent.REMINDER: 6}


class Claim(NamedTuple):
    intent: Intent
    strength: float  # of the best match


def share_of(claim: Claim, rivals: Iterable[Claim], turn_tokens: int) -> float:
    """The part of the most that a turn may spend, given the claims of the turns before it and their usual size."""
    if claim.strength < LEAST_STRENGTH[claim.intent]:
        return 0.0
    winners = min(max(1, WINNERS_TOKENS // max(1, turn_tokens)), MOST_WINNERS)
    # A question's strength counts all its terms and a remark's only the fresh ones, so only like is compared with like.
    stronger = (rival for rival in rivals if rival.intent is claim.intent and rival.strength >= claim.strength)
    # Each rival may cost a search, so they are asked only until the turn has lost.
    places = winners * WINNERS_FACTOR[claim.intent]
    if (rank := 1 + len(list(islice(stronger, places)))) > places:
        return 0.0
    return min(1.0, FULL_RANK / rank) if claim.intent is Intent.REMARK else 1.0

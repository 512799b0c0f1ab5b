"""Why the proxy cannot fold some chats, so that we stop paying for them and can say why."""

from collections.abc import Sequence
from enum import StrEnum

from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.policy import TAIL
from storysofar.memory.message import Message, total_tokens
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recognise.match import Match
from storysofar.memory.transcript import shared_words

# A chat needs this many turns before a story that does not grow says anything about its client.
TURNS_TO_JUDGE = 8


class Obstacle(StrEnum):
    ONE_MESSAGE = "one_message"  # the whole chat comes in a single message
    REWRITTEN = "rewritten"  # old messages change from turn to turn, so no recap lasts until it is used


def turns_on_hold(dialog: Dialog, match: Match) -> int:
    """Counts the turns since a request spoilt a recap that no prompt had used. Automatic folds wait meanwhile.

    The count ends with the first turn that leaves the foldable story as it was, so an unlucky edit costs one turn.
    """
    before, held = dialog.transcript, dialog.habits.turns_on_hold
    if held and not match.advanced:
        return held  # a swipe repeats the last request, which shows nothing new
    foldable = len(before) - max(TAIL, dialog.habits.reach + 1)
    if shared_words(before.fingerprints, match.transcript.fingerprints) >= foldable:
        return 0
    return held + 1 if held or _spoils_new_recaps(dialog, match) else 0


def obstacle_of(dialog: Dialog, budget: int) -> Obstacle | None:
    habits = dialog.habits
    # Each turn adds two messages. If few of them stay, there is nothing that a recap could be tied to.
    is_stunted = habits.turns >= TURNS_TO_JUDGE and len(dialog.transcript) + len(dialog.asleep) < habits.turns / 2
    is_over_budget = habits.size - total_tokens(dialog.last.head) > budget
    return Obstacle.REWRITTEN if habits.turns_on_hold > 1 or (is_stunted and is_over_budget) else None


def is_one_long_message(request: Sequence[Message], budget: int) -> bool:
    spoken = [message for message in request if not message.is_instruction]
    return len(spoken) == 1 and spoken[0].tokens > budget


def _spoils_new_recaps(dialog: Dialog, match: Match) -> bool:
    """Were recaps written since the last prompt, of which none holds for this request?"""
    if not (recaps := dialog.plan().recaps):
        return False
    sent = "\n".join(message.text for message in dialog.last.sent)
    new = {recap.id for recap in recaps if recap.block not in sent}
    return bool(new) and new.isdisjoint(recap.id for recap in plan(match.transcript, recaps, tail=0).recaps)

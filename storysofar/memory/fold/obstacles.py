"""Why the proxy cannot fold some chats, so that we stop paying for them and can say why."""

from collections.abc import Sequence
from enum import StrEnum

from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import TAIL
from storysofar.memory.message import Message, total_tokens
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recognise.habits import Hold
from storysofar.memory.recognise.match import Match
from storysofar.memory.transcript import shared_words

# A chat needs this many turns before a story that does not grow says anything about its client.
TURNS_TO_JUDGE = 8


class Obstacle(StrEnum):
    ONE_MESSAGE = "one_message"  # the whole chat comes in a single message
    REWRITTEN = "rewritten"  # old messages change from turn to turn, so no recap lasts until it is used


def hold_after(dialog: Dialog, match: Match) -> Hold:
    """A hold ends with the first turn that leaves the recap's story as it was, so an unlucky edit costs one turn."""
    before, hold = dialog.transcript, dialog.habits.hold
    if hold.turns and not match.advanced:
        return hold  # a swipe repeats the last request, which shows nothing new
    unchanged = shared_words(before.fingerprints, match.transcript.fingerprints)
    if unchanged >= len(before) - TAIL:
        return Hold()
    end = hold.end or _end_of_spoilt(dialog, match)
    return Hold(end, hold.turns + 1) if unchanged < end else Hold()


def obstacle_of(dialog: Dialog, budget: int) -> Obstacle | None:
    if dialog.kind is Kind.SYNCED:
        return None
    habits = dialog.habits
    # Each turn adds two messages. If few of them stay, there is nothing that a recap could be tied to.
    is_stunted = habits.turns >= TURNS_TO_JUDGE and len(dialog.transcript) + len(dialog.asleep) < habits.turns / 2
    is_over_budget = habits.size - total_tokens(dialog.last.head) > budget
    return Obstacle.REWRITTEN if habits.hold.turns > 1 or (is_stunted and is_over_budget) else None


def is_one_long_message(request: Sequence[Message], budget: int) -> bool:
    """Is all of the request's story in one message? A prefill may follow it."""
    spoken = [message for message in request if not message.is_instruction]
    return bool(spoken) and spoken[0].tokens > budget and all(message.role == "assistant" for message in spoken[1:])


def _end_of_spoilt(dialog: Dialog, match: Match) -> int:
    """Where the recaps written since the last prompt end, if none of them holds for this request. Otherwise 0."""
    if not (placements := dialog.plan().placements):
        return 0
    sent = "\n".join(message.text for message in dialog.last.sent)
    ends = {each.recap.id: each.end for each in placements if each.recap.block not in sent}
    if not ends or any(recap.id in ends for recap in plan(match.transcript, dialog.recaps, tail=0).recaps):
        return 0
    return max(ends.values())

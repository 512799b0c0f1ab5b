"""Chooses what to leave out when a prompt is too long: the oldest restored text, or old turns in the head."""

from collections.abc import Sequence
from math import ceil

from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import Plan
from storysofar.memory.recognise.opening import start_of_past

# Restored text that is not folded yet may take this many times the budget.
MOST_RESTORED_BUDGETS = 2
# The end of the head may be the newest turns, or a preset's lines.
KEPT_HEAD_END_MESSAGES = 4


def past_the_limit(plan: Plan, restored: range, budget: int) -> frozenset[int]:
    """The oldest restored positions, which are left out. They go a budget at a time, so the cache holds in between."""
    if plan.tokens <= MOST_RESTORED_BUDGETS * budget:
        return frozenset()
    messages = plan.transcript.messages
    excess = sum(messages[at].tokens for at in plan.verbatim() if at in restored) - MOST_RESTORED_BUDGETS * budget
    oldest = plan.oldest(ceil(excess / budget) * budget, restored.start) if excess > 0 else ()
    return frozenset(at for at in oldest if at in restored)


def without_oldest_past(head: Sequence[Message], tokens: int) -> list[Message]:
    """Leaves out the fewest messages that hold `tokens`, or none if that cannot be done. Instructions stay.

    What follows the gap has the role of the gap's first message, so roles alternate and tool results keep their call.
    """
    start = start_of_past(head)
    for end in range(start, len(head) - KEPT_HEAD_END_MESSAGES + 1):
        if tokens <= 0 and head[end].role == head[start].role:
            return [*head[:start], *(message for message in head[start:end] if message.is_instruction), *head[end:]]
        tokens -= 0 if head[end].is_instruction else head[end].tokens
    return list(head)

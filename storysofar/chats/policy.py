"""What the server's settings and a chat's own options come to for that chat."""

from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import FoldStatus, Policy
from storysofar.memory.message import total_tokens, unpack
from storysofar.providers.fields import tool_tokens
from storysofar.settings import Settings


def fold_status(settings: Settings, dialog: Dialog, retry: bool = False) -> FoldStatus:
    """How the chat stands against the settings. `retry` takes in spans whose summary calls have failed."""
    last, budget = dialog.last, budget_of(settings, dialog)
    policy = Policy(
        budget=budget,
        keep=budget // 8 if settings.keep_tokens is None else settings.keep_tokens,
        every_turns=settings.every_turns,
        first_fold=settings.first_fold_tokens if dialog.kind is Kind.KEPT else 0,
    )
    context = last.context or settings.context_tokens
    if context:
        fixed = total_tokens(last.head) + tool_tokens(last.fields) + sum(pin.tokens for pin in dialog.pins)
        policy = policy.within(context - fixed, last.reserved)
    skipped = frozenset(unpack(dialog.backoff.skipped))
    planned = dialog.plan()
    return FoldStatus(planned, dialog.habits, policy, skipped, retry, dialog.recall.staying_tokens(planned))


def budget_of(settings: Settings, dialog: Dialog) -> int:
    return dialog.budget_tokens or settings.budget_tokens


def keeps_steady(settings: Settings, dialog: Dialog) -> bool:
    return settings.steady_prefix if dialog.steady_prefix is None else dialog.steady_prefix


def remembers_hidden(settings: Settings, dialog: Dialog) -> bool:
    return settings.remember_hidden if dialog.remember_hidden is None else dialog.remember_hidden

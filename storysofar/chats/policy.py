"""What the settings and a chat's own options come to for that chat, and the queueing of its folds."""

import time

from storysofar.config.settings import Settings
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import Cause, FoldStatus, Policy
from storysofar.memory.message import total_tokens, unpack
from storysofar.providers.fields import tool_tokens
from storysofar.store import jobs
from storysofar.store.database import Connection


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


def queue_fold(connection: Connection, dialog: Dialog, cause: Cause) -> jobs.Job | None:
    """Queues a fold for after the chat's back-off, or for now if the spans that failed are being skipped."""
    backoff = dialog.backoff
    due_at = time.time() if backoff.skipped else max(time.time(), backoff.retry_at)
    return jobs.queue(connection, dialog.pk, cause, due_at)


def queue_if_due(settings: Settings, connection: Connection, dialog: Dialog) -> jobs.Job | None:
    cause = None if dialog.in_control_group else fold_status(settings, dialog).due()
    return queue_fold(connection, dialog, cause) if cause else None

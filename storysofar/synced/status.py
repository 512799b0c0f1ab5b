"""What a synced client shows its user beside the plan: whether a fold is under way, its cost, and what is wrong."""

from dataclasses import dataclass

from storysofar.chats.chats import Chats
from storysofar.chats.policy import fold_status
from storysofar.folds.writing import likely_cost
from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.policy import Cause
from storysofar.reports.alarms import capped, provider_alarms
from storysofar.store.activity import failing_jobs
from storysofar.store.jobs import open_jobs


@dataclass(frozen=True)
class CatchUp:
    """The unfolded history of a long chat that has just been synced, and the likely cost of folding it."""

    tokens: int
    cost: float | None  # None if the writer's price is unknown
    currency: str


@dataclass(frozen=True)
class Problem:
    code: str
    message: str


def catch_up_of(chats: Chats, dialog: Dialog) -> CatchUp | None:
    """None unless several folds are due. A single ordinary fold is not worth telling the user about."""
    status, currency = fold_status(chats.settings, dialog), chats.settings.currency
    sizes = [dialog.transcript.tokens(span.start, span.stop) for span in status.spans(Cause.BUDGET)]
    if len(sizes) < 2 or not status.due():
        return None
    return CatchUp(sum(sizes), likely_cost(chats, dialog, sizes, currency), currency)


def fold_progress(chats: Chats, dialog: Dialog) -> tuple[bool, Problem | None]:
    """Whether a fold is under way, and if folds are failing, why."""
    waiting = chats.database.query(open_jobs, dialog.pk)
    if not (dialog.backoff.failures or any(job.error for job in waiting)):
        return bool(waiting), None
    failed = chats.database.query(failing_jobs, dialog.tenant, dialog.pk, 1)
    if not failed:
        return bool(waiting), None
    alarms = [*capped(chats, dialog.tenant), *provider_alarms(chats.database, chats.providers)]
    return False, Problem(alarms[0].kind if alarms else "fold_failed", f"No recap could be written: {failed[0].error}.")

"""What becomes of a job after an attempt: it is closed, or it waits and tries again."""

import random
import time

from storysofar.accounts.slots import KeyBusy
from storysofar.chats.chats import Chats
from storysofar.chats.policy import fold_status, queue_if_due
from storysofar.config.settings import Settings
from storysofar.errors import OverBudget, Refusal
from storysofar.folds.attempt import Attempt
from storysofar.folds.summariser import Paused
from storysofar.folds.waste import Wasteful
from storysofar.memory.fold.policy import AUTOMATIC
from storysofar.memory.fold.summary_call import Junk
from storysofar.memory.message import unpack
from storysofar.providers.refusals import is_outage
from storysofar.store import jobs
from storysofar.store.dialogs import change_dialog
from storysofar.store.ledger import Timing, add_timing

TROUBLES = (Junk, Refusal, Paused, KeyBusy, Wasteful)

FIRST_BACK_OFF = 5
LONGEST_AFTER_OUTAGE = 300
LONGEST_AFTER_JUNK = 6 * 3600
CAP_WAIT = 300
# After this many a job is closed as failed. The chat's next turn queues another, which keeps the back-off.
MOST_ATTEMPTS = 8
# Junk is paid for, and a user who asked for the fold is waiting for the answer.
FEW_ATTEMPTS = 3
# Some text makes a provider fail every time. After this many errors in a row, the span is suspected.
FAILURES_BEFORE_BLAME = 3


def close_job(chats: Chats, run: Attempt, seconds: float) -> None:
    job, following = run.job, None
    with chats.database.write(run.dialog.family) as connection:
        dialog = chats.cache.locked(connection, job.dialog)
        done = {"status": jobs.Status.DONE, "due_at": None, "lease": None, "error": None, "seconds": seconds}
        if not dialog or not jobs.change_held(connection, job, **done, version=dialog.version or None):
            return
        if run.version:
            add_timing(connection, Timing.FOLD, seconds)
            if dialog.backoff.failures and not fold_status(chats.settings, dialog).skipped_tokens():
                change_dialog(connection, dialog.pk, failures=0, retry_at=0, skipped=b"")
        # Turns that came while the job ran could not queue their own.
        if dialog.story_stamp != run.story_stamp:
            following = queue_if_due(chats.settings, connection, dialog)
    if following:
        chats.broker.announce(following.id)


def record_trouble(chats: Chats, run: Attempt, error: Exception, seconds: float) -> str:
    """Puts a failed job off, or closes it. Returns the reason, which quotes no chat."""
    job, now = run.job, time.time()
    reason = _reason(error)
    with chats.database.write(run.dialog.family) as connection:
        if not jobs.renew(connection, job):
            return reason
        attempts, due_at = job.attempts, _postponed(error, now)
        most = MOST_ATTEMPTS if job.cause in AUTOMATIC and not isinstance(error, Junk) else FEW_ATTEMPTS
        if isinstance(error, Wasteful):
            # With no span to skip the whole chat waits, so that not every turn queues a job.
            change_dialog(connection, job.dialog, retry_at=now + CAP_WAIT, skipped=b"")
            most = 0
        elif due_at is None and (dialog := chats.cache.locked(connection, job.dialog)):
            failures, attempts = dialog.backoff.failures + 1, attempts + 1
            longest = LONGEST_AFTER_JUNK if isinstance(error, Junk) else LONGEST_AFTER_OUTAGE
            due_at = now + min(longest, FIRST_BACK_OFF * 2 ** min(failures - 1, 20)) * random.uniform(1, 1.25)
            blamed = isinstance(error, Junk) or (is_outage(error) and failures >= FAILURES_BEFORE_BLAME)
            skipped = _skipped(chats.settings, run) if blamed else b""
            change_dialog(connection, dialog.pk, failures=failures, retry_at=due_at, skipped=skipped)
            if job.cause not in AUTOMATIC:
                due_at = min(due_at, now + 2 * FIRST_BACK_OFF * attempts)
        status, due_at = (jobs.Status.FAILED, None) if attempts >= most else (jobs.Status.QUEUED, due_at)
        outcome = {"status": status, "due_at": due_at, "attempts": attempts, "error": reason, "seconds": seconds}
        jobs.change_held(connection, job, lease=None, **outcome)
        add_timing(connection, Timing.FAILED_FOLD, seconds)
    return reason


def _postponed(error: Exception, now: float) -> float | None:
    """When to try again, for troubles that are not this chat's and so are not counted against it."""
    if isinstance(error, OverBudget):
        return now + CAP_WAIT
    return error.until if isinstance(error, Paused | KeyBusy) else None


def _skipped(settings: Settings, run: Attempt) -> bytes:
    """A small span fails for having too little to summarise. It should grow instead, so the whole chat waits."""
    least = fold_status(settings, run.dialog).policy.budget // 8
    spans = [request.span for request in run.refused if request.source_tokens >= least]
    return b"".join(dict.fromkeys(unpack(run.dialog.backoff.skipped + b"".join(spans)))) if spans else b""


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, TROUBLES) else f"an unexpected {type(error).__name__}; see the worker's log"

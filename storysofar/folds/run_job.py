"""Runs one job: claims it, folds, and records how it went."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from storysofar.chats.chats import Chats
from storysofar.errors import FoldFailed
from storysofar.folds.attempt import Attempt, LeaseLost
from storysofar.folds.retries import TROUBLES, close_job, record_trouble
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import Cause
from storysofar.memory.fold.revise import with_chapters
from storysofar.memory.plan.prompt import plan
from storysofar.store import jobs
from storysofar.store.database import STORE_FAILURES, Connection, Database
from storysofar.store.timeouts import or_none, waiting
from storysofar.store.versions import add_version

RENEW_SECONDS = jobs.LEASE_SECONDS / 4
# A recap has been paid for, so its worker waits out a restart of the store rather than drop it.
OUTLAST_SECONDS = 60

log = logging.getLogger(__name__)


def run_job(chats: Chats, job_id: str, task_id: str | None) -> dict[str, object] | None:
    """Runs a job, and returns its figures. None if it is not due, is another's, has gone, or could store nothing."""
    try:
        return _run_job(chats, job_id, task_id)
    except STORE_FAILURES:
        # If it was claimed, its lease runs out. Either way it is due when the store is back.
        raise FoldFailed("the store cannot be reached") from None


def _run_job(chats: Chats, job_id: str, task_id: str | None) -> dict[str, object] | None:
    family = chats.database.query(jobs.family_of_job, job_id)
    if family is None or chats.why_unwritable():
        return None
    with chats.database.write(family) as connection:
        job = jobs.claim(connection, job_id, task_id)
        dialog = job and chats.cache.locked(connection, job.dialog)
        if job and dialog and job.cause is Cause.IMPORT:
            dialog = _with_parents_recaps(chats, connection, dialog)
    if not job or not dialog:
        return None
    run, started = Attempt(chats, job, dialog), time.monotonic()
    try:
        with _renewing(chats.database, run), waiting(OUTLAST_SECONDS, insist=True):
            # First, so that the first turn that uses the recaps finds what they stand for indexed.
            if chats.settings.recall_tokens and dialog.kind is not Kind.SUMMARY:
                chats.indexes.segments.store(dialog.pk)
            run.fold()
    except LeaseLost:
        return None
    except STORE_FAILURES:
        raise
    except Exception as error:
        if not isinstance(error, TROUBLES):
            log.exception("Job %s met an unexpected error.", job_id)
        raise FoldFailed(record_trouble(chats, run, error, time.monotonic() - started)) from None
    close_job(chats, run, time.monotonic() - started)
    before, after = dialog.plan().tokens, run.dialog.plan().tokens
    if run.version:
        log.info("%s: version %d, history from %d to %d tokens", dialog.id, run.version, before, after)
    return {"dialog": dialog.id, "version": run.dialog.version, "tokens_before": before, "tokens_after": after}


def _with_parents_recaps(chats: Chats, connection: Connection, branch: Dialog) -> Dialog:
    """A branch that was imported together with its parent could not take its recaps then, as there were none yet."""
    if branch.parent is None or (parent := chats.cache.locked(connection, branch.parent)) is None:
        return branch
    holding = plan(branch.transcript, parent.recaps if parent.owner == branch.owner else (), tail=0).placements
    if (recaps := with_chapters(branch.plan(), holding).recaps) == branch.plan().recaps:
        return branch
    return replace(branch, recaps=recaps, version=add_version(connection, branch, recaps, Cause.BRANCH))


@contextmanager
def _renewing(database: Database, run: Attempt) -> Iterator[None]:
    done = threading.Event()

    def keep_renewing() -> None:
        while not done.wait(RENEW_SECONDS):
            if or_none(lambda: database.change_unflushed(jobs.renew, run.job), jobs.LEASE_SECONDS) is False:
                run.lease_lost = True

    thread = threading.Thread(target=keep_renewing, name="lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

"""Queues the folds that are due."""

import time

from storysofar.chats.policy import fold_status
from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.policy import Cause
from storysofar.settings import Settings
from storysofar.store import jobs
from storysofar.store.database import Connection


def queue_fold(connection: Connection, dialog: Dialog, cause: Cause) -> jobs.Job | None:
    """Queues a fold for after the chat's back-off, or for now if the spans that failed are being skipped."""
    backoff = dialog.backoff
    due_at = time.time() if backoff.skipped else max(time.time(), backoff.retry_at)
    return jobs.queue(connection, dialog.pk, cause, due_at)


def queue_if_due(settings: Settings, connection: Connection, dialog: Dialog) -> jobs.Job | None:
    cause = None if dialog.in_control_group else fold_status(settings, dialog).due()
    return queue_fold(connection, dialog, cause) if cause else None

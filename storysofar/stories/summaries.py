"""Summarises a list of messages that is not a running chat."""

import time
from dataclasses import replace

from storysofar.chats.chats import Chats
from storysofar.chats.owning import new_dialog
from storysofar.chats.policy import fold_status
from storysofar.errors import BadInput
from storysofar.memory.dialog import Kind
from storysofar.memory.fold.policy import SMALLEST_GAP, Cause
from storysofar.memory.message import Json, Message, digest
from storysofar.memory.transcript import Transcript
from storysofar.store import jobs
from storysofar.store.dialogs import save_dialog, stamp_by_id


def summarise(chats: Chats, tenant: str, messages: list[Json]) -> tuple[str, str | jobs.Job]:
    """The id of the dialog that holds them, and their summary or else the job that is writing it."""
    transcript = Transcript.of([message for message in map(Message.of, messages) if not message.is_instruction])
    if not any(map(transcript.can_cut, range(len(transcript)))):
        raise BadInput("There is nothing to summarise: send user or assistant messages.", "no_messages")
    blank = new_dialog(chats.settings, tenant, Kind.SUMMARY, f"summary-{digest(transcript.fingerprints).hex()}")
    with chats.database.write(blank.family) as connection:
        dialog = chats.cache.by_stamp(stamp_by_id(connection, tenant, blank.id), connection)
        dialog = dialog or save_dialog(connection, blank, replace(blank, transcript=transcript, seen_at=time.time()))
        status = fold_status(chats.settings, dialog, retry=True)
        if status.plan.text and not status.spans(Cause.SUMMARY):
            return dialog.id, status.plan.text
        if dialog.backoff.failures and transcript.tokens() < SMALLEST_GAP:
            # So little text is its own shortest summary.
            return dialog.id, "\n".join(message.line for message in transcript.messages)
        # Asking again must not cut a back-off short, since clients poll.
        job = jobs.queue(connection, dialog.pk, Cause.SUMMARY, max(time.time(), dialog.backoff.retry_at))
    assert job
    chats.broker.announce(job.id)
    return dialog.id, job

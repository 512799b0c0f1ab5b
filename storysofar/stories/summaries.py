"""Summarises a list of messages that is not a running chat."""

import time
from dataclasses import replace

from storysofar.errors import BadInput
from storysofar.memory.dialog import Kind
from storysofar.memory.fold import SMALLEST_GAP, Cause
from storysofar.memory.message import Json, Message, digest
from storysofar.memory.transcript import Transcript
from storysofar.service import Service
from storysofar.store import jobs
from storysofar.store.dialogs import save_dialog, stamp_by_id
from storysofar.turns.identify import new_dialog


def summarise(service: Service, tenant: str, messages: list[Json]) -> tuple[str, str | jobs.Job]:
    """The id of the dialog that holds them, and their summary or else the job that is writing it."""
    transcript = Transcript.of([message for message in map(Message.of, messages) if not message.is_instruction])
    if not any(map(transcript.can_cut, range(len(transcript)))):
        raise BadInput("There is nothing to summarise: send user or assistant messages.", "no_messages")
    blank = new_dialog(service, tenant, Kind.SUMMARY, f"summary-{digest(transcript.fingerprints).hex()}")
    with service.database.write(blank.family) as connection:
        dialog = service.shelf.by_stamp(stamp_by_id(connection, tenant, blank.id), connection)
        dialog = dialog or save_dialog(connection, blank, replace(blank, transcript=transcript, seen_at=time.time()))
        outlook = service.outlook(dialog, retry=True)
        if outlook.plan.text and not outlook.spans(Cause.SUMMARY):
            return dialog.id, outlook.plan.text
        if dialog.setback.failures and transcript.tokens() < SMALLEST_GAP:
            # So little text is its own shortest summary.
            return dialog.id, "\n".join(message.line for message in transcript.messages)
        # Asking again must not cut a back-off short, since clients poll.
        job = jobs.queue(connection, dialog.pk, Cause.SUMMARY, max(time.time(), dialog.setback.retry_at))
    assert job
    service.broker.announce(job.id)
    return dialog.id, job

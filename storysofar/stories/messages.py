"""Reads a dialog's messages by the page, and adds, edits and removes those of a dialog that we keep."""

import time
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from storysofar.chats.carrying import carry_again
from storysofar.chats.chats import Chats
from storysofar.chats.erasing import erase_leftovers, tell_all
from storysofar.chats.owning import kept_for, owner_shown_as
from storysofar.chats.policy import queue_if_due
from storysofar.errors import Conflict
from storysofar.memory import history
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.message import Message
from storysofar.memory.transcript import Transcript
from storysofar.store.dialogs import read_dialog, save_dialog
from storysofar.store.erase import with_families
from storysofar.store.removals import delete_traces
from storysofar.stories.story import changing


def page_of_messages(transcript: Transcript, after: int | None, limit: int, newest_first: bool) -> tuple[range, bool]:
    """The positions on the page, and whether more follow."""
    positions = range(len(transcript))
    if after is not None:
        at = history.find_message(transcript, after)
        # Ids grow with time, so a message that has been removed since still marks its place.
        start = bisect_left(positions, after, key=transcript.micros) if at is None else at
        positions = positions[:start] if newest_first else positions[start + (at is not None) :]
    return (positions[::-1] if newest_first else positions)[:limit], len(positions) > limit


def add_message(chats: Chats, dialog: Dialog, message: Message, user: str | None) -> Dialog:
    """Returns the dialog, which now ends with the message."""
    with changing(chats, dialog) as (connection, current):
        transcript = history.appended(current.transcript, [message])
        changed = replace(kept_for(current, owner_shown_as(current, user)), transcript=transcript, seen_at=time.time())
        saved = save_dialog(connection, current, changed)
        job = queue_if_due(chats.settings, connection, saved)
    chats.cache.put(saved)
    if job:
        chats.broker.announce(job.id)
    return saved


def edit_message(chats: Chats, dialog: Dialog, id: int, content: object) -> Dialog:
    return _revise(chats, dialog, id, lambda transcript, at: history.with_content(transcript, at, content))


def remove_message(chats: Chats, dialog: Dialog, id: int) -> Dialog:
    return _revise(chats, dialog, id, history.without)


def _revise(chats: Chats, dialog: Dialog, id: int, change: Callable[[Transcript, int], Transcript]) -> Dialog:
    """The old words are erased, for this is also how a card number that a customer pasted is taken out."""
    with changing(chats, dialog) as (connection, current):
        if current.kind is not Kind.KEPT:
            message = f"The client of the dialog {dialog.id!r} holds its history. Change the message there."
            raise Conflict(message, "dialog_is_proxied")
        at, opening = history.position_of(current.transcript, id), current.habits.opening
        transcript = change(current.transcript, at)
        removed = len(current.transcript) - len(transcript)
        habits = replace(current.habits, opening=max(min(at, opening), opening - removed))
        saved = save_dialog(connection, current, replace(current, transcript=transcript, habits=habits))
        delete_traces(connection, current, saved, id)
        saved = read_dialog(connection, saved.pk, saved) or saved  # now without the recaps that held the old words
        job = queue_if_due(chats.settings, connection, saved)
        holders = carry_again(chats.settings, connection, saved, current.transcript.time(at) or 0)
        tell_all(chats, connection, [saved.pk, *holders])
        touched = with_families(connection, [saved.pk, *holders])
    erase_leftovers(chats, touched)
    if job:
        chats.broker.announce(job.id)
    return saved

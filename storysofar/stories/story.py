"""What a user can do to a chat's memory. The API and the dashboard both come through here."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from storysofar.caches.dialogs import ChatCache
from storysofar.chats.chats import Chats
from storysofar.chats.erasing import erase_all, erase_unstored, twins_of
from storysofar.chats.owning import check_id, new_dialog
from storysofar.chats.policy import fold_status
from storysofar.chats.profiles import load_profile
from storysofar.config.settings import Settings
from storysofar.errors import BadInput, Conflict, NotFound
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import Cause
from storysofar.memory.fold.revise import corrected, spans_to_recompute, with_replaced
from storysofar.memory.recap import Recap
from storysofar.memory.recognise.habits import Habits
from storysofar.memory.synced import opening_of, without_hidden
from storysofar.store import jobs
from storysofar.store.database import Connection, Database
from storysofar.store.dialogs import change_dialog, insert_dialog, save_dialog, stamp_by_id, storable
from storysofar.store.versions import add_version, new_recap_id, read_replaced, read_version

LONGEST_TEXT = 50_000
LONGEST_TITLE = 200


def find_dialog(cache: ChatCache, tenant: str, id: str) -> Dialog | None:
    return cache.by_id(tenant, check_id(id))


def get_dialog(cache: ChatCache, tenant: str, id: str) -> Dialog:
    if (dialog := find_dialog(cache, tenant, id)) is None:
        raise NotFound(f"There is no dialog {id!r}.", "no_such_dialog")
    return dialog


def dialog_or_new(chats: Chats, tenant: str, id: str) -> Dialog:
    """The dialog, or else a new one that is not stored until it is changed."""
    return find_dialog(chats.cache, tenant, id) or replace(
        new_dialog(chats.settings, tenant, Kind.KEPT, id), seen_at=time.time()
    )


@contextmanager
def changing(chats: Chats, dialog: Dialog) -> Iterator[tuple[Connection, Dialog]]:
    """A transaction, and the dialog as it stands within it. One that is not stored yet is stored with the change."""
    with chats.database.write(dialog.family) as connection:
        if not dialog.story_stamp:
            stamp = stamp_by_id(connection, dialog.tenant, dialog.id)
            dialog = chats.cache.by_stamp(stamp, connection) or insert_dialog(connection, dialog, title=dialog.id)
        if (current := chats.cache.locked(connection, dialog.pk)) is None:
            raise NotFound(f"The dialog {dialog.id!r} has just been erased.", "no_such_dialog")
        yield connection, current


def request_fold(chats: Chats, dialog: Dialog, cause: Cause, recap_id: str | None = None) -> jobs.Job:
    with changing(chats, dialog) as (connection, current):
        if recap_id is not None:
            _standing(current, recap_id)
        elif not spans_to_fold(chats.settings, current, cause):
            raise Conflict("There is nothing to fold: the last 4 messages always stay as they are.", "nothing_to_fold")
        job = jobs.queue(connection, current.pk, cause, time.time(), recap_id)
    assert job
    chats.broker.announce(job.id)
    return job


def spans_to_fold(settings: Settings, dialog: Dialog, cause: Cause) -> list[range]:
    """What a fold that is asked for now would read."""
    status = fold_status(settings, dialog, retry=True)
    return spans_to_recompute(status, dialog.recaps) if cause is Cause.FULL else status.spans(cause)


def get_job(database: Database, tenant: str, id: str) -> jobs.Job:
    if (job := database.query(jobs.read_job, storable(id), tenant)) is None:
        raise NotFound("There is no such job. A job is erased with its dialog.", "no_such_job")
    return job


def edit_recap(chats: Chats, dialog: Dialog, recap_id: str, text: str) -> int:
    """Returns the new version's number, as do `roll_back` and `clear`."""
    text = clean_text(text, "A recap")
    with changing(chats, dialog) as (connection, current):
        old = _standing(current, recap_id)
        new = corrected(old, new_recap_id(), text)
        recaps = with_replaced(current.recaps, old, new, new_recap_id, read_replaced(connection, current))
        return add_version(connection, current, recaps, Cause.EDIT)


def roll_back(chats: Chats, dialog: Dialog, number: int) -> int:
    with changing(chats, dialog) as (connection, current):
        is_known = 0 < number <= current.version
        if not (is_known and (version := read_version(connection, current.pk, current.family, number))):
            raise NotFound(f"This dialog has no version {number}.", "no_such_version")
        return add_version(connection, current, version.recaps, Cause.ROLLBACK)


def clear(chats: Chats, dialog: Dialog) -> int:
    with changing(chats, dialog) as (connection, current):
        return add_version(connection, current, [], Cause.CLEAR)


def set_options(chats: Chats, dialog: Dialog, **options: str | int | None) -> None:
    """Takes `title` and the options of a `Dialog`. None returns an option to the server's default."""
    if isinstance(profile := options.get("profile"), str):
        options["profile"] = load_profile(chats.settings, profile).name
    if "title" in options:
        options["title"] = clean_text(str(options["title"] or ""), "A title")[:LONGEST_TITLE]
    with changing(chats, dialog) as (connection, current):
        if current.kind is Kind.SYNCED and options.get("remember_hidden", True) in (False, None):
            _forget_hidden(connection, current)
        change_dialog(connection, current.pk, **options)


def _forget_hidden(connection: Connection, dialog: Dialog) -> None:
    """At once, or the other chats of its memory would recall them until its next call. Its client still has them."""
    if len(story := without_hidden(dialog.transcript)) < len(dialog.transcript):
        habits = Habits(dialog.habits.turns, opening=opening_of(story), settled=len(story), bare=len(story))
        save_dialog(connection, dialog, replace(dialog, transcript=story, habits=habits))


def erase_dialog(chats: Chats, tenant: str, id: str, keep_carried: bool = False) -> None:
    """A first turn that is under way is not stored, although there is no dialog to be found yet."""
    erase_unstored(chats, tenant, dialog_id=check_id(id))
    dialog = get_dialog(chats.cache, tenant, id)
    erase_all(chats, [(dialog.pk, dialog.family), *twins_of(chats, dialog)], keep_carried=keep_carried)


def clean_text(text: str, what: str) -> str:
    text = storable(text).replace("\r\n", "\n").strip()
    if not 0 < len(text) <= LONGEST_TEXT:
        raise BadInput(f"{what} needs from 1 to {LONGEST_TEXT:,} characters.", "bad_text")
    return text


def _standing(dialog: Dialog, recap_id: str) -> Recap:
    for recap in (part for top in dialog.plan().recaps for part in top.with_parts()):
        if recap.id == recap_id:
            return recap
    raise NotFound("No such recap stands in the current version. A fold may have replaced it.", "no_such_recap")

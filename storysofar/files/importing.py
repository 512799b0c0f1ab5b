"""Stores chats from files, and has their recaps written before their first live turn."""

import time
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace

from storysofar.chats.chats import Chats
from storysofar.chats.policy import fold_status
from storysofar.chores.cataloguing import LONGEST_NAME
from storysofar.config.settings import Settings
from storysofar.files.chat_file import OPTIONS, ChatFile
from storysofar.files.matching import Incoming, change_by
from storysofar.folds.writing import likely_cost
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import Cause
from storysofar.memory.message import HASH_SIZE
from storysofar.memory.recognise.marks import reply_marks
from storysofar.memory.recognise.match import MIN_BRANCH_MESSAGES
from storysofar.memory.transcript import shared_words
from storysofar.store import jobs
from storysofar.store.cards import name_card
from storysofar.store.database import Connection
from storysofar.store.dialogs import change_dialog, save_dialog, stamp_by_id, storable
from storysofar.store.marks import write_marks
from storysofar.store.pins import add_pin
from storysofar.store.versions import add_version
from storysofar.stories.story import LONGEST_TITLE


@dataclass(frozen=True)
class Estimate:
    chats: int  # those that are new, or longer than the stored one
    messages: int  # that they add
    chapters: int  # to be written
    tokens: int  # in those chapters
    cost: float | None  # in the settings' currency; None if the model's price is unknown


@dataclass(frozen=True)
class Imported:
    dialog: Dialog
    title: str  # in the file
    new: bool
    job: jobs.Job | None  # None if there is nothing to fold
    added: int = 0  # messages


def estimate(
    chats: Chats,
    tenant: str,
    files: Iterable[ChatFile],
    dialog_id: str | None = None,
    profile: str | None = None,
    currency: str | None = None,
) -> Estimate:
    """What an import would add and cost. It writes nothing, and refuses what the import would refuse."""
    changed, messages, seen, taken = 0, 0, set[int](), set[int]()
    folded: dict[bytes, list[bytes]] = {}
    sizes: list[int] = []
    costs: list[float | None] = []
    for chat in files:
        if (file := Incoming.of(tenant, chat)).mark in seen:
            continue
        seen.add(file.mark)
        before, after = change_by(chats, file, dialog_id, profile, taken)
        taken.add(before.pk)
        changed += after.transcript is not before.transcript or after.hidden.tag != before.hidden.tag
        messages += max(0, len(after.transcript) - len(before.transcript))
        spans = _not_shared(_spans(chats.settings, before, after), after.transcript.fingerprints, folded)
        if own := [after.transcript.tokens(span.start, span.stop) for span in spans]:
            sizes += own
            costs.append(likely_cost(chats, after, own, currency or chats.settings.currency))
    return Estimate(changed, messages, len(sizes), sum(sizes), None if None in costs else sum(filter(None, costs)))


def import_chats(
    chats: Chats, tenant: str, files: Iterable[ChatFile], dialog_id: str | None = None, profile: str | None = None
) -> Iterator[Imported]:
    """Imports one chat at a time, as its result is asked for."""
    taken = set[int]()
    for chat in _sources_first(files):
        imported = import_chat(chats, tenant, chat, dialog_id, profile, taken)
        taken.add(imported.dialog.pk)
        yield imported


def _sources_first(files: Iterable[ChatFile]) -> Iterator[ChatFile]:
    """A chat that carries a story comes after that story's own chat, so that the two can be linked."""
    heirs = []
    for chat in files:
        if chat.carried:
            heirs.append(chat)
        else:
            yield chat
    yield from sorted(heirs, key=lambda chat: chat.carried)


def import_chat(
    chats: Chats,
    tenant: str,
    chat: ChatFile,
    dialog_id: str | None = None,
    profile: str | None = None,
    taken: Container[int] = (),
) -> Imported:
    """Stores one chat. With `dialog_id` it goes on through /chat; without, the proxy knows it by its content.

    Our own export comes back under its own id.
    """
    file = Incoming.of(tenant, chat)
    while True:
        before, after = change_by(chats, file, dialog_id, profile, taken)
        with chats.database.write(before.family) as connection:
            # If a turn, a fold or the same import has changed the chat meanwhile, we start again.
            stamp = stamp_by_id(connection, tenant, before.id)
            if stamp == ((before.pk, before.story_stamp, before.options_stamp) if before.story_stamp else None):
                _save(connection, file, before, after)
                due = _spans(chats.settings, before, after)
                job = jobs.queue(connection, after.pk, Cause.IMPORT, time.time()) if due else None
                break
    if job:
        chats.broker.announce(job.id)
    added = max(0, len(after.transcript) - len(before.transcript))
    return Imported(chats.cache.by_pk(after.pk) or after, chat.title, not before.story_stamp, job, added)


def progress(chats: Chats, pk: int) -> tuple[int, int]:
    """The chapters written, and all that there will be. They are equal once no import job is open."""
    working = any(job.cause is Cause.IMPORT for job in chats.database.query(jobs.open_jobs, pk))
    if (dialog := chats.cache.by_pk(pk)) is None:
        return 0, 0
    status = fold_status(chats.settings, dialog, retry=True)
    done = sum(not part.parts for recap in status.plan.recaps for part in recap.with_parts())
    return done, done + (max(1, len(status.spans(Cause.IMPORT))) if working else 0)


def _spans(settings: Settings, before: Dialog, after: Dialog) -> list[range]:
    """A chat within the budget stays word for word. Importing again takes up an import that did not finish."""
    status = fold_status(settings, after, retry=True)
    if after.transcript is before.transcript and (
        before.last.memory is not None or (before.version and not before.recaps)
    ):
        return []
    return status.spans(Cause.IMPORT) if status.due() else []


def _not_shared(spans: list[range], fingerprints: bytes, folded: dict[bytes, list[bytes]]) -> list[range]:
    """A branch does not pay again for what this import folds already. `folded` notes that, by each chat's start."""
    if not spans:
        return []
    relatives = folded.setdefault(fingerprints[: MIN_BRANCH_MESSAGES * HASH_SIZE], [])
    shared = max((shared_words(fingerprints, other) for other in relatives), default=0)
    relatives.append(fingerprints[: spans[-1].stop * HASH_SIZE])
    return [span for span in spans if span.stop > shared]


def _save(connection: Connection, file: Incoming, before: Dialog, after: Dialog) -> None:
    marks = [file.mark, *(file.source_marks if after.source_id == file.source_id else ())]
    if after is not before:
        saved = save_dialog(connection, before, replace(after, recaps=before.recaps))
        if after.recaps != before.recaps:
            add_version(connection, saved, after.recaps, Cause.IMPORT)
        if before.story_stamp:  # a new dialog is stored with its options and pins
            change_dialog(connection, saved.pk, **{name: getattr(after, name) for name in OPTIONS})
            for pin in after.pins[len(before.pins) :]:
                add_pin(connection, saved.pk, pin)
        if not before.transcript:
            _name(connection, saved, file.chat)
        marks += _reply_marks(after) if after.transcript is not before.transcript else []
    if after.kind is Kind.PROXIED:
        write_marks(connection, after, marks)


def _name(connection: Connection, dialog: Dialog, chat: ChatFile) -> None:
    if title := storable(chat.title).strip():
        change_dialog(connection, dialog.pk, title=title[:LONGEST_TITLE])
    character = storable(chat.character or "").strip()[:LONGEST_NAME] or None
    if card := (chat.dialog.card if chat.dialog else None) or character:
        name_card(connection, dialog.tenant, dialog.pk, card, character)


def _reply_marks(dialog: Dialog) -> list[int]:
    """A file does not say whether its memory was named by the client, or chosen on the dashboard."""
    salts = {dialog.owner.salt(memory) for memory in (dialog.memory, None)}
    replies = [each for each in dialog.transcript.messages[dialog.habits.opening :] if each.role == "assistant"]
    return [mark for salt in salts for reply in replies for mark in reply_marks(salt, reply)]

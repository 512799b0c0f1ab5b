"""Finds the stored chat that a file belongs to, and works out what an import would make of it. Nothing is written."""

import time
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, Self

from storysofar.chats.chats import Chats
from storysofar.chats.ids import check_id, new_dialog
from storysofar.chats.profiles import load_profile
from storysofar.errors import BadInput, Conflict
from storysofar.files.chat_file import ChatFile
from storysofar.files.restoring import distinct_times, recap_of, restored, with_times
from storysofar.memory.dialog import Dialog, Kind, LastRequest
from storysofar.memory.fold.revise import with_chapters
from storysofar.memory.message import Message, digest
from storysofar.memory.owner import Owner
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recap import Recap
from storysofar.memory.recognise.marks import number_of
from storysofar.memory.recognise.match import kept_turn
from storysofar.memory.recognise.overlap import imported_habits, joined
from storysofar.memory.transcript import UNDATED, Transcript
from storysofar.store.dialogs import stamp_by_id
from storysofar.store.marks import find_marks
from storysofar.turns.identify import identify
from storysofar.wire.request import RawMessages


@dataclass(frozen=True)
class Incoming:
    """A chat from a file, with its messages hashed and counted."""

    tenant: str
    chat: ChatFile
    head: tuple[Message, ...]
    transcript: Transcript
    recaps: tuple[Recap, ...]

    @classmethod
    def of(cls, tenant: str, chat: ChatFile) -> Self:
        messages = [Message.of(message) for message in chat.messages]
        head = tuple(messages[: chat.dialog.head] if chat.dialog else takewhile(lambda m: m.is_instruction, messages))
        if len(head) == len(messages) and not chat.dialog:
            raise BadInput(f"{chat.title}: this chat has only system messages.", "no_messages")
        times = distinct_times((chat.times or [UNDATED] * len(messages))[len(head) :])
        transcript = Transcript.of(messages[len(head) :], times)
        recaps = plan(transcript, [recap_of(recap, messages) for recap in chat.recaps], tail=0).recaps
        return cls(tenant, chat, head, transcript, recaps)

    @property
    def mark(self) -> int:
        """Finds the dialog again, whatever has become of its messages. Our own export has an id for that."""
        content = self.chat.dialog.id.encode() if self.chat.dialog else self.transcript.fingerprints
        return number_of(Owner(self.tenant).salt() + b"file" + content)


class Change(NamedTuple):
    before: Dialog  # as it is, perhaps not stored yet
    after: Dialog  # as the import would leave it; `before` itself if nothing changes


def change_by(chats: Chats, file: Incoming, dialog_id: str | None, profile: str | None) -> Change:
    exported = file.chat.dialog
    if dialog_id is not None:
        before, after = _by_id(chats, file, dialog_id, Kind.KEPT)
    elif exported:
        before, after = _by_id(chats, file, exported.id, exported.kind)
    else:
        before, after = _by_content(chats, file)
    is_new = not before.story_stamp
    if not is_new and after.transcript.keys == before.transcript.keys:
        return Change(before, before)
    after = replace(after, transcript=with_times(after.transcript, file.transcript))
    if after.last.memory is None:
        after = replace(after, last=LastRequest(head=file.head, fields=after.last.fields))
    # A chat that is still there has the pins and options that the user has chosen since.
    if exported and is_new:
        after = restored(chats.database, after, exported)
    if is_new and not profile:
        # A file has no card, by which a live chat would be known for role-play.
        profile = after.profile or (None if chats.settings.profile else file.chat.suggested_profile or None)
    if profile:
        after = replace(after, profile=load_profile(chats.settings, profile).name)
    brought = plan(after.transcript, file.recaps, tail=0).placements
    recaps = with_chapters(after.plan(), brought).recaps if brought or is_new else after.recaps
    return Change(before, replace(after, recaps=recaps, in_control_group=False, dormant=False, seen_at=time.time()))


def _by_id(chats: Chats, file: Incoming, id: str, kind: Kind) -> Change:
    """We may hold the only copy of such a chat, so a file can add to it but never replace it."""
    dialog = chats.cache.by_id(file.tenant, check_id(id)) or new_dialog(chats.settings, file.tenant, kind, id)
    stored, new = dialog.transcript, file.transcript
    same = stored.fingerprints.startswith(new.fingerprints) or new.fingerprints.startswith(stored.fingerprints)
    if not stored or (same and dialog.kind is kind):
        transcript = stored.extended(new.messages[len(stored) :])
        held = kind in (Kind.KEPT, Kind.SUMMARY)
        habits = kept_turn(dialog, (), transcript).habits if held else imported_habits(transcript)
        return Change(dialog, replace(dialog, kind=kind, transcript=transcript, habits=habits))
    # We made up a proxied chat's id, so this is the same chat, and it has been changed since the export.
    if dialog.kind is kind is Kind.PROXIED:
        return Change(dialog, dialog)
    raise Conflict(f"The dialog {id!r} holds another chat. Erase it, or choose another id.", "dialog_id_taken")


def _by_content(chats: Chats, file: Incoming) -> Change:
    # The id follows from the content, so that two imports at once take the same lock.
    blank = new_dialog(chats.settings, file.tenant, Kind.PROXIED, f"chat-{digest(str(file.mark).encode()).hex()}")
    with chats.database.read() as connection:
        marked = find_marks(connection, file.tenant, [file.mark])
        stamp = marked[0].stamp if marked else stamp_by_id(connection, file.tenant, blank.id)
    if imported := chats.cache.by_stamp(stamp):
        return Change(imported, imported)
    related = _related(chats, file)
    if related and (longer := joined(related, file.transcript)):
        return Change(related, longer)
    habits, inherited = imported_habits(file.transcript), related.recaps if related else ()
    return Change(blank, replace(blank, transcript=file.transcript, habits=habits, recaps=inherited))


def _related(chats: Chats, file: Incoming) -> Dialog | None:
    identity = identify(chats, Owner(file.tenant), RawMessages.of(file.chat.messages), None)
    if not (identity and identity.match.shared):
        return None
    found = identity.dialog
    return found if found.story_stamp or found.parent is None else chats.cache.by_pk(found.parent)

"""Writes a stored chat as a file from which an import makes the same chat."""

from operator import attrgetter
from typing import Any, cast

import msgspec

from storysofar.errors import NotFound
from storysofar.files.chat_file import (
    OPTIONS,
    ChatFile,
    ExportedDialog,
    ExportedFact,
    ExportedPin,
    ExportedRecap,
    HiddenMessage,
    write_chat,
)
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.message import HASH_SIZE, unpack
from storysofar.memory.recap import Placement, place
from storysofar.memory.synced import is_hidden, plain_fields
from storysofar.memory.transcript import UNDATED, Transcript, parted
from storysofar.store import library
from storysofar.store.database import Database
from storysofar.store.transcripts import read_order


def list_chats(database: Database, tenant: str) -> list[library.Listed]:
    """All of them, newest first."""
    among = library.Among(tenant, one_offs=True)
    with database.read() as connection:
        return library.list_chats(connection, among, library.count_chats(connection, among))


def export_chat(database: Database, dialog: Dialog) -> bytes:
    linked = dict.fromkeys(pk for pin in dialog.pins for pk in (pin.source, pin.origin) if pk is not None)
    with database.read() as connection:
        listed = library.read_listed(connection, dialog.pk)
        ids = {pk: source.id for pk in linked if (source := library.read_listed(connection, pk))}
        began = {id: int.from_bytes(read_order(connection, pk)[1][:HASH_SIZE]) for pk, id in ids.items()}
    if listed is None:
        raise NotFound(f"The dialog {dialog.id!r} has just been erased.", "no_such_dialog")
    head, transcript, hidden = dialog.last.head, dialog.transcript, dialog.hidden
    if dialog.kind is Kind.SYNCED:
        _, hidden = parted(transcript, [at for at, message in enumerate(transcript.messages) if is_hidden(message)])

    def id_of(pk: int | None) -> str | None:
        """Empty for a chat that is not in this store."""
        return None if pk is None else ids.get(pk, "")

    exported = ExportedDialog(
        id=dialog.id,
        kind=dialog.kind,
        card=listed.card or None,
        head=len(head),
        opening=dialog.habits.opening,
        pins=[ExportedPin(pin.text, pin.position, id_of(pin.source), id_of(pin.origin)) for pin in dialog.pins],
        began=began,
        fields=dialog.last.fields,
        protocol=cast(Any, dialog.protocol),
        users=list(dialog.users),
        end_user=dialog.owner.user,
        **{name: getattr(dialog, name) for name in OPTIONS},
    )
    fields_of = plain_fields if dialog.kind is Kind.SYNCED else attrgetter("fields")
    chat = ChatFile(
        title=listed.title,
        messages=[fields_of(message) for message in (*head, *transcript.messages)],
        recaps=[_exported(transcript, placement, len(head)) for placement in dialog.plan().placements],
        times=[UNDATED] * len(head) + [transcript.micros(at) for at in range(len(transcript))],
        hidden=[
            HiddenMessage(len(head) + place, fields_of(message), hidden.transcript.micros(at))
            for at, (place, message) in enumerate(zip(hidden.places, hidden.transcript.messages, strict=True))
        ],
        character=listed.character,
        dialog=exported,
    )
    return write_chat(chat)


def _exported(transcript: Transcript, placement: Placement, offset: int) -> ExportedRecap:
    recap, start, end = placement.recap, placement.start, placement.end
    parts = [_exported(transcript, part, offset) for part in place(transcript, recap.parts, end, start)]
    between = set() if parts else set(range(start, end)).difference(*placement.ranges)
    without = [offset + at for at in sorted(between) if not transcript.messages[at].is_instruction]
    seen = [] if parts else map(transcript.find, unpack(recap.witnessed))
    witnessed = [offset + at for at in seen if at is not None]
    facts = msgspec.convert(recap.facts, list[ExportedFact], from_attributes=True)
    carried = [number for number, fact in enumerate(recap.all_facts()) if fact.id in recap.carried]
    return ExportedRecap(
        recap.text, offset + start, offset + end, recap.edited, parts, without, witnessed, facts, carried
    )

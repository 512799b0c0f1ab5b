"""What a user can choose for a card: its character's name, its chats, and what its next new chat starts with."""

import secrets
from collections.abc import Collection

from storysofar.chats.carrying import carried_pins
from storysofar.chats.chats import Chats
from storysofar.chores.cataloguing import LONGEST_NAME
from storysofar.errors import Conflict, NotFound
from storysofar.memory.dialog import Dialog, Kind
from storysofar.store import cards, library
from storysofar.store.database import Database
from storysofar.store.dialogs import storable
from storysofar.stories.pinning import carry_over
from storysofar.stories.story import clean_text, set_options
from storysofar.turns.identify import INHERITED_OPTIONS


def rename_character(database: Database, tenant: str, card: str, name: str) -> None:
    name = " ".join(clean_text(name, "A name").split())[:LONGEST_NAME]
    database.change(cards.rename_character, tenant, storable(card), name)


def share_memory(database: Database, tenant: str, card: str, wanted: bool) -> None:
    if card:
        database.change(cards.start_sharing if wanted else cards.stop_sharing, tenant, storable(card))


def shares_memory(database: Database, tenant: str, card: str) -> bool:
    return database.query(cards.is_shared, tenant, card)


def move_chats(database: Database, tenant: str, ids: Collection[str], card: str | None) -> None:
    """The user says that these chats have this card. With None, each becomes a character of its own."""
    with database.write() as connection:
        if card is not None and not library.count_chats(connection, library.Among(tenant, storable(card), True)):
            raise NotFound("That character has no chats any more.", "no_such_card")
        for pk in cards.chats_by_id(connection, tenant, [storable(id) for id in ids]):
            listed = library.read_listed(connection, pk)
            name = listed.character if listed and card is None else None
            cards.file_chat(connection, pk, card or f"#{secrets.token_hex(8)}", name, cards.Proof.USER)


def take_up(chats: Chats, source: Dialog, sequel: Dialog) -> None:
    """The user says that this is the new chat that the source was waiting for."""
    carry_over(chats, source, sequel.id)
    set_options(chats, sequel, **{name: getattr(source, name) for name in INHERITED_OPTIONS})
    continue_in_new_chat(chats, source, wanted=False)
    if (filed := chats.database.query(cards.read_filed, source.pk)) and filed.card and filed.card_proof:
        move_chats(chats.database, source.tenant, [sequel.id], filed.card)


def continue_in_new_chat(chats: Chats, dialog: Dialog, wanted: bool) -> None:
    """The story is taken when that chat starts, so what is played here until then is in it."""
    if wanted:
        if not can_be_continued(dialog):
            raise Conflict("This chat has no card by which to know the new one.", "no_card")
        carried_pins(chats.settings, dialog)  # refuses now what could not be carried then
    with chats.database.write(dialog.family) as connection:
        cards.set_continued(connection, dialog.pk, wanted)


def can_be_continued(dialog: Dialog) -> bool:
    """A chat that we keep has no card, and its client starts no new chat by itself."""
    return dialog.kind is Kind.SYNCED or (bool(dialog.last.head) and dialog.kind is not Kind.KEPT)


def awaits_sequel(database: Database, dialog: Dialog) -> bool:
    return database.query(cards.awaits_sequel, dialog.pk)

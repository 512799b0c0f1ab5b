"""What a user can choose for a card: its character's name, and what its next new chat starts with."""

from storysofar.chats.carrying import carried_pins
from storysofar.chats.chats import Chats
from storysofar.chats.naming import LONGEST_NAME
from storysofar.errors import Conflict
from storysofar.memory.dialog import Dialog, Kind
from storysofar.store import cards
from storysofar.store.database import Database
from storysofar.store.dialogs import storable
from storysofar.stories.memories import set_memory
from storysofar.stories.story import clean_text


def rename_character(database: Database, tenant: str, card: str, name: str) -> None:
    name = " ".join(clean_text(name, "A name").split())[:LONGEST_NAME]
    database.change(cards.rename_character, tenant, storable(card), name)


def share_memory(database: Database, tenant: str, card: str, wanted: bool) -> None:
    """A chat that its client has put into another memory stays there."""
    find = cards.chats_in_no_memory if wanted else cards.chats_sharing
    pks = database.query(find, tenant, storable(card))
    if pks:
        set_memory(database, tenant, pks, cards.SHARED + card if wanted else None)


def shares_memory(database: Database, tenant: str, card: str) -> bool:
    return bool(database.query(cards.chats_sharing, tenant, card))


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
    return bool(dialog.last.head) and dialog.kind is not Kind.KEPT


def awaits_sequel(database: Database, dialog: Dialog) -> bool:
    return database.query(cards.awaits_sequel, dialog.pk)

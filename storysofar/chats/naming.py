"""Gives each chat its card and its character's name, once, away from any request to the API."""

import time

from storysofar.memory.dialog import Kind, title_of
from storysofar.memory.transcript import Transcript
from storysofar.store import cards
from storysofar.store.database import Connection, Database
from storysofar.store.dialogs import change_dialog, storable

ROUND_SECONDS = 2
MOST_COMPARED = 5
LONGEST_NAME = 60


def name_chats(database: Database, tenant: str | None = None, seconds: float = ROUND_SECONDS) -> None:
    """The newest first. What is left after `seconds` waits for the next round."""
    deadline = time.monotonic() + seconds
    while True:
        unnamed = database.query(cards.unnamed_chats, tenant)
        for pk in unnamed:
            _name(database, pk)
            if time.monotonic() > deadline:
                return
        if len(unnamed) < cards.BATCH:
            return


def _name(database: Database, pk: int) -> None:
    with database.read() as connection:
        if (opening := cards.read_opening(connection, pk)) is None:
            return
        name = storable(opening.card.name or "")[:LONGEST_NAME]
        has_card = name or (opening.card.lines and opening.kind != Kind.KEPT)
        key = _key(connection, pk, opening, name) if has_card else cards.NO_CARD
    with database.write(flush=False) as connection:
        cards.name_card(connection, opening.owner.tenant, pk, key, name or None)
        if not opening.memory and cards.chats_sharing(connection, opening.owner.tenant, key):
            change_dialog(connection, pk, memory=cards.SHARED + key)
        # Version 0.1.0 took a greeting's status panel into the title.
        if opening.title.startswith("<") and opening.story[0].text.lstrip().startswith(opening.title.split()[0][:8]):
            change_dialog(connection, pk, title=storable(title_of(Transcript.of(opening.story))))


def _key(connection: Connection, pk: int, opening: cards.Opening, name: str) -> str:
    """A name is the key of its first card. It proves nothing, so another card under that name gets a key of its own."""
    known, card = cards.known_cards(connection, opening.owner, name), opening.card
    likely = [key for key in known if key == name or card.mentions(key.partition("#")[0])]
    likely.sort(key=lambda key: key.partition("#")[0] != name)
    for key in likely[:MOST_COMPARED]:
        other = cards.read_opening(connection, known[key])
        # A chat from a file has no head, so its name is all that tells.
        if other and (other.card.is_used_by(card) if other.card.lines and card.lines else key == name):
            return key
    return name if name and name not in known else f"{name}#{pk:x}"

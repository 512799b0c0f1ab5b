"""Background work on each chat: finds its card and its character's name, and indexes it for search."""

import time

from storysofar.memory.dialog import Kind
from storysofar.memory.names import character_name
from storysofar.store import cards
from storysofar.store.cards import Filed, Proof
from storysofar.store.database import Connection, Database
from storysofar.store.dialogs import storable
from storysofar.store.search_index import chats_to_index, new_entries, plan_steps, take_step

# How long each of the two chores may run in one round.
NAMING_SECONDS = 2
INDEXING_SECONDS = 3
LONGEST_NAME = 60
# A chat is indexed once it has been quiet for this long.
QUIET_SECONDS = 30
CHATS_PER_INDEX_QUERY = 100


def name_chats(database: Database, tenant: str | None = None, seconds: float = NAMING_SECONDS) -> None:
    """Finds the card and character of new chats, newest first. What is left after `seconds` waits for next time."""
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
    if (opening := database.query(cards.read_opening, pk)) is None:
        return
    name = storable(character_name(opening.head, opening.story) or "")[:LONGEST_NAME]
    # All dialogs that we keep may have one system prompt, which is no card.
    head_hash = opening.head_hash if name or opening.kind != Kind.KEPT else ""
    with database.write(flush=False) as connection:
        if (filed := cards.read_filed(connection, pk)) is None:
            return
        if filed.card_proof not in (Proof.CLIENT, Proof.USER):
            card, proof = _card(connection, pk, filed, opening.parent, head_hash, name)
            cards.file_chat(connection, pk, card, name or None, proof)
        cards.set_head_hash(connection, pk, head_hash)


def _card(
    connection: Connection, pk: int, filed: Filed, parent: int | None, head_hash: str, name: str
) -> tuple[str, Proof | None]:
    """The card that the chat's head proves. Else its name sorts it among the cards, which proves nothing."""
    if filed.card is None and parent and (source := cards.read_filed(connection, parent)) and source.card:
        return source.card, Proof.HEAD if source.card_proof else None
    proven = cards.card_with_head(connection, filed.tenant, head_hash)
    if filed.memory and filed.memory.startswith(cards.SHARED):
        # It stays in the memory that it is in. If its head does not bear that out, the user is asked.
        card = filed.memory.removeprefix(cards.SHARED)
        is_first = filed.card_proof and not cards.has_proven_chat(connection, filed.tenant, card, besides=pk)
        return card, Proof.HEAD if proven == card or is_first or filed.card is None else None
    if proven:
        return proven, Proof.HEAD
    card = filed.card or name or (f"#{pk:x}" if head_hash else cards.NO_CARD)
    is_taken = cards.has_proven_chat(connection, filed.tenant, card, pk) or cards.is_shared(
        connection, filed.tenant, card
    )
    return card, Proof.HEAD if head_hash and not is_taken else None


def index_quiet_chats(database: Database, seconds: float = INDEXING_SECONDS) -> None:
    """Adds quiet chats to the search index. What is left after `seconds` waits for next time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        pks = database.query(chats_to_index, time.time() - QUIET_SECONDS, CHATS_PER_INDEX_QUERY)
        for pk in pks:
            if time.monotonic() < deadline:
                _index(database, pk, deadline)
        if len(pks) < CHATS_PER_INDEX_QUERY:
            return


def _index(database: Database, pk: int, deadline: float) -> None:
    for step in database.query(plan_steps, pk):
        rows = database.query(new_entries, step)
        with database.write(step.family, flush=False) as connection:
            if not take_step(connection, step, rows) or time.monotonic() >= deadline:
                return

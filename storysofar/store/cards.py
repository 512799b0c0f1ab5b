"""The card of each chat, and what a card hands on to its new chats: a story, or a shared memory.

A chat's `card` groups it in the library. Only where `card_proof` is set may it also get text from that card's chats.
"""

import time
from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, literal, select, text, union_all, update

from storysofar.memory.cards import asides_in, card_lines, hash_of
from storysofar.memory.message import HASH_SIZE, Message, unpack
from storysofar.memory.names import OPENING
from storysofar.memory.owner import Owner
from storysofar.store.dialogs import owner_columns
from storysofar.store.models import OPTIONS_CHANGED, UNNAMED, dialogs, pages, pins
from storysofar.store.transcripts import PASSING, read_held_messages, read_messages, read_state

BATCH = 50
NO_CARD = ""
# The memory that a card's chats share is named after the card.
SHARED = "card:"
# A chat with two turns has gone past its first message, with or without a greeting.
GONE_ON = 4


class Proof(StrEnum):
    HEAD = "head"  # it is the card's first chat, or has the head of a proven one
    CLIENT = "client"
    USER = "user"


class Filed(NamedTuple):
    """Where a chat stands in the library."""

    tenant: str
    card: str | None
    card_proof: str | None
    memory: str | None
    head_hash: str | None


class Opening(NamedTuple):
    kind: str
    parent: int | None
    head: list[Message]
    story: list[Message]
    head_hash: str


_heirs = dialogs.alias()
_TAKEN_UP = exists().where(
    pins.c.source == dialogs.c.pk,
    pins.c.dialog == _heirs.c.pk,
    _heirs.c.created_at > dialogs.c.continued_at,
    _heirs.c.length >= GONE_ON,
)
# The sum hides the tenant's index from SQLite, which would else walk all of the tenant's chats.
AWAITS_SEQUEL = (
    (dialogs.c.continued_at > 0)
    & (dialogs.c.tenant + "" == bindparam("tenant"))
    & dialogs.c.users.is_not_distinct_from(bindparam("users"))
    & ~_TAKEN_UP
)
IS_SHARING = (dialogs.c.memory >= "card") & (dialogs.c.memory < "care") & (dialogs.c.memory == SHARED + dialogs.c.card)
_OFFERS = union_all(
    select(dialogs.c.pk, dialogs.c.continued_at.label("at")).where(AWAITS_SEQUEL),
    select(literal(0), literal(0.0)).where(exists().where(dialogs.c.tenant == bindparam("tenant"), IS_SHARING)),
).order_by(text("at DESC"))
_IS_PROVEN = dialogs.c.card_proof.is_not(None)


def unnamed_chats(connection: Connection, tenant: str | None = None) -> list[int]:
    query = select(dialogs.c.pk).where(text(UNNAMED)).order_by(dialogs.c.created_at.desc()).limit(BATCH)
    return list(connection.scalars(query.where(dialogs.c.tenant + "" == tenant) if tenant else query))


def read_opening(connection: Connection, pk: int) -> Opening | None:
    """What tells a chat's card, without the cost of reading its whole transcript."""
    columns = dialogs.c["kind", "parent", "family", "head", "sent", "state"]
    first_page = select(pages.c.hashes).filter_by(dialog=pk, number=0).scalar_subquery().label("story")
    if (row := connection.execute(select(*columns, first_page).where(dialogs.c.pk == pk)).first()) is None:
        return None
    state, head, story = read_state(row.state), unpack(row.head), unpack((row.story or b"")[: OPENING * HASH_SIZE])
    asides = asides_in(state.last, unpack(row.sent))
    found = dict(read_messages(connection, row.family, {*head, *story, *asides}))
    if not found.keys() >= {*head, *asides}:
        found |= {message.key: message for message in read_held_messages(connection, pk, PASSING).messages}
    before, opening, around = ([found[key] for key in keys if key in found] for keys in (head, story, asides))
    head_hash = hash_of(card_lines(before, around, state.habits.asides.moved))
    return Opening(row.kind, row.parent, before, opening, head_hash)


def read_filed(connection: Connection, pk: int) -> Filed | None:
    row = connection.execute(select(*dialogs.c[Filed._fields]).where(dialogs.c.pk == pk)).first()
    return Filed(*row) if row else None


def card_with_head(connection: Connection, tenant: str, head_hash: str) -> str | None:
    """The card that a chat with this head is proven to have. The newest such chat decides."""
    query = select(dialogs.c.card).filter_by(tenant=tenant, head_hash=head_hash).where(_IS_PROVEN)
    return connection.scalar(query.order_by(dialogs.c.created_at.desc()).limit(1)) if head_hash else None


def has_proven_chat(connection: Connection, tenant: str, card: str, besides: int = -1) -> bool:
    others = select(dialogs.c.pk).filter_by(tenant=tenant, card=card).where(_IS_PROVEN, dialogs.c.pk != besides)
    return connection.scalar(others.limit(1)) is not None


def file_chat(connection: Connection, pk: int, card: str, name: str | None, proof: Proof | None) -> None:
    """Puts a chat under a card. With proof, it also joins the memory that the card's chats share."""
    if (filed := read_filed(connection, pk)) is None:
        return
    # A name that the card's chats have wins, as the user may have chosen it.
    given = select(dialogs.c.character).filter_by(tenant=filed.tenant, card=card).limit(1)
    character = connection.scalar(given) or name if card else None
    memory = None if filed.card not in (None, card) and filed.memory == f"{SHARED}{filed.card}" else filed.memory
    if proof and not memory and is_shared(connection, filed.tenant, card):
        memory = SHARED + card
    _change(connection, dialogs.c.pk == pk, card=card, character=character, card_proof=proof, memory=memory)


def name_card(connection: Connection, tenant: str, pk: int, card: str, name: str | None) -> None:
    """Labels an imported chat that has no card yet. What a file says proves nothing about the chats in this store."""
    if (filed := read_filed(connection, pk)) and filed.tenant == tenant and filed.card is None:
        file_chat(connection, pk, card, name, None)
        _change(connection, (dialogs.c.pk == pk) & dialogs.c.memory.startswith(SHARED), memory=None)


def client_card(id: str) -> str:
    """The key of the card that a client knows by this id."""
    return f"client:{id}"


def file_as_told(connection: Connection, pk: int, id: str, name: str | None) -> None:
    """For a client that says which card its chat has. The user's own choice stays."""
    filed, card = read_filed(connection, pk), client_card(id)
    if filed and filed.card_proof != Proof.USER and (filed.card, filed.card_proof) != (card, Proof.CLIENT):
        file_chat(connection, pk, card, name, Proof.CLIENT)


def set_head_hash(connection: Connection, pk: int, head_hash: str) -> None:
    """If the chat's card is proven, so is that of the chats that were guessed to have it and have the same head."""
    connection.execute(update(dialogs).filter_by(pk=pk).values(head_hash=head_hash))
    if head_hash and (filed := read_filed(connection, pk)) and filed.card_proof:
        alike = update(dialogs).filter_by(tenant=filed.tenant, head_hash=head_hash, card=filed.card, card_proof=None)
        connection.execute(alike.values(card_proof=Proof.HEAD))


def rename_character(connection: Connection, tenant: str, card: str, name: str) -> None:
    _change(connection, (dialogs.c.tenant == tenant) & (dialogs.c.card == card), character=name)


def is_shared(connection: Connection, tenant: str, card: str) -> bool:
    return connection.scalar(select(dialogs.c.pk).filter_by(tenant=tenant, memory=SHARED + card).limit(1)) is not None


def start_sharing(connection: Connection, tenant: str, card: str) -> None:
    """Takes the proven chats, or the newest if none is. One that its client put into another memory stays there."""
    free = (dialogs.c.tenant == tenant) & (dialogs.c.card == card) & dialogs.c.memory.is_(None) & ~dialogs.c.dormant
    _change(connection, free & _IS_PROVEN, memory=SHARED + card)
    if not is_shared(connection, tenant, card):
        newest = connection.scalar(select(dialogs.c.pk).where(free).order_by(dialogs.c.seen_at.desc()).limit(1))
        _change(connection, dialogs.c.pk == newest, memory=SHARED + card, card_proof=Proof.USER)


def stop_sharing(connection: Connection, tenant: str, card: str) -> None:
    _change(connection, (dialogs.c.tenant == tenant) & (dialogs.c.memory == SHARED + card), memory=None)


def chats_by_id(connection: Connection, tenant: str, ids: Collection[str]) -> list[int]:
    return list(connection.scalars(select(dialogs.c.pk).where(dialogs.c.tenant == tenant, dialogs.c.id.in_(ids))))


def set_continued(connection: Connection, pk: int, wanted: bool) -> None:
    connection.execute(update(dialogs).filter_by(pk=pk).values(continued_at=time.time() if wanted else None))


def awaits_sequel(connection: Connection, pk: int) -> bool:
    query = select(func.count()).where(dialogs.c.pk == pk, dialogs.c.continued_at > 0, ~_TAKEN_UP)
    return bool(connection.scalar(query))


def close_continued(connection: Connection) -> None:
    """Or erasing the sequel would open the offer again."""
    connection.execute(update(dialogs).where(dialogs.c.continued_at > 0, _TAKEN_UP).values(continued_at=None))


def read_offers(connection: Connection, owner: Owner) -> tuple[list[int], bool]:
    """The owner's chats that await a sequel, the last chosen first, and whether any card's chats share a memory."""
    rows = connection.execute(_OFFERS, owner_columns(owner)).all()
    return [pk for pk, at in rows if at], any(not at for _, at in rows)


def _change(connection: Connection, which: ColumnElement[bool], **columns: object) -> None:
    connection.execute(update(dialogs).where(which).values(**columns, **OPTIONS_CHANGED))

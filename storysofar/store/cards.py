"""The card of each chat, and the chats that hand something on to the next new chat with their card."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, and_, bindparam, exists, func, select, text, union_all, update

from storysofar.memory.cards import OPENING, Card, asides_in
from storysofar.memory.message import HASH_SIZE, Message, unpack
from storysofar.memory.owner import Owner
from storysofar.store.models import OPTIONS_CHANGED, UNNAMED, dialogs, pages, pins
from storysofar.store.owners import owner_columns, read_users
from storysofar.store.state import read_state
from storysofar.store.transcripts import PASSING, read_aside, read_messages

BATCH = 50
RECENT_CHATS = 200
NO_CARD = ""
# The memory that a card's chats share is named after the card.
SHARED = "card:"
# A chat with two turns has gone past its first message, with or without a greeting.
GONE_ON = 4


class Opening(NamedTuple):
    owner: Owner
    memory: str | None
    kind: str
    title: str
    story: list[Message]
    card: Card


_heirs = dialogs.alias()
_TAKEN_UP = exists().where(
    pins.c.source == dialogs.c.pk,
    pins.c.dialog == _heirs.c.pk,
    _heirs.c.created_at > dialogs.c.continued_at,
    _heirs.c.length >= GONE_ON,
)
_SAME_USER = dialogs.c.users.is_not_distinct_from(bindparam("users"))
_OFFERS = union_all(
    # The sum hides the tenant's index from SQLite, which would else walk all of the tenant's chats.
    select(dialogs.c.pk, dialogs.c.continued_at.label("at"), text("NULL")).where(
        dialogs.c.continued_at > 0, dialogs.c.tenant + "" == bindparam("tenant"), _SAME_USER, ~_TAKEN_UP
    ),
    select(dialogs.c.pk, dialogs.c.seen_at, dialogs.c.memory).where(
        and_(dialogs.c.tenant == bindparam("tenant"), dialogs.c.memory >= "card", dialogs.c.memory < "care"),
        dialogs.c.memory == SHARED + dialogs.c.card,
        _SAME_USER,
    ),
).order_by(text("at DESC"))


def unnamed_chats(connection: Connection, tenant: str | None = None) -> list[int]:
    query = select(dialogs.c.pk).where(text(UNNAMED)).order_by(dialogs.c.created_at.desc()).limit(BATCH)
    return list(connection.scalars(query.where(dialogs.c.tenant + "" == tenant) if tenant else query))


def read_opening(connection: Connection, pk: int) -> Opening | None:
    """What tells a chat's card, without the cost of reading its whole transcript."""
    columns = dialogs.c["tenant", "users", "memory", "kind", "title", "family", "head", "sent", "state"]
    first_page = select(pages.c.hashes).filter_by(dialog=pk, number=0).scalar_subquery().label("story")
    if (row := connection.execute(select(*columns, first_page).where(dialogs.c.pk == pk)).first()) is None:
        return None
    state, head, story = read_state(row.state), unpack(row.head), unpack((row.story or b"")[: OPENING * HASH_SIZE])
    asides = asides_in(state.last, unpack(row.sent))
    found = dict(read_messages(connection, row.family, {*head, *story, *asides}))
    if not found.keys() >= {*head, *asides}:
        found |= {message.key: message for message in read_aside(connection, pk, PASSING).messages}
    before, opening, around = ([found[key] for key in keys if key in found] for keys in (head, story, asides))
    card = Card.of(before, opening, around, state.habits.asides.moved)
    return Opening(Owner(row.tenant, read_users(row.users)), row.memory, row.kind, row.title, opening, card)


def known_cards(connection: Connection, owner: Owner, name: str) -> dict[str, int]:
    """One chat of each card that this end user has played lately, and of the card whose key is `name`.

    It is the newest that has a head, or else the newest.
    """
    query = select(dialogs.c.pk, dialogs.c.card, dialogs.c.head == b"").filter_by(**owner_columns(owner))
    rows = [*connection.execute(query.order_by(dialogs.c.seen_at.desc()).limit(RECENT_CHATS))]
    if name:
        as_indexed = dialogs.c.character.desc(), dialogs.c.created_at.desc()
        rows += connection.execute(query.filter_by(card=name).order_by(*as_indexed).limit(RECENT_CHATS))
    newest: dict[str, int] = {}
    for pk, card, _ in sorted(rows, key=lambda row: row[2]):
        if card:
            newest.setdefault(card, pk)
    return newest


def name_card(connection: Connection, tenant: str, pk: int, card: str, name: str | None) -> None:
    """A name that the card's other chats have wins, as the user may have chosen it."""
    given = select(dialogs.c.character).filter_by(tenant=tenant, card=card).limit(1)
    character = connection.scalar(given) or name if card else None
    connection.execute(
        update(dialogs).filter_by(pk=pk, card=None).values(card=card, character=character, **OPTIONS_CHANGED)
    )


def rename_character(connection: Connection, tenant: str, card: str, name: str) -> None:
    connection.execute(update(dialogs).filter_by(tenant=tenant, card=card).values(character=name, **OPTIONS_CHANGED))


def chats_in_no_memory(connection: Connection, tenant: str, card: str) -> list[int]:
    query = select(dialogs.c.pk).filter_by(tenant=tenant, card=card, memory=None)
    return list(connection.scalars(query.where(dialogs.c.card != NO_CARD)))


def chats_sharing(connection: Connection, tenant: str, card: str) -> list[int]:
    """Those in the card's memory. A chat is in it from its first turn, before its own card is known."""
    return list(connection.scalars(select(dialogs.c.pk).filter_by(tenant=tenant, memory=SHARED + card)))


def set_continued(connection: Connection, pk: int, wanted: bool) -> None:
    connection.execute(update(dialogs).filter_by(pk=pk).values(continued_at=time.time() if wanted else None))


def awaits_sequel(connection: Connection, pk: int) -> bool:
    query = select(func.count()).where(dialogs.c.pk == pk, dialogs.c.continued_at > 0, ~_TAKEN_UP)
    return bool(connection.scalar(query))


def close_continued(connection: Connection) -> None:
    """Or erasing the sequel would open the offer again."""
    connection.execute(update(dialogs).where(dialogs.c.continued_at > 0, _TAKEN_UP).values(continued_at=None))


def read_offers(connection: Connection, owner: Owner) -> tuple[list[int], dict[str, int]]:
    """The chats that await a sequel, the last chosen first, and the newest chat in each memory that a card shares."""
    rows = connection.execute(_OFFERS, owner_columns(owner)).all()
    return [pk for pk, _, memory in rows if not memory], {memory: pk for pk, _, memory in reversed(rows) if memory}

"""Lists of chats and of characters, read from the chats' rows alone so that no transcript is loaded."""

from dataclasses import dataclass
from itertools import islice

from sqlalchemy import ColumnElement, Connection, func, select

from storysofar.memory.dialog import Kind
from storysofar.store.cards import NO_CARD
from storysofar.store.models import dialogs, pins
from storysofar.store.search import Quote, newest_first, search

# A question and its answer, such as a client's request for a title.
ONE_OFF_LENGTH = 2


@dataclass(frozen=True)
class Listed:
    pk: int
    id: str
    title: str
    card: str | None
    character: str | None
    kind: str
    parent: int | None
    length: int
    seen_at: float


@dataclass(frozen=True)
class Character:
    card: str
    name: str | None
    chats: int


@dataclass(frozen=True)
class Among:
    """The chats that a list is drawn from."""

    tenant: str
    card: str | None = None
    one_offs: bool = False

    def conditions(self) -> list[ColumnElement[bool]]:
        is_chat = dialogs.c.kind != Kind.SUMMARY, (dialogs.c.kind != Kind.PROXIED) | (dialogs.c.length > ONE_OFF_LENGTH)
        with_card = [dialogs.c.card == self.card] if self.card else []
        return [dialogs.c.tenant == self.tenant, ~dialogs.c.dormant, *with_card, *(() if self.one_offs else is_chat)]


_LISTED = newest_first(select(*(dialogs.c[name] for name in Listed.__dataclass_fields__)), None)


def count_chats(connection: Connection, among: Among) -> int:
    return connection.scalar(select(func.count()).where(*among.conditions())) or 0


def list_chats(connection: Connection, among: Among, limit: int, offset: int = 0) -> list[Listed]:
    return [Listed(*row) for row in connection.execute(_LISTED.where(*among.conditions()).offset(offset).limit(limit))]


def search_chats(connection: Connection, among: Among, words: str, limit: int) -> dict[Listed, Quote | None]:
    found = dict(islice(search(connection, among.tenant, words, *among.conditions()), limit))
    return {Listed(*row): found[row.pk] for row in connection.execute(_LISTED.where(dialogs.c.pk.in_(found)))}


def read_listed(connection: Connection, pk: int) -> Listed | None:
    row = connection.execute(select(*_LISTED.selected_columns).filter_by(pk=pk)).first()
    return Listed(*row) if row else None


def list_branches(connection: Connection, pk: int, family: int, limit: int) -> list[Listed]:
    query = _LISTED.where(dialogs.c.family == family, dialogs.c.pk != pk)
    return [Listed(*row) for row in connection.execute(query.limit(limit))]


def list_sequels(connection: Connection, pk: int, limit: int) -> list[Listed]:
    """The chats that carry this one's story."""
    query = _LISTED.where(dialogs.c.pk.in_(select(pins.c.dialog).filter_by(source=pk)))
    return [Listed(*row) for row in connection.execute(query.limit(limit))]


def list_characters(connection: Connection, among: Among, limit: int) -> list[Character]:
    """The one with the newest chat first. A card with no name is worth a place only once it has two chats."""
    name, count = func.max(dialogs.c.character), func.count()
    query = select(dialogs.c.card, name, count).where(*among.conditions(), dialogs.c.card != NO_CARD)
    query = query if among.card else query.having(name.is_not(None) | (count > 1))
    query = query.group_by(dialogs.c.card).order_by(func.max(dialogs.c.created_at).desc())
    return [Character(*row) for row in connection.execute(query.limit(limit))]

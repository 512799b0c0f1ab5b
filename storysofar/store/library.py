"""Lists of chats and of characters, read from the chats' rows alone so that no transcript is loaded."""

import time
from dataclasses import dataclass
from itertools import islice

from sqlalchemy import ColumnElement, Connection, exists, func, select

from storysofar.memory.dialog import Dialog, Kind
from storysofar.store.cards import AWAITS_SEQUEL, IS_SHARING, NO_CARD, SHARED
from storysofar.store.dialogs import owner_columns
from storysofar.store.models import dialogs, pins
from storysofar.store.search import Quote, newest_first, search

# A question and its answer, such as a client's request for a title.
ONE_OFF_LENGTH = 2
# With a greeting before them it may be a new chat, until it has been left this long.
NEW_CHAT_SECONDS = 600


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
    card_proof: str | None
    memory: str | None


@dataclass(frozen=True)
class Character:
    card: str
    name: str | None
    chats: int


@dataclass(frozen=True)
class Sharing:
    card: str
    name: str | None
    guessed: int  # how many chats are in its memory without proof


@dataclass(frozen=True)
class Among:
    """The chats that a list is drawn from."""

    tenant: str
    card: str | None = None
    one_offs: bool = False

    def conditions(self) -> list[ColumnElement[bool]]:
        is_chat = dialogs.c.kind != Kind.SUMMARY, (dialogs.c.kind != Kind.PROXIED) | ~_is_stray()
        with_card = [dialogs.c.card == self.card] if self.card else []
        return [dialogs.c.tenant == self.tenant, ~dialogs.c.dormant, *with_card, *(() if self.one_offs else is_chat)]


def _is_stray() -> ColumnElement[bool]:
    """A chat of one turn that nobody went on with. A swipe of the first reply leaves one, with the same title."""
    later = dialogs.alias()
    was_swiped = exists().where(
        later.c.tenant == dialogs.c.tenant, later.c.seen_at > dialogs.c.seen_at, later.c.title == dialogs.c.title
    )
    was_left = (dialogs.c.seen_at < time.time() - NEW_CHAT_SECONDS) | was_swiped
    return (dialogs.c.length <= ONE_OFF_LENGTH) | ((dialogs.c.length == ONE_OFF_LENGTH + 1) & was_left)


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
    """The chats that carry this one's story or its pins."""
    holders = select(pins.c.dialog).where((pins.c.source == pk) | (pins.c.origin == pk))
    return [Listed(*row) for row in connection.execute(_LISTED.where(dialogs.c.pk.in_(holders)).limit(limit))]


def list_awaiting(connection: Connection, new: Dialog, limit: int) -> list[Listed]:
    """The owner's chats that were waiting for a sequel when this one began, and whose story it did not get."""
    began = select(dialogs.c.created_at).filter_by(pk=new.pk).correlate(None).scalar_subquery()
    held = [pin.source for pin in new.pins if pin.source is not None]
    query = _LISTED.where(AWAITS_SEQUEL, dialogs.c.continued_at < began, dialogs.c.family != new.family)
    query = query.where(dialogs.c.pk.not_in(held)).limit(limit)
    return [Listed(*row) for row in connection.execute(query, owner_columns(new.owner))]


def list_possible_sequels(connection: Connection, old: Dialog, limit: int) -> list[Listed]:
    """The owner's chats that began while this one was waiting for a sequel, and did not get its story."""
    since = select(dialogs.c.continued_at).filter_by(pk=old.pk).correlate(None).scalar_subquery()
    query = _LISTED.filter_by(**owner_columns(old.owner)).where(*Among(old.tenant).conditions())
    query = query.where(dialogs.c.created_at > since, dialogs.c.seen_at > since, dialogs.c.family != old.family)
    query = query.where(dialogs.c.pk.not_in(select(pins.c.dialog).filter_by(source=old.pk)))
    return [Listed(*row) for row in connection.execute(query.limit(limit))]


def list_unconfirmed(connection: Connection, among: Among, limit: int) -> list[Listed]:
    """Of a card whose chats share a memory, those that are outside it, or in it by a guess."""
    is_guessed = (dialogs.c.memory == f"{SHARED}{among.card}") & dialogs.c.card_proof.is_(None)
    query = _LISTED.where(*among.conditions(), dialogs.c.memory.is_(None) | is_guessed)
    return [Listed(*row) for row in connection.execute(query.limit(limit))]


def list_sharing(connection: Connection, tenant: str, limit: int) -> list[Sharing]:
    """The cards whose chats share a memory, the one played last first."""
    guessed = func.count().filter(dialogs.c.card_proof.is_(None))
    query = select(dialogs.c.card, func.max(dialogs.c.character), guessed).group_by(dialogs.c.card)
    query = query.where(dialogs.c.tenant == tenant, IS_SHARING, ~dialogs.c.dormant)
    return [
        Sharing(*row) for row in connection.execute(query.order_by(func.max(dialogs.c.seen_at).desc()).limit(limit))
    ]


def list_characters(connection: Connection, among: Among, limit: int) -> list[Character]:
    """The one with the newest chat first. A card with no name is worth a place only once it has two chats."""
    name, count = func.max(dialogs.c.character), func.count()
    query = select(dialogs.c.card, name, count).where(*among.conditions(), dialogs.c.card != NO_CARD)
    query = query if among.card else query.having(name.is_not(None) | (count > 1))
    query = query.group_by(dialogs.c.card).order_by(func.max(dialogs.c.created_at).desc())
    return [Character(*row) for row in connection.execute(query.limit(limit))]

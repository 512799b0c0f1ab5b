"""A tenant's dialogs and end users, as the API lists them. No transcript is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from sqlalchemy import Connection, func, select

from storysofar.memory.dialog import Kind
from storysofar.store.dialogs import chats_naming, shown_user
from storysofar.store.models import dialogs, end_users
from storysofar.store.search import Place, Quote, newest_first, search


@dataclass(frozen=True)
class DialogRow:
    pk: int
    id: str
    title: str
    kind: str
    user: str | None
    memory: str | None
    provider: str | None
    profile: str | None
    budget_tokens: int | None
    length: int
    version: int
    created_at: float
    seen_at: float


@dataclass(frozen=True)
class UserRow:
    name: str
    dialogs: int
    seen_at: float


_ROWS = select(*(dialogs.c.get(name, shown_user(dialogs.c.pk)) for name in DialogRow.__dataclass_fields__))


def read_dialogs(
    connection: Connection, tenant: str, having: Mapping[str, str], words: str, after: Place | None, limit: int
) -> tuple[list[DialogRow], dict[int, Quote | None]]:
    """Newest first, and what a search found in each. `having` gives the values that some columns must have."""
    wanted = [dialogs.c.kind != Kind.SUMMARY]
    for name, value in having.items():
        wanted.append(dialogs.c.pk.in_(chats_naming(tenant, value)) if name == "user" else dialogs.c[name] == value)
    found = dict(islice(search(connection, tenant, words, *wanted, after=after), limit)) if words else {}
    query = _ROWS.where(dialogs.c.pk.in_(found)) if words else _ROWS.where(*wanted)
    if not (words or "user" in having):
        query = query.where(dialogs.c.tenant == tenant)
    return [DialogRow(*row) for row in connection.execute(newest_first(query, after).limit(limit))], found


def read_users(connection: Connection, tenant: str, after: str, limit: int) -> list[UserRow]:
    """By name."""
    query = select(end_users.c.name, func.count().filter(~dialogs.c.dormant), func.max(dialogs.c.seen_at))
    query = query.join_from(end_users, dialogs)
    query = query.where(end_users.c.tenant == tenant, end_users.c.name > after).group_by(end_users.c.name)
    return [UserRow(*row) for row in connection.execute(query.order_by(end_users.c.name).limit(limit))]


def chats_of_user(connection: Connection, tenant: str, user: str) -> list[tuple[int, int]]:
    """Each with its family."""
    query = select(dialogs.c.pk, dialogs.c.family).where(dialogs.c.pk.in_(chats_naming(tenant, user)))
    return [(pk, family) for pk, family in connection.execute(query)]

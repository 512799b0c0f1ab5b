"""Removes a chat's text from every table."""

from dataclasses import replace

from sqlalchemy import BigInteger, Connection, delete, func, literal, or_, select, update

from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.message import HASH_SIZE
from storysofar.store.dialogs import owner_columns, read_dialog, save_dialog
from storysofar.store.models import calls, dialogs, pages, pins
from storysofar.store.pins import delete_pins
from storysofar.store.segments import delete_stale_segments
from storysofar.store.transcripts import delete_unused_messages
from storysofar.store.versions import delete_unused_recaps

MOST_DORMANT = 20


def erase_rows(connection: Connection, pk: int, family: int) -> list[int]:
    """Deletes a chat and its rewound endings, under their family's lock. Returns those gone."""
    own = or_(dialogs.c.pk == pk, (dialogs.c.parent == pk) & dialogs.c.dormant)
    gone = list(connection.scalars(delete(dialogs).where(dialogs.c.family == family, own).returning(dialogs.c.pk)))
    connection.execute(update(calls).where(calls.c.dialog.in_(gone)).values(dialog=None, line=None))
    tidy(connection, family)
    return gone


def erase_carried(connection: Connection, gone: list[int]) -> list[tuple[int, int]]:
    """Deletes what these chats handed on to others. Returns those others, with their families."""
    return with_families(connection, delete_pins(connection, pins.c.source.in_(gone) | pins.c.origin.in_(gone)))


def with_families(connection: Connection, pks: list[int]) -> list[tuple[int, int]]:
    rows = connection.execute(select(dialogs.c.pk, dialogs.c.family).where(dialogs.c.pk.in_(pks)))
    return [(row.pk, row.family) for row in rows]


def lone_first_turns(connection: Connection, dialog: Dialog, opening: bytes) -> list[int]:
    """The owner's other proxied chats that hold only the messages with these keys, and a reply."""
    query = select(dialogs.c.pk).filter_by(**owner_columns(dialog.owner), kind=Kind.PROXIED, parent=None)
    query = query.where(dialogs.c.family != dialog.family, dialogs.c.length <= len(opening) // HASH_SIZE + 1)
    starts_so = func.substr(pages.c.hashes, 1, len(opening), type_=pages.c.hashes.type) == opening
    return list(connection.scalars(query.join(pages).where(pages.c.number == 0, starts_so)))


def share_locks(connection: Connection, locks: list[int]) -> None:
    """Until this transaction ends, a write under one of these locks waits. SQLite has only one writer anyway."""
    for lock in locks if connection.dialect.name == "postgresql" else ():
        connection.execute(select(func.pg_advisory_xact_lock_shared(literal(lock, BigInteger))))


def was_seen_since(connection: Connection, pk: int, moment: float) -> bool:
    return connection.scalar(select(dialogs.c.pk).where(dialogs.c.pk == pk, dialogs.c.seen_at >= moment)) is not None


def forget_last_prompt(connection: Connection, pk: int, family: int) -> None:
    if dialog := read_dialog(connection, pk, None):
        last = replace(dialog.last, sent=(), passing=frozenset())
        save_dialog(connection, dialog, replace(dialog, last=last))
    tidy(connection, family)


def tidy(connection: Connection, family: int) -> None:
    """Under the family's lock. Deletes the oldest rewound endings, and what nothing refers to."""
    dormant = select(dialogs.c.pk).filter_by(family=family, dormant=True).order_by(dialogs.c.created_at.desc())
    connection.execute(delete(dialogs).where(dialogs.c.pk.in_(connection.scalars(dormant.offset(MOST_DORMANT)).all())))
    connection.execute(update(dialogs).where(dialogs.c.family == family, dialogs.c.tidy_at > 0).values(tidy_at=None))
    delete_unused_messages(connection, family)
    delete_unused_recaps(connection, family)
    delete_stale_segments(connection, family)

"""Removes a chat's text from every table."""

from dataclasses import replace

from sqlalchemy import Connection, delete, or_, select, update

from storysofar.store.dialogs import read_dialog, save_dialog
from storysofar.store.models import calls, dialogs, pins
from storysofar.store.pins import delete_pins
from storysofar.store.segments import delete_stale_segments
from storysofar.store.transcripts import delete_unused_messages
from storysofar.store.versions import delete_unused_recaps

MOST_DORMANT = 20


def erase_rows(connection: Connection, pk: int, family: int) -> tuple[list[int], list[tuple[int, int]]]:
    """Deletes a chat, under its family's lock. Returns those gone, and those that carried its story, with families."""
    own = or_(dialogs.c.pk == pk, (dialogs.c.parent == pk) & dialogs.c.dormant)
    gone = list(connection.scalars(delete(dialogs).where(dialogs.c.family == family, own).returning(dialogs.c.pk)))
    connection.execute(update(calls).where(calls.c.dialog.in_(gone)).values(dialog=None, line=None))
    tidy(connection, family)
    heirs = delete_pins(connection, pins.c.source.in_(gone) | pins.c.origin.in_(gone))
    families = connection.execute(select(dialogs.c.pk, dialogs.c.family).where(dialogs.c.pk.in_(heirs)))
    return gone, [(row.pk, row.family) for row in families]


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

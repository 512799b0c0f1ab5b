"""Pinned facts, and stories carried over from other chats."""

import time
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select, update

from storysofar.memory.plan.prompt import Pin
from storysofar.store.models import OPTIONS_CHANGED, dialogs, pins


def read_pins(connection: Connection, dialog: int) -> tuple[Pin, ...]:
    """A carried story comes first; the rest are in the order pinned, so a new pin only extends the prompt."""
    query = select(pins).filter_by(dialog=dialog).order_by(pins.c.source.is_(None), pins.c.created_at, pins.c.id)
    rows = connection.execute(query)
    return tuple(map(_pin, rows))


def stories_from(connection: Connection, source: int, since: float) -> list[tuple[int, Pin, float]]:
    """The stories that were carried over from a chat, each with the chat that holds it and when it got it."""
    rows = connection.execute(select(pins).where(pins.c.source == source, pins.c.created_at >= since))
    return [(row.dialog, _pin(row), row.created_at) for row in rows]


def hold_dialogs(connection: Connection, pks: Collection[int]) -> None:
    """Before text is copied from these chats. Whoever erases from one of them now waits, and then finds the copy."""
    connection.execute(select(dialogs.c.pk).where(dialogs.c.pk.in_(pks)).with_for_update(read=True))


def add_pin(connection: Connection, dialog: int, pin: Pin) -> None:
    connection.execute(insert(pins), {"dialog": dialog, "created_at": time.time(), **asdict(pin)})
    connection.execute(update(dialogs).filter_by(pk=dialog).values(**OPTIONS_CHANGED))


def change_pin(connection: Connection, dialog: int, pin: Pin) -> None:
    changes = {"text": pin.text, "tokens": pin.tokens, "position": pin.position}
    connection.execute(update(pins).filter_by(dialog=dialog, id=pin.id).values(changes))
    connection.execute(update(dialogs).filter_by(pk=dialog).values(**OPTIONS_CHANGED))


def remove_pins(connection: Connection, dialog: int, unwanted: list[Pin]) -> None:
    delete_pins(connection, pins.c.dialog == dialog, pins.c.id.in_([pin.id for pin in unwanted]))


def delete_pins(connection: Connection, *conditions: ColumnElement[bool]) -> list[int]:
    """Returns the chats that lost one."""
    holders = list(connection.scalars(delete(pins).where(*conditions).returning(pins.c.dialog)))
    connection.execute(update(dialogs).where(dialogs.c.pk.in_(holders)).values(**OPTIONS_CHANGED))
    return holders


def _pin(row: Row[*tuple[Any, ...]]) -> Pin:
    return Pin(row.id, row.text, row.tokens, row.position, row.source, row.origin)

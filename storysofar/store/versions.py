"""Recaps, and the versions that list them. Neither is ever overwritten."""

import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, delete, insert, select, update

from storysofar.memory.dialog import Dialog
from storysofar.memory.facts import Fact
from storysofar.memory.fold.policy import Cause
from storysofar.memory.recap import Recap
from storysofar.store.database import upsert
from storysofar.store.models import OPTIONS_CHANGED, dialogs, recaps, versions

LOOK_BACK = 64

_BY_THE_USER = {Cause.EDIT, Cause.REWRITE, Cause.ROLLBACK, Cause.CLEAR, Cause.BRANCH, Cause.IMPORT}


@dataclass(frozen=True)
class Version:
    number: int
    created_at: float
    cause: str
    recaps: tuple[Recap, ...]
    task_id: str | None

    @property
    def text(self) -> str:
        return "\n\n".join(recap.full_text for recap in self.recaps)


def new_recap_id() -> str:
    return secrets.token_hex(8)


def add_version(
    connection: Connection, dialog: Dialog, standing: Sequence[Recap], cause: Cause, task_id: str | None = None
) -> int:
    """`dialog` must have been read in this transaction. Returns the new version's number."""
    store_recaps(connection, dialog.family, standing)
    number = dialog.version + 1
    ids = [recap.id for recap in standing]
    row = {"dialog": dialog.pk, "number": number, "created_at": time.time(), "cause": cause, "task_id": task_id}
    connection.execute(insert(versions), {**row, "recaps": ids})
    connection.execute(update(dialogs).filter_by(pk=dialog.pk).values(version=number, **OPTIONS_CHANGED))
    return number


def store_recaps(connection: Connection, family: int, standing: Sequence[Recap]) -> None:
    if rows := [_row(family, recap) for top in standing for recap in top.with_parts()]:
        connection.execute(upsert(connection, recaps), rows)


def read_versions(connection: Connection, dialog: int, family: int, numbers: range | None = None) -> list[Version]:
    """Newest first."""
    query = select(versions).filter_by(dialog=dialog).order_by(versions.c.number.desc())
    if numbers is not None:
        query = query.where(versions.c.number >= numbers.start, versions.c.number < numbers.stop)
    rows = connection.execute(query).all()
    found = _read_recaps(connection, family, {id for row in rows for id in row.recaps})
    return [Version(r.number, r.created_at, r.cause, tuple(found[id] for id in r.recaps), r.task_id) for r in rows]


def read_version(connection: Connection, dialog: int, family: int, number: int) -> Version | None:
    return next(iter(read_versions(connection, dialog, family, range(number, number + 1))), None)


def newest_additions(connection: Connection, dialog: int) -> list[tuple[float, str, set[str]]]:
    """When and why each of the last versions was made, and the ids of the recaps that it added. Newest first."""
    query = select(versions).filter_by(dialog=dialog).order_by(versions.c.number.desc())
    rows = connection.execute(query.limit(LOOK_BACK)).all()
    earlier: list[list[str]] = [*(row.recaps for row in rows[1:]), []]
    return [(row.created_at, row.cause, {*row.recaps} - {*old}) for row, old in zip(rows, earlier, strict=False)]


def read_user_changes(connection: Connection, dialog: Dialog) -> list[tuple[list[Recap], list[Recap]]]:
    """For each version that the user asked for, oldest first: the recaps before and after, with all their parts."""
    query = select(versions.c.cause, versions.c.recaps).filter_by(dialog=dialog.pk).order_by(versions.c.number)
    listed: list[tuple[str, list[str]]] = [("", []), *((cause, ids) for cause, ids in connection.execute(query))]
    changes = [(before, after) for (_, before), (cause, after) in pairwise(listed) if cause in _BY_THE_USER]
    found = _read_recaps(connection, dialog.family, {id for before, after in changes for id in (*before, *after)})

    def opened(ids: list[str]) -> list[Recap]:
        return [part for id in ids for part in found[id].with_parts()]

    return [(opened(before), opened(after)) for before, after in changes]


def read_replaced(connection: Connection, dialog: Dialog) -> list[Recap]:
    """The volumes as they were before each of the user's changes, oldest first."""
    return [recap for before, _ in read_user_changes(connection, dialog) for recap in before if recap.parts]


def delete_unused_recaps(connection: Connection, family: int) -> None:
    listed = connection.scalars(select(versions.c.recaps).join(dialogs).where(dialogs.c.family == family))
    held = _read_recaps(connection, family, {id for ids in listed for id in ids})
    connection.execute(delete(recaps).where(recaps.c.family == family, recaps.c.id.not_in(held)))


def _read_recaps(connection: Connection, family: int, ids: Collection[str]) -> dict[str, Recap]:
    """These recaps and all their parts. Volumes hold nearly all of a family's recaps, so one query reads them all."""
    if not ids:
        return {}
    rows = {row.id: row for row in connection.execute(select(recaps).filter_by(family=family))}
    found: dict[str, Recap] = {}
    for id in ids:
        _build(rows, id, found)
    return found


def _build(rows: Mapping[str, Row[*tuple[Any, ...]]], id: str, found: dict[str, Recap]) -> Recap:
    if id not in found:
        row = rows[id]
        parts = tuple(_build(rows, part, found) for part in row.parts)
        span = b"".join(part.span for part in parts) or row.span
        facts, carried = msgspec.json.decode(row.facts, type=tuple[Fact, ...]), frozenset(row.carried.split())
        found[id] = Recap(id, row.text, row.tokens, span, row.witnessed, parts, row.edited, facts, carried)
    return found[id]


def _row(family: int, recap: Recap) -> dict[str, object]:
    return {
        "family": family,
        "id": recap.id,
        "text": recap.text,
        "tokens": recap.tokens,
        "span": b"" if recap.parts else recap.span,
        "witnessed": recap.witnessed,
        "parts": [part.id for part in recap.parts],
        "edited": recap.edited,
        "facts": msgspec.json.encode(recap.facts).decode(),
        "carried": " ".join(sorted(recap.carried)),
    }

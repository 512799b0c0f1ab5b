"""The marks by which a chat is found from a request's content."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, Select, bindparam, select, update
from sqlalchemy.dialects import postgresql, sqlite

from storysofar.memory.dialog import Dialog
from storysofar.store.database import change, look_up
from storysofar.store.dialogs import Stamp
from storysofar.store.models import dialogs, marks

# Up to this many probes have a statement each, since a list of any length has SQLAlchemy write the SQL anew.
FEW = 8

_FOUND = select(marks.c.mark, marks.c.shared, dialogs.c.family, *(dialogs.c[name] for name in Stamp._fields))
_FOUND = _FOUND.join_from(marks, dialogs).where(dialogs.c.tenant + "" == bindparam("tenant"))
_MANY = _FOUND.where(marks.c.mark.in_(bindparam("marks", expanding=True)))
_SHARE = update(marks).where(marks.c.mark.in_(bindparam("marks", expanding=True))).values(shared=True)


class Mark(NamedTuple):
    number: int
    shared: bool  # unrelated chats have left it, so it proves nothing
    family: int
    stamp: Stamp  # of the chat that left it last


def find_marks(connection: Connection, tenant: str, probes: list[int]) -> list[Mark]:
    """In the order of the probes."""
    if len(probes) > FEW:
        rows: Sequence[Sequence[Any]] = connection.execute(_MANY, {"tenant": tenant, "marks": probes}).all()
    else:
        rows = look_up(connection, _few(len(probes)), {"tenant": tenant} | {f"m{n}": m for n, m in enumerate(probes)})
    found = {number: Mark(number, bool(shared), family, Stamp(*stamp)) for number, shared, family, *stamp in rows}
    return [found[probe] for probe in probes if probe in found]


def write_marks(connection: Connection, dialog: Dialog, numbers: Iterable[int]) -> None:
    # In one order everywhere, or two chats that share marks could deadlock.
    rows = [{"mark": n, "dialog": dialog.pk, "family": dialog.family, "shared": False} for n in sorted(set(numbers))]
    change(connection, _upsert(connection.dialect.name), rows)


def share_marks(connection: Connection, numbers: list[int]) -> None:
    """Voids the marks of a reply that went to no chat. Whoever got it may send it back, so it proves nothing."""
    connection.execute(_SHARE, {"marks": numbers})


@cache
def _few(count: int) -> Select[Any]:
    return _FOUND.where(marks.c.mark.in_([bindparam(f"m{n}", type_=marks.c.mark.type) for n in range(count)]))


@cache
def _upsert(dialect: str) -> Executable:
    insert = sqlite.insert(marks) if dialect == "sqlite" else postgresql.insert(marks)
    new = insert.excluded
    changes = {"dialog": new.dialog, "family": new.family, "shared": marks.c.shared | (marks.c.family != new.family)}
    return insert.on_conflict_do_update(index_elements=marks.primary_key, set_=changes)

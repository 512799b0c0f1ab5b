"""Short-lived facts that processes tell one another."""

import time

from sqlalchemy import Connection, bindparam, delete, select

from storysofar.store.database import upsert
from storysofar.store.models import notices

PULSE = "worker"  # a worker is alive
CHORES = "chores began"  # when the housekeeping that is running, or has just run, began
ERASED = "erased"  # a chat that every process must drop from its caches

# Machines' clocks differ a little. A notice from further ahead than this came from a clock that was wrong.
SKEW_SECONDS = 60

_STANDS = (notices.c.until > bindparam("now")) & (notices.c.since - SKEW_SECONDS < bindparam("now"))
_CURRENT = select(notices.c.text).where(notices.c.name == bindparam("name"), _STANDS)


def read_notice(connection: Connection, name: str) -> str | None:
    text: str | None = connection.scalar(_CURRENT, {"name": name, "now": time.time()})
    return text


def read_notices(connection: Connection, prefix: str) -> list[tuple[str, str, float]]:
    """The rest of each name, with its text and its end."""
    query = select(notices.c.name, notices.c.text, notices.c.until).where(notices.c.name.startswith(prefix), _STANDS)
    found = connection.execute(query, {"now": time.time()})
    return [(name.removeprefix(prefix), text, until) for name, text, until in found]


def post_notice(connection: Connection, name: str, text: str, seconds: float) -> None:
    connection.execute(upsert(connection, notices, ("text", "since", "until")), _row(name, text, seconds))


def post_once(connection: Connection, name: str, seconds: float) -> bool:
    """Posts a notice unless it stands. True for the one caller, of all processes, that did."""
    connection.execute(delete(notices).where(notices.c.name == name, ~_STANDS), {"now": time.time()})
    row, counted = _row(name, "", seconds), {"preserve_rowcount": True}
    return bool(connection.execute(upsert(connection, notices), row, execution_options=counted).rowcount)


def post_erased(connection: Connection, dialog: int, seconds: float) -> None:
    post_notice(connection, f"{ERASED} {dialog}", ERASED, seconds)


def read_erased(connection: Connection, since: float) -> list[int]:
    query = select(notices.c.name).where(notices.c.text == ERASED, notices.c.since > since)
    return [int(name.removeprefix(ERASED)) for name in connection.scalars(query)]


def withdraw_notice(connection: Connection, name: str, text: str | None = None) -> None:
    """With `text`, only if nobody has posted another since."""
    statement = delete(notices).filter_by(name=name)
    connection.execute(statement if text is None else statement.filter_by(text=text))


def delete_old_notices(connection: Connection) -> None:
    connection.execute(delete(notices).where(~_STANDS), {"now": time.time()})


def _row(name: str, text: str, seconds: float) -> dict[str, object]:
    now = time.time()
    return {"name": name, "text": text, "since": now, "until": now + seconds}

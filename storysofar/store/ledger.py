"""Writes the ledger: one row for each provider call, and each day's running totals."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, insert, select

from storysofar.settings import DEFAULT_PROVIDER
from storysofar.store.database import upsert
from storysofar.store.driver import change
from storysofar.store.models import calls, days
from storysofar.store.timings import Timing, add_timing

DAY = 86_400
TURNS = ("chat", "cached")  # the kinds of call that answer a chat request

_SUMMED = tuple(column.name for column in days.c if not column.primary_key)
_INSERT = insert(calls).inline()


@dataclass(frozen=True)
class Entry:
    tenant: str
    dialog: int | None
    at: float
    kind: str
    model: str
    hit: int
    miss: int
    output: int
    estimated: bool
    usd: float | None
    cny: float | None
    direct_usd: float | None = None
    direct_cny: float | None = None
    direct_tokens: int = 0
    version: int | None = None
    cause: str | None = None
    line: str | None = None
    lost_tokens: int = 0
    lost_usd: float | None = None
    lost_cny: float | None = None
    added_ms: float = 0
    total_ms: float = 0
    swipe: bool = False
    in_control_group: bool = False
    provider: str = DEFAULT_PROVIDER

    def amount(self, currency: str) -> float | None:
        return self.usd if currency == "USD" else self.cny


def add_entry(connection: Connection, entry: Entry) -> None:
    row = vars(entry)
    change(connection, _INSERT, [row])
    totals = {name: row.get(name) or 0 for name in _SUMMED} | {"calls": 1, "cached_calls": int(entry.kind == "cached")}
    totals |= {"usd_calls": int(entry.usd is not None), "cny_calls": int(entry.cny is not None)}
    totals["estimated_calls"] = int(entry.estimated)
    totals |= {"day": day_of(entry.at), "tenant": entry.tenant}
    change(connection, upsert(connection, days, add=_SUMMED), [totals])
    if entry.kind in TURNS:
        add_timing(connection, Timing.ADDED, entry.added_ms / 1000)


def add_synced_tokens(connection: Connection, tenant: str, saved: int) -> None:
    totals = dict.fromkeys(_SUMMED, 0) | {"day": today(), "tenant": tenant, "synced_tokens": saved}
    change(connection, upsert(connection, days, add=_SUMMED), [totals])


def spent_today(connection: Connection, currency: str) -> dict[str, float]:
    """By tenant."""
    query = select(days.c.tenant, days.c[currency.lower()]).filter_by(day=today())
    return dict(connection.execute(query).all())


def day_of(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(at))


def start_of_last(count: int | None) -> int:
    """When the last `count` days began, today included. None is all days."""
    return max(0, int(time.time() // DAY) - count + 1) * DAY if count else 0


def today() -> str:
    return day_of(time.time())

"""Writes the ledger: a row for each provider call, each day's totals, and histograms of how long things took."""

import time
from bisect import bisect_left
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import Connection, insert, select

from storysofar.config.settings import DEFAULT_PROVIDER
from storysofar.store.database import change, upsert
from storysofar.store.models import calls, days, timings

# The upper bound of each bucket of a histogram.
BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0)
BUCKETS = (*map(str, BOUNDS), "+Inf")


DAY = 86_400
TURNS = ("chat", "cached")  # the kinds of call that answer a chat request

_SUMMED = tuple(column.name for column in days.c if not column.primary_key)
_INSERT = insert(calls).inline()


class Timing(StrEnum):
    ADDED = "added_latency"
    FOLD = "fold"
    FAILED_FOLD = "failed_fold"


def add_timing(connection: Connection, timing: Timing, seconds: float) -> None:
    row = {"name": timing, "bucket": BUCKETS[bisect_left(BOUNDS, seconds)], "count": 1, "seconds": max(0, seconds)}
    change(connection, upsert(connection, timings, add=("count", "seconds")), [row])


def read_timings(connection: Connection) -> dict[Timing, dict[str, tuple[int, float]]]:
    """Each bucket's own count and seconds, in order."""
    found = {(name, bucket): (count, seconds) for name, bucket, count, seconds in connection.execute(select(timings))}
    return {timing: {bucket: found.get((timing, bucket), (0, 0.0)) for bucket in BUCKETS} for timing in Timing}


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

"""Money and tokens as series to plot."""

import time
from dataclasses import dataclass
from itertools import accumulate, pairwise

from storysofar.memory.dialog import Dialog
from storysofar.reports.report import Row, report, total, turns
from storysofar.store.activity import last_calls
from storysofar.store.database import Database
from storysofar.store.ledger import DAY, day_of

PERIODS = (7, 30, 90)
MOST_POINTS = 300


@dataclass(frozen=True)
class Spending:
    total: Row
    daily: bool  # or else call by call, with money as a running total
    x: list[int]  # the start of each day, or the number of each call
    cost: list[float]
    direct_cost: list[float]
    hit_rate: list[float | None]


@dataclass(frozen=True)
class Tokens:
    x: list[int]
    sent: list[int]
    direct: list[int]
    folds: list[int | None]  # `sent`, at each turn that was the first with a new version


def spending(database: Database, tenant: str, days: int, currency: str) -> Spending:
    """One day would be one point, so a first day is shown call by call."""
    rows = report(database, currency, tenant, "day", days)
    today = int(time.time() // DAY) * DAY
    starts = range(today - (days - 1) * DAY, today + 1, DAY)
    if len(rows) == 1:
        return _by_call(database, currency, tenant, total(rows), starts.start)
    by_day, nothing = {row.label: row for row in rows}, total([])
    filled = [by_day.get(day_of(start), nothing) for start in starts]
    cost, direct_cost = [row.cost or 0 for row in filled], [row.direct_cost or 0 for row in filled]
    return Spending(total(rows), True, list(starts), cost, direct_cost, [hit_rate(r.hit, r.miss) for r in filled])


def chat_total(database: Database, dialog: Dialog, currency: str) -> Row:
    return total(report(database, currency, dialog.tenant, "key", dialog=dialog.pk))


def chat_tokens(database: Database, dialog: Dialog, currency: str) -> Tokens:
    rows = [row for row in turns(database, currency, dialog.pk, MOST_POINTS) if not row.cached]
    folds = [row.sent if row.version != before.version else None for before, row in pairwise([*rows[:1], *rows])]
    return Tokens(list(range(1, len(rows) + 1)), [r.sent for r in rows], [r.direct_tokens for r in rows], folds)


def hit_rate(hit: int, miss: int) -> float | None:
    return hit / (hit + miss) if hit + miss else None


def _by_call(database: Database, currency: str, tenant: str, whole: Row, since: float) -> Spending:
    rows = database.query(last_calls, currency, tenant, since, MOST_POINTS)
    cost = _running([row[0] or 0 for row in rows], whole.cost or 0)
    direct_cost = _running([row[1] or 0 for row in rows], whole.direct_cost or 0)
    numbers = list(range(whole.calls - len(rows) + 1, whole.calls + 1))
    return Spending(whole, False, numbers, cost, direct_cost, [hit_rate(row.hit, row.miss) for row in rows])


def _running(amounts: list[float], end: float) -> list[float]:
    """A running total that also counts the calls before these."""
    return list(accumulate(amounts, initial=max(0, end - sum(amounts))))[1:]

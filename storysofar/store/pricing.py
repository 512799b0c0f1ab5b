"""Finds the calls in the ledger that have no sure price, and prices them once the user has given one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, case, func, select, update

from storysofar.store.ledger import day_of, start_of_last
from storysofar.store.models import calls, days

Call = Row[*tuple[Any, ...]]
Money = dict[str, float]  # by column: usd, cny, direct_usd and direct_cny

_UNPRICED = calls.c.usd.is_(None) & calls.c.cny.is_(None)


def unpriced_today(connection: Connection, provider: str) -> dict[str, tuple[int, int, int]]:
    """By tenant, the hits, misses and output of today's unpriced calls to a provider."""
    sums = (func.sum(calls.c[name]) for name in ("hit", "miss", "output"))
    query = select(calls.c.tenant, *sums).where(_since(start_of_last(1)), _UNPRICED, calls.c.provider == provider)
    found = connection.execute(query.group_by(calls.c.tenant))
    return {tenant: (int(hit), int(miss), int(output)) for tenant, hit, miss, output in found}


def models_called(connection: Connection, since: float) -> Sequence[Call]:
    """Each provider and model, with its number of calls and of unpriced ones."""
    counts = func.count().label("calls"), func.count(case((_UNPRICED, 1))).label("unpriced")
    query = select(calls.c.provider, calls.c.model, *counts).where(_since(since))
    return connection.execute(query.group_by(calls.c.provider, calls.c.model)).all()


def unpriced_models(connection: Connection) -> Sequence[Call]:
    """Each provider and model that has unpriced calls. The days' totals tell at once if there are none."""
    if connection.scalar(select(days.c.day).where(days.c.calls > days.c.usd_calls).limit(1)) is None:
        return []
    return connection.execute(select(calls.c.provider, calls.c.model).where(_UNPRICED).distinct()).all()


def price_calls(connection: Connection, provider: str, model: str, price: Callable[[Call], Money], most: int) -> int:
    """Prices up to `most` of a model's unpriced calls, and adds them to their days. Returns how many."""
    query = select(calls).where(_UNPRICED, calls.c.provider == provider, calls.c.model == model).limit(most)
    found = connection.execute(query.with_for_update()).all()
    if not found:
        return 0
    priced = [(call, price(call)) for call in found]
    statement = update(calls).where(calls.c.id == bindparam("call"))
    connection.execute(statement, [{"call": call.id, **money} for call, money in priced])
    by_day: defaultdict[tuple[str, str], defaultdict[str, float]] = defaultdict(lambda: defaultdict(int))
    for call, money in priced:
        for name, amount in {**money, "usd_calls": 1, "cny_calls": 1}.items():
            by_day[day_of(call.at), call.tenant][name] += amount
    for (day, tenant), added in by_day.items():
        totals = {name: days.c[name] + amount for name, amount in added.items()}
        connection.execute(update(days).filter_by(day=day, tenant=tenant).values(totals))
    return len(found)


def _since(moment: float) -> ColumnElement[bool]:
    """The index on calls starts with the tenant, so the tenants are named."""
    return calls.c.tenant.in_(select(days.c.tenant).where(days.c.day >= day_of(moment))) & (calls.c.at >= moment)

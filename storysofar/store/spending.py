"""Reads the ledger for the reports and the cache doctor. `currency` is a column's name: usd or cny."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Integer, Row, Select, case, cast, distinct, func, select, update

from storysofar.memory.provider_cache import Miss
from storysofar.store import models
from storysofar.store.dialogs import chats_naming, shown_user
from storysofar.store.ledger import DAY, TURNS, day_of
from storysofar.store.models import calls, dialogs

By = Literal["day", "chat", "key", "user"]
Found = Row[*tuple[Any, ...]]

TOKENS = ("hit", "miss", "output", "direct_tokens")


def sum_calls(
    connection: Connection,
    currency: str,
    tenant: str | None,
    by: By,
    since: int,
    dialog: int | None,
    user: str | None = None,
) -> Sequence[Found]:
    """Each row has its label, calls, `TOKENS`, priced calls, cost, direct cost, and estimated calls."""
    if by in ("chat", "user") or dialog is not None or user is not None:
        return connection.execute(_from_calls(currency, tenant, by, since, dialog, user)).all()
    return connection.execute(_from_days(currency, tenant, by, since)).all()


def sum_days(connection: Connection) -> dict[str, float]:
    """All that was ever entered, by column."""
    sums = select(*(func.sum(column).label(column.name) for column in models.days.c if not column.primary_key))
    return {name: float(value or 0) for name, value in connection.execute(sums).mappings().one().items()}


def sum_synced_tokens(connection: Connection, tenant: str, since: int) -> int:
    days = models.days.c
    query = select(func.sum(days.synced_tokens)).where(days.tenant == tenant, days.day >= day_of(since))
    return int(connection.scalar(query) or 0)


def last_requests(connection: Connection, dialog: int, limit: int) -> Sequence[Found]:
    """Newest first."""
    query = select(calls).where(calls.c.dialog == dialog, calls.c.kind.in_(TURNS)).order_by(calls.c.id.desc())
    return connection.execute(query.limit(limit)).all()


def last_summary_calls(connection: Connection, currency: str, dialog: int, limit: int) -> Sequence[Found]:
    """Those whose cost is known, newest first."""
    cost, input = calls.c[currency].label("cost"), (calls.c.hit + calls.c.miss).label("input")
    query = select(calls.c.at, calls.c.provider, calls.c.model, input, calls.c.output, cost)
    query = query.where(calls.c.dialog == dialog, calls.c.kind == "summary", cost.is_not(None), ~calls.c.estimated)
    return connection.execute(query.order_by(calls.c.id.desc()).limit(limit)).all()


def tokens_since(
    connection: Connection, dialog: int, since: float, kind: str, model: str | None = None
) -> tuple[int, int, int]:
    """The hits, misses and output of the dialog's calls of this kind."""
    query = select(*(func.coalesce(func.sum(calls.c[name]), 0) for name in ("hit", "miss", "output")))
    query = query.where(calls.c.dialog == dialog, calls.c.at > since, calls.c.kind == kind)
    hit, miss, output = connection.execute(query if model is None else query.where(calls.c.model == model)).one()
    return int(hit), int(miss), int(output)


def last_fold_in_use(connection: Connection, dialog: int) -> float:
    """When a prompt last changed because it had got a new recap. 0 if none has."""
    query = select(func.max(calls.c.at)).where(calls.c.dialog == dialog, calls.c.cause == Miss.FOLD)
    return connection.scalar(query) or 0


def rate_last_call(connection: Connection, dialog: int, rating: int) -> bool:
    """False if the dialog has made none."""
    last = select(func.max(calls.c.id)).where(calls.c.dialog == dialog, calls.c.kind.in_(TURNS)).scalar_subquery()
    return bool(connection.execute(update(calls).where(calls.c.id == last).values(rating=rating)).rowcount)


def sum_by_group(connection: Connection, currency: str, tenant: str | None, since: int) -> dict[bool, Found]:
    """By whether the chats are in the control group."""
    cost = calls.c[currency]

    def of_requests(column: ColumnElement[Any]) -> ColumnElement[Any]:
        return case((calls.c.kind.in_(TURNS), column))

    query = select(
        calls.c.in_control_group,
        func.count(distinct(of_requests(calls.c.dialog))).label("chats"),
        func.count(of_requests(calls.c.id)).label("requests"),
        (func.count() - func.count(cost)).label("unpriced"),
        func.sum(cost).label("cost"),
        func.avg(of_requests(calls.c.total_ms)).label("mean_ms"),
        func.avg(of_requests(calls.c.added_ms)).label("mean_added_ms"),
        func.count(case((calls.c.swipe, 1))).label("swipes"),
        func.count(calls.c.rating).label("ratings"),
        func.avg(calls.c.rating).label("mean_rating"),
    ).where(calls.c.dialog.is_not(None), calls.c.at >= since)
    if tenant is not None:
        query = query.where(calls.c.tenant == tenant)
    return {row.in_control_group: row for row in connection.execute(query.group_by(calls.c.in_control_group))}


def _from_days(currency: str, tenant: str | None, by: By, since: int) -> Select[*tuple[Any, ...]]:
    days = models.days.c
    label = days.day if by == "day" else days.tenant
    names = ("calls", *TOKENS, f"{currency}_calls", currency, f"direct_{currency}", "estimated_calls")
    sums = (func.sum(days[name]) for name in names)
    query = select(label, *sums).where(days.day >= day_of(since)).group_by(label)
    return query if tenant is None else query.where(days.tenant == tenant)


def _from_calls(
    currency: str, tenant: str | None, by: By, since: int, dialog: int | None, user: str | None
) -> Select[*tuple[Any, ...]]:
    groups: dict[By, ColumnElement[Any]] = {
        "day": cast(func.floor(calls.c.at / DAY), Integer),
        "chat": calls.c.dialog,
        "key": calls.c.tenant,
        "user": func.coalesce(shown_user(calls.c.dialog), ""),
    }
    tokens = (func.sum(calls.c[name]) for name in TOKENS)
    money = func.count(calls.c[currency]), func.sum(calls.c[currency]), func.sum(calls.c[f"direct_{currency}"])
    estimates = func.count(case((calls.c.estimated, 1)))
    query = select(groups[by].label("label"), func.count(), *tokens, *money, estimates).group_by("label")
    if since:
        query = query.where(calls.c.at >= since)
    if user is not None:
        query = query.where(calls.c.dialog.in_(chats_naming(tenant or "", user)))
    if dialog is not None:
        # Hides the tenant's index from SQLite, which would else walk all of the tenant's calls.
        query = query.where(calls.c.dialog == dialog, *([] if tenant is None else [calls.c.tenant + "" == tenant]))
    elif tenant is not None and user is None:
        query = query.where(calls.c.tenant == tenant)
    if by != "chat":
        return query
    pk, *sums = (by_chat := query.subquery()).c
    return select(func.coalesce(dialogs.c.id, ""), *sums).select_from(by_chat.outerjoin(dialogs, dialogs.c.pk == pk))


class Request(NamedTuple):
    cause: str | None  # None if the prompt only grew
    line: str | None
    lost_tokens: int
    lost_cost: float | None
    hit: int
    estimated: bool


def read_requests(connection: Connection, currency: str, dialog: int, limit: int) -> list[Request]:
    """The newest that reached the provider, oldest first."""
    lost_cost = calls.c[f"lost_{currency.lower()}"]
    query = select(calls.c.cause, calls.c.line, calls.c.lost_tokens, lost_cost, calls.c.hit, calls.c.estimated)
    query = query.filter_by(dialog=dialog, kind="chat").order_by(calls.c.id.desc()).limit(limit)
    return [Request(*row) for row in connection.execute(query)][::-1]

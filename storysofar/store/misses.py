"""Reads a chat's cache misses from the ledger, for the doctor."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from storysofar.store.models import calls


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

"""What was spent and saved, by day, chat, key or end user, and turn by turn, also as CSV."""

import csv
import io
import unicodedata
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields, replace
from typing import Any

from storysofar.memory.provider_cache import Miss
from storysofar.store import spending
from storysofar.store.database import Database
from storysofar.store.ledger import DAY, day_of, start_of_last
from storysofar.store.spending import By as By


@dataclass(frozen=True)
class Row:
    """Money leaves out the `unpriced` calls, and is None if all calls are."""

    label: str  # a UTC date, a key, an end user or a dialog id; "" for calls of no chat, or of an erased one
    calls: int
    hit: int
    miss: int
    output: int
    direct_tokens: int  # input that the client's own requests would have sent
    cost: float | None  # our own summary calls included
    direct_cost: float | None
    saved: float | None  # negative for a loss; None if unpriced calls could undo a saving
    unpriced: int = 0
    estimated: int = 0  # calls whose counts are our own, or whose price is a guess


@dataclass(frozen=True)
class TurnRow:
    at: float
    sent: int
    hit: int
    direct_tokens: int
    version: int | None
    cause: Miss | None  # None if the prompt only grew
    line: str | None  # the line of the head that changed
    lost_tokens: int  # misses that would have been hits, had the prompt not parted
    lost_cost: float | None
    cost: float | None
    cached: bool  # answered from the reply cache
    estimated: bool


def report(
    database: Database,
    currency: str,
    tenant: str | None,
    by: By,
    days: int | None = None,
    dialog: int | None = None,
    user: str | None = None,
) -> list[Row]:
    """Days come oldest first; chats and keys, dearest first. A `tenant` of None is all, and `days` includes today."""
    with database.read() as connection:
        sums = spending.sum_calls(connection, currency.lower(), tenant, by, start_of_last(days), dialog, user)
        rows = [_row(*found) for found in sums]
    return sorted(rows, key=lambda row: row.label if by == "day" else (-(row.cost or 0), -row.calls, row.label))


def total(rows: list[Row]) -> Row:
    def of_all(name: str) -> Any:
        return sum(getattr(row, name) or 0 for row in rows)

    counts, priced = map(of_all, ("calls", *spending.TOKENS)), of_all("calls") - of_all("unpriced")
    return _row("total", *counts, priced, *map(of_all, ("cost", "direct_cost", "estimated")))


def turns(database: Database, currency: str, dialog: int, limit: int) -> list[TurnRow]:
    """The newest `limit` requests of the dialog with this `pk`, oldest first."""
    currency = currency.lower()
    found = database.query(spending.last_requests, dialog, limit)
    return [
        TurnRow(
            at=call.at,
            sent=call.hit + call.miss,
            hit=call.hit,
            direct_tokens=call.direct_tokens,
            version=call.version,
            cause=Miss(call.cause) if call.cause else None,
            line=call.line,
            lost_tokens=call.lost_tokens,
            lost_cost=getattr(call, f"lost_{currency}"),
            cost=getattr(call, currency),
            cached=call.kind == "cached",
            estimated=call.estimated,
        )
        for call in reversed(found)
    ]


def _row(label: str | int, *sums: Any) -> Row:
    # PostgreSQL sums big integers as decimals.
    count, hit, miss, output, direct_tokens, priced = map(int, sums[:6])
    label = label if isinstance(label, str) else day_of(label * DAY)
    cost, direct_cost = (float(amount or 0) for amount in sums[6:8])
    row = Row(label, count, hit, miss, output, direct_tokens, None, None, None, count - priced, int(sums[8]))
    if count and not priced:
        return row
    saved = None if row.unpriced and direct_cost >= cost else direct_cost - cost
    return replace(row, cost=cost, direct_cost=direct_cost, saved=saved)


def as_csv(rows: Iterable[Row], by: str, currency: str) -> bytes:
    """Without the byte order mark, Excel would read the file in the system's code page."""
    text = io.StringIO()
    # Quoting all text also keeps a label whole where the spreadsheet splits at semicolons.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([by, *(field.name for field in fields(Row)[1:-1]), "currency", "estimated"])
    for row in rows:
        label, *figures, estimated = astuple(row)
        writer.writerow([_inert(label), *(figure and round(figure, 10) for figure in figures), currency, estimated])
    return text.getvalue().encode("utf-8-sig")


def _inert(label: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, in full-width characters too, even if it is quoted."""
    is_formula = unicodedata.normalize("NFKC", label).lstrip().startswith(("=", "+", "-", "@"))
    return f"'{label}" if is_formula else label

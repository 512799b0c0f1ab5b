"""Folded chats beside the share that is left unfolded, and the ratings by which users judge both."""

from dataclasses import dataclass

from storysofar.errors import Conflict
from storysofar.store import spending
from storysofar.store.database import Database
from storysofar.store.ledger import start_of_last


@dataclass(frozen=True)
class Group:
    """A mean is None where its sample is empty."""

    name: str  # folded or unfolded
    chats: int = 0
    requests: int = 0
    cost_per_request: float | None = None  # summary calls included; over the requests that have a price
    mean_ms: float | None = None  # from the request to the reply's last byte
    mean_added_ms: float | None = None  # before the provider was called
    replies: int = 0  # requests that were not swipes
    swipes_per_reply: float | None = None
    ratings: int = 0
    mean_rating: float | None = None


def compare_groups(database: Database, currency: str, tenant: str | None, days: int | None = None) -> list[Group]:
    """Calls that belong to no chat, or to an erased one, are in neither group."""
    found = database.query(spending.sum_by_group, currency.lower(), tenant, start_of_last(days))
    return [_group("folded", found.get(False)), _group("unfolded", found.get(True))]


def rate_last_reply(database: Database, dialog: int, rating: int) -> None:
    """A second rating of one reply replaces the first."""
    if not database.change(spending.rate_last_call, dialog, rating):
        raise Conflict("This dialog has had no reply through this server, so there is none to rate.", "no_reply")


def _group(name: str, row: spending.Found | None) -> Group:
    if row is None:
        return Group(name)
    replies = row.requests - row.swipes
    return Group(
        name,
        chats=row.chats,
        requests=row.requests,
        cost_per_request=row.cost / row.requests if row.requests and not row.unpriced else None,
        mean_ms=row.mean_ms,
        mean_added_ms=row.mean_added_ms,
        replies=replies,
        swipes_per_reply=row.swipes / replies if replies else None,
        ratings=row.ratings,
        mean_rating=float(row.mean_rating) if row.ratings else None,
    )

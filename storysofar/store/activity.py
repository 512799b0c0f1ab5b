"""Reads what has happened lately, for the pages: requests, imports, and jobs that went wrong."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, exists, select

from storysofar.memory.dialog import Kind
from storysofar.memory.fold.policy import AUTOMATIC, Cause
from storysofar.store.jobs import Status
from storysofar.store.ledger import DAY, TURNS
from storysofar.store.models import calls, dialogs, jobs, versions


class Arrival(NamedTuple):
    at: float
    id: str | None  # None for a request that only passed through
    title: str | None


class ImportJob(NamedTuple):
    dialog: int
    id: str
    title: str
    status: str


class Failing(NamedTuple):
    id: str  # the chat's
    title: str
    job: str
    cause: str
    retrying: bool
    error: str


def last_arrival(connection: Connection, tenant: str) -> Arrival | None:
    """The newest chat request that was answered. A synced chat calls no provider, so the ledger lacks its turns."""
    joined = calls.outerjoin(dialogs, dialogs.c.pk == calls.c.dialog)
    query = select(calls.c.at, dialogs.c.id, dialogs.c.title).select_from(joined)
    query = query.where(calls.c.tenant == tenant, calls.c.kind.in_(TURNS)).order_by(calls.c.at.desc())
    row = connection.execute(query.limit(1)).first()
    synced = select(dialogs.c.seen_at, dialogs.c.id, dialogs.c.title).filter_by(tenant=tenant, kind=Kind.SYNCED)
    synced = synced.where(dialogs.c.seen_at > (row.at if row else 0)).order_by(dialogs.c.seen_at.desc())
    row = connection.execute(synced.limit(1)).first() or row
    return Arrival(*row) if row else None


def has_chats(connection: Connection, tenant: str) -> bool:
    return connection.scalar(select(dialogs.c.pk).filter_by(tenant=tenant).limit(1)) is not None


def last_calls(
    connection: Connection, currency: str, tenant: str, since: float, limit: int
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Oldest first, each with its cost, its direct cost, its hits and its misses."""
    query = select(calls.c[currency.lower()], calls.c[f"direct_{currency.lower()}"], calls.c.hit, calls.c.miss)
    query = query.where(calls.c.tenant == tenant, calls.c.at >= since).order_by(calls.c.at.desc())
    return connection.execute(query.limit(limit)).all()[::-1]


def import_jobs(connection: Connection, tenant: str) -> list[ImportJob]:
    """Those of the last day, oldest first."""
    query = select(dialogs.c.pk, dialogs.c.id, dialogs.c.title, jobs.c.status).select_from(jobs.join(dialogs))
    query = query.where(jobs.c.cause == Cause.IMPORT, jobs.c.created_at > time.time() - DAY, dialogs.c.tenant == tenant)
    return [ImportJob(*row) for row in connection.execute(query.order_by(jobs.c.created_at))]


def failing_jobs(connection: Connection, tenant: str, dialog: int | None, limit: int) -> list[Failing]:
    """Newest first. One that was given up counts until a new job or version, or, if asked for, until a new turn."""
    later = jobs.alias()
    overtaken = (
        exists().where(later.c.dialog == jobs.c.dialog, later.c.created_at > jobs.c.created_at)
        | exists().where(versions.c.dialog == jobs.c.dialog, versions.c.created_at > jobs.c.created_at)
        | (jobs.c.cause.not_in(AUTOMATIC) & (dialogs.c.seen_at > jobs.c.created_at))
    )
    retrying = jobs.c.due_at.is_not(None)
    # The sum hides the tenant's index from SQLite, which would else walk all of the tenant's chats.
    whose = dialogs.c.tenant + "" == tenant if dialog is None else dialogs.c.pk == dialog
    query = select(dialogs.c.id, dialogs.c.title, jobs.c.id, jobs.c.cause, retrying, jobs.c.error)
    query = query.select_from(jobs.join(dialogs)).where(jobs.c.error.is_not(None), whose)
    query = query.where((retrying & (jobs.c.attempts > 0)) | ((jobs.c.status == Status.FAILED) & ~overtaken))
    return [Failing(*row) for row in connection.execute(query.order_by(jobs.c.created_at.desc()).limit(limit))]

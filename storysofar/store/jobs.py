"""Fold jobs. The rows are the truth; a Celery message only says which one to look at."""

import secrets
import time
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, func, insert, or_, select, update

from storysofar.memory.fold.policy import AUTOMATIC, Cause
from storysofar.store.ledger import DAY
from storysofar.store.models import dialogs, jobs

LEASE_SECONDS = 10
SWEEP_BATCH = 200
KEPT_SECONDS = 7 * DAY


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True)
class Job:
    id: str
    dialog: int
    cause: Cause
    argument: str | None
    status: str
    due_at: float | None
    attempts: int = 0
    lease: str | None = None
    task_id: str | None = None
    version: int | None = None
    error: str | None = None


_JOB = select(*(jobs.c[name] for name in Job.__dataclass_fields__))
_OPEN = _JOB.where(jobs.c.dialog == bindparam("dialog"), jobs.c.due_at.is_not(None))
_PENDING = select(func.count()).where(
    jobs.c.due_at.is_not(None), or_(jobs.c.due_at <= bindparam("now"), jobs.c.status == Status.RUNNING)
)


def open_jobs(connection: Connection, dialog: int) -> list[Job]:
    return [_job(row) for row in connection.execute(_OPEN, {"dialog": dialog})]


def queue(connection: Connection, dialog: int, cause: Cause, due_at: float, argument: str | None = None) -> Job | None:
    """Adds a job, under the family's lock. An open job that will do the same work is brought forward instead.

    Returns None when an automatic fold is on its way already.
    """
    for job in open_jobs(connection, dialog):
        if cause in AUTOMATIC or (job.cause, job.argument) == (cause, argument):
            if job.status == Status.QUEUED and job.due_at and job.due_at > due_at and job.cause in {cause, *AUTOMATIC}:
                connection.execute(update(jobs).filter_by(id=job.id).values(due_at=due_at))
            return None if cause in AUTOMATIC else job
    job = Job(secrets.token_hex(12), dialog, cause, argument, Status.QUEUED, due_at)
    connection.execute(insert(jobs), {**vars(job), "created_at": time.time()})
    return job


def read_job(connection: Connection, id: str, tenant: str) -> Job | None:
    row = connection.execute(_JOB.join(dialogs).where(jobs.c.id == id, dialogs.c.tenant == tenant)).first()
    return _job(row) if row else None


def family_of_job(connection: Connection, id: str) -> int | None:
    family: int | None = connection.scalar(select(dialogs.c.family).join(jobs).where(jobs.c.id == id))
    return family


def claim(connection: Connection, id: str, task_id: str | None) -> Job | None:
    """Takes a job's lease, under the family's lock. A chat's jobs run one at a time, so no span is paid for twice."""
    now = time.time()
    taken = {"status": Status.RUNNING, "due_at": now + LEASE_SECONDS, "lease": secrets.token_hex(8), "task_id": task_id}
    statement = update(jobs).where(jobs.c.id == id, _can_start(now)).values(taken)
    row = connection.execute(statement.returning(*_JOB.selected_columns)).first()
    return _job(row) if row else None


def change_held(connection: Connection, job: Job, **columns: object) -> bool:
    """Changes a job that we hold. False if its lease has passed to another worker, or its chat was erased."""
    return bool(connection.execute(update(jobs).filter_by(id=job.id, lease=job.lease).values(columns)).rowcount)


def renew(connection: Connection, job: Job) -> bool:
    return change_held(connection, job, due_at=time.time() + LEASE_SECONDS)


def due_ids(connection: Connection) -> list[str]:
    now = time.time()
    query = select(jobs.c.id).where(_can_start(now)).order_by(jobs.c.due_at)
    return list(connection.scalars(query.limit(SWEEP_BATCH)))


def count_pending(connection: Connection) -> int:
    return connection.scalar(_PENDING, {"now": time.time()}) or 0


def is_neglected(connection: Connection, seconds: float) -> bool:
    """Whether a job has been due for this long, while no worker holds any."""
    now = time.time()
    overdue = select(jobs.c.id).where(jobs.c.due_at < now - seconds).exists()
    held = select(jobs.c.id).where(jobs.c.due_at > now, jobs.c.status == Status.RUNNING).exists()
    return bool(connection.scalar(select(overdue & ~held)))


def delete_old_jobs(connection: Connection) -> None:
    connection.execute(delete(jobs).where(jobs.c.due_at.is_(None), jobs.c.created_at < time.time() - KEPT_SECONDS))


def _can_start(now: float) -> ColumnElement[bool]:
    other = jobs.alias()
    busy = select(other).where(other.c.dialog == jobs.c.dialog, other.c.status == Status.RUNNING, other.c.due_at > now)
    # An imported branch waits for its parent's import, whose recaps it then takes.
    parent = select(dialogs.c.parent).where(dialogs.c.pk == jobs.c.dialog).correlate(jobs).scalar_subquery()
    is_active = (other.c.due_at <= now) | (other.c.status == Status.RUNNING)
    ahead = select(other).where(other.c.dialog == parent, other.c.cause == Cause.IMPORT, is_active)
    return (jobs.c.due_at <= now) & ~busy.exists() & ((jobs.c.cause != Cause.IMPORT) | ~ahead.exists())


def _job(row: Row[Any]) -> Job:
    fields = row._asdict()
    fields["cause"] = Cause(row.cause)
    return Job(**fields)

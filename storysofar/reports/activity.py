"""What is happening now, for the parts of a page that keep themselves up to date."""

from dataclasses import dataclass

from storysofar.accounts.faults import Failure
from storysofar.chats.chats import Chats
from storysofar.files.importing import progress
from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.policy import Cause
from storysofar.store import activity
from storysofar.store.activity import Arrival, Failing
from storysofar.store.database import Database
from storysofar.store.jobs import Status, open_jobs

MOST_FAILING = 3
MOST_IMPORTS = 10


@dataclass(frozen=True)
class Work:
    retrying: bool = False
    done: int = 0  # chapters; only an import counts them
    total: int = 0


@dataclass(frozen=True)
class Import:
    id: str
    title: str
    work: Work | None
    failed: bool


@dataclass(frozen=True)
class Imports:
    listed: list[Import]  # only some of those that are counted
    done: int
    working: int
    failed: int


def last_request(chats: Chats, tenant: str) -> tuple[Arrival | None, Failure | None]:
    """The newest chat request that was answered, and the newest that failed if that came later."""
    arrival, failure = chats.database.query(activity.last_arrival, tenant), chats.faults.last_failure(tenant)
    return arrival, None if arrival and failure and failure.at < arrival.at else failure


def is_unused(database: Database, tenant: str) -> bool:
    with database.read() as connection:
        return not activity.has_chats(connection, tenant) and not activity.last_arrival(connection, tenant)


def failing_chats(database: Database, tenant: str, dialog: Dialog | None = None) -> list[Failing]:
    """Those whose last summary call failed, each with its newest reason."""
    found = database.query(activity.failing_jobs, tenant, dialog.pk if dialog else None, 10 * MOST_FAILING)
    newest: dict[str, Failing] = {}
    for failing in found:
        newest.setdefault(failing.id, failing)
    return list(newest.values())[:MOST_FAILING]


def work_on(chats: Chats, dialog: Dialog) -> Work | None:
    waiting = chats.database.query(open_jobs, dialog.pk)
    if not waiting:
        return None
    counts = progress(chats, dialog.pk) if any(job.cause is Cause.IMPORT for job in waiting) else (0, 0)
    return Work(any(job.error for job in waiting), *counts)


def recent_imports(chats: Chats, tenant: str) -> Imports:
    """The chats of the last day that needed recaps: the failed first, then the unfinished."""
    newest = [*{job.dialog: job for job in chats.database.query(activity.import_jobs, tenant)}.values()][::-1]
    order = [Status.FAILED, Status.RUNNING, Status.QUEUED, Status.DONE]
    listed = []
    for job in sorted(newest, key=lambda job: order.index(Status(job.status)))[:MOST_IMPORTS]:
        dialog = chats.cache.by_pk(job.dialog) if job.status in (Status.QUEUED, Status.RUNNING) else None
        listed.append(
            Import(job.id, job.title, work_on(chats, dialog) if dialog else None, job.status == Status.FAILED)
        )
    done, failed = (sum(job.status == status for job in newest) for status in (Status.DONE, Status.FAILED))
    return Imports(listed, done, len(newest) - done - failed, failed)

"""Whether folds are getting done."""

import time
from dataclasses import dataclass

from storysofar.chats.chats import Chats
from storysofar.store.database import Connection
from storysofar.store.jobs import count_pending, is_neglected
from storysofar.store.notices import CHORES, read_notice
from storysofar.store.provider_states import lasting_pause

OVERDUE_SECONDS = 60
LONGEST_CHORES_SECONDS = 600


@dataclass(frozen=True)
class Health:
    status: str  # ok, paused, worker_stuck or store_down
    jobs_pending: int
    detail: str | None = None


def health(chats: Chats) -> Health:
    # Read first: a turn that is recorded after this has its job in the store by the time that is asked.
    unrecorded = len(chats.unrecorded) + len(chats.backlog)
    if (found := chats.database.try_read(_jobs)) is None:
        detail = "The database cannot be reached. Proxied chats pass through unfolded."
        return Health("store_down", unrecorded, detail)
    pending, paused, stuck = found
    if trouble := chats.why_unwritable():
        return Health("store_down", unrecorded + pending, trouble)
    if stuck:
        return Health("worker_stuck", unrecorded + pending, stuck)
    return Health("paused" if paused else "ok", unrecorded + pending, paused)


def _jobs(connection: Connection) -> tuple[int, str | None, str | None]:
    return count_pending(connection), lasting_pause(connection), _why_stuck(connection)


def _why_stuck(connection: Connection) -> str | None:
    if is_neglected(connection, OVERDUE_SECONDS):
        return "Jobs are overdue, and no worker is running any. Start or restart the worker."
    began = read_notice(connection, CHORES)
    if began and time.time() - float(began) > LONGEST_CHORES_SECONDS:
        return "The worker's housekeeping has been running for a long time. Read its log, and restart it."
    return None

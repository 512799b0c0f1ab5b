"""Finds the chats whose time has come: to be folded while idle, to be tidied, or to be erased."""

import time

from sqlalchemy import Connection, case, select, update

from storysofar.store.models import OPTIONS_CHANGED, dialogs, jobs
from storysofar.store.notices import SKEW_SECONDS

BATCH = 100
# No back-off is this long.
LONGEST_WAIT = 8 * 3600

_CHAT = select(dialogs.c.pk, dialogs.c.family)


def idle_chats(connection: Connection) -> list[tuple[int, int]]:
    """Each with its family."""
    query = _CHAT.where(dialogs.c.idle_at <= time.time()).limit(BATCH)
    return [(pk, family) for pk, family in connection.execute(query)]


def take_idle(connection: Connection, pk: int) -> bool:
    """Takes on a chat's idle fold. False if a turn or another worker came first."""
    still_idle = update(dialogs).where(dialogs.c.pk == pk, dialogs.c.idle_at <= time.time())
    return bool(connection.execute(still_idle.values(idle_at=None)).rowcount)


def untidy_families(connection: Connection) -> set[int]:
    return set(connection.scalars(select(dialogs.c.family).where(dialogs.c.tidy_at > 0).limit(BATCH)))


def chats_unseen_since(connection: Connection, moment: float) -> list[tuple[int, int]]:
    """Each with its family. An imported chat may have had its last turn long before it was stored."""
    query = _CHAT.where(dialogs.c.seen_at < moment, dialogs.c.created_at < moment)
    return [(pk, family) for pk, family in connection.execute(query)]


def pull_back_jobs(connection: Connection) -> None:
    """Jobs that a clock which ran ahead has put off are due now."""
    now = time.time()
    far_off = (jobs.c.created_at > now + SKEW_SECONDS) | (jobs.c.due_at > now + LONGEST_WAIT)
    long_lease = jobs.c.lease.is_not(None) & (jobs.c.due_at > now + 2 * SKEW_SECONDS)
    ahead = update(jobs).where(jobs.c.due_at.is_not(None), far_off | long_lease)
    connection.execute(ahead.values(created_at=now, due_at=now))


def pull_back_chats(connection: Connection) -> None:
    """Chats that were last seen in the future count as seen now, so that they fold, and expire, in their time."""
    now, columns = time.time(), dialogs.c
    # Each statement moves a stamp, so no process goes on from its copy.
    seen = {"seen_at": now, "idle_at": case((columns.idle_at > 0, now)), "story_stamp": columns.story_stamp + 1}
    connection.execute(update(dialogs).where(columns.seen_at > now + SKEW_SECONDS).values(seen))
    connection.execute(update(dialogs).where(columns.created_at > now + SKEW_SECONDS).values(created_at=now))
    waiting = update(dialogs).where(columns.retry_at > now + LONGEST_WAIT)
    connection.execute(waiting.values(retry_at=now, **OPTIONS_CHANGED))

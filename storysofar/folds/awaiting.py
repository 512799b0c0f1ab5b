"""Waits for jobs from a command, and runs them itself when no worker does."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from storysofar.chats.chats import Chats
from storysofar.errors import FoldFailed
from storysofar.folds.run_job import run_job
from storysofar.store import jobs
from storysofar.store.notices import PULSE, read_notice
from storysofar.store.provider_states import lasting_pause

LOOK_SECONDS = 0.1
# A worker's pulse outlasts it, so a job that has been due this long is taken over.
WORKER_SECONDS = 3
# A job that is put off for longer, as by a spending cap, is left to the worker.
LONGEST_WAIT = 60
SIDE_BY_SIDE = 4


def await_jobs(chats: Chats, tenant: str, ids: Sequence[str]) -> Iterator[tuple[str, bool, str | None]]:
    """Yields each open job's id at every look, with whether it may have made progress, and why if it is given up."""
    waiting, running = list(ids), dict[str, threading.Thread]()
    while waiting:
        running = {id: thread for id, thread in running.items() if thread.is_alive()}
        with chats.database.read() as connection:
            paused, has_worker = lasting_pause(connection), read_notice(connection, PULSE)
            states = {id: jobs.read_job(connection, id, tenant) for id in waiting}
        for id, job in states.items():
            wait = job.due_at - time.time() if job and job.due_at else None
            stalled = job and job.status == jobs.Status.QUEUED and (wait or 0) > (0 if paused else LONGEST_WAIT)
            if wait is None or stalled:
                waiting.remove(id)
                yield id, True, job.error if job else "the chat was erased"
                continue
            if wait <= (-WORKER_SECONDS if has_worker else 0) and id not in running and len(running) < SIDE_BY_SIDE:
                running[id] = threading.Thread(target=_run, args=(chats, id), daemon=True)
                running[id].start()
            yield id, bool(job and job.status == jobs.Status.RUNNING), None
        time.sleep(LOOK_SECONDS if waiting else 0)


def _run(chats: Chats, id: str) -> None:
    with suppress(FoldFailed):  # The job's row has the reason.
        run_job(chats, id, None)

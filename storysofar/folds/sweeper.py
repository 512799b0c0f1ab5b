"""Runs the due jobs that no Celery task has taken: retries, lost messages, and those of a dead or absent worker."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from storysofar.chats.chats import Chats
from storysofar.folds.run_job import run_job
from storysofar.store import jobs
from storysofar.store.notices import PULSE, read_notice
from storysofar.store.provider_states import lasting_pause

SWEEP_SECONDS = 1.0
# A job that has just become due usually has a message on its way, and a second one would be a task with nothing to do.
GRACE_SECONDS = 0.5
# A message that an idle worker has not received by now is not coming.
DEAF_SECONDS = 4.0

# The rest is for a command that waits for its own jobs.
LOOK_SECONDS = 0.1
# A worker's pulse outlasts it, so a job that has been due this long is taken over.
WORKER_SECONDS = 3
# A job that is put off for longer, as by a spending cap, is left to the worker.
LONGEST_WAIT = 60
SIDE_BY_SIDE = 4

log = logging.getLogger(__name__)


class Sweeper:
    """Offers each such job to the broker once, and runs it here if the broker is down or deaf."""

    def __init__(
        self,
        find_due: Callable[[], list[str]],
        publish: Callable[[str], bool],
        run: Callable[[str], object],
        free_threads: Callable[[], int],
        grace: float = GRACE_SECONDS,
    ) -> None:
        self._grace = grace
        self._find_due = find_due
        self._publish = publish
        self._run = run
        self._free_threads = free_threads
        self._seen: dict[str, float] = {}
        self._offered: dict[str, float] = {}
        self._running: dict[str, threading.Thread] = {}

    def run_until(self, stop: threading.Event) -> None:
        failing = False
        while not stop.is_set():
            try:
                self.step(time.monotonic())
            except Exception as error:
                if not failing:
                    log.warning("Cannot look for due jobs (%s). Trying again every second.", error)
                failing = True
            else:
                failing = False
            stop.wait(GRACE_SECONDS if self._seen and not failing else SWEEP_SECONDS)

    def step(self, now: float) -> None:
        self._running = {job: thread for job, thread in self._running.items() if thread.is_alive()}
        due = [job for job in self._find_due() if job not in self._running]
        room = self._free_threads() - len(self._running)
        # A busy worker leaves messages in the broker, so a job that waits is then no sign of a lost one.
        self._seen = {job: self._seen.get(job, now) for job in due if room > 0}
        self._offered = {job: time for job, time in self._offered.items() if job in self._seen}
        reachable = True
        for job in [job for job, seen in self._seen.items() if now - seen >= self._grace][:room]:
            if job not in self._offered and (reachable := reachable and self._publish(job)):
                self._offered[job] = now
            elif not reachable or now - self._offered[job] >= DEAF_SECONDS:
                self._running[job] = threading.Thread(target=self._run_here, args=(job,), name="fold", daemon=True)
                self._running[job].start()

    def _run_here(self, job_id: str) -> None:
        # The job's row has the failure, and there is no task to carry it further.
        with suppress(Exception):
            self._run(job_id)


def await_jobs(chats: Chats, tenant: str, ids: Sequence[str]) -> Iterator[tuple[str, bool, str | None]]:
    """Waits for a command's jobs, and runs them itself when no worker does.

    At every look it yields each open job's id, whether it may have made progress, and the reason if it is given up.
    """
    waiting, untaken = list(ids), list[str]()
    run = partial(run_job, chats, task_id=None)
    sweeper = Sweeper(lambda: untaken, lambda id: False, run, lambda: SIDE_BY_SIDE, grace=0)
    while waiting:
        with chats.database.read() as connection:
            paused, has_worker = lasting_pause(connection), read_notice(connection, PULSE)
            states = {id: jobs.read_job(connection, id, tenant) for id in waiting}
        untaken.clear()
        for id, job in states.items():
            wait = job.due_at - time.time() if job and job.due_at else None
            stalled = job and job.status == jobs.Status.QUEUED and (wait or 0) > (0 if paused else LONGEST_WAIT)
            if wait is None or stalled:
                waiting.remove(id)
                yield id, True, job.error if job else "the chat was erased"
                continue
            if wait <= (-WORKER_SECONDS if has_worker else 0):
                untaken.append(id)
            yield id, bool(job and job.status == jobs.Status.RUNNING), None
        sweeper.step(time.monotonic())
        time.sleep(LOOK_SECONDS if waiting else 0)

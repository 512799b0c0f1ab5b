"""Where every job runs: for a Celery task, for the sweeper, and for a command that waits for its own."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from storysofar.chats.chats import Chats
from storysofar.config.logs import request_id
from storysofar.errors import FoldFailed
from storysofar.folds.run_job import run_job
from storysofar.store import jobs
from storysofar.store.notices import PULSE, read_notice
from storysofar.store.provider_states import lasting_pause

# These are for a command that waits for its own jobs.
COMMAND_THREADS = 4
LOOK_SECONDS = 0.1
# A worker's pulse outlasts it, so a job that has been due this long is taken over.
WORKER_SECONDS = 3
# A job that is put off for longer, as by a spending cap, is left to the worker.
LONGEST_WAIT = 60

log = logging.getLogger(__name__)


class Runner:
    """Runs at most `threads` jobs at once, whichever way they came."""

    def __init__(self, chats: Chats, threads: int) -> None:
        self._chats, self._threads = chats, threads
        self._turns = threading.Semaphore(threads)
        self.running: list[str] = []  # with those that wait for their turn
        self._last_ended = time.monotonic()

    def run(self, job_id: str, task_id: str | None = None) -> dict[str, object] | None:
        """Flower shows what this returns or raises, with its causes, so neither may quote a chat."""
        self.running.append(job_id)
        token = request_id.set(job_id)
        try:
            with self._turns:
                return run_job(self._chats, job_id, task_id)
        except FoldFailed as failure:
            log.warning("Job %s failed and will be tried again: %s", job_id, str(failure))
            raise failure from None
        except Exception as error:
            log.exception("Job %s met an unexpected error.", job_id)
            raise FoldFailed(f"an unexpected {type(error).__name__}; see the worker's log") from None
        finally:
            request_id.reset(token)
            self._last_ended = time.monotonic()
            self.running.remove(job_id)

    def start(self, job_id: str) -> None:
        """Runs a job that no Celery task has brought, on a thread of its own."""

        def run() -> None:
            with suppress(FoldFailed):  # It is in the log, and there is no task to show it.
                self.run(job_id)

        threading.Thread(target=run, name="fold", daemon=True).start()

    def idle_seconds(self) -> float:
        return 0 if self.running else time.monotonic() - self._last_ended

    def could_start(self, due: Iterable[str]) -> list[str]:
        """The first of these jobs that are not running here, as many as there are free threads."""
        running = self.running.copy()
        return [job for job in due if job not in running][: max(0, self._threads - len(running))]


def await_jobs(chats: Chats, tenant: str, ids: Sequence[str]) -> Iterator[tuple[str, bool, str | None]]:
    """Waits for a command's jobs, and runs them itself when no worker does.

    At every look it yields each open job's id, whether it may have made progress, and the reason if it is given up.
    """
    waiting, runner = list(ids), Runner(chats, COMMAND_THREADS)
    while waiting:
        with chats.database.read() as connection:
            paused, has_worker = lasting_pause(connection), read_notice(connection, PULSE)
            states = {id: jobs.read_job(connection, id, tenant) for id in waiting}
        untaken = []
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
        for id in runner.could_start(untaken):
            runner.start(id)
        time.sleep(LOOK_SECONDS if waiting else 0)

"""Finds the due jobs that no task has taken: retries, idle folds, lost messages and a dead worker's jobs."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

SWEEP_SECONDS = 1.0
# A job that has just become due usually has a message on its way, and a second one would be a task with nothing to do.
GRACE_SECONDS = 0.5
# A message that an idle worker has not received by now is not coming.
DEAF_SECONDS = 4.0

log = logging.getLogger(__name__)


class Sweeper:
    """Offers each such job to the broker once, and runs it here if the broker is down or deaf."""

    def __init__(
        self,
        find_due: Callable[[], list[str]],
        publish: Callable[[str], bool],
        run: Callable[[str], object],
        free_threads: Callable[[], int],
    ) -> None:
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
        for job in [job for job, seen in self._seen.items() if now - seen >= GRACE_SECONDS][:room]:
            if job not in self._offered and (reachable := reachable and self._publish(job)):
                self._offered[job] = now
            elif not reachable or now - self._offered[job] >= DEAF_SECONDS:
                self._running[job] = threading.Thread(target=self._run_here, args=(job,), name="fold")
                self._running[job].start()

    def _run_here(self, job_id: str) -> None:
        # The failure has been logged, and there is no task to carry it further.
        with suppress(Exception):
            self._run(job_id)

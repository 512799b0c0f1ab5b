"""Sees to the due jobs that no Celery task has taken: retries, idle folds, lost messages, and a dead worker's."""

from collections.abc import Iterable

from storysofar.broker.publishing import Broker
from storysofar.folds.runner import Runner

# A job that has just become due usually has a message on its way, and a second one would be a task with nothing to do.
SWEEPS_BEFORE_OFFER = 2
# A message that a worker with free threads has not received by now is not coming.
SWEEPS_BEFORE_DEAF = 10


class Sweeper:
    """Offers each such job to the broker once, so that Flower shows it, and starts it if the broker is down or deaf."""

    def __init__(self, broker: Broker, runner: Runner) -> None:
        self._broker, self._runner = broker, runner
        self._sweeps: dict[str, int] = {}  # how many in a row have found each job waiting

    def see_to(self, due: Iterable[str]) -> None:
        # A busy worker leaves messages in the broker, so a job counts as waiting only while a thread is free for it.
        self._sweeps = {job: self._sweeps.get(job, 0) + 1 for job in self._runner.could_start(due)}
        for job, sweeps in self._sweeps.items():
            if sweeps == SWEEPS_BEFORE_OFFER:
                self._broker.announce(job)
            elif sweeps > (SWEEPS_BEFORE_OFFER if self._broker.is_down else SWEEPS_BEFORE_DEAF):
                self._runner.start(job)

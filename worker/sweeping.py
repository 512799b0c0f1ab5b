"""The worker's own loop, beside Celery's."""

import logging
import threading
from pathlib import Path

from storysofar.chats.chats import Chats
from storysofar.chores.sweep import sweep
from storysofar.folds.runner import Runner
from storysofar.folds.sweeper import Sweeper
from storysofar.launch.heap import give_memory_back
from storysofar.memory.tokens import unload_vocabulary

SWEEP_SECONDS, SWEEP_SECONDS_WITH_JOBS_DUE = 1.0, 0.5
# Loading the vocabulary again takes a third of a second, so a worker that has steady work keeps it.
REST_AFTER_SECONDS = 5

log = logging.getLogger(__name__)


def keep_sweeping(chats: Chats, runner: Runner, stop: threading.Event, pulse: Path | None = None) -> None:
    sweeper, failing = Sweeper(chats.broker, runner), False
    while not stop.is_set():
        try:
            sweeper.see_to(due := sweep(chats))
            if not due and runner.idle_seconds() > REST_AFTER_SECONDS:
                _rest(chats)
            if pulse:
                pulse.touch()
            failing = False
        except Exception as error:
            if not failing:
                log.warning("Cannot look for due jobs (%s). Trying again every second.", error)
            due, failing = [], True
        stop.wait(SWEEP_SECONDS_WITH_JOBS_DUE if due else SWEEP_SECONDS)


def _rest(chats: Chats) -> None:
    """A chat folds once in many turns, and nobody waits for it. So between folds a worker keeps nothing at hand."""
    chats.cache.clear()
    if unload_vocabulary():
        chats.database.engine.dispose()  # Each pooled connection keeps pages and statements of its own.
        give_memory_back()

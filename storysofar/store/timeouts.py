"""How long a caller waits for a store that is locked, silent or restarting."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.exc import TimeoutError as StoreTimeout

BRIEF_SECONDS = 2.0  # for work that a chat can do without
LONG_SECONDS = 30.0
PROBE_SECONDS = 0.2

wait_limit: ContextVar[float] = ContextVar("wait_limit", default=LONG_SECONDS)
insisting: ContextVar[bool] = ContextVar("insisting", default=False)

Result = TypeVar("Result")

log = logging.getLogger(__name__)


@contextmanager
def waiting(seconds: float, insist: bool = False) -> Iterator[None]:
    """Sets how long the store is waited for. With `insist`, a server that refuses connections is waited for too."""
    tokens = wait_limit.set(seconds), insisting.set(insist)
    try:
        yield
    finally:
        wait_limit.reset(tokens[0])
        insisting.reset(tokens[1])


def or_none(work: Callable[[], Result], seconds: float = BRIEF_SECONDS) -> Result | None:
    """Does work that a chat can do without. None if the store fails, or keeps it waiting for `seconds`."""
    try:
        with waiting(seconds):
            return work()
    except SQLAlchemyError as error:
        log.warning("The store failed (%s); going on without it.", error)
        return None


class Stall:
    """Once the store has kept one caller waiting, chats go round it until a thread of our own finds it back."""

    def __init__(self, probe: Callable[[], object]) -> None:
        self._probe = probe
        self._stalled = threading.Lock()
        self.closed = False

    def __bool__(self) -> bool:
        return self._stalled.locked()

    def begin(self) -> None:
        if self._stalled.acquire(blocking=False):
            threading.Thread(target=self._wait_out, name="probe", daemon=True).start()

    def check(self) -> None:
        if self and wait_limit.get() <= BRIEF_SECONDS:
            raise StoreTimeout("the store has stopped answering")

    def _wait_out(self) -> None:
        try:
            while not self.closed and not self._answers():
                time.sleep(PROBE_SECONDS)
        finally:
            self._stalled.release()

    def _answers(self) -> bool:
        try:
            with waiting(2 * BRIEF_SECONDS):
                self._probe()
        except SQLAlchemyError:
            return False
        return True

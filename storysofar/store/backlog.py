"""Writes that no chat waits for: the store gets a brief try, and then a thread of ours keeps trying."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from math import inf

from storysofar.store.database import OUTAGES, Database, InDoubt
from storysofar.store.ledger import Entry, add_entry
from storysofar.store.timeouts import BRIEF_SECONDS, PROBE_SECONDS, waiting

# A turn is let go past either of these, for its client will send it again. Its ledger entry never is.
MOST_BYTES = 64 * 2**20
KEPT_SECONDS = 120

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pending:
    """What a write that has to wait would enter in the ledger, and about how much memory it holds."""

    entry: Entry | None
    bytes: int = 0


@dataclass(frozen=True)
class _Write:
    attempt: Callable[[], bool]
    pending: Pending
    until: float


class Backlog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._writes: deque[_Write] = deque()
        self._bytes = 0
        self._failing = False

    def __len__(self) -> int:
        return len(self._writes)

    @property
    def is_stuck(self) -> bool:
        return self._failing and bool(self._writes)

    def entries(self) -> list[Entry]:
        """The calls that the ledger does not hold yet."""
        with self._lock:
            return [write.pending.entry for write in self._writes if write.pending.entry]

    def write(self, transaction: Callable[[], object], pending: Callable[[], Pending]) -> None:
        if self.is_stuck or not self._try(transaction):
            attempt = partial(copy_context().run, self._try, transaction)
            self._keep(_Write(attempt, pending(), time.monotonic() + KEPT_SECONDS))

    def enter(self, entry: Entry) -> None:
        """Adds a call to the ledger, now or when the store takes it."""
        write = self._entering(entry)
        if self.is_stuck or not write.attempt():
            self._keep(write)

    @contextmanager
    def entering_on_failure(self, entry: Entry | None) -> Iterator[None]:
        """Goes round a transaction that holds `entry`. The call was paid for, even if its turn cannot be stored."""
        try:
            yield
        except Exception as error:
            if entry and not isinstance(error, InDoubt):
                self.enter(replace(entry, line=None))
            raise

    def _entering(self, entry: Entry) -> _Write:
        enter = partial(self._database.change_unflushed, add_entry, entry)
        return _Write(partial(self._try, enter), Pending(entry), inf)

    def _try(self, transaction: Callable[[], object]) -> bool:
        try:
            with waiting(BRIEF_SECONDS):
                transaction()
        except InDoubt:
            log.warning("The store failed during a commit. It is not repeated, so that nothing is entered twice.")
        except OUTAGES as error:
            if not self._failing:
                log.warning("The store failed (%s); turns and costs are kept in memory until it is back.", error)
            self._failing = True
            return False
        self._failing = False
        return True

    def _keep(self, write: _Write) -> None:
        with self._lock:
            fits = self._bytes + write.pending.bytes <= MOST_BYTES
            if kept := write if fits else self._cost_alone(write):
                self._writes.append(kept)
                self._bytes += kept.pending.bytes
                if len(self._writes) == 1:
                    threading.Thread(target=self._drain, name="backlog", daemon=True).start()

    def _cost_alone(self, write: _Write) -> _Write | None:
        log.warning("A turn could not be recorded, and only its cost is kept.")
        entry = write.pending.entry
        return self._entering(replace(entry, dialog=None, line=None)) if entry else None

    def _drain(self) -> None:
        while not self._database.stall.closed:
            write = self._writes[0]
            rest = self._rest_of(write)
            with self._lock:
                self._writes.popleft()
                self._bytes -= write.pending.bytes
                if rest:
                    # To the back, so that one locked chat holds up no other.
                    self._writes.append(rest)
                    self._bytes += rest.pending.bytes
                if not self._writes:
                    return
            if rest is write:
                time.sleep(PROBE_SECONDS)

    def _rest_of(self, write: _Write) -> _Write | None:
        """Tries it once, and returns what is still to be written."""
        if time.monotonic() > write.until:
            return self._cost_alone(write)
        try:
            return None if write.attempt() else write
        except Exception:
            log.exception("A write that waited for the store has failed.")
            return None if write.until == inf else self._cost_alone(write)

"""Writes that no chat waits for. They share commits, and if the store fails, a thread of ours keeps trying them."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any, TypeVar

from storysofar.store.database import OUTAGES, STORE_FAILURES, Connection, Database, InDoubt
from storysofar.store.ledger import Entry, add_entry
from storysofar.store.timeouts import BRIEF_SECONDS, PROBE_SECONDS, waiting

# A turn is let go past either of these, for its client will send it again. Its ledger entry never is.
MOST_BYTES = 64 * 2**20
KEPT_SECONDS = 120

Result = TypeVar("Result")
_Batch = dict[object, tuple[Callable[[Connection], Any], Future[Any]]]

log = logging.getLogger(__name__)


class Batches:
    """SQLite takes one writer at a time, and a commit is dear. So the writes that are waiting share one transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._next: _Batch = {}
        self._joining, self._writing = threading.Lock(), threading.Lock()

    def write(self, family: int | None, work: Callable[[Connection], Result]) -> Result:
        """Runs `work` as `database.write` would, without a flush. It may be rolled back and run again."""
        if self._database.embedded:
            with suppress(CancelledError):
                return self._join(family, work).result()
        with self._database.write(family, flush=False) as connection:
            return work(connection)

    def _join(self, family: int | None, work: Callable[[Connection], Result]) -> Future[Result]:
        """The thread that starts a batch writes all of it. The future is cancelled if `work` must run by itself."""
        future: Future[Result] = Future()
        with self._joining:
            is_first = not self._next
            # A second write to one chat would read, and so cache, what the first has not committed yet.
            if self._next.setdefault(family or future, (work, future))[1] is not future:
                future.cancel()
        if is_first:
            with self._writing:
                with self._joining:
                    batch, self._next = self._next, {}
                self._write_batch(batch)
        return future

    def _write_batch(self, batch: _Batch) -> None:
        try:
            with self._database.write(flush=False) as connection:
                results = [(future, work(connection)) for work, future in batch.values()]
        except BaseException as error:
            # The store's failure is everyone's. Any other belongs to one write, and must not cost the rest theirs.
            for _, future in batch.values():
                if isinstance(error, STORE_FAILURES):
                    future.set_exception(error)
                else:
                    future.cancel()
        else:
            for future, result in results:
                future.set_result(result)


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
    def billing_if_it_fails(self, entry: Entry | None) -> Iterator[None]:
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

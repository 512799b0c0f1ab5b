"""Loads a chat's new recaps and its recall index while the user is reading, not during their next turn."""

import logging
import threading
import time

from storysofar.chats.cache import ChatCache
from storysofar.chats.indexes import Indexes
from storysofar.store.database import Database
from storysofar.store.jobs import open_jobs
from storysofar.store.timeouts import or_none

LOOK_SECONDS = 0.5
# A fold that takes longer than this is left to the next turn.
LONGEST_WAIT_SECONDS = 120

log = logging.getLogger(__name__)


class Warmer:
    def __init__(self, database: Database, cache: ChatCache, indexes: Indexes) -> None:
        self._database, self._cache, self._indexes = database, cache, indexes
        self._lock = threading.Lock()
        self._deadlines: dict[int, float] = {}

    def after_fold(self, pk: int) -> None:
        with self._lock:
            if not self._deadlines:
                threading.Thread(target=self._watch, name="warmer", daemon=True).start()
            self._deadlines[pk] = time.monotonic() + LONGEST_WAIT_SECONDS

    def _watch(self) -> None:
        while True:
            time.sleep(LOOK_SECONDS)
            with self._lock:
                waiting = dict(self._deadlines)
            done = [pk for pk, deadline in waiting.items() if time.monotonic() > deadline or self._warm(pk)]
            with self._lock:
                for pk in done:
                    del self._deadlines[pk]
                if not self._deadlines:
                    return

    def _warm(self, pk: int) -> bool:
        """False while the fold is still to come."""
        if self._database.stall.closed:
            return True
        try:
            if self._database.try_read(open_jobs, pk):
                return False
            if dialog := or_none(lambda: self._cache.by_pk(pk)):
                self._indexes.facts(dialog, planned := dialog.plan())
                or_none(lambda: self._indexes.passages(dialog, planned))
        except Exception:
            log.exception("A chat could not be made ready for its next turn.")
        return True

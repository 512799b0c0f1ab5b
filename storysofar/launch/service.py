"""The long-lived parts of a web process or a worker, and the thread that keeps them in step with the store."""

import ctypes
import logging
import platform
import threading
import time
from collections.abc import Callable

import psutil

from storysofar.chats.chats import Chats
from storysofar.chats.erasing import Erasures
from storysofar.config.settings import Settings
from storysofar.store.database import Database, StoreError

UPKEEP_SECONDS = 2
# Memory that was given back is slower to use again, so a process first has to grow by this much.
GROWTH_BYTES = 16 * 2**20

log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings) -> None:
        settings.refresh()
        self.settings = settings
        self.database = Database(settings)
        self.chats = Chats(settings, self.database)


def start_upkeep(service: Service, *further: Callable[[], object]) -> None:
    steps = (service.settings.refresh, Erasures(service.chats).follow, service.chats.faults.follow, *further)
    threading.Thread(target=_repeat, args=(*steps, Heap().shrink), name="upkeep", daemon=True).start()


class Heap:
    """glibc keeps freed memory for later, so a process would stay as large as its busiest moment made it."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._trim = ctypes.CDLL(None).malloc_trim if platform.libc_ver()[0] == "glibc" else None
        self._size = 0

    def shrink(self) -> None:
        if self._trim and self._process.memory_info().rss > self._size + GROWTH_BYTES:
            self._trim(0)
            self._size = self._process.memory_info().rss


def _repeat(*steps: Callable[[], object]) -> None:
    while True:
        time.sleep(UPKEEP_SECONDS)
        for step in steps:
            try:
                step()
            except StoreError:
                continue  # /healthz and the requests report that the store is away
            except Exception:
                log.exception("Upkeep met an unexpected error.")

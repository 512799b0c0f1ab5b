"""The long-lived parts of a web process or a worker, and the thread that keeps them in step with the store."""

import logging
import threading
import time
from collections.abc import Callable

from storysofar.chats.chats import Chats
from storysofar.chats.erasing import Erasures
from storysofar.config.settings import Settings, variable_name
from storysofar.launch.heap import Heap
from storysofar.store.database import Database, StoreError

UPKEEP_SECONDS = 2

log = logging.getLogger(__name__)


class Service:
    def __init__(self, settings: Settings) -> None:
        settings.refresh()
        self.settings = settings
        self.database = Database(settings)
        self.chats = Chats(settings, self.database)


def warn_of_retired_models(service: Service) -> None:
    for field in ("model", "summary_model"):
        if (model := getattr(service.settings, field)) and (new := service.chats.providers.default.successor(model)):
            name = variable_name(field)
            log.warning("DeepSeek has retired %s; set %s=%s. 该模型已停用，请改用 %s。", model, name, new, new)


def start_upkeep(service: Service, *further: Callable[[], object]) -> None:
    steps = (service.settings.refresh, Erasures(service.chats).follow, service.chats.faults.follow, *further)
    threading.Thread(target=_repeat, args=(*steps, Heap().shrink), name="upkeep", daemon=True).start()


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

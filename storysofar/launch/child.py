"""What the web process, the worker and Flower each do first."""

import os
import threading
import time
from contextlib import suppress

import psutil

from storysofar.broker.publishing import check_redis_url
from storysofar.config.logs import configure_logging
from storysofar.config.settings import Settings, load_settings

SUPERVISOR_PID = "STORYSOFAR_SUPERVISOR_PID"


def start_child() -> Settings:
    if supervisor := os.environ.get(SUPERVISOR_PID):
        die_with(int(supervisor))
    settings = load_settings()
    check_redis_url(settings)
    configure_logging(settings)
    return settings


def die_with(pid: int) -> None:
    """Ends this process when that one ends, even if it is killed outright and can tell nobody."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()

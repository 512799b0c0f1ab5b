"""`python -m worker`: a Celery worker with the sweeper beside it."""

import os
import signal
import socket
import threading
from functools import partial
from pathlib import Path

import click
from celery.worker import state

from storysofar.cli import options
from storysofar.folds.runner import Runner
from storysofar.launch.child import start_child
from storysofar.launch.plain_errors import PlainErrors
from storysofar.launch.service import Service, start_upkeep
from storysofar.store.release import require_this_release
from worker.app import create_app
from worker.sweeping import keep_sweeping


@click.command(cls=PlainErrors)
@options.threads
@options.pulse
def main(threads: int, pulse: Path | None) -> None:
    settings = start_child()
    require_this_release(settings)
    service = Service(settings)
    start_upkeep(service)
    runner, stop = Runner(service.chats, threads), threading.Event()

    def finish_and_stop(*signalled: object) -> None:
        state.should_stop = 0
        stop.set()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    # Under `up`, Ctrl-C must not wait for a summary call. The job's lease runs out, and the next start redoes it.
    if not settings.supervised:
        signal.signal(signal.SIGTERM, finish_and_stop)
        signal.signal(signal.SIGINT, finish_and_stop)

    # Unlike `Worker`, the controller prints no banner and leaves logging and signals to us.
    controller = create_app(settings, runner).WorkController(
        hostname=f"storysofar-{os.getpid()}@{socket.gethostname()}",
        pool_cls="threads",
        concurrency=threads,
        without_gossip=True,
        without_mingle=True,
    )
    sweeping = partial(keep_sweeping, service.chats, runner, stop, pulse)
    threading.Thread(target=sweeping, name="sweeper", daemon=True).start()
    controller.start()
    stop.set()
    raise SystemExit(controller.exitcode)


if __name__ == "__main__":
    main()

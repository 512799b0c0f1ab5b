"""Runs Flower, read-only and behind a password."""

import signal
import socket
import sys

import click

from storysofar.broker.publishing import celery_app
from storysofar.config.settings import Settings, SettingsError
from storysofar.errors import Conflict
from storysofar.launch.address import listen
from storysofar.launch.child import start_child
from storysofar.launch.heap import give_memory_back
from storysofar.launch.plain_errors import PlainErrors

USER = "admin"


@click.command(cls=PlainErrors)
@click.argument("host")
@click.argument("port", type=int)
@click.option("--or-any-port", is_flag=True)
def main(host: str, port: int, or_any_port: bool) -> None:
    settings = start_child()
    if not settings.flower_password:
        raise SettingsError("STORYSOFAR_FLOWER_PASSWORD: Flower needs a password")
    try:
        listener = listen(host, port)
    except Conflict:
        if not or_any_port:
            raise
        listener = listen(host, 0)
    if or_any_port:
        # A port that `up` chose for us could be taken before we bound it.
        click.echo(listener.getsockname()[1])
    _serve(settings, listener, settings.flower_password.get_secret_value())


def _serve(settings: Settings, listener: socket.socket, password: str) -> None:
    if not settings.redis_url:
        # Flower imports the Redis client if it can, which takes 15 MB. With None here, Python says that it cannot.
        sys.modules["redis"] = None  # type: ignore[assignment]
    from flower import urls
    from flower.app import Flower
    from flower.options import options
    from tornado.httpserver import HTTPServer

    options.basic_auth = [f"{USER}:{password}"]
    options.read_only = True
    options.enable_events = False  # Our workers always send them.
    options.max_tasks = 10_000
    options.purge_offline_workers = 600
    options.tasks_columns = "name,uuid,state,result,exception,received,runtime,worker"
    app = celery_app(settings)
    # Kombu then waits for an absent Redis. Flower's own pauses double without limit, and it would miss tasks.
    app.conf.broker_transport_options.update(interval_start=1, interval_step=0, connect_retries_timeout=None)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to save, and such a wait must not hold up Ctrl-C.
    flower = Flower(capp=app, options=options, **urls.settings)
    listener.setblocking(False)
    HTTPServer(flower).add_sockets([listener])
    give_memory_back()
    flower.start()


if __name__ == "__main__":
    main()

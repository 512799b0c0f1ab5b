"""`python -m web`: serves the app."""

import click

from storysofar.cli import options
from storysofar.launch.address import require_free
from storysofar.launch.child import start_child
from storysofar.launch.plain_errors import PlainErrors
from storysofar.launch.processes import require_key_beyond_loopback
from web.servers import serve_with_gunicorn, serve_with_waitress


@click.command(cls=PlainErrors)
@options.host
@options.port
@options.server
@options.processes
def main(host: str, port: int, server: str, processes: int) -> None:
    if server == "waitress" and processes > 1:
        raise click.ClickException("waitress runs one process; drop --processes. waitress 只能运行一个进程。")
    settings = start_child()
    require_key_beyond_loopback(settings, host)
    require_free(host, port)
    # For a plain refusal. `up` has just migrated the store, and the check's imports would stay in gunicorn's master.
    if not settings.supervised:
        from storysofar.store.release import require_this_release

        require_this_release(settings)
    if server == "waitress":
        serve_with_waitress(settings, host, port)
    else:
        serve_with_gunicorn(settings, host, port, processes)


if __name__ == "__main__":
    main()

"""Options that several commands share."""

import sys
from functools import partial
from pathlib import Path

import click

DEFAULT_PORT = 5800
FLOWER_PORT = 5555

host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
_port = partial(click.option, "--port", type=click.IntRange(1, 65535), show_default=True, help="The port to listen on.")
port, flower_port = _port(default=DEFAULT_PORT), _port(default=FLOWER_PORT)
server = click.option(
    "--server",
    type=click.Choice(["gunicorn", "waitress"]),
    # On macOS, looking up the system's proxy can crash a process that gunicorn has forked.
    default="waitress" if sys.platform in ("win32", "darwin") else "gunicorn",
    help="The web server: by default waitress on Windows and macOS, and gunicorn elsewhere.",
)
processes = click.option(
    "--processes", type=click.IntRange(1), default=1, show_default=True, help="How many web processes to run."
)
threads = click.option(
    "--threads", type=click.IntRange(1), default=32, show_default=True, help="How many folds may run at once."
)
pulse = click.option(
    "--pulse",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file to touch after each sweep, for health checks.",
)


output = click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="The file to write. By default, standard output.",
)


def write_output(output: str, data: bytes) -> None:
    try:
        with click.open_file(output, "wb") as file:
            file.write(data)
    except OSError as error:
        raise click.FileError(output, error.strerror) from None

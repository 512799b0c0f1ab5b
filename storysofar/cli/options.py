"""What several commands share: their options, opening the store, and printing tables."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from storysofar.launch.service import Service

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


# A table is never cut to the terminal's width, since half a number or half an id misleads.
UNLIMITED_WIDTH = 100_000


def write_output(output: str, data: bytes) -> None:
    try:
        with click.open_file(output, "wb") as file:
            file.write(data)
    except OSError as error:
        raise click.FileError(output, error.strerror) from None


@contextmanager
def open_store(key_name: str | None = None, upgrade: bool = True) -> Iterator[tuple["Service", str]]:
    """The service, and the tenant that `key_name` stands for.

    Without `upgrade`, a database that DATABASE_URL names is not migrated.
    """
    from storysofar.access.keys import OWNER
    from storysofar.config.settings import load_settings
    from storysofar.launch.service import Service
    from storysofar.store.access import read_keys
    from storysofar.store.database import StoreError, describe
    from storysofar.store.migrate import migrate

    settings = load_settings()
    if upgrade or not settings.database_url:
        migrate(settings, refuse_foreign=True)
    service = Service(settings)
    try:
        if key_name not in (None, OWNER, *(key.tenant for key in service.database.query(read_keys))):
            raise click.ClickException(f"No key is named {key_name}. See `storysofar key list`.")
        yield service, key_name or OWNER
    except StoreError as error:
        reason = str(getattr(error, "orig", error)).partition("\n")[0]
        advice = "" if upgrade else "\nCheck DATABASE_URL, and run `storysofar migrate`."
        raise click.ClickException(f"Cannot use the database ({describe(settings)}): {reason}{advice}") from None
    finally:
        service.database.close()


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: Collection[int] = ()) -> str:
    """The columns at the positions in `numbers` are set flush right."""
    from rich.console import Console
    from rich.table import Column, Table

    from storysofar.config.logs import printable

    columns = [Column(heading, justify="right" if at in numbers else "left") for at, heading in enumerate(headings)]
    grid = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*map(printable, row))
    console = Console(width=UNLIMITED_WIDTH, color_system=None, markup=False, emoji=False, highlight=False)
    with console.capture() as drawn:
        console.print(grid)
    return "\n".join(map(str.rstrip, drawn.get().splitlines()))

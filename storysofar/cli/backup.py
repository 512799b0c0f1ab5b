"""The command that copies the embedded store."""

import time
from pathlib import Path

import click


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), required=False)
def backup(file: Path | None) -> None:
    """Copy the embedded store to a new FILE, also while the server runs.

    By default the file is named after the time, in this folder. Only you can read it.
    """
    from storysofar.config.settings import load_settings
    from storysofar.store.backup import back_up

    file = file or Path(time.strftime("storysofar-%Y%m%d-%H%M%S.db"))
    back_up(load_settings(), file)
    click.echo(f"Saved: {file}")

"""A consistent copy of the embedded store, made while it is in use."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from storysofar.config.settings import Settings
from storysofar.errors import BadInput, Conflict, NotFound, Unavailable
from storysofar.store.database import database_url
from storysofar.store.timeouts import LONG_SECONDS


def back_up(settings: Settings, target: Path) -> None:
    url = database_url(settings)
    if url.get_backend_name() != "sqlite":
        raise BadInput("The store is PostgreSQL. Back it up with `pg_dump --format=custom`.", "not_embedded")
    if not (source := Path(str(url.database))).is_file():
        raise NotFound(f"There is no store at {source} yet.", "no_store")
    if os.path.lexists(target):
        raise Conflict(f"{target} exists already. Name a new file.", "file_exists")
    try:
        _copy(source, target)
    except (OSError, sqlite3.Error) as error:
        raise Unavailable(f"Cannot copy the store to {target}: {error}", "backup_failed") from None


def _copy(source: Path, target: Path) -> None:
    """The copy takes its name only when it is whole, so a crash leaves nothing that looks like a backup."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".storysofar-") as folder:
        draft = Path(folder) / "copy"
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(source, timeout=LONG_SECONDS)) as store:
            store.execute("VACUUM INTO ?", (str(draft.absolute()),))
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(target)

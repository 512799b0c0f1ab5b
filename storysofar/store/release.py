"""Whether the store has this release's tables. It loads no migration, so that starting stays quick."""

from importlib.resources import files

from sqlalchemy import Connection, inspect, text

from storysofar.config.settings import Settings
from storysofar.errors import Conflict
from storysofar.store.database import Database, describe
from storysofar.store.models import VERSION_TABLE

NEWER_STORE = "A later release of storysofar wrote this database. Upgrade to open it."


def require_this_release(settings: Settings) -> None:
    """A store that cannot be reached passes, as chats go on through an outage."""
    database = Database(settings)
    try:
        stored = database.try_read(_stored_revision)
    finally:
        database.close()
    names = (file.name for file in files("migrations").joinpath("versions").iterdir())
    ours = max(name[:4] for name in names if name[:4].isdigit())
    if stored is not None and stored > ours:
        raise Conflict(NEWER_STORE, "newer_store")
    if stored is not None and stored < ours:
        message = f"The database ({describe(settings)}) is not up to date. Run `storysofar migrate` first."
        raise Conflict(f"{message} 数据库尚未升级，请先运行 `storysofar migrate`。", "older_store")


def _stored_revision(connection: Connection) -> str:
    has_tables = inspect(connection).has_table(VERSION_TABLE)
    return str((has_tables and connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))) or "")

"""Brings a database up to the current schema."""

from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, inspect
from sqlalchemy.exc import DBAPIError

from storysofar.config.settings import Settings
from storysofar.errors import Conflict, Unavailable
from storysofar.store.database import Database, describe
from storysofar.store.ledger import DAY
from storysofar.store.models import PREFIX
from storysofar.store.release import NEWER_STORE
from storysofar.store.timeouts import waiting

MIGRATION_LOCK = 0
LONGEST_SECONDS = DAY  # a new index on a large table takes its time


def migrate(settings: Settings, refuse_foreign: bool = False) -> None:
    if not settings.database_url:
        settings.make_home()
    database = Database(settings)
    try:
        with waiting(LONGEST_SECONDS), database.write(MIGRATION_LOCK) as connection:
            tables = inspect(connection).get_table_names()
            if refuse_foreign and tables and not any(table.startswith(PREFIX) for table in tables):
                raise Conflict(
                    f"The database ({describe(settings)}) holds only another program's tables. "
                    "Unset DATABASE_URL, or run `storysofar migrate` once to share it.",
                    "foreign_database",
                )
            command.upgrade(alembic_config(connection), "head")
    except DBAPIError as error:
        reason = str(error.orig).partition("\n")[0]
        raise Unavailable(f"Cannot use the database ({describe(settings)}): {reason}", "store_down") from None
    except CommandError:
        raise Conflict(NEWER_STORE, "newer_store") from None
    finally:
        database.close()


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(files("migrations")).replace("%", "%%"))
    return config

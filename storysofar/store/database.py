"""Connections and transactions, on SQLite or PostgreSQL."""

import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from sqlalchemy import URL, Connection, Engine, Executable, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from storysofar.settings import Settings, SettingsError

SQLITE_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # an acknowledged turn survives a power cut
    "foreign_keys = ON",
    "secure_delete = ON",  # erased text is overwritten
    "journal_size_limit = 1048576",
    "wal_autocheckpoint = 256",
)
BUSY_SECONDS = 15

log = logging.getLogger(__name__)


class Database:
    def __init__(self, settings: Settings) -> None:
        self.url = database_url(settings)
        self.embedded = self.url.get_backend_name() == "sqlite"
        self.engine = _engine(self.url, self.embedded)
        # SQLite's own wait for a lock is a sleep that grows; threads queue more fairly here.
        self._one_writer: AbstractContextManager[Any] = threading.Lock() if self.embedded else nullcontext()

    def read(self) -> Connection:
        """For single statements, each of which commits by itself."""
        return self.engine.connect()

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """For reads that must agree with one another."""
        with self.engine.connect() as connection:
            connection.exec_driver_sql("BEGIN" if self.embedded else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            yield connection
            connection.commit()

    @contextmanager
    def write(self, family: int | None = None) -> Iterator[Connection]:
        """A transaction. With `family`, it is the only one that is changing that chat or its branches."""
        with self._one_writer, self.engine.connect() as connection:
            if self.embedded:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                lock = "" if family is None else f"; SELECT pg_advisory_xact_lock({family:d})"
                connection.exec_driver_sql(f"BEGIN{lock}")
            yield connection
            connection.commit()

    @contextmanager
    def tolerating_failure(self) -> Iterator[None]:
        """For work that a chat can do without. The rest of the block is skipped if the store fails."""
        try:
            yield
        except SQLAlchemyError as error:
            log.warning("The store failed (%s); going on without it.", error)

    def scrub(self) -> None:
        """Deleted text lingers in SQLite's write-ahead log until that is emptied."""
        if self.embedded:
            with self._one_writer, self.read() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def upsert(
    connection: Connection, table: Table, replace: tuple[str, ...] = (), add: tuple[str, ...] = ()
) -> Executable:
    """An INSERT that, for a row already there, replaces some columns, adds to others, or does nothing."""
    return _upsert(connection.dialect.name, table, replace, add)


@cache
def _upsert(dialect: str, table: Table, replace: tuple[str, ...], add: tuple[str, ...]) -> Executable:
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    changes = {name: insert.excluded[name] for name in replace}
    sums = {name: table.c[name] + insert.excluded[name] for name in add}
    if not changes and not sums:
        return insert.on_conflict_do_nothing()
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_={**changes, **sums})


def database_url(settings: Settings) -> URL:
    if not settings.database_url:
        return URL.create("sqlite", database=str(settings.home / "storysofar.db"))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (ArgumentError, ValueError):
        raise SettingsError("DATABASE_URL: not a URL such as postgresql://user:password@host/name") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise SettingsError("DATABASE_URL: use PostgreSQL, or a SQLite file")
    # Child processes run in another folder.
    return url.set(database=str(settings.base_folder / str(url.database)))


def describe(settings: Settings) -> str:
    url = database_url(settings)
    if url.get_backend_name() == "sqlite":
        return f"SQLite, {url.database}"
    place = url.host or url.query.get("host", "")
    return f"PostgreSQL, {place}{f':{url.port}' if url.port else ''}/{url.database}"


def _engine(url: URL, embedded: bool) -> Engine:
    engine = create_engine(
        url,
        isolation_level="AUTOCOMMIT",  # transactions are begun by hand, so a lone read costs one round trip
        hide_parameters=True,
        pool_size=8,
        max_overflow=16,
        pool_timeout=5,
        pool_use_lifo=True,
        pool_pre_ping=not embedded,
        connect_args={"timeout": BUSY_SECONDS} if embedded else {"connect_timeout": 2, "tcp_user_timeout": 5000},
    )
    if embedded:
        event.listen(engine, "connect", _set_pragmas)
    return engine


def _set_pragmas(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")

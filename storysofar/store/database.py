"""Connections, transactions and statements, on SQLite or PostgreSQL.

`look_up` and `change` run a statement straight on the driver, for speed. Its SQL is compiled once and cached, so build
the statement only once. They convert no values and fill in no column defaults. On PostgreSQL, a transaction's `change`
calls are held back until its next other statement or its commit, so that they take one round trip together.
"""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import URL, Dialect, Engine, Executable, Table, create_engine, event, make_url, select
from sqlalchemy import Connection as Connection
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as StoreTimeout

from storysofar.config.settings import Settings, SettingsError
from storysofar.store.models import dialogs
from storysofar.store.sqlite import StoreFile, prepare_connection, set_wait_limit
from storysofar.store.timeouts import PROBE_SECONDS, Stall, insisting, or_none, wait_limit

# A process that freezes, or whose machine is lost, keeps a chat locked for no longer than this.
ABANDONED_SECONDS = 60
EMPTY_LOG_SECONDS = 0.5
# Behind PgBouncer, the next transaction may reach a session that lacks a prepared statement, so none is prepared.
POSTGRES_OPTIONS = {"connect_timeout": 2, "tcp_user_timeout": 5000, "keepalives_idle": 10, "prepare_threshold": None}

OUTAGES = (OperationalError, InterfaceError, StoreTimeout)

StoreError = SQLAlchemyError

Given = ParamSpec("Given")
Found = TypeVar("Found")
Statement = Callable[Concatenate[Connection, Given], Found]


Values = Mapping[str, object]


class InDoubt(SQLAlchemyError):
    """The store failed during a commit, which may have taken effect."""


STORE_FAILURES = (*OUTAGES, InDoubt)


class Database:
    def __init__(self, settings: Settings) -> None:
        self.url = database_url(settings)
        self.embedded = self.url.get_backend_name() == "sqlite"
        self.file = StoreFile(str(self.url.database)) if self.embedded else None
        self.engine = _engine(self.url)
        self.stall = Stall(self._probe)
        self._writer = threading.Lock()
        event.listen(self.engine, "do_connect", self._connect)

    def read(self) -> Connection:
        """A connection for reads that need not agree with one another."""
        return self._open()

    def query(self, query: Statement[Given, Found], *given: Given.args, **options: Given.kwargs) -> Found:
        """Runs one of the store's reading functions."""
        with self._open() as connection:
            return query(connection, *given, **options)

    def try_read(self, query: Statement[Given, Found], *given: Given.args, **options: Given.kwargs) -> Found | None:
        """For a query that a chat can do without. None if the store fails or is slow."""
        return or_none(lambda: self.query(query, *given, **options))

    def change(self, change: Statement[Given, Found], *given: Given.args, **options: Given.kwargs) -> Found:
        """Runs one of the store's writing functions as a transaction of its own. It locks no chat."""
        with self.write() as connection:
            return change(connection, *given, **options)

    def change_unflushed(self, change: Statement[Given, Found], *given: Given.args, **options: Given.kwargs) -> Found:
        """The same, for what a power cut may undo."""
        with self.write(flush=False) as connection:
            return change(connection, *given, **options)

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection for reads that must agree with one another."""
        with self._open() as connection:
            connection.exec_driver_sql("BEGIN" if self.embedded else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            yield connection
            connection.commit()

    @contextmanager
    def write(self, family: int | None = None, flush: bool = True) -> Iterator[Connection]:
        """A transaction. With `family`, it is the only one that is changing that chat or its branches.

        Without `flush` SQLite does not wait for the disk, so a power cut may undo it; a crash may not. PostgreSQL
        always waits, since our processes would outlive its loss and go on from copies that it never had.
        """
        with self._one_writer() if self.embedded else nullcontext(), self._open() as connection:
            if self.embedded and connection.info.get("flush", True) != flush:
                connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
                connection.info["flush"] = flush
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.embedded else _begin_on_postgres(family))
            with nullcontext() if self.embedded else _holding_changes(connection):
                yield connection
            try:
                connection.commit()
            except OUTAGES as error:
                # SQLite's word that a commit failed, as on a full disk, cannot be lost on the way.
                if isinstance(error.__cause__, sqlite3.Error):
                    raise
                raise InDoubt from error
            # The commit stands whatever happens here, and the next one tries again.
            with suppress(OSError, StoreError):
                if self.file and self.file.log_is_long():
                    self._checkpoint(connection)

    def empty_log(self) -> bool:
        """Deleted text lingers in SQLite's write-ahead log until that is emptied. False if a reader still needs it."""

        def truncate() -> bool:
            # This kind of checkpoint takes the lock on writing itself.
            with self._one_writer(), self._open() as connection:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()

        return not self.embedded or bool(or_none(truncate, EMPTY_LOG_SECONDS))

    def rewrite_file(self) -> None:
        """SQLite overwrites a deleted row, but not the copies that it left behind while it moved rows between pages."""
        with self._one_writer(), self._open() as connection:
            connection.exec_driver_sql("VACUUM")

    def close(self) -> None:
        self.stall.closed = True
        self.engine.dispose()

    def _open(self) -> Connection:
        self.stall.check()
        give_up_at = time.monotonic() + wait_limit.get()
        while True:
            try:
                return self.engine.connect()
            except StoreTimeout:
                self.stall.begin()
                raise
            except OperationalError:
                if not insisting.get() or time.monotonic() > give_up_at:
                    raise
            time.sleep(PROBE_SECONDS)

    @contextmanager
    def _one_writer(self) -> Iterator[None]:
        """SQLite's own wait for a lock is a sleep that grows; threads queue more fairly here."""
        if not self._writer.acquire(timeout=wait_limit.get()):
            raise StoreTimeout("another thread is still writing")
        try:
            yield
        finally:
            self._writer.release()

    def _checkpoint(self, writer: Connection) -> None:
        """A connection cannot checkpoint within a transaction, so one keeps all writers out while another does."""
        writer.exec_driver_sql("BEGIN IMMEDIATE")
        with self._open() as other:
            other.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()
        writer.rollback()

    def _probe(self) -> None:
        with self.engine.connect() as connection:
            connection.execute(select(dialogs.c.pk).limit(1)).all()

    def _connect(self, _dialect: object, _record: object, arguments: list[Any], options: dict[str, Any]) -> Any:
        # A pooled connection that was silent is replaced at once, which would be a second wait.
        self.stall.check()
        if self.embedded:
            options["timeout"] = wait_limit.get()
            return sqlite3.connect(*arguments, **options)
        # Importing psycopg would slow every start on SQLite.
        from storysofar.store.postgres import connect

        return connect(self.stall.begin, *arguments, **options)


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
        if find_spec("psycopg") is None:
            raise SettingsError('DATABASE_URL: PostgreSQL needs its driver. Run `pip install "psycopg[binary]"`')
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


def _engine(url: URL) -> Engine:
    embedded = url.get_backend_name() == "sqlite"
    engine = create_engine(
        url,
        isolation_level="AUTOCOMMIT",  # transactions are begun by hand, so a lone read costs one round trip
        hide_parameters=True,
        pool_size=8,
        max_overflow=16,
        pool_timeout=5,
        pool_use_lifo=True,
        connect_args={} if embedded else POSTGRES_OPTIONS,
    )
    if embedded:
        event.listen(engine, "connect", prepare_connection)
        event.listen(engine, "checkout", set_wait_limit)
    else:
        from storysofar.store.postgres import refuse_if_closed

        event.listen(engine, "checkout", refuse_if_closed)
        event.listen(engine, "before_cursor_execute", lambda connection, *_: _send_changes(connection))
    return engine


def _begin_on_postgres(family: int | None) -> str:
    begin = (
        f"BEGIN; SET LOCAL lock_timeout = {1000 * wait_limit.get():.0f}; "
        f"SET LOCAL idle_in_transaction_session_timeout = {1000 * ABANDONED_SECONDS}"
    )
    return begin if family is None else f"{begin}; SELECT pg_advisory_xact_lock({family:d})"


def look_up(connection: Connection, query: Executable, values: Values) -> list[tuple[Any, ...]]:
    sql, names, constants = _compiled(query, connection.dialect, ())
    given = {**constants, **values}
    _send_changes(connection)
    with _cursor(connection) as cursor:
        return list(cursor.execute(sql, [given[name] for name in names]).fetchall())


def change(connection: Connection, statement: Executable, rows: Sequence[Values]) -> None:
    """Runs a write, within a transaction. The rows all name the same columns."""
    if not rows:
        return
    sql, names, _ = _compiled(statement, connection.dialect, tuple(rows[0]))
    values = [[row[name] for name in names] for row in rows]
    if (held := connection.info.get("changes")) is not None:
        held.append((sql, values))
        return
    with _cursor(connection) as cursor:
        cursor.executemany(sql, values)


@contextmanager
def _holding_changes(connection: Connection) -> Iterator[None]:
    info = connection.info  # a connection that has been lost no longer gives this
    info["changes"] = []
    try:
        yield
        _send_changes(connection)
    finally:
        info.pop("changes", None)


def _send_changes(connection: Connection) -> None:
    if held := connection.info.get("changes"):
        connection.info["changes"] = []
        with _cursor(connection) as cursor, cursor.connection.pipeline():
            for sql, rows in held:
                cursor.executemany(sql, rows)


@contextmanager
def _cursor(connection: Connection) -> Iterator[Any]:
    """A driver's cursor that raises the same errors as SQLAlchemy would."""
    pooled, dialect = connection.connection, connection.dialect
    try:
        yield pooled.cursor()
    except dialect.loaded_dbapi.Error as error:
        if dialect.is_disconnect(error, pooled, None):
            connection.invalidate(error)
        raise DBAPIError.instance(None, None, error, dialect.loaded_dbapi.Error, dialect=dialect) from error


@lru_cache
def _compiled(statement: Any, dialect: Dialect, columns: tuple[str, ...]) -> tuple[str, list[str], Values]:
    """The SQL, the names of its parameters in order, and the values of the constant ones.

    Parameters go by position. For each named one sqlite3 gives up the GIL, and under load that switches threads.
    """
    kind: Any = type(dialect)
    by_position = dialect if dialect.positional else kind(paramstyle="format")
    compiled = statement.compile(dialect=by_position, column_keys=list(columns))
    return str(compiled), compiled.positiontup, compiled.params

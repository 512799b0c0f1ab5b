"""Runs the statements of every turn on the driver itself, for SQLAlchemy's execution was most of their time.

SQLAlchemy still writes their SQL, once, so each must be built once. It converts no value and adds no default.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Dialect, Executable
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

Values = Mapping[str, object]


def look_up(connection: Connection, query: Executable, values: Values) -> list[tuple[Any, ...]]:
    sql, constants = _compiled(query, connection.dialect, ())
    with _cursor(connection) as cursor:
        return list(cursor.execute(sql, {**constants, **values}).fetchall())


def change(connection: Connection, statement: Executable, rows: Sequence[Values]) -> None:
    """Runs a write, within a transaction. The rows all name the same columns."""
    if not rows:
        return
    sql, _ = _compiled(statement, connection.dialect, tuple(rows[0]))
    with _cursor(connection) as cursor:
        if len(rows) == 1:
            cursor.execute(sql, rows[0])
        else:
            cursor.executemany(sql, rows)


@contextmanager
def _cursor(connection: Connection) -> Iterator[Any]:
    """It fails as SQLAlchemy's own would."""
    pooled, dialect = connection.connection, connection.dialect
    try:
        yield pooled.cursor()
    except dialect.loaded_dbapi.Error as error:
        if dialect.is_disconnect(error, pooled, None):
            connection.invalidate(error)
        raise DBAPIError.instance(None, None, error, dialect.loaded_dbapi.Error, dialect=dialect) from error


@lru_cache
def _compiled(statement: Any, dialect: Dialect, columns: tuple[str, ...]) -> tuple[str, Values]:
    by_name = sqlite.dialect(paramstyle="named") if dialect.name == "sqlite" else dialect
    compiled = statement.compile(dialect=by_name, column_keys=list(columns))
    return str(compiled), compiled.params

"""The inverted index over the terms of search entries: FTS5 on SQLite, and GIN on PostgreSQL.

A term is kept as a 32-bit hash, so that both engines read it alike and neither holds on to an erased chat's words. Each
tenant's hashes differ, so that no tenant's search goes through another's matches.
"""

import struct
from collections.abc import Collection, Iterable
from typing import Any
from zlib import crc32

from sqlalchemy import ARRAY, Connection, Integer, Select, column, insert, select, table, type_coerce

from storysofar.store.database import Database
from storysofar.store.models import POSTINGS, entries
from storysofar.store.sqlite import spell_terms

MERGE_PAGES = 500

_FTS = table(POSTINGS, column("rowid"), column("rank"), column(POSTINGS))
_GIN = type_coerce(entries.c.terms, ARRAY(Integer))


def stored_terms(connection: Connection, tenant: str, dialog: int, terms: Iterable[str]) -> bytes | list[int]:
    hashes = sorted(_hashes(tenant, [*terms, _own_term(dialog)]))
    return _packed(hashes) if connection.dialect.name == "sqlite" else hashes


def insist_on_postings(connection: Connection) -> None:
    """Until the transaction ends. PostgreSQL's planner does not know what it costs to read an entry's terms."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL enable_seqscan = off")


def entries_with(
    connection: Connection, tenant: str, terms: Iterable[str], among: Collection[int] = ()
) -> Select[*tuple[Any, ...]]:
    """The dialog of each entry that has all the terms. `among` narrows that to some dialogs, within the index."""
    every, some = _hashes(tenant, terms), _hashes(tenant, map(_own_term, among))
    if connection.dialect.name == "postgresql":
        query = select(entries.c.dialog).where(_GIN.bool_op("@>")(every))
        return query.where(_GIN.bool_op("&&")(some)) if some else query
    match = spell_terms(_packed(every))
    if some:
        match = f"({match}) AND ({spell_terms(_packed(some)).replace(' ', ' OR ')})"
    # An outer join is left out of a query that only counts.
    found = _FTS.outerjoin(entries, _FTS.c.rowid == entries.c.id)
    return select(entries.c.dialog).select_from(found).where(_FTS.c[POSTINGS].match(match))


def merge_postings(database: Database) -> None:
    """FTS5 keeps a deleted entry's terms until it has merged all its segments. Turns are stored between the steps."""
    # A negative number starts such a merge, and a positive one continues it (sqlite.org/fts5.html#the_merge_command).
    pages = -MERGE_PAGES
    while True:
        with database.write(flush=False) as connection:
            before = _total_changes(connection)
            connection.execute(insert(_FTS).values({POSTINGS: "merge", "rank": pages}))
            if _total_changes(connection) - before < 2:
                return
        pages = MERGE_PAGES


def _total_changes(connection: Connection) -> int:
    return int(connection.exec_driver_sql("SELECT total_changes()").scalar_one())


def _own_term(dialog: int) -> str:
    """No text has a NUL among its terms."""
    return f"\0{dialog}"


def _hashes(tenant: str, terms: Iterable[str]) -> list[int]:
    salt = crc32(tenant.encode())
    return list({crc32(term.encode(), salt) - 2**31 for term in terms})


def _packed(hashes: list[int]) -> bytes:
    return struct.pack(f">{len(hashes)}i", *hashes)

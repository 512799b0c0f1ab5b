"""What the embedded store needs beyond SQL: its settings, and the care of its file and write-ahead log."""

import shutil
import sqlite3
import time
from pathlib import Path

from sqlalchemy.pool import ConnectionPoolEntry

from storysofar.store.timeouts import PROBE_SECONDS, wait_limit

LOG_BYTES = 2**20
# Room for the log, and for the file to take it in.
LEAST_FREE_BYTES = 2 * LOG_BYTES

PRAGMAS = (
    "synchronous = FULL",  # an acknowledged turn survives a power cut
    "foreign_keys = ON",
    "secure_delete = ON",  # erased text is overwritten
    "trusted_schema = ON",  # some builds would else refuse the search index's triggers
    "cache_size = -500",  # kB for each connection, which drops them whenever another writes
    f"journal_size_limit = {LOG_BYTES}",
    # Before SQLite 3.51.3, a checkpoint that runs beside another process's commit can corrupt the file
    # (sqlite.org/wal.html#walresetbug). So `Database` makes the checkpoints, while it holds the lock on writing.
    "wal_autocheckpoint = 0",
)


class StoreFile:
    def __init__(self, path: str) -> None:
        self._file, self._log = Path(path), Path(f"{path}-wal")

    def size(self) -> int:
        return self._file.stat().st_size

    def log_is_long(self) -> bool:
        """The first commit after a checkpoint cuts the log back to `LOG_BYTES`."""
        return self._log.stat().st_size > LOG_BYTES

    def disk_is_full(self) -> bool:
        return shutil.disk_usage(self._file.parent).free < LEAST_FREE_BYTES


def prepare_connection(connection: sqlite3.Connection, _record: object) -> None:
    _turn_log_on(connection)
    for pragma in PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
    connection.create_function("spell_terms", 1, spell_terms, deterministic=True)


def _turn_log_on(connection: sqlite3.Connection) -> None:
    """For this, SQLite does not wait by itself while another process sets a new file up."""
    give_up_at = time.monotonic() + wait_limit.get()
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
        time.sleep(PROBE_SECONDS)


def spell_terms(hashes: bytes) -> str:
    """A search entry's terms as words for FTS5. The triggers that keep its index call this, so it must never change."""
    return hashes.hex(" ", 4)


def set_wait_limit(connection: sqlite3.Connection, record: ConnectionPoolEntry, _proxy: object) -> None:
    if record.info.get("wait_limit") != (seconds := wait_limit.get()):
        connection.execute(f"PRAGMA busy_timeout = {1000 * seconds:.0f}")
        record.info["wait_limit"] = seconds

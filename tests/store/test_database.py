import os
import shutil
import sqlite3
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

from storysofar.config.settings import Settings
from storysofar.store.database import Database
from storysofar.store.migrate import migrate
from storysofar.store.timeouts import waiting
from tests.product import prose
from tests.servers import free_port, wait_until

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


def test_sqlites_log_stays_short_and_no_other_process_can_commit_during_a_checkpoint(tmp_path):
    file, kept_out = tmp_path / "test.db", []
    database = Database(Settings(database_url=f"sqlite:///{file}"))

    def try_to_write(connection, cursor, statement, *_):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(file, timeout=0)) as other, pytest.raises(sqlite3.Error, match="locked"):
                other.execute("BEGIN IMMEDIATE")
            kept_out.append(True)

    event.listen(database.engine, "after_cursor_execute", try_to_write)
    for _ in range(60):
        with database.write(flush=False) as connection:
            assert connection.exec_driver_sql("PRAGMA wal_autocheckpoint").scalar() == 0
            connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS filler (bytes BLOB)")
            connection.exec_driver_sql("INSERT INTO filler VALUES (zeroblob(100000))")
        assert Path(f"{file}-wal").stat().st_size < 1_500_000
    database.close()
    assert 4 <= len(kept_out) <= 8


def test_psycopg_still_waits_through_the_method_that_gives_up_on_a_silent_server(postgres):
    migrate(settings := Settings(database_url=postgres.new_database()))
    database = Database(settings)
    with database.read() as connection, waiting(0), pytest.raises(OperationalError, match="said nothing"):
        connection.exec_driver_sql("SELECT pg_sleep(20)")
    wait_until(lambda: not database.stall)
    database.close()


@pytest.fixture
def pooled_url(postgres):
    """A database behind PgBouncer in transaction mode, with fewer sessions than we have connections."""
    if not PGBOUNCER:
        pytest.skip("PgBouncer is not installed (Debian: pgbouncer)")
    port, direct = free_port(), postgres.new_database()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        (config := Path(folder) / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port} user=storysofar\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([PGBOUNCER, "-q", config], user="nobody" if os.geteuid() == 0 else None) as pooler:
            try:
                url = direct.replace(f":{postgres.port}/", f":{port}/")
                wait_until(lambda: psycopg.connect(url), ignoring=[psycopg.OperationalError]).close()
                yield url
            finally:
                pooler.kill()


def test_chats_fold_behind_pgbouncer_in_transaction_mode(product, pooled_url):
    server = product(database_url=pooled_url, budget_tokens=800)

    def talk(id):
        for number in range(8):
            server.chat(prose(f"{id} {number}", 150), id)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(talk, "abcd"))
    assert server.settle() == []
    assert all(server.chat("Go on.", id)["used_summary"] for id in "abcd")


def test_a_new_file_is_opened_while_another_process_is_setting_it_up(tmp_path):
    database = Database(Settings(database_url=f"sqlite:///{tmp_path / 'new.db'}"))
    with closing(sqlite3.connect(tmp_path / "new.db", check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        (release := threading.Timer(0.05, other.rollback)).start()
        with database.read() as connection:
            assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        release.join()
    database.close()

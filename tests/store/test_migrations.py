import subprocess
import sys

import pytest
from alembic import command
from msgspec.structs import asdict
from sqlalchemy import MetaData, Table, inspect

from storysofar.config.settings import Settings
from storysofar.errors import Conflict, Unavailable
from storysofar.memory.message import Message
from storysofar.store.database import Database
from storysofar.store.migrate import alembic_config, migrate
from storysofar.store.models import POSTINGS, VERSION_TABLE, metadata
from tests.servers import free_port

MIGRATE_ON_CUE = """
import sys
from storysofar.config.settings import Settings
from storysofar.store.migrate import migrate
print(flush=True)
input()
migrate(Settings(database_url=sys.argv[1]))
"""


@pytest.fixture
def settings(database_url):
    return Settings(database_url=database_url)


@pytest.fixture
def connection(settings):
    database = Database(settings)
    with database.read() as connection:
        yield connection
    database.close()


def test_the_migrations_make_the_models_tables_and_keep_rows_when_run_again(settings, connection):
    migrate(settings)
    connection.exec_driver_sql("INSERT INTO storysofar_secrets VALUES ('name', 'kept')")
    migrate(settings)
    command.check(alembic_config(connection))
    tables = {name for name in inspect(connection).get_table_names() if not name.startswith(POSTINGS)}
    assert tables == {*metadata.tables, VERSION_TABLE}
    assert connection.exec_driver_sql("SELECT value FROM storysofar_secrets").scalar() == "kept"


def test_two_processes_may_migrate_at_once(database_url):
    arguments, pipe = [sys.executable, "-c", MIGRATE_ON_CUE, database_url], subprocess.PIPE
    with (
        subprocess.Popen(arguments, stdin=pipe, stdout=pipe, bufsize=0) as one,
        subprocess.Popen(arguments, stdin=pipe, stdout=pipe, bufsize=0) as other,
    ):
        assert one.stdout.readline() and other.stdout.readline()
        one.stdin.write(b"\n")
        other.stdin.write(b"\n")
    assert (one.returncode, other.returncode) == (0, 0)


def test_another_programs_database_is_shared_only_on_request(settings, connection):
    connection.exec_driver_sql("CREATE TABLE messages (id integer)")
    with pytest.raises(Conflict, match="another program's tables"):
        migrate(settings, refuse_foreign=True)
    assert inspect(connection).get_table_names() == ["messages"]
    migrate(settings)
    migrate(settings, refuse_foreign=True)
    assert {"messages", "storysofar_messages"} <= set(inspect(connection).get_table_names())


def test_a_later_releases_database_is_refused(settings, connection):
    migrate(settings)
    connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(Conflict, match="Upgrade"):
        migrate(settings)


def test_an_absent_server_is_named_without_its_password():
    with pytest.raises(Unavailable, match=r"PostgreSQL, 127\.0\.0\.1") as refusal:
        migrate(Settings(database_url=f"postgresql://me:swordfish@127.0.0.1:{free_port()}/chats"))
    assert "swordfish" not in refusal.value.message


def test_logins_and_carried_pins_of_an_older_store_are_moved_and_traced(settings, connection):
    run = connection.exec_driver_sql
    command.upgrade(alembic_config(connection), "0002")
    run("INSERT INTO storysofar_notices VALUES ('login abc', 'open', 5), ('cookie secret', 'xyz', 1e18)")
    chats = Table("storysofar_dialogs", MetaData(), autoload_with=connection)
    blank = {column.name: column.type.python_type() for column in chats.c if not column.nullable}
    connection.execute(chats.insert(), [blank | {"pk": pk, "id": str(pk)} for pk in (1, 2)])
    run(
        "INSERT INTO storysofar_pins VALUES (1, 'a', 1, 'fact', 1, 0, NULL), (2, 'b', 2, 'fact', 1, 0, NULL), "
        "(2, 'c', 2, 'story', 1, 0, 1), (2, 'd', 3, 'its own', 1, 0, NULL)"
    )
    migrate(settings)
    assert run("SELECT * FROM storysofar_logins").all() == [("abc", 5)]
    assert (run("SELECT value FROM storysofar_secrets").scalar(), run("SELECT * FROM storysofar_notices").all()) == (
        "xyz",
        [],
    )
    assert run("SELECT id, origin FROM storysofar_pins WHERE origin IS NOT NULL").all() == [("b", 1)]


def test_a_title_that_was_made_of_a_status_panel_is_repaired_and_the_users_own_stays(settings, connection):
    command.upgrade(alembic_config(connection), "0012")
    chats, pages, messages = (
        Table(f"storysofar_{name}", MetaData(), autoload_with=connection) for name in ("dialogs", "pages", "messages")
    )
    story = [Message.said("assistant", "<status>HP 9</status>\n*She waves.*"), Message.said("user", "Hello.")]
    blank = {column.name: column.type.python_type() for column in chats.c if not column.nullable}
    for pk, title in enumerate(["<status>HP 9</status> She… · Hello.", "<status> tests"], 1):
        connection.execute(chats.insert(), blank | {"pk": pk, "id": str(pk), "title": title})
        connection.execute(pages.insert(), {"dialog": pk, "number": 0, "hashes": story[0].key + story[1].key})
    connection.execute(messages.insert(), [{"family": 0, **asdict(message)} for message in story])
    migrate(settings)
    titles = connection.exec_driver_sql("SELECT title FROM storysofar_dialogs ORDER BY pk").scalars().all()
    assert titles == ["She waves. · Hello.", "<status> tests"]

import pytest
from sqlalchemy import Connection, bindparam, insert, select
from sqlalchemy.exc import IntegrityError

from storysofar.store.database import change, look_up
from storysofar.store.models import timings

ADD = insert(timings)
COUNTS = select(timings.c.bucket, timings.c.count).where(timings.c.name == bindparam("name")).order_by("bucket")


def row(bucket):
    return {"name": "it's 100%", "bucket": bucket, "count": 2, "seconds": 0.5}


def test_the_drivers_statements_belong_to_the_transaction_and_fail_as_the_others_do(on_each_store):
    database = on_each_store().service.database
    with database.write() as connection:
        change(connection, ADD, [row("a"), row("b")])
    with pytest.raises(IntegrityError), database.write() as connection:
        change(connection, ADD, [row("c")])
        change(connection, ADD, [row("a")])
    with database.read() as connection:
        assert look_up(connection, COUNTS, {"name": "it's 100%"}) == [("a", 2), ("b", 2)]


def test_a_transaction_reads_its_own_changes_and_leaves_none_to_the_next(on_each_store):
    database, name = on_each_store().service.database, {"name": "it's 100%"}
    with pytest.raises(KeyError), database.write() as connection:
        change(connection, ADD, [row("a")])
        assert look_up(connection, COUNTS, name) == [("a", 2)]
        change(connection, ADD, [row("b")])
        assert connection.execute(COUNTS, name).all() == [("a", 2), ("b", 2)]
        change(connection, ADD, [row("c")])
        raise KeyError
    database.change(change, ADD, [row("d")])
    assert database.query(look_up, COUNTS, name) == [("d", 2)]


@pytest.mark.parametrize("rows", [[row("a")], [row("a"), row("b")]])
@pytest.mark.parametrize("write", [change, Connection.execute])
def test_no_write_gets_past_the_tests_guard_outside_a_transaction(product, write, rows):
    with product().service.database.read() as connection, pytest.raises(AssertionError, match="through read"):
        write(connection, ADD, rows)

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event, insert, select
from sqlalchemy.exc import OperationalError

from storysofar.store.models import secrets
from tests.servers import wait_until


@pytest.fixture
def chats(product):
    return product().service.chats


def adding(name, error=None):
    def work(connection):
        connection.execute(insert(secrets), {"name": name, "value": "batched"})
        if error:
            raise error
        return name

    return work


def stored(chats):
    with chats.database.read() as connection:
        return sorted(connection.scalars(select(secrets.c.name).filter_by(value="batched")))


def behind_a_slow_write(chats, writes):
    """Starts the writes, each a family and its work, while another has the store. Returns results and commits."""
    begun, go_on, joined, commits = threading.Event(), threading.Event(), [], []
    event.listen(chats.database.engine, "commit", commits.append)

    class Family(int):
        def __hash__(self):
            joined.append(self)
            return int(self)

    with ThreadPoolExecutor(len(writes) + 1) as pool:
        pool.submit(chats.batches.write, None, lambda _: (begun.set(), go_on.wait()))
        begun.wait()
        futures = [pool.submit(chats.batches.write, Family(family), work) for family, work in writes]
        wait_until(lambda: len(joined) >= len(writes))
        go_on.set()
    return [future.exception() or future.result() for future in futures], len(commits) - 1


def test_writes_that_wait_together_share_one_commit(chats):
    assert behind_a_slow_write(chats, [(1, adding("a")), (2, adding("b")), (3, adding("c"))]) == (["a", "b", "c"], 1)
    assert stored(chats) == ["a", "b", "c"]


def test_two_writes_to_one_chat_have_a_commit_each(chats):
    assert behind_a_slow_write(chats, [(1, adding("a")), (1, adding("b"))]) == (["a", "b"], 2)


def test_a_write_that_fails_costs_the_others_nothing(chats):
    fault = KeyError()
    results, _ = behind_a_slow_write(chats, [(1, adding("a")), (2, adding("b", fault)), (3, adding("c"))])
    assert results == ["a", fault, "c"]
    assert stored(chats) == ["a", "c"]


def test_each_write_of_a_batch_hears_that_the_store_failed(chats):
    outage = OperationalError("INSERT", None, OSError())
    assert behind_a_slow_write(chats, [(1, adding("a")), (2, adding("b", outage))]) == ([outage, outage], 0)
    assert stored(chats) == []

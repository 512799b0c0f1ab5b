import time
from contextlib import contextmanager

import pytest

from storysofar.chats.erasing import Erasures
from storysofar.chores.sweep import do_chores
from storysofar.store import models
from tests.steps import failing, let_pass, make_due, rows

pytestmark = pytest.mark.usefixtures("no_waiting")


@pytest.fixture
def ahead(monkeypatch):
    @contextmanager
    def by(seconds):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda real=time.time: real() + seconds)
            yield

    return by


@pytest.mark.parametrize("seconds", [3600, 30 * 86_400])
def test_folds_and_retention_go_on_after_the_clock_ran_ahead(on_each_store, provider, ahead, seconds):
    server, usual = on_each_store(retention_days=1), provider.summarise
    with ahead(seconds):
        do_chores(server.service.chats)
        make_due(server)
        provider.summarise = failing(503)
        assert server.settle()
    provider.summarise = usual
    do_chores(server.service.chats)
    assert server.settle() == [] and server.dialog("GET", "story", "/summary")["cached_summary"]
    let_pass(server, 86_400 + 60)
    do_chores(server.service.chats)
    assert rows(server, models.dialogs) == []


def test_a_process_still_follows_erasures_after_its_clock_ran_ahead(product, ahead):
    server, other = product(), product()
    erasures, forgotten = Erasures(other.service.chats), []
    other.service.chats.cache.forget = forgotten.append
    with ahead(86_400):
        erasures.follow()
    server.chat("Hello")
    server.dialog("DELETE", "test")
    erasures.follow()
    assert forgotten

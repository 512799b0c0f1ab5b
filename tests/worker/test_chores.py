import threading
import time

from storysofar.chores import sweep
from tests.product import prose
from tests.servers import wait_until


def test_one_round_of_chores_runs_at_a_time_among_all_workers_and_health_shows_a_long_one(on_each_store, monkeypatch):
    first, second, rounds, done = on_each_store(), on_each_store(), [], threading.Event()
    monkeypatch.setattr(sweep, "do_chores", lambda chats: (rounds.append(chats), done.wait()))
    now, statuses = time.time(), []
    try:
        for seconds in (0, 4, 8, 12, 700):
            monkeypatch.setattr(time, "time", lambda seconds=seconds: now + seconds)
            sweep.sweep(first.service.chats)
            sweep.sweep(second.service.chats)
            statuses.append(second.ok("GET", "/healthz")["status"])
        wait_until(lambda: rounds)
    finally:
        done.set()
    assert rounds == [first.service.chats]
    assert statuses == ["ok"] * 4 + ["worker_stuck"]


def test_a_chore_that_fails_leaves_the_others_to_be_done(product, monkeypatch):
    indexed = []
    monkeypatch.setattr(sweep, "name_chats", lambda database: 1 / 0)
    monkeypatch.setattr(sweep, "index_quiet_chats", indexed.append)
    sweep.do_chores(product().service.chats)
    assert indexed


def test_health_shows_jobs_that_no_worker_takes(on_each_store, monkeypatch):
    app = on_each_store()
    for turn in range(10):
        app.chat(prose(f"Turn{turn}"))
    assert app.ok("GET", "/healthz") == {"status": "ok", "jobs_pending": 1}
    later = time.time() + 90
    monkeypatch.setattr(time, "time", lambda: later)
    assert app.ok("GET", "/healthz")["status"] == "worker_stuck"
    app.settle()
    assert app.ok("GET", "/healthz")["status"] == "ok"

"""The worker as a whole. No web process tells it of a job, so its sweeper has to find each one."""

import threading

from storysofar.broker.publishing import celery_app
from storysofar.folds.runner import Runner
from storysofar.memory.tokens import encoding
from tests.servers import wait_until
from tests.steps import make_due
from worker.sweeping import keep_sweeping


def test_a_job_is_a_task_while_redis_delivers_and_is_run_all_the_same_when_it_does_not(product, launch, redis_server):
    server = product(budget_tokens=800, redis_url=redis_server.url)
    launch("worker", "--threads", 1, budget_tokens=800, REDIS_URL=redis_server.url)

    def task_of_a_fold(dialog):
        make_due(server, dialog)
        return wait_until(lambda: server.dialog("GET", dialog, "/summaries")["versions"])[0]["task_id"]

    with celery_app(server.settings) as app:
        wait_until(lambda: app.control.ping(timeout=0.2))
        assert task_of_a_fold("delivered")
        assert app.control.cancel_consumer("storysofar", reply=True, limit=1, timeout=60)
    assert task_of_a_fold("deaf") is None
    redis_server.stop()
    assert task_of_a_fold("down") is None


def test_a_worker_at_rest_lets_go_of_chats_and_the_vocabulary(product, monkeypatch):
    server, stop = product(budget_tokens=800), threading.Event()
    chats = server.service.chats
    make_due(server)
    monkeypatch.setattr("worker.sweeping.REST_AFTER_SECONDS", 0)
    monkeypatch.setattr(stop, "wait", lambda seconds: stop.set())

    def kept_through_a_sweep():
        before = chats.cache.by_id("owner", "story"), encoding()
        stop.clear()
        keep_sweeping(chats, Runner(chats, 1), stop)
        return chats.cache.by_id("owner", "story") is before[0], encoding() is before[1]

    assert kept_through_a_sweep() == (True, True)  # A job is due.
    server.settle()
    assert kept_through_a_sweep() == (False, False)

"""A real worker on a real Redis. No web process tells it of a job, so its sweeper has to find each one."""

from storysofar.broker.publishing import celery_app
from tests.servers import wait_until
from tests.steps import make_due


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

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

from storysofar.errors import FoldFailed
from storysofar.folds.run_job import run_job
from storysofar.store import models
from storysofar.store.timeouts import LONG_SECONDS
from tests.servers import wait_until
from tests.steps import held, history, make_due, rows

pytestmark = pytest.mark.usefixtures("no_waiting")


def without_the_long_wait(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result(LONG_SECONDS - 5)


def recorded(server):
    wait_until(lambda: not server.service.chats.backlog)
    return [call.kind for call in rows(server, models.calls)].count("chat")


def test_a_locked_store_holds_no_proxied_chat_and_loses_no_turn(on_each_store):
    server, locker = on_each_store(), on_each_store()
    make_due(server)
    server.settle()
    with locker.service.database.write(rows(server, models.dialogs)[0].family):
        for turns in (7, 8):
            answer = without_the_long_wait(lambda turns=turns: make_due(server, turns=turns))
            assert int(answer.headers["X-Storysofar-Folded"]) > 0
        assert server.ok("GET", "/healthz")["jobs_pending"] == 2
    assert recorded(server) == 3
    assert rows(server, models.dialogs)[0].length == 16


@pytest.mark.parametrize("state", ["cut", "frozen"])
def test_without_the_store_a_proxied_chat_passes_as_it_came_and_is_billed_later(product, provider, cable, state):
    server = product(database_url=cable.url, budget_tokens=800)
    make_due(server)
    server.settle()
    cable.state = state
    for turns in (7, 8):
        without_the_long_wait(lambda turns=turns: make_due(server, turns=turns))
        assert provider.chat_calls[-1]["messages"] == history("story", turns)
    assert bool(server.service.database.stall) == (state == "frozen")
    assert server.ok("GET", "/healthz")["status"] == "store_down"

    cable.state = "sound"
    assert recorded(server) == 3
    assert int(make_due(server, turns=9).headers["X-Storysofar-Folded"]) > 0


def test_without_the_store_a_kept_chat_is_refused_before_the_provider_is_paid(product, provider, cable):
    server = product(database_url=cable.url)
    server.chat("First.")
    cable.state = "cut"
    refused = server.call("POST", "/chat", {"dialog_id": "test", "message": "Refused."})
    assert (refused.status_code, refused.json["error"]["code"], len(provider.chat_calls)) == (503, "store_down", 1)
    cable.state = "sound"
    server.chat("Second.")
    assert "First." in server.sent and "Refused." not in server.sent


def test_a_recap_that_is_paid_for_outlasts_a_restart_of_the_store(product, provider, cable):
    server, refusals = product(database_url=cable.url, budget_tokens=800), []

    def come_back_in_a_while(context):
        refusals.append(context)
        cable.state = "cut" if len(refusals) < 3 else "sound"

    make_due(server)
    event.listen(server.service.database.engine, "handle_error", come_back_in_a_while)
    with held(provider, "summarise", server.settle) as job:
        cable.state = "cut"
    assert (job.result(), len(refusals) >= 3, len(provider.summary_calls)) == ([], True, 1)
    assert server.dialog("GET", "story", "/summary")["cached_summary"]


def test_a_job_that_cannot_reach_the_store_says_so_and_stays_due(product, cable):
    server = product(database_url=cable.url, budget_tokens=800)
    make_due(server)
    cable.state = "cut"
    with pytest.raises(FoldFailed, match="the store cannot be reached"):
        run_job(server.service.chats, server.announced[0], "t")
    cable.state = "sound"
    assert server.settle() == []
    assert [(job.status, job.attempts) for job in rows(server, models.jobs)] == [("done", 0)]


def test_a_commit_whose_answer_is_lost_is_not_billed_twice(on_each_store):
    server = on_each_store()

    def commit_and_fail(connection):
        connection.connection.commit()
        raise OperationalError("COMMIT", None, ConnectionResetError())

    event.listen(server.service.database.engine, "commit", commit_and_fail, once=True)
    server.proxy(history("story", 1))
    assert recorded(server) == 1

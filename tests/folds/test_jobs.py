import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from storysofar.chores.sweep import sweep
from storysofar.demo.completions import simulated_recap
from storysofar.folds import run_job as folding
from storysofar.folds.retries import MOST_ATTEMPTS
from storysofar.folds.run_job import run_job
from storysofar.store import jobs, models
from tests.product import text_in
from tests.servers import wait_until
from tests.steps import failing, held, let_pass, make_due, rows

pytestmark = pytest.mark.usefixtures("no_waiting")


def versions(server, id="story"):
    return server.dialog("GET", id, "/summaries")["versions"]


def poisoned(answer):
    return lambda body: (answer if "story-1 " in text_in(body) else simulated_recap)(body)


def test_workers_that_all_get_the_same_job_pay_once(on_each_store, provider):
    workers = [on_each_store(), on_each_store()]
    make_due(workers[0])
    with ThreadPoolExecutor(8) as pool:
        results = list(
            pool.map(
                lambda worker: run_job(worker.service.chats, workers[0].announced[0], "t"),
                workers * 4,
            )
        )
    assert (len(list(filter(None, results))), len(provider.summary_calls), len(versions(workers[1]))) == (1, 1, 1)


def test_a_fold_on_request_waits_for_the_one_that_is_running(on_each_store, provider):
    one, other = on_each_store(), on_each_store()
    make_due(one)
    with held(provider, "summarise", one.settle):
        asked = other.dialog("POST", "story", "/summary", {"mode": "incremental"})["id"]
        assert (sweep(other.service.chats), run_job(other.service.chats, asked, "t")) == (
            [],
            None,
        )
    assert other.ok("GET", f"/jobs/{asked}")["status"] == "done"
    first_words = provider.chat_calls[0]["messages"][2]["content"]
    assert sum(first_words in text_in(call) for call in provider.summary_calls) == 1


def test_a_working_worker_renews_its_lease(on_each_store, provider, monkeypatch):
    monkeypatch.setattr(folding, "RENEW_SECONDS", 0.01)
    server = on_each_store()
    make_due(server)
    with held(provider, "summarise", server.settle):
        let_pass(server, 3600)
        wait_until(lambda: rows(server, models.jobs)[0].due_at > time.time())
        assert sweep(server.service.chats) == []


@pytest.mark.parametrize("late_answer", [simulated_recap, failing(500)], ids=["recap", "error"])
def test_an_expired_lease_passes_on_and_its_old_holder_changes_nothing(
    on_each_store, provider, monkeypatch, late_answer
):
    monkeypatch.setattr(folding, "RENEW_SECONDS", 3600)
    frozen, other = on_each_store(), on_each_store()
    make_due(frozen)
    provider.summarise = late_answer
    with held(provider, "summarise", frozen.settle):
        provider.summarise = simulated_recap
        let_pass(other, jobs.LEASE_SECONDS)
        assert other.settle() == []
    [job], [dialog] = rows(other, models.jobs), rows(other, models.dialogs)
    assert (job.status, job.attempts, dialog.failures, len(versions(other))) == ("done", 0, 0, 1)


def test_keep_alives_do_not_stretch_a_summary_calls_deadline(product, provider):
    server = product(budget_tokens=800, summary_seconds=1)
    make_due(server)
    provider.delay = 3600
    [reason] = server.settle()
    assert "did not finish in time" in reason
    assert wait_until(lambda: provider.hung_up)


def test_back_off_doubles_with_jitter_and_ends_with_a_recap(on_each_store, provider):
    server, shares = on_each_store(), []
    make_due(server)
    provider.summarise = failing(503)
    for least in (5, 10, 20, 40, 80, 160, 300, 300)[:MOST_ATTEMPTS]:
        before = time.time()
        assert len(server.settle()) == 1
        retry_at = rows(server, models.dialogs)[0].retry_at
        assert before + least <= retry_at <= time.time() + 1.25 * least
        shares.append(round((retry_at - before) / least, 2))
        let_pass(server, 1.25 * least)
    assert len(set(shares[3:])) > 1
    assert [job.status for job in rows(server, models.jobs)] == ["failed"]
    provider.summarise = simulated_recap
    make_due(server)
    assert (server.settle(), len(versions(server)), rows(server, models.dialogs)[0].failures) == ([], 1, 0)


def test_new_turns_do_not_cut_a_back_off_short(on_each_store, provider):
    server = on_each_store()
    provider.summarise = failing(503)
    for turns in (6, 7, 8):
        make_due(server, turns=turns)
        server.settle()
    assert len(provider.summary_calls) == 1


@pytest.mark.parametrize("answer", [lambda body: "I stay in character.", failing(500)], ids=["junk", "error"])
def test_a_span_that_keeps_failing_stays_verbatim_and_later_spans_are_folded(on_each_store, provider, answer):
    server = on_each_store()
    provider.summarise = poisoned(answer)
    make_due(server)
    for _ in range(3):
        let_pass(server, 60)
        assert len(server.settle()) == 1
    for turns in (9, 12, 13):
        make_due(server, turns=turns)
        assert server.settle() == []
    assert versions(server)
    assert all(said["content"] in server.sent for said in provider.chat_calls[0]["messages"][1:6])
    assert int(make_due(server, turns=13).headers["X-Storysofar-Folded"]) >= 6

    provider.summarise = simulated_recap
    let_pass(server, 3600)
    make_due(server, turns=14)
    assert server.settle() == []
    make_due(server, turns=14)
    assert provider.chat_calls[0]["messages"][2]["content"] not in server.sent


def test_a_model_that_only_writes_junk_is_not_paid_on_every_turn(product, provider):
    server = product(budget_tokens=2000, every_turns=2)
    provider.summarise = lambda body: "I stay in character."
    for turns in range(6, 14):
        make_due(server, turns=turns)
        server.settle()
    assert len(provider.summary_calls) <= 4

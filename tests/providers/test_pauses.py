"""Refused keys, empty balances and outages. The errors are worded as each provider documents them."""

import pytest

from storysofar.demo.completions import simulated_recap
from storysofar.store import models
from storysofar.store.provider_states import read_faults
from tests.product import said
from tests.providers.playing import play
from tests.providers.scripted import answer, events, piece, scripted
from tests.steps import failing, let_pass, rows

HELLO = {"messages": [said("user", "Hello")]}
REFUSALS = {
    "deepseek": (402, {"message": "Insufficient Balance", "type": "unknown_error"}, "no_balance"),
    "openai": (429, {"message": "You exceeded your current quota.", "code": "insufficient_quota"}, "no_balance"),
    "anthropic": (400, {"message": "Your credit balance is too low to access the Anthropic API."}, "no_balance"),
    "dashscope": (400, {"message": "Access denied.", "code": "Arrearage"}, "no_balance"),
    "zhipu": (429, {"message": "余额不足或无可用资源包,请充值。", "code": "1113"}, "no_balance"),
    "new-api": (403, {"message": "user quota is not enough", "code": "insufficient_user_quota"}, "no_balance"),
    "any key": (401, {"message": "No."}, "key_refused"),
    "gemini's key": (400, {"message": "API key not valid. Please pass a valid API key.", "code": 400}, "key_refused"),
    "gemini's rate limit": (429, {"message": "You exceeded your current quota.", "code": 429}, None),
    "a field quoted back": (400, {"message": "Unrecognized request argument supplied: insufficient_quota"}, None),
    "moderation": (403, {"message": "Your input was flagged."}, None),
}


def faults(app):
    return app.service.database.query(read_faults)


def test_a_refusal_is_known_by_its_providers_words_until_a_call_succeeds(product, server):
    app = product(api_base=server.url)
    for status, error, fault in REFUSALS.values():
        server.script = lambda request, status=status, error=error: request.send(status, {"error": error})
        assert app.call("POST", "/v1/chat/completions", HELLO).status_code == status
        assert faults(app).get("default") == fault, error
        server.script = lambda request: request.send(200, answer())
        app.ok("POST", "/v1/chat/completions", HELLO)
        assert faults(app) == {}


BROKE = {"code": 402, "message": "Insufficient credits"}
EMPTY = {"code": "insufficient_quota", "message": "You exceeded your current quota."}
WRONG = {"type": "authentication_error", "message": "The key sk-stand-in-provider-key is wrong."}
# The path, what comes with a status of 200, the fault, and whether the model had begun.
INSIDE_A_200 = [
    ("/v1/chat/completions", {"error": BROKE}, "no_balance", False),
    ("/v1/chat/completions", {"code": 401, "msg": WRONG["message"]}, "key_refused", False),
    ("/v1/chat/completions", events({"error": WRONG}), "key_refused", False),
    ("/v1/chat/completions", events(piece("Hel"), piece("", "error", error=BROKE)), "no_balance", True),
    ("/v1/chat/completions", {"choices": [answer()["choices"][0] | {"error": BROKE}]}, "no_balance", True),
    ("/v1/messages", events({"type": "error", "error": WRONG}), "key_refused", False),
    ("/v1/responses", events(WRONG | {"type": "error", "code": "invalid_api_key"}), "key_refused", False),
    ("/v1/responses", events({"type": "response.failed", "response": {"error": EMPTY}}), "no_balance", False),
    ("/v1/embeddings", {"error": BROKE}, "no_balance", False),
    ("/chat", events({"error": BROKE}), "no_balance", False),
]


def answering(body):
    return lambda request: request.stream(body) if isinstance(body, bytes) else request.send(200, body)


def test_a_refusal_inside_a_200_or_a_stream_is_known_too(product, provider, server):
    app = product(api_base=server.url)
    for path, body, fault, had_begun in INSIDE_A_200:
        asked = {"dialog_id": "a", "message": "Hi"} if path == "/chat" else HELLO | {"input": "Hi", "model": "m"}
        server.script, entered = answering(body), len(rows(app, models.calls))
        for _ in range(2):
            assert provider.key not in app.call("POST", path, asked | {"stream": isinstance(body, bytes)}).text
            assert faults(app) == {"default": fault}, body
        assert len(rows(app, models.calls)) == entered + 2 * had_begun, body
        server.script = answering(events(piece(f"My password is {provider.key}.", "stop")))
        assert provider.key in app.proxy(HELLO["messages"], stream=True).text
        assert faults(app) == {}


@pytest.mark.parametrize("body", [{"error": BROKE}, events({"error": BROKE})], ids=["whole", "stream"])
def test_a_summary_call_that_is_refused_inside_a_200_pauses_the_folds_and_costs_nothing(product, server, body):
    play(app := product(api_base=server.url, budget_tokens=800), turns=5)
    server.script = answering(body)
    assert "empty balance" in app.settle()[0]
    assert (faults(app), app.ok("GET", "/healthz")["status"]) == ({"default": "no_balance"}, "paused")
    assert {call.kind for call in rows(app, models.calls)} == {"chat"}


def test_a_fault_gets_one_line_in_the_log_and_any_process_clears_it(product, provider, caplog):
    with scripted() as stopped:
        pass
    one, other = product(api_base=stopped.url), product()
    for _ in range(3):
        one.call("POST", "/v1/chat/completions", HELLO)
    [line] = [record.message for record in caplog.records if record.name.endswith("faults")]
    assert "cannot be reached" in line
    assert faults(other) == {"default": "unreachable"}
    other.service.chats.faults.follow()
    other.ok("POST", "/v1/chat/completions", HELLO)
    assert faults(one) == {}


def test_five_failing_chats_hold_back_every_workers_calls_until_a_trial_succeeds(product, provider):
    one, other = product(budget_tokens=800), product(budget_tokens=800)
    provider.summarise = failing(500)
    for number in range(5):
        play(one, f"chat{number}")
        one.settle()
    provider.summarise = simulated_recap
    play(other)
    assert "keeps failing" in other.settle()[-1]
    assert len(provider.summary_calls) == 5
    let_pass(other, 31)
    assert other.settle() == []
    assert {job.status for job in rows(other, models.jobs)} == {"done"}


def test_one_poisonous_chat_pauses_nobody(product, provider):
    server = product(budget_tokens=800)
    provider.summarise = failing(500)
    play(server, "poison", turns=8)
    while len(provider.summary_calls) < 6:
        let_pass(server, 400)
        assert "HTTP 500" in server.settle()[0]
    provider.summarise = simulated_recap
    play(server)
    assert server.settle() == []


@pytest.mark.parametrize(("status", "advice"), [(401, "DEEPSEEK_API_KEY"), (402, "Top it up")])
def test_a_refused_key_or_an_empty_balance_pauses_jobs_until_it_is_mended(product, provider, status, advice):
    worker, web = product(budget_tokens=800), product(budget_tokens=800)
    play(web)
    provider.summarise = failing(status)
    worker.settle()
    play(web, "later")
    worker.settle()
    health = web.ok("GET", "/healthz")
    assert (health["status"], len(provider.summary_calls)) == ("paused", 1) and advice in health["detail"]

    provider.summarise = simulated_recap
    let_pass(worker, 61)
    assert worker.settle() == []
    assert web.ok("GET", "/healthz") == {"status": "ok", "jobs_pending": 0}
    assert [(job.status, job.attempts) for job in rows(web, models.jobs)] == [("done", 0)] * 2

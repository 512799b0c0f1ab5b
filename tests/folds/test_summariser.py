"""Summary calls against providers that refuse, stream and break as the real ones are reported to."""

import json

import pytest
from sqlalchemy import update

from storysofar.demo.completions import is_summary_call, simulated_recap
from storysofar.store import models
from tests.product import prose, said
from tests.providers.playing import CARD, play
from tests.providers.scripted import answer, events, piece, scripted
from tests.steps import let_pass, rows

USAGE = {"prompt_tokens": 900, "completion_tokens": 80}
PRIVATE = {"store": False, "user_id": "u7", "safety_settings": [{"threshold": "BLOCK_NONE"}]}
NO_OTHER_HOSTS = {"provider": {"data_collection": "deny", "zdr": True}}


def serve(server, summarise=None, refuse=lambda body: None):
    def script(request):
        if message := refuse(request.body):
            return request.send(400, {"error": {"message": message}})
        if not is_summary_call(request.body):
            return request.send(200, answer(prose(len(server.seen), 30), usage=USAGE))
        recap = simulated_recap(request.body)
        return summarise(request, recap) if summarise else request.send(200, answer(recap, usage=USAGE))

    server.script = script


def fold(app, path="", name="story", **fields):
    play(app, name, path, **fields)
    return app.settle()


def summaries(server):
    return [body for _, body in server.seen if is_summary_call(body)]


def entered(app):
    return [call for call in rows(app, models.calls) if call.kind == "summary"]


def named(**servers):
    return {name: {"kind": kind, "base": one.url, "key": f"sk-{name}-secret"} for name, (kind, one) in servers.items()}


REFUSALS = {
    "the chat's name for the limit": (
        {"model": "gpt-5", "max_completion_tokens": 500},
        lambda body: "max_tokens" in body and "Unsupported parameter.",
    ),
    "a name that only the refusal gives": (
        {"model": "gpt-5"},
        lambda body: "max_tokens" in body and "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
    ),
    "a limit that the refusal gives": (
        {"model": "deepseek-v4-pro"},
        lambda body: body.get("max_tokens", 0) > 2048 and "Range of max_tokens should be [1, 2048]",
    ),
    "a limit that nothing gives": (
        {"model": "kimi-k3"},
        lambda body: body.get("max_tokens", 0) > 2048 and "max_tokens is too large",
    ),
    "a limit that overflows": (
        {"model": "qwen3-8b"},
        lambda body: body.get("max_tokens", 0) > 3000 and "This model's maximum context length is 4096 tokens.",
    ),
    "thinking only in a stream": (
        {"model": "qwen3-32b", "stream": True},
        lambda body: not body.get("stream") and "Invalid request.",
    ),
    "a thinking budget": (
        {"model": "claude", "max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 20_000}},
        lambda body: body["max_tokens"] <= 20_000 and "Invalid request.",
    ),
}


def test_recaps_come_from_each_provider_whatever_it_asks_of_a_call(product, server):
    app = product(api_base=server.url, budget_tokens=800)
    for name, (fields, refuse) in REFUSALS.items():
        serve(server, refuse=refuse)
        assert fold(app, name=f"chat{len(server.seen)}", **fields) == [], name
        assert summaries(server)[-1]["messages"][0] == CARD, name
    assert len(entered(app)) == len(REFUSALS)


def test_a_separate_summariser_that_thinks_only_in_a_stream_gets_one(product, server):
    serve(
        server, refuse=lambda body: not body.get("stream") and "enable_thinking must be false for non-streaming calls"
    )
    assert fold(product(budget_tokens=800, summary_api_base=server.url, summary_model="qwen3-32b")) == []


def test_a_stream_that_was_not_asked_for_may_end_with_eos(product, server):
    stream = lambda recap: events(piece(recap[:9]), piece(recap[9:], "eos", usage=USAGE))  # noqa: E731
    app = product(api_base=server.url, budget_tokens=800)
    serve(server, lambda request, recap: request.stream(stream(recap)))
    assert fold(app, name="labelled") == []
    serve(server, lambda request, recap: request.send(200, stream(recap)))
    assert fold(app, name="called JSON") == []
    assert [(call.miss, call.estimated) for call in entered(app)] == [(900, False)] * 2


BREAKS = {
    "cut off": (lambda request, _: request.stream(events(piece("<recap>Once")), whole=False), True),
    "no answer": (lambda request, _: setattr(request, "close_connection", True), True),
    "only keep-alives": (lambda request, _: request.send(200, b"\n\n\n"), True),
    "gateway timeout": (lambda request, _: request.send(504, b""), True),
    "overloaded": (lambda request, _: request.send(503, b""), False),
}


def test_a_call_that_may_have_been_billed_is_entered_as_an_estimate(product, server):
    app = product(api_base=server.url, budget_tokens=800, daily_cap=100)
    for name, (summarise, billed) in BREAKS.items():
        before = len(entered(app))
        serve(server, summarise)
        assert fold(app, name=name), name
        assert [(call.estimated, call.miss > 300, call.usd > 0) for call in entered(app)[before:]] == billed * [
            (True,) * 3
        ]


def test_calls_that_break_stop_at_the_daily_cap(product, server):
    serve(server, BREAKS["cut off"][0])
    app = product(
        api_base=server.url, budget_tokens=800, daily_cap=5, prices={"m": {"hit": 0, "miss": 1000, "output": 0}}
    )
    fold(app, model="m")
    for _ in range(5):
        let_pass(app, 400)
        reasons = app.settle()
    assert "daily cap" in reasons[0] and len(summaries(server)) <= 3


@pytest.mark.parametrize("settings", [{}, {"summary_model": "small"}])
def test_every_summary_call_carries_the_chats_privacy_fields(product, server, settings):
    serve(server)
    app = product(api_base=server.url, budget_tokens=800, **settings)
    fold(app, temperature=1.7, **PRIVATE, **NO_OTHER_HOSTS)
    app.dialog("POST", "story", "/summary", {"mode": "full"})
    assert app.settle() == [] and len(summaries(server)) > 1
    assert all(
        body.items() >= (PRIVATE | NO_OTHER_HOSTS).items() and "temperature" not in body for body in summaries(server)
    )


def test_one_provider_plays_and_another_summarises_unless_the_client_has_ruled_others_out(product, server):
    with scripted() as cheap:
        serve(server), serve(cheap)
        providers = named(dear=("openrouter", server), cheap=("deepseek", cheap))
        app = product(budget_tokens=800, providers=providers, summary_provider="cheap")
        assert fold(app, "/p/dear", model="x-ai/grok", provider={"order": ["xai"]}, **PRIVATE) == []
        assert fold(app, "/p/dear", "private", model="x-ai/grok", **NO_OTHER_HOSTS) == []
    [(_, away)], [home] = cheap.seen, summaries(server)
    assert away.keys() == {"messages", "model", "max_tokens", "thinking", "user_id"}
    assert "private" not in json.dumps(away) and home.items() >= NO_OTHER_HOSTS.items()
    assert [(call.provider, call.model) for call in entered(app)] == [
        ("cheap", "deepseek-flash"),
        ("dear", "x-ai/grok"),
    ]
    assert b"-secret" not in b"".join(file.read_bytes() for file in app.settings.home.glob("storysofar.db*"))


def test_a_chats_text_goes_to_no_other_provider_when_its_own_is_removed(product, server, provider):
    serve(server)
    play(product(budget_tokens=800, providers=named(gone=("openai", server))), path="/p/gone")
    [reason] = product(budget_tokens=800).settle()
    assert "no provider named gone" in reason and provider.calls == []


def test_one_providers_pause_holds_back_no_other(product, server):
    serve(server, lambda request, _: request.send(429, {"error": {"code": "insufficient_quota", "message": "Quota."}}))
    app = product(budget_tokens=800, providers=named(broke=("openai", server)))
    assert "empty balance" in fold(app, "/p/broke")[0]
    assert fold(app, name="other") == [] and len(entered(app)) == 1


def test_the_doctor_names_a_cheaper_summariser_and_its_saving(product, server):
    serve(server)
    app = product(budget_tokens=800, providers=named(dear=("openrouter", server)))
    fold(app, "/p/dear", model="anthropic/claude-sonnet-4.5")
    fold(app, "/p/dear", "private", model="anthropic/claude-sonnet-4.5", **NO_OTHER_HOSTS)
    fold(app, name="cheap")
    offer, *others = (app.dialog("GET", id, "/doctor")["cheaper_summariser"] for id in ("story", "private", "cheap"))
    claude, flash = (900 * 3 + 80 * 15) / 1e6, (900 * 0.3 + 80 * 1.2) / 1e6
    assert (offer["provider"], offer["model"], offer["cost"]) == ("default", "deepseek-flash", pytest.approx(claude))
    assert offer["saving"] in (pytest.approx(claude - flash), pytest.approx(claude - flash / 2))
    assert others == [None, None]


@pytest.mark.parametrize(("currency", "cap"), [("USD", 1), ("CNY", 7)])
@pytest.mark.parametrize(("model", "cost"), [("anthropic/claude-opus-4.1", {}), ("unheard/of", {"cost": 7.5})])
def test_one_dear_call_spends_the_cap(product, server, currency, cap, model, cost):
    server.script = lambda request: request.send(200, answer(usage={"prompt_tokens": 150_000, **cost}))
    app = product(providers=named(dear=("openrouter", server)), currency=currency, daily_cap=cap)
    body = {"model": model, "messages": [said("user", "Hello")]}
    assert [app.call("POST", "/p/dear/v1/chat/completions", body).status_code for _ in range(2)] == [200, 402]
    assert app.ok("GET", "/report")["total"]["saved"] == pytest.approx(0)


def test_anthropic_as_the_summariser_is_asked_in_its_own_protocol(product, server):
    def script(request):
        content = [{"type": "text", "text": simulated_recap(request.body)}]
        usage = {"input_tokens": 900, "output_tokens": 80}
        request.send(200, {"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage})

    server.script, providers = script, named(claude=("anthropic", server))
    app = product(budget_tokens=800, providers=providers, summary_provider="claude", summary_model="claude-haiku-4-5")
    assert fold(app, user="u7", store=False) == []
    [(path, body)], [call] = server.seen, entered(app)
    assert (path, body.keys()) == ("/v1/messages", {"model", "max_tokens", "system", "messages"})
    assert call.usd == pytest.approx((900 * 1 + 80 * 5) / 1e6)


def test_a_back_end_that_only_asks_for_context_keeps_its_limits_and_its_keys(product, provider):
    app, messages = product(budget_tokens=800), [CARD]
    options = {"providerOptions": {"gateway": {"only": ["azure"], "byok": {"azure": "sk-the-clients"}}}}
    for number in range(5):
        messages.append(said("user", prose(number, 200)))
        app.ok("POST", "/v1/context", {"messages": messages, **PRIVATE, **options}, {"X-Storysofar-Dialog": "story"})
        messages.append(said("assistant", prose(f"reply {number}", 30)))
    assert app.settle() == []
    limits = PRIVATE | {"providerOptions": {"gateway": {"only": ["azure"]}}}
    assert provider.summary_calls[0].items() >= limits.items()


def test_an_idle_fold_comes_before_the_cache_goes_cold_and_not_after(product, server):
    serve(server)
    app = product(budget_tokens=1500, providers=named(kimi=("moonshot", server)))
    for name, quiet, folded in (("late", 310, False), ("early", 100, False), ("in-time", 200, True)):
        play(app, name, "/p/kimi", turns=7, words=90, model="kimi-k3")
        with app.service.database.write() as connection:
            columns = models.dialogs.c
            earlier = {"idle_at": columns.idle_at - quiet, "story_stamp": columns.story_stamp + 1}
            connection.execute(update(models.dialogs).values(earlier))
        let_pass(app, quiet)
        assert (app.settle(), bool(summaries(server))) == ([], folded), name

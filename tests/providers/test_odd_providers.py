"""Relays and gateways that bend the protocol, and must still be served as well as if they were called directly."""

import pytest
from pydantic import ValidationError

from storysofar.config.settings import ProviderSetting
from storysofar.demo.completions import simulated_recap
from tests.product import prose, said, text_in
from tests.providers.playing import CARD, play
from tests.providers.scripted import answer, events, piece

DONE = b"data: [DONE]\n\n"
HELLO = {"messages": [CARD, said("user", "Hello")]}


def text_for(request):
    is_summary = "<recap>" in text_in({"messages": request.body["messages"][-1:]})
    return simulated_recap(request.body) if is_summary else prose(f"Reply {len(request.server.seen)}", 20)


def recaps(app):
    return app.dialog("GET", "story", "/recaps")["recaps"]


def at(server, kind, **setting):
    return {"providers": {"x": {"kind": kind, "base": server.url, "key": "sk-stand-in", **setting}}}


@pytest.mark.parametrize("counts", [(0, 0), (40, 0)])
def test_a_reply_with_words_is_never_entered_as_free_and_exact(product, server, counts):
    usage = dict(zip(("prompt_tokens", "completion_tokens"), counts, strict=True))
    server.script = lambda request: request.send(200, answer(prose("Reply", 100), usage=usage))
    entered = product(api_base=server.url).chat("Hello")["usage"]
    assert entered["estimated"]
    assert entered["prompt_tokens"] > 0
    assert entered["completion_tokens"] > 100


@pytest.mark.parametrize("prices", [{}, {"claude-sonnet-4-5": {"hit": 0.3, "miss": 3, "output": 15}}])
def test_anthropics_searches_and_compactions_are_billed_and_are_no_saving(product, server, prices):
    steps = [
        {"type": "compaction", "input_tokens": 9000, "output_tokens": 900},
        {"type": "message", "input_tokens": 1000},
    ]
    usage = {"input_tokens": 1000, "output_tokens": 100, "server_tool_use": {"web_search_requests": 3}}
    reply = {"content": [{"type": "text", "text": "Yes."}], "stop_reason": "end_turn"}
    server.script = lambda request: request.send(200, reply | {"usage": usage | {"iterations": steps}})
    app = product(**at(server, "anthropic"), prices=prices)
    app.ok("POST", "/p/x/v1/messages", {"model": "claude-sonnet-4-5", "messages": [said("user", "Far?")]})
    total = app.ok("GET", "/report")["total"]
    assert (total["cost"], total["saved"]) == pytest.approx(((10_000 * 3 + 1000 * 15) / 1e6 + 3 * 0.01, 0))


@pytest.mark.parametrize("ending", [DONE, b""])
def test_a_recap_with_no_finish_reason_counts_if_its_stream_ended(product, server, ending):
    app = product(api_base=server.url, budget_tokens=800)
    server.script = lambda request: request.stream(events(piece(text_for(request))) + ending)
    play(app, stream=True)
    app.settle()
    assert bool(recaps(app)) == bool(ending)


@pytest.mark.parametrize(("model", "refusals"), [("qwen3-235b-a22b-thinking-2507", 0), ("qwen3.9-unheard-of", 1)])
def test_a_model_that_must_think_writes_recaps(product, server, model, refusals):
    def dashscope(request):
        if request.body.get("enable_thinking") is False:
            return request.send(400, {"error": {"message": "The enable_thinking parameter is restricted to True."}})
        return request.send(200, answer(text_for(request)))

    server.script = dashscope
    app = product(**at(server, "dashscope"), budget_tokens=800, summary_provider="x", summary_model=model)
    play(app)
    assert app.settle() == []
    assert recaps(app)
    assert len(server.seen) == refusals + len(recaps(app))


@pytest.mark.parametrize(("opening", "failures"), [(b"", 0), (b": working\n\n", 1)])
def test_an_overflow_inside_a_stream_is_learnt_and_not_billed(product, server, opening, failures):
    def lm_studio(request):
        if len(text_in(request.body).split()) < 1000:
            return request.stream(events(piece("Aye.", "stop")), DONE)
        message = "Keeping the first tokens when context the overflows. It has a context length of only 900 tokens."
        return request.stream(*filter(None, [opening]), events({"error": {"message": message}}))

    app = product(api_base=server.url)
    server.script = lambda request: request.send(200, answer(text_for(request)))
    messages, server.script = [*play(app, turns=6), said("user", "And then?")], lm_studio
    replies = [app.proxy(messages, {"X-Storysofar-Dialog": "story"}, stream=True).text for _ in range(2)]
    assert ["Aye." not in reply for reply in replies] == [bool(failures), False]
    assert app.ok("GET", "/report")["total"]["calls"] == 6 + 2 - failures


@pytest.mark.parametrize(("errors", "keeps_pin"), [(1, True), (2, False)])
def test_after_a_500_our_prompt_is_tried_once_more_and_then_the_clients(product, server, errors, keeps_pin):
    app, left = product(api_base=server.url), [500] * errors
    messages = play(app, turns=2, words=10)
    app.dialog("POST", "story", "/pins", {"text": "The ferry leaves at noon."})
    server.script = lambda request: request.send(left.pop(), {"error": "Oops"}) if left else request.send(200, answer())
    app.proxy([*messages, said("user", "When?")], {"X-Storysofar-Dialog": "story"})
    assert ("ferry" in text_in(server.seen[-1][1])) == keeps_pin


def test_xai_gets_one_routing_hint_with_a_chats_turns_and_its_summary_calls(product, server):
    hints = []
    server.script = lambda request: (
        hints.append(request.headers["x-grok-conv-id"]),
        request.send(200, answer(text_for(request))),
    )
    app = product(**at(server, "xai"), budget_tokens=800)
    play(app, path="/p/x", model="grok-4")
    app.settle()
    assert recaps(app)
    assert len({*hints} - {None}) == len({*hints}) == 1
    app.ok("POST", "/p/x/v1/chat/completions", HELLO, {"X-Grok-Conv-Id": "mine"})
    assert hints[-1] == "mine"


@pytest.mark.parametrize(("kind", "model"), [("openrouter", "openai/gpt-5.6-sol"), ("azure", "gpt-6.1-sol")])
def test_a_gateway_gets_cache_marks_for_gpt(product, server, kind, model):
    app = product(**at(server, kind))
    for asked in ([said("user", "Hi")], [said("user", "Hi"), said("assistant", "Hello."), said("user", "Well?")]):
        body = {"model": model, "messages": [CARD, *asked, said("system", "Be brief.")]}
        app.ok("POST", "/p/x/v1/chat/completions", body, {"X-Storysofar-Dialog": "story"})
    assert server.seen[-1][1]["messages"][0]["content"][-1]["prompt_cache_breakpoint"] == {"mode": "explicit"}


def test_a_providers_own_headers_replace_others_and_are_never_quoted_back(product, server):
    def gateway(request):
        server.headers = request.headers
        request.send(403, {"error": {"message": "No route for secret-of-the-team"}})

    server.script, own = gateway, {"authorization": "Team secret-of-the-team", "X-Title": "ours"}
    app = product(**at(server, "compatible", headers=own))
    refused = app.call("POST", "/p/x/v1/chat/completions", HELLO, {"X-Title": "theirs", "X-Email": "a@example.com"})
    assert {name: server.headers.get_all(name) for name in own} == {name: [value] for name, value in own.items()}
    assert "X-Email" not in server.headers
    assert "secret-of-the-team" not in refused.text + repr(app.settings)


@pytest.mark.parametrize(
    "headers", [{"X Team": "a"}, {"X-Team": "a\r\nB: c"}, {"X-Team": "港"}, {"Content-Length": "1"}]
)
def test_a_header_that_cannot_be_sent_is_refused(headers):
    with pytest.raises(ValidationError, match="header"):
        ProviderSetting(kind="openai", headers=headers)


def test_audio_for_anthropic_is_refused_before_anything_is_sent(product, server):
    audio = [{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]
    body = {"dialog_id": "a", "message": audio, "provider": "x", "params": {"model": "claude-sonnet-4-5"}}
    refused = product(**at(server, "anthropic")).call("POST", "/chat", body)
    assert (refused.status_code, refused.json["error"]["code"], server.seen) == (400, "unsupported_part", [])

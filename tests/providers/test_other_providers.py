"""Bases, usage and cache hints. The answers have the shapes that each provider documents; none was called."""

import pytest
from sqlalchemy import select

from storysofar.demo.provider import StandIn
from storysofar.store.models import calls
from tests.product import prose, said
from tests.providers.scripted import answer, events, piece

HELLO = [said("system", "Be brief."), said("user", "Hello")]
DONE = b"data: [DONE]\n\n"
COUNTS = {"prompt_tokens": 100, "completion_tokens": 7}
USAGES = {
    "deepseek": ({"usage": COUNTS | {"prompt_cache_hit_tokens": 64, "prompt_cache_miss_tokens": 36}}, 64),
    "openai and openrouter": ({"usage": COUNTS | {"prompt_tokens_details": {"cached_tokens": 64}}}, 64),
    "older llama.cpp": ({"usage": COUNTS, "timings": {"cache_n": 64, "prompt_n": 36}}, 64),
    "silent about its cache": ({"usage": COUNTS | {"prompt_tokens_details": None}}, 0),
}


def ledger(app):
    with app.service.database.read() as connection:
        return [tuple(row) for row in connection.execute(select(calls.c["hit", "miss", "output", "estimated"]))]


def play(app, turns=12, name="a", **fields):
    messages = [HELLO[0]]
    for number in range(turns):
        messages.append(said("user", prose(f"{name}{number}", 120)))
        messages.append(app.proxy(messages, **fields).json["choices"][0]["message"])
        assert app.settle() == []


@pytest.mark.parametrize(("model", "paths"), [("deepseek-flash", ["/beta", "/v1"]), ("deepseek/deepseek-v4", ["/v1"])])
def test_a_prefill_reaches_a_reseller_that_has_no_beta_base(product, server, model, paths):
    server.script = lambda request: request.send(*((404, b"") if "beta" in request.path else (200, answer())))
    product(api_base=f"{server.url}/v1").proxy([*HELLO, said("assistant", "Well,", prefix=True)], model=model)
    assert [path.removesuffix("/chat/completions") for path, _ in server.seen] == paths


@pytest.mark.parametrize(("fields", "hit"), USAGES.values(), ids=USAGES)
def test_each_providers_usage_reaches_the_ledger_streamed_or_not(product, server, fields, hit):
    app = product(api_base=server.url)
    server.script = lambda request: request.send(200, answer(**fields))
    app.proxy(HELLO, model="other")
    server.script = lambda request: request.stream(events(piece("Hi", "stop"), {"choices": [], **fields}), DONE)
    app.proxy(HELLO, model="other", stream=True)
    assert ledger(app) == [(hit, 100 - hit, 7, False)] * 2


def test_usage_is_asked_for_in_a_stream_and_shown_only_to_a_client_that_asked(product, server):
    words = b": OPENROUTER PROCESSING\n\n" + events(piece("你好", usage=None), piece("", "stop", usage=None))
    whole = words + events({"choices": [], "usage": COUNTS}) + DONE
    server.script = lambda request: request.stream(*(whole[at : at + 7] for at in range(0, len(whole), 7)))
    app = product(api_base=server.url)
    assert app.proxy(HELLO, model="gpt-5", stream=True).data == words + DONE
    assert app.proxy(HELLO, model="gpt-5", stream=True, stream_options={"include_usage": True}).data == whole
    app = product(providers={"own": {"kind": "deepseek", "base": server.url, "key": "k"}})
    app.call("POST", "/p/own/v1/chat/completions", {"messages": HELLO, "stream": True})
    assert [body.get("stream_options") for _, body in server.seen] == [{"include_usage": True}] * 2 + [None]


@pytest.mark.parametrize(
    ("kind", "model", "hints", "limit"),
    [
        ("openai", "gpt-5", {"prompt_cache_key"}, "max_completion_tokens"),
        ("openrouter", "deepseek/deepseek-v4", {"session_id"}, "max_tokens"),
        ("compatible", "deepseek-r1:8b", set(), "max_tokens"),
    ],
)
def test_a_chat_and_its_summary_calls_share_the_hints_that_their_host_knows(
    product, provider, kind, model, hints, limit
):
    app = product(budget_tokens=800)
    app.service.chats.providers.default.kind = kind
    app.service.chats.providers.default.host = f"api.{kind}.com"  # Calls still go to the stand-in.
    play(app, 7, model=model)
    first = {name: value for name, value in provider.chat_calls[0].items() if name != "messages"}
    assert first.keys() == {"model", *hints}
    assert all(call.body.items() >= first.items() for call in provider.calls)
    assert provider.summary_calls[0].keys() == {"messages", limit, *first}


def test_two_chats_get_different_hints_and_a_clients_own_hint_wins(product, provider):
    app = product()
    app.service.chats.providers.default.kind = "openai"
    play(app, 1, "a"), play(app, 1, "b"), play(app, 1, "c", prompt_cache_key="mine")
    one, other, own = (body["prompt_cache_key"] for body in provider.chat_calls)
    assert one != other and own == "mine"


def test_a_summary_model_writes_the_recaps_without_the_chats_prompt_or_fields(product, provider):
    play(product(budget_tokens=800, summary_model="small"), 7, reasoning_effort="max")
    body = provider.summary_calls[0]
    assert (body["model"], body.keys()) == ("small", {"messages", "model", "max_tokens"})
    assert HELLO[0] not in body["messages"]


def test_a_summary_provider_gets_its_own_key_and_the_chat_provider_never_sees_that(product, provider):
    with StandIn() as other:
        other.key = "sk-the-summary-key"
        play(product(budget_tokens=800, summary_api_base=other.url, summary_api_key=other.key, summary_model="s"), 7)
    assert (bool(other.summary_calls), other.chat_calls, provider.summary_calls) == (True, [], [])
    assert provider.key not in repr(other.calls) and other.key not in repr(provider.calls)


def test_a_summary_provider_with_no_key_of_its_own_gets_none(product, server):
    headers = []
    server.script = lambda request: (
        headers.append(request.headers),
        request.send(200, answer(f"<recap>{prose('Talk', 25)}<facts></facts></recap>")),
    )
    play(product(budget_tokens=800, summary_api_base=server.url), 7)
    assert {each["Authorization"] for each in headers} == {None}


def test_the_clients_own_key_never_reaches_the_provider(product, provider):
    product().proxy(HELLO, headers={"Authorization": "Bearer typed-into-the-client", "Cookie": "typed=1"})
    assert "typed" not in repr(provider.calls)

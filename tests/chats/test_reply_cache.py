import itertools
import time

import pytest
import requests

from storysofar.caches import replies
from storysofar.caches.replies import ReplyCache
from storysofar.config.settings import Settings
from storysofar.store.redis import OptionalRedis
from storysofar.wire.chat import CHAT
from tests.product import said
from tests.servers import free_port, wait_until
from tests.talk import key_for

ASK = [said("system", "Be brief."), said("user", "What is the capital of Peru?")]
CALLS = [{"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"place": "秘鲁"}'}}]


@pytest.fixture(autouse=True)
def _numbered_replies(provider):
    numbers = itertools.count(1)
    provider.reply = lambda body: f"Reply {next(numbers)}"


def answer(app, headers=None, **fields):
    response = app.proxy(ASK, headers, **{"temperature": 0, **fields})
    return (CHAT.read_stream if fields.get("stream") else CHAT.read_reply)(response.data)


def completion(text):
    return CHAT.completion({"choices": [{"message": said("assistant", text), "finish_reason": "stop"}]})


@pytest.mark.parametrize(("first", "second"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize("extra", [{}, {"tool_calls": CALLS, "reasoning_content": "Hm."}], ids=["text", "tool call"])
def test_an_identical_prompt_gets_the_same_reply_streamed_or_not(product, provider, first, second, extra):
    app, provider.reply = product(), lambda body: {"content": "利马。", **extra}
    fresh, cached = answer(app, stream=first), answer(app, stream=second)
    assert cached.message == fresh.message == said("assistant", "利马。", **extra)
    assert (cached.finish_reason, len(provider.chat_calls)) == (fresh.finish_reason, 1)
    assert b'"prompt_tokens":0' in app.proxy(ASK, temperature=0, stream=second).data


@pytest.mark.parametrize(
    ("temperature", "header", "cached"), [(None, None, False), (0.7, None, False), (0.7, "on", True), (0, "off", False)]
)
def test_a_swipe_gets_a_new_reply_unless_the_cache_is_asked_for(product, temperature, header, cached):
    app, headers = product(), header and {"X-Storysofar-Cache": header}
    answer(app, headers, temperature=temperature)
    assert app.proxy(ASK, headers, temperature=temperature).headers.get("X-Storysofar-Cache") == (
        (cached and "hit") or None
    )


@pytest.mark.parametrize("field", [{"model": "deepseek-v4-pro"}, {"max_tokens": 5}, {"user": "someone else"}])
def test_another_field_is_another_prompt(product, field):
    app = product()
    assert [answer(app).text, answer(app, **field).text] == ["Reply 1", "Reply 2"]


def test_keys_never_share_a_reply(product):
    app = product(access_key="owner-key")
    ann, bob = key_for(app, "ann"), key_for(app, "bob")
    assert [answer(app, key).text for key in (ann, bob, ann)] == ["Reply 1", "Reply 2", "Reply 1"]


@pytest.mark.parametrize("reason", ["content_filter", "insufficient_system_resource", None])
def test_a_reply_that_broke_off_is_not_kept(product, provider, reason):
    app, provider.reply = product(), lambda body: {"content": "Li", "finish_reason": reason}
    answer(app), answer(app)
    assert len(provider.chat_calls) == 2


def test_zero_seconds_turns_the_cache_off(product):
    app = product(reply_cache_seconds=0)
    assert answer(app).text != answer(app).text


def test_the_least_recently_used_reply_goes_first(monkeypatch):
    monkeypatch.setattr(replies, "CAPACITY_BYTES", 2500)
    cache = ReplyCache(60, OptionalRedis(Settings()))
    for key in "ab":
        cache.put(key, completion(key * 1000), 1)
    cache.get("a")
    cache.put("c", completion("c" * 1000), 1)
    cache.put("d", completion("d" * 3000), 1)
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c"]


def test_a_reply_expires_at_one_time_everywhere(redis_server, monkeypatch):
    clock = [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    monkeypatch.setattr("storysofar.store.redis.WAIT_SECONDS", 10)
    shared = OptionalRedis(Settings(redis_url=redis_server.url))
    with shared.client as client:
        writer, reader = ReplyCache(60, shared), ReplyCache(60, shared)
        writer.put("a", completion("Lima."), 7)
        assert {0 < client.ttl(key) <= 60 for key in client.keys()} == {True}  # noqa: SIM118
        clock[0] += 50
        assert CHAT.completion(reader.get("a").document).text == "Lima."
        client.flushall()
        assert reader.get("a")
        clock[0] += 11
        assert (writer.get("a"), reader.get("a")) == (None, None)


def test_another_process_finds_the_reply_in_redis_and_loses_it_with_its_chat(product, redis_server, launch):
    app, port = product(redis_url=redis_server.url), free_port()
    launch("web", "--port", port, REDIS_URL=redis_server.url)
    wait_until(lambda: requests.get(f"http://127.0.0.1:{port}/healthz").ok, ignoring=[requests.ConnectionError])

    def elsewhere():
        body = app.app.json.dumps({"messages": ASK, "temperature": 0})
        return CHAT.read_reply(requests.post(f"http://127.0.0.1:{port}/v1/chat/completions", data=body).content).text

    id = app.proxy(ASK, temperature=0).headers["X-Storysofar-Dialog"]
    assert elsewhere() == "Reply 1"
    app.dialog("DELETE", id)
    assert not app.service.chats.redis.client.keys(f"{replies.PREFIX}*")
    assert elsewhere() == "Reply 2"


def test_the_cache_goes_on_in_the_process_when_redis_is_down(product, redis_server):
    app = product(redis_url=redis_server.url)
    redis_server.stop()
    assert [answer(app).text, answer(app).text] == ["Reply 1", "Reply 1"]

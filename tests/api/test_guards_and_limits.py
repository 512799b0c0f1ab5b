import io

import orjson
import pytest

from storysofar.access.keys import add_key
from storysofar.memory.message import MAX_MESSAGES
from tests.product import said
from tests.servers import wait_until
from tests.steps import bearer, failing, have_heard, held, history
from web.context import MOST_BODY_BYTES

pytestmark = pytest.mark.usefixtures("no_waiting")

SUMMARY = "/dialog/test/summary"
HELLO = {"dialog_id": "test", "message": "Hello"}


def code_of(response):
    return response.status_code, response.json["error"]["code"]


def test_without_a_key_only_loopback_names_are_served(product):
    server = product()
    for host in ("localhost", "LOCALHOST:5800", "127.0.0.1:5800", "[::1]:5800"):
        assert server.call("GET", SUMMARY, headers={"Host": host, **bearer("anything")}).status_code == 200
    for host in ("rebound.example", "localhost.example", "127.0.0.1.example:5800", "example:localhost", ""):
        for path in (SUMMARY, "/healthz", "/"):
            assert code_of(server.call("GET", path, headers={"Host": host})) == (403, "foreign_host")


def test_with_a_key_any_name_is_served(product):
    assert product(access_key="mine").call("GET", SUMMARY, headers={"Host": "chat.example"}).status_code == 200


@pytest.mark.parametrize("key", [None, "mine"])
def test_another_sites_page_cannot_spend_money(product, provider, key):
    server = product(access_key=key)
    for origin in ("https://page.example", "null", "", "http://localhost:8000", "http://localhost.example"):
        refused = server.client.post("/chat", json=HELLO, headers={"Origin": origin})
        assert code_of(refused) == ((401, "missing_access_key") if key else (403, "foreign_origin"))
    assert not provider.calls
    assert server.call("POST", "/chat", HELLO, {"Origin": "http://localhost"}).status_code == 200


def test_a_key_over_its_rate_is_told_when_to_return_and_others_go_on(product):
    server = product(access_key="mine", rate_limit=2)
    other = bearer(add_key(server.service.database, "other"))
    assert server.call("GET", SUMMARY).status_code == server.call("POST", "/chat", HELLO).status_code == 200
    refused = server.call("GET", SUMMARY)
    assert code_of(refused) == (429, "rate_limited")
    assert 1 <= int(refused.headers["Retry-After"]) <= 61
    assert server.call("GET", SUMMARY, headers=other).status_code == server.call("GET", "/healthz").status_code == 200


def test_there_is_no_rate_limit_without_a_key(product):
    server = product(rate_limit=1)
    assert [server.call("GET", SUMMARY).status_code for _ in range(3)] == [200] * 3


def test_processes_share_the_rate_through_redis_and_it_fails_open(product, redis_server, monkeypatch):
    monkeypatch.setattr("storysofar.store.redis.WAIT_SECONDS", 10)
    one, other = (product(access_key="mine", rate_limit=2, redis_url=redis_server.url) for _ in range(2))
    assert [server.call("GET", SUMMARY).status_code for server in (one, other, one, other)] == [200, 200, 429, 429]
    redis_server.stop()
    assert [one.call("GET", SUMMARY).status_code for _ in range(5)] == [200] * 5
    redis_server.start()
    assert wait_until(lambda: one.call("GET", SUMMARY).status_code == 429)


def test_past_the_stream_cap_chats_are_refused_and_health_checks_answer(product, provider):
    server = product(max_streams=1)
    with held(provider, "reply", lambda: server.proxy(history("long", 2), stream=True)):
        refused = server.call("POST", "/chat", HELLO)
        assert (*code_of(refused), refused.headers["Retry-After"]) == (503, "too_many_streams", "1")
        assert server.ok("GET", "/healthz")["status"] == "ok"
    assert server.chat("Hello")["reply"]


def test_a_stream_is_given_back_however_its_request_ends(product, provider):
    server, body = product(max_streams=1), {"messages": history("brief", 2), "stream": True}
    server.client.post("/v1/chat/completions", json=body).close()
    assert server.call("POST", "/chat", {}).status_code == 400
    answer, provider.reply = provider.reply, failing(500)
    assert server.call("POST", "/chat", HELLO).status_code == 500
    assert server.call("POST", "/v1/chat/completions", body).status_code == 500
    provider.reply = answer
    assert server.chat("Hello")["reply"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_is_taken_up_to_its_limit_and_no_further(product, chunked):
    server = product()

    def post(size):
        stream = io.BytesIO(orjson.dumps(HELLO).ljust(size))
        no_length = {"wsgi.input_terminated": True, "HTTP_TRANSFER_ENCODING": "chunked"} if chunked else {}
        return server.call("POST", "/chat", input_stream=stream, environ_overrides=no_length)

    assert post(MOST_BODY_BYTES).status_code == 200
    assert code_of(post(MOST_BODY_BYTES + 1)) == code_of(post(MOST_BODY_BYTES + 99)) == (413, "body_too_large")


def test_too_many_messages_are_refused(product, provider):
    server, body = product(), orjson.dumps({"messages": [said("user", "")] * (MAX_MESSAGES + 1)})
    for path in ("/v1/chat/completions", "/v1/context", "/v1/summaries"):
        assert code_of(server.call("POST", path, data=body)) == (413, "too_many_messages")
    assert not provider.calls


def test_nesting_is_taken_to_200_levels_and_never_breaks_the_server(on_each_store):
    server = on_each_store()
    start = '{"messages": [{"role": "system", "content": "Card"}, {"role": "user", "content": "Hi"'
    for path, template in (
        ("/v1/chat/completions", start + ', "extra": DEEP}]}'),
        ("/v1/chat/completions", start + '}], "tools": DEEP}'),
        ("/chat", '{"dialog_id": "deep", "message": "Hi", "params": {"extra": DEEP}}'),
    ):
        statuses = [
            server.call("POST", path, data=template.replace("DEEP", '{"a":' * depth + "1" + "}" * depth)).status_code
            for depth in (200, *range(250, 257), 1000, 100_000)
        ]
        assert (statuses[0], statuses[-2:]) == (200, [400, 400])
        assert set(statuses) == {200, 400}


@pytest.mark.slow
def test_a_chat_of_20000_messages_is_folded_and_goes_on(on_each_store, provider):
    server = on_each_store(budget_tokens=16_000)
    messages = [said(("user", "assistant")[n % 2], f"Line {n}.") for n in range(20_001)]
    messages, named = [said("system", "Count."), *messages], {"X-Storysofar-Dialog": "long"}
    have_heard(server, "long", messages[:-1])
    server.ok("POST", "/v1/context", {"messages": messages}, named)
    assert server.settle() == []
    response = server.proxy([*messages, said("assistant", "Go on."), said("user", "The end.")], named)
    assert int(response.headers["X-Storysofar-Folded"]) > 19_000
    assert provider.chat_calls[-1]["messages"][-1] == said("user", "The end.")

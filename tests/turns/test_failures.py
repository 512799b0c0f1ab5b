"""A request never fares worse than it would have done without us, and each call that may be billed is entered."""

import json

import pytest

from storysofar.demo.provider import StandInError
from tests.product import prose, said, text_in
from tests.providers.scripted import answer, events, piece
from tests.servers import free_port

HELLO = [said("system", "Be brief."), said("user", "Hello.")]
DONE = b"data: [DONE]\n\n"
HALF = {"choices": [{"message": said("assistant", "The first half of"), "finish_reason": "error"}]}
FAILURES = {
    "an error body": (lambda request: request.send(200, {"error": {"code": 502, "message": "Upstream is down"}}), 1),
    "a web page": (lambda request: request.send(200, b"<!doctype html>Hi", {"Content-Type": "text/html"}), 0),
    "blank lines": (lambda request: request.send(200, b"\n\n\n"), 1),
    "half a reply": (lambda request: request.send(200, HALF), 1),
    "keep-alives": (lambda request: request.stream(b": keep-alive\n\n"), 1),
    "keep-alives and an end": (lambda request: request.stream(b": keep-alive\n\n", DONE), 1),
    "half a stream": (lambda request: request.stream(events(piece("The first half of", "error")), DONE), 1),
    "a broken stream": (lambda request: request.stream(events(piece("The first half of")), whole=False), 1),
    "a dropped line": (lambda request: setattr(request, "close_connection", True), 1),
}


def entries(app):
    with app.service.database.read() as connection:
        return connection.exec_driver_sql("select miss from storysofar_calls where estimated").scalars().all()


@pytest.mark.parametrize(("script", "billed"), FAILURES.values(), ids=FAILURES)
def test_a_failure_inside_a_200_is_shown_and_entered_but_neither_stored_nor_cached(product, server, script, billed):
    app, server.script = product(api_base=server.url), script
    for _ in range(2):
        response = app.call("POST", "/v1/chat/completions", {"messages": HELLO, "temperature": 0})
        if response.status_code == 200:
            assert b'data: {"error":{"message":' in response.data.partition(DONE)[0]
        else:
            assert response.status_code == 502 and response.json["error"]["message"]
    assert app.call("POST", "/chat", {"dialog_id": "d", "message": "Hello."}).status_code == 502
    assert app.call("GET", "/dialog/d/export").status_code == 404
    assert (len(server.seen), len(entries(app))) == (3, 3 * billed) and all(entries(app))


def test_an_empty_balance_inside_a_200_gets_its_own_status_and_costs_nothing(product, server):
    server.script = lambda request: request.send(200, {"error": {"code": 402, "message": "Insufficient credits"}})
    app = product(api_base=server.url)
    assert (app.call("POST", "/v1/chat/completions", {"messages": HELLO}).status_code, entries(app)) == (402, [])


@pytest.mark.parametrize(
    "body", [events(piece("Hi", "stop")) + DONE, b'{"choices": [{"index": 0, "finish_reason": "content_filter"}]}']
)
def test_a_stream_that_is_labelled_as_json_or_a_filtered_reply_is_no_failure(product, server, body):
    server.script = lambda request: request.send(200, body)
    assert product(api_base=server.url).proxy(HELLO).data == body


def test_a_provider_that_was_never_reached_is_not_entered(product):
    app = product(api_base=f"http://127.0.0.1:{free_port()}")
    assert app.call("POST", "/v1/chat/completions", {"messages": HELLO}).status_code == 502
    assert not entries(app)


def folded_chat(app, provider):
    history = HELLO[:1]
    provider.reply = lambda body: prose(f"Reply {len(provider.chat_calls)}")
    while not provider.summary_calls:
        history.append(said("user", prose(f"Turn {len(history)}")))
        history.append(app.proxy(history).json["choices"][0]["message"])
        app.settle()
    provider.calls.clear()
    return [*history, said("user", "Go on.")]


def test_a_prompt_that_we_changed_goes_as_it_came_once_it_is_refused(product, provider):
    history = folded_chat(app := product(budget_tokens=800), provider)
    body = {"model": "deepseek-flash", "messages": history, "stream": True}

    def ask(status):
        def picky(body):
            if "<story_so_far>" in text_in(body):
                raise StandInError(status, "No.")
            return "Yes."

        provider.reply = picky
        provider.calls.clear()
        return app.call("POST", "/v1/chat/completions", body)

    for status in (401, 429, 503):
        assert (ask(status).status_code, len(provider.calls)) == (status, 1)
    for status in (400, 413, 422, 500):
        response = ask(status)
        assert (provider.calls[-1].body, response.headers["X-Storysofar-Folded"]) == (body, "0")
    with app.service.database.read() as connection:
        query = "select hit + miss - direct_tokens from storysofar_calls order by id desc limit 1"
        assert connection.exec_driver_sql(query).scalar() == 0  # it saved nothing
    assert "Yes." in json.dumps(app.dialog("GET", response.headers["X-Storysofar-Dialog"], "/export"))


def test_a_request_that_we_left_alone_is_refused_only_once_and_in_the_providers_words(product, server):
    error = {"error": {"message": "No.", "param": "top_k"}}
    server.script = lambda request: request.send(400, error, {"Retry-After": "3", "Openai-Organization": "ours"})
    response = product(api_base=server.url).call("POST", "/v1/chat/completions", {"messages": HELLO})
    assert (response.status_code, response.json, len(server.seen)) == (400, error, 1)
    assert (response.headers["Retry-After"], "Openai-Organization" in response.headers) == ("3", False)


@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
@pytest.mark.parametrize("fold", ["on", "off"])
def test_half_an_emoji_blocks_no_chat(product, provider, path, fold):
    history = [said("user", "Show \\ud83d 😀"), said("assistant", "Good morning \ud83d"), said("user", "\ude00 Go on.")]
    body = json.dumps({"max_tokens": 9, "user": "\ud83d", "input" if path == "responses" else "messages": history})
    provider.reply = lambda body: "And good night \ud83d"
    response = product().call("POST", f"/v1/{path}", headers={"X-Storysofar-Fold": fold}, data=body)
    assert response.status_code == 200 and "And good night" in response.text
    assert text_in(provider.chat_calls[0]).startswith("Show \\ud83d 😀\nGood morning")


@pytest.mark.parametrize("stream", [False, True])
def test_a_cached_reply_has_every_field_that_it_came_with(product, server, stream):
    whole = answer(citations=["a"], id="gen-1", object="chat.completion")
    whole["choices"][0]["message"]["extra_content"] = {"google": {"thought_signature": "s"}}
    server.script, app = lambda request: request.send(200, whole), product(api_base=server.url)
    app.proxy(HELLO, temperature=0)
    cached = app.proxy(HELLO, temperature=0, stream=stream)
    assert len(server.seen) == 1
    if stream:
        assert all(kept in cached.text for kept in ('"citations":["a"]', '"thought_signature":"s"', '"gen-1"'))
    else:
        assert cached.json | {"usage": None} == whole | {"usage": None}

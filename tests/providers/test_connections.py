"""Refusals, broken answers, hang-ups, proxies and TLS."""

import gzip
import http.client
import json
import os
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import requests
import trustme

from storysofar.config.settings import ProviderSetting, Settings
from storysofar.providers.provider import Provider
from tests.product import said
from tests.providers.scripted import answer, events, http_proxy, piece, scripted
from tests.servers import free_port, wait_until

HELLO = [said("system", "Be brief."), said("user", "Hello")]
MOVED = "The provider redirects to another address (HTTP 301). Check the base URL, and its https://."


def ask(app, **fields):
    return app.call("POST", "/v1/chat/completions", {"messages": HELLO, **fields})


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith(("_proxy", "_ca_bundle"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def tls_server(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    with scripted(context) as running:
        yield running


@pytest.mark.parametrize("status", [400, 401, 402, 422, 429, 500, 503])
def test_a_refusal_keeps_its_status_and_message_on_every_interface(product, server, status):
    refusal = {"error": {"message": "Not now.", "type": "their_type", "code": "their_code"}}
    server.script = lambda request: request.send(status, refusal, {"Retry-After": "7"})
    app = product(api_base=server.url)
    for response in (ask(app), ask(app, stream=True)):
        assert (response.status, response.json) == (f"{status} Not now.", refusal)
        assert response.headers["Retry-After"] == "7"
    response = app.call("POST", "/chat", {"dialog_id": "a", "message": "Hello"})
    assert (response.status_code, response.json["error"]["message"]) == (status, "Not now.")


@pytest.mark.parametrize(
    ("status", "body", "shown", "message"),
    [
        (502, b"<h1>Bad Gateway</h1>", 502, "<h1>Bad Gateway</h1>"),
        (404, {"error": "model not found"}, 404, "model not found"),
        (400, {"error": "Bad Request", "message": "top_k is too high"}, 400, "top_k is too high"),
        (400, {"message": "余额不足\r\n"}, 400, "余额不足\r\n"),
        (400, [{"error": {"message": "In a list."}}], 400, "In a list."),
        (503, b"", 503, "HTTP 503"),
        (301, b"<h1>Moved</h1>", 502, MOVED),
        (401, {"error": {"message": "Bad key sk-stand-in-provider-key."}}, 401, "Bad key [key]."),
    ],
)
def test_a_refusal_of_any_shape_becomes_one_that_a_client_can_show(product, server, status, body, shown, message):
    server.script = lambda request: request.send(status, body)
    response = ask(product(api_base=server.url))
    assert (response.status_code, response.json["error"]["message"]) == (shown, message)


@pytest.mark.parametrize(
    ("path", "history", "null"), [("/v1/messages", "messages", "content"), ("/v1/responses", "input", "output")]
)
@pytest.mark.parametrize("error", [{"error": {"code": 402, "message": "Pay."}}, {"code": 402, "message": "Pay."}])
def test_an_error_in_a_200_stays_one_beside_a_null_reply(product, server, path, history, null, error):
    server.script = lambda request: request.send(200, error | {null: None})
    response = product(api_base=server.url).call("POST", path, {"model": "m", history: HELLO[1:]})
    assert (response.status_code, response.json["error"]["message"]) == (402, "Pay.")


def test_a_provider_that_is_not_running_is_named(product):
    with scripted() as stopped:
        pass
    response = ask(product(api_base=stopped.url))
    assert (response.status_code, response.json["error"]["code"]) == (502, "provider_unreachable")
    assert "127.0.0.1" in response.json["error"]["message"]


def test_a_whole_answer_or_error_that_is_labelled_a_stream_is_read_for_what_it_is(product, server):
    app, label = product(api_base=server.url), {"Content-Type": "text/event-stream"}
    server.script = lambda request: request.send(200, answer(), label)
    assert ask(app).json == answer()
    server.script = lambda request: request.send(200, {"error": {"message": "No credit.", "code": 402}}, label)
    refused = ask(app, stream=True)
    assert (refused.status_code, refused.json["error"]["message"]) == (402, "No credit.")


def test_a_stream_that_is_silent_after_its_headers_holds_up_no_other_chat(product, server):
    app, has_begun, may_speak = product(api_base=server.url), threading.Event(), threading.Event()

    def script(request):
        if request.body.get("stream"):
            request.stream(whole=False)
            has_begun.set()
            may_speak.wait()
        else:
            request.send(200, answer())

    server.script = script
    with ThreadPoolExecutor() as pool:
        pool.submit(ask, app, stream=True)
        try:
            has_begun.wait(10)
            for _ in range(5):  # The first may be answered before the stream's thread starts to wait.
                assert pool.submit(ask, app).result(timeout=10).json == answer()
        finally:
            may_speak.set()


def test_an_answer_with_status_201_is_an_answer(product, server):
    server.script = lambda request: request.send(201, answer())
    assert ask(product(api_base=server.url)).json == answer()


def test_a_login_in_the_base_url_is_sent_to_a_provider_with_no_key(product, server):
    server.script = lambda request: request.send(200, answer(request.headers["Authorization"]))
    home = {"kind": "compatible", "base": server.url.replace("//", "//Aladdin:open%20sesame@")}
    response = product(providers={"home": home}).call("POST", "/p/home/v1/chat/completions", {"messages": HELLO})
    assert response.json == answer("Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ==")  # the example in RFC 7617


@pytest.mark.parametrize(("host", "is_at_home"), [("ollama", True), ("nas.home.arpa", True), ("example.com", False)])
def test_a_neighbours_name_is_on_the_users_own_network(tmp_path, host, is_at_home):
    provider = Provider("home", ProviderSetting(kind="compatible", base=f"http://{host}"), Settings(home=tmp_path))
    assert provider.may_run_at_home("qwen3:8b") == is_at_home


def test_a_compressed_answer_is_unpacked(product, server):
    packed = gzip.compress(json.dumps(answer()).encode())
    server.script = lambda request: request.send(200, packed, {"Content-Encoding": "gzip"})
    assert ask(product(api_base=server.url)).json == answer()


@pytest.mark.parametrize("model", ["deepseek-flash", "other"])
def test_a_stream_that_breaks_ends_with_an_error_event_and_its_words_are_kept(product, server, model):
    server.script = lambda request: request.stream(events(piece("Once upon")), whole=False)
    app = product(api_base=server.url)
    response = ask(app, stream=True, model=model)
    first, last = (json.loads(line[6:]) for line in response.text.splitlines() if line)
    assert (first, last["error"]["code"]) == (piece("Once upon"), "provider_unreachable")
    stored = app.dialog("GET", response.headers["X-Storysofar-Dialog"], "/export")
    assert stored["messages"][-1] == said("assistant", "Once upon")


def test_a_body_that_breaks_is_an_error(product, server):
    def cut_short(request):
        request.send(200, b'{"choices"', {"Content-Length": 100})
        request.close_connection = True

    server.script = cut_short
    assert ask(product(api_base=server.url)).status_code == 502


def test_keep_alives_do_not_outlast_the_deadline(product, provider):
    provider.delay = 600
    assert ask(product(chat_seconds=1)).status_code == 504
    wait_until(lambda: provider.hung_up == 1)


@pytest.mark.parametrize("web_server", ["gunicorn", "waitress"])
@pytest.mark.slow
def test_a_client_that_hangs_up_ends_the_provider_call(product, launch, provider, web_server):
    product()  # Makes the store.
    port = free_port()
    launch("web", "--port", port, "--server", web_server)
    wait_until(lambda: requests.get(f"http://127.0.0.1:{port}/healthz").ok, ignoring=[requests.ConnectionError])
    cases = [
        ("/v1/chat/completions", {"messages": HELLO}, "delay"),
        ("/v1/chat/completions", {"messages": HELLO, "stream": True}, "delay"),
        ("/v1/chat/completions", {"messages": HELLO, "stream": True}, "chunk_pause"),
        ("/chat", {"dialog_id": "a", "message": "Hello"}, "delay"),
    ]
    for count, (path, body, pause) in enumerate(cases, start=1):
        provider.delay = provider.chunk_pause = 0
        setattr(provider, pause, 600)
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
            client.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            wait_until(lambda count=count: len(provider.chat_calls) == count)
            if pause == "chunk_pause":
                # The first event arrives while the provider still holds back the rest.
                with client.getresponse() as response:
                    assert response.readline().startswith(b"data: ")
        wait_until(lambda count=count: provider.hung_up == count)


def test_https_is_verified(product, tls_server, monkeypatch):
    assert ask(product(api_base=tls_server.url)).json == answer()
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    assert "REQUESTS_CA_BUNDLE" in ask(product(api_base=tls_server.url)).json["error"]["message"]
    assert len(tls_server.seen) == 1


def test_the_deadline_ends_a_silent_stream_over_https(product, tls_server):
    tls_server.script = lambda request: (request.stream(events(piece("Once")), whole=False), request.rfile.read(1))
    text = ask(product(api_base=tls_server.url, chat_seconds=1), stream=True).text
    assert "Once" in text and "provider_timeout" in text


@pytest.mark.parametrize(("scheme", "method"), [("http", "POST"), ("https", "CONNECT")])
def test_a_proxy_from_the_environment_is_used_unless_the_host_is_exempt(
    product, server, tls_server, monkeypatch, scheme, method
):
    base = (server if scheme == "http" else tls_server).url
    with http_proxy() as proxy:
        monkeypatch.setenv(f"{scheme.upper()}_PROXY", proxy.url.replace("//", "//me:word@"))
        assert ask(product(api_base=base)).json == answer()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert ask(product(api_base=base)).json == answer()
    assert proxy.seen == [(method, "Basic bWU6d29yZA==")]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_cannot_be_used_is_named_as_the_cause(product, server, monkeypatch, scheme):
    with http_proxy() as stopped:
        monkeypatch.setenv("ALL_PROXY", stopped.url.replace("http", scheme))
    assert "ALL_PROXY" in ask(product(api_base=server.url)).json["error"]["message"]

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from storysofar.chores.sweep import do_chores
from storysofar.money import spending as spending
from storysofar.money.spending import raise_alerts
from storysofar.store import ledger
from tests.product import prose, said
from tests.talk import PRICES, Talk, key_for, spent

HELLO = {"dialog_id": "test", "message": prose("hello")}


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.alerts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.alerts, server.status, server.url = [], 204, f"http://127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def next_day(monkeypatch):
    def move():
        for module in (ledger, spending):
            monkeypatch.setattr(module, "today", lambda: day_of(time.time() + ledger.DAY))
        monkeypatch.setattr(ledger, "day_of", lambda at: day_of(at + ledger.DAY))

    day_of = ledger.day_of
    return move


def test_an_alert_is_logged_and_posted_once_a_day_by_all_workers_together(product, webhook, caplog, next_day):
    first, second = (product(**PRICES, daily_alert=0.01, alert_webhook=webhook.url) for _ in range(2))
    do_chores(first.service.chats)
    assert not webhook.alerts
    first.chat(prose("hello"))
    for app in (first, second, first):
        do_chores(app.service.chats)
    [alert] = webhook.alerts
    assert (alert["key"], alert["spent"], alert["currency"]) == (None, spent(first).cost, "USD")
    assert caplog.messages.count(alert["text"]) == 1
    next_day()
    first.chat(prose("again"))
    do_chores(second.service.chats)
    assert [each["day"] > alert["day"] for each in webhook.alerts] == [False, True]


def test_a_keys_alert_names_only_the_key_that_passed_it(product, webhook):
    app = product(**PRICES, access_key="owner-key", key_daily_alert=0.01, alert_webhook=webhook.url)
    key_for(app, "bob")
    app.ok("POST", "/chat", HELLO, key_for(app, "ann"))
    raise_alerts(app.service.chats)
    assert [alert["key"] for alert in webhook.alerts] == ["ann"]


@pytest.mark.parametrize(("wait", "tries"), [(300, 1), (-1, 2)], ids=["not yet", "after the wait"])
def test_a_failed_webhook_is_tried_again_and_its_url_is_never_logged(
    product, webhook, caplog, monkeypatch, wait, tries
):
    monkeypatch.setattr(spending, "RETRY_SECONDS", wait)
    app = product(**PRICES, daily_alert=0.01, alert_webhook=webhook.url)
    app.chat(prose("hello"))
    for webhook.status in (500, 204, 204):
        do_chores(app.service.chats)
    assert len(webhook.alerts) == tries
    assert caplog.text.count("past the alert") == 1
    assert "HTTP 500" in caplog.text
    assert "secret-path" not in caplog.text


def test_a_spent_cap_refuses_calls_in_every_process_until_the_next_day(product, provider, next_day):
    first, second = (product(**PRICES, daily_cap=0.01) for _ in range(2))
    first.ok("POST", "/chat", HELLO)
    for path, body in (("/chat", HELLO), ("/v1/chat/completions", {"messages": [said("user", "Hi")], "stream": True})):
        refused = second.call("POST", path, body)
        assert (refused.status_code, refused.json["error"]["code"]) == (402, "daily_cap")
    assert len(provider.chat_calls) == 1
    next_day()
    assert second.ok("POST", "/api/chat", {"user_id": "test", "message": "Hi"})["data"]["meta"]["history_length"] == 4


def test_one_keys_cap_does_not_stop_another(product):
    app = product(**PRICES, access_key="owner-key", key_daily_cap=0.01)
    ann, bob = key_for(app, "ann"), key_for(app, "bob")
    assert [app.call("POST", "/chat", HELLO, key).status_code for key in (ann, ann, bob)] == [200, 402, 200]


def test_a_spent_cap_holds_back_folds_too(product, provider):
    talk = Talk(product(**PRICES)).turn(6)
    capped = product(**PRICES, daily_cap=0.01)
    job = capped.dialog("POST", talk.id, "/summary", {})
    assert "daily cap" in capped.settle()[0]
    assert not provider.summary_calls
    assert capped.ok("GET", f"/jobs/{job['id']}")["status"] == "queued"


@pytest.mark.parametrize("cap", ["daily_cap", "key_daily_cap"])
def test_a_hosted_model_with_no_price_is_held_by_the_cap_but_spends_nothing_and_stops_no_other(product, provider, cap):
    app = product(providers={"x": {"kind": "dashscope", "base": provider.url, "key": provider.key}}, **{cap: 0.0001})
    body = HELLO | {"provider": "x", "params": {"model": "unheard-of"}}
    assert app.ok("POST", "/chat", body)["cost"] is None
    refused = app.call("POST", "/chat", body)
    assert (refused.status_code, "no known price" in refused.text) == (402, True)
    assert (spent(app).cost, spent(app).unpriced) == (None, 1)
    assert app.chat("Hello", "another")["cost"] > 0


@pytest.mark.parametrize(
    ("account", "status"), [({}, 200), ({"key": "sk-relay"}, 402), ({"headers": {"X-Key": "sk-relay"}}, 402)]
)
def test_an_unpriced_model_on_this_machine_is_held_by_the_cap_only_if_it_takes_a_key(product, server, account, status):
    app = product(providers={"x": {"kind": "compatible", "base": server.url, **account}}, daily_cap=0.0001)
    body = HELLO | {"provider": "x", "params": {"model": "my-llama"}}
    assert [app.call("POST", "/chat", body).status_code for _ in range(2)] == [200, status]


def test_a_login_in_the_base_url_counts_as_a_key_for_the_cap(product, server):
    relay = {"kind": "compatible", "base": server.url.replace("//", "//me:word@")}
    app = product(providers={"x": relay}, daily_cap=0.0001)
    body = HELLO | {"provider": "x", "params": {"model": "my-llama"}}
    assert [app.call("POST", "/chat", body).status_code for _ in range(2)] == [200, 402]


def test_a_model_that_the_user_has_priced_at_nothing_never_meets_the_cap(product):
    app = product(model="mine", prices={"mine": {"hit": 0, "miss": 0, "output": 0}}, daily_cap=0.0001)
    assert [app.chat(prose("hello"))["cost"] for _ in range(2)] == [0, 0]

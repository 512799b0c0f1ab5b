import io
import json
import logging

import pytest

from storysofar.access.keys import add_key
from storysofar.config.logs import JsonFormatter
from storysofar.demo.provider import StandInError
from tests.product import text_in
from tests.steps import bearer, have_heard, history, let_pass

pytestmark = pytest.mark.usefixtures("no_waiting")


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO)
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(JsonFormatter())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)


def test_logs_carry_the_request_id_and_no_key_or_text_whatever_fails(on_each_store, provider, log):
    server = on_each_store(access_key="SECRET-owner")
    key = add_key(server.service.database, "shop")

    def chat(key, label):
        headers = bearer(key) | {"X-Request-Id": label, "X-Storysofar-Dialog": label}
        response = server.call("POST", "/v1/chat/completions", {"messages": history(f"SECRET {label}", 6)}, headers)
        assert response.headers["X-Request-Id"] == label

    def quote(body):
        raise StandInError(500, f"{provider.key} {text_in(body)}")

    have_heard(server, "served", history("SECRET served", 6)[:-1], "shop")
    chat(key, "served")
    chat("SECRET-guess", "refused")
    for provider.summarise in (quote, text_in):
        let_pass(server, 60)
        assert "SECRET" not in server.settle()[0]
    answer, provider.reply = provider.reply, quote
    chat(key, "failed")
    provider.reply = answer
    with server.service.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE storysofar_messages RENAME TO away")
    chat(key, "unrecorded")
    with server.service.database.write() as connection:
        connection.exec_driver_sql("ALTER TABLE away RENAME TO storysofar_messages")

    lines = [json.loads(line) for line in log.getvalue().splitlines()]
    assert {"served", "unrecorded"} <= {line["request_id"] for line in lines}
    assert not [secret for secret in ("SECRET", key, provider.key) if secret in log.getvalue()]


def test_a_request_id_that_could_forge_a_line_is_replaced(product):
    given = '", "level": "critical'
    assert product().call("GET", "/healthz", headers={"X-Request-Id": given}).headers["X-Request-Id"].isalnum()

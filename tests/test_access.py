import re

import pytest
from click.testing import CliRunner

from storysofar.access.keys import add_key, revoke_key
from storysofar.cli import main
from storysofar.store import models
from tests.steps import bearer, history, make_due, play, rows

pytestmark = pytest.mark.usefixtures("no_waiting")

SUMMARY = "/dialog/test/summary"


def status(server, key):
    return server.call("GET", SUMMARY, headers=bearer(key) if key else {}).status_code


def test_keys_are_added_listed_replaced_and_revoked_from_the_command_line(on_each_store, database_url):
    server = on_each_store()
    server.chat("Before any key.")

    def key(*arguments):
        return CliRunner(env={"DATABASE_URL": database_url}).invoke(main, ["key", *arguments])

    added = key("add", "shop")
    first = added.stdout.strip()
    assert "key add owner" in added.stderr
    assert [status(server, each) for each in (first, None, "guess")] == [200, 401, 401]
    assert first not in str(rows(server, models.keys)) + key("list").output
    assert "--replace" in key("add", "shop").stderr

    second = key("add", "shop", "--replace").stdout.strip()
    assert [status(server, each) for each in (first, second)] == [401, 200]
    assert key("revoke", "shop").exit_code == 0
    assert [status(server, each) for each in (second, None)] == [401, 401]
    assert re.search(r"shop +\S+ +revoked \S+\n", key("list").stdout)
    assert [key(*bad).exit_code for bad in (("revoke", "nobody"), ("add", "two words"), ("add", ""))] == [1, 1, 1]

    owner = bearer(key("add", "owner").stdout.strip())
    server.ok("POST", "/chat", {"dialog_id": "test", "message": "And after."}, owner)
    assert "Before any key." in server.sent


def test_a_key_can_be_added_before_the_first_start(tmp_path):
    result = CliRunner(env={"STORYSOFAR_HOME": str(tmp_path / "new")}).invoke(main, ["key", "add", "shop"])
    assert result.stdout.startswith("ssf-")


def test_the_key_command_asks_for_a_migration_on_an_empty_database(database_url):
    result = CliRunner(env={"DATABASE_URL": database_url}).invoke(main, ["key", "list"])
    assert result.exit_code == 1 and "storysofar migrate" in result.stderr


def test_once_the_owner_has_had_a_key_a_start_without_it_opens_nothing(on_each_store):
    on_each_store(access_key="mine")
    server = on_each_store()
    assert [status(server, each) for each in (None, "mine")] == [401, 401]
    assert server.call("GET", "/healthz").status_code == 200


def test_every_documented_endpoint_but_the_health_check_needs_the_key(product):
    server = product(access_key="mine")
    served = {
        path
        for path, methods in server.ok("GET", "/openapi.json")["paths"].items()
        for method in methods
        if server.call(method, re.sub(r"{\w+}", "x", path), {}, bearer("wrong")).status_code != 401
    }
    assert served == {"/healthz"}


def test_with_the_store_down_known_keys_still_chat_and_no_other_gets_in(product, cable):
    server = product(database_url=cable.url, access_key="mine")
    known, unseen, revoked = (add_key(server.service.database, name) for name in ("known", "unseen", "revoked"))
    assert status(server, known) == status(server, revoked) == 200
    revoke_key(server.service.database, "revoked")
    server.app.extensions["gate"].refresh()
    cable.state = "cut"

    def chat(key):
        return server.call("POST", "/v1/chat/completions", {"messages": history("a", 2)}, bearer(key)).status_code

    assert [chat(key) for key in ("mine", known, unseen, revoked, "guess")] == [200, 200, 503, 503, 503]


@pytest.mark.parametrize("told", [True, False])
def test_with_the_store_down_a_process_does_not_take_keys_to_be_off(product, cable, told):
    server = product(database_url=cable.url)
    if told:
        assert status(server, None) == 200
    add_key(server.service.database, "shop")
    if told:
        server.app.extensions["gate"].refresh()
    cable.state = "cut"
    response = server.call("POST", "/v1/chat/completions", {"messages": history("a", 2)})
    assert response.status_code == (401 if told else 503)


def test_no_endpoint_shows_or_changes_another_tenants_dialog(on_each_store):
    server = on_each_store(access_key="mine")
    make_due(server, "private")
    server.settle()
    names = {
        "recap_id": server.dialog("GET", "private", "/recaps")["recaps"][0]["id"],
        "pin_id": server.dialog("POST", "private", "/pins", {"text": "private-pin"})["id"],
        "message_id": server.dialog("GET", "private", "/messages")["messages"][0]["id"],
        "fact_id": "0" * 12,
        "provider": "default",
        "user": "ann",
        "model": "any",
    }
    job, other = server.announced[0], bearer(add_key(server.service.database, "other"))
    tables = [table for table in models.metadata.sorted_tables if table is not models.notices]
    before = [rows(server, table) for table in tables]
    document = server.ok("GET", "/openapi.json")
    values = {"text": "Changed", "version": 1, "source": "private", "title": "Changed", "mode": "full", "rating": 1}
    values |= {"role": "user", "content": "Changed", "messages": [], "old": "private", "new": "Changed"}

    def body_for(operation):
        schema = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema")
        fields = schema and document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["properties"]
        return fields and {name: values[name] for name in fields if name in values}

    tried = 0
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if (own := path.startswith(("/dialog/", "/jobs/"))) or method == "get":
                query = "&".join(f"{p['name']}=1" for p in operation["parameters"] if p.get("required"))
                ids = [job] if path.startswith("/jobs/") else ["private"]
                answers = [
                    server.call(method, f"{path.format(id=id, **names)}?{query}", body_for(operation), other)
                    for id in (*ids, "absent")
                ]
                assert not re.search(r"private-(\d|pin)", answers[0].text), path
                if own:
                    tried += 1
                    assert answers[1].status_code in (200, 201, 404), (path, answers[1].text)
                    assert answers[0].status_code == answers[1].status_code or "same_dialog" in answers[0].text
                    # Some calls start a dialog of that id for their own tenant.
                    for id in ("private", "absent"):
                        server.call("DELETE", f"/dialog/{id}", headers=other)
    assert tried >= 16
    assert all(row in rows(server, table) for table, held in zip(tables, before, strict=True) for row in held)
    assert server.ok("GET", f"/jobs/{job}")["status"] == "done"


def test_the_same_words_from_another_tenant_are_another_chat(on_each_store, provider):
    server = on_each_store(access_key="mine")
    other, messages = bearer(add_key(server.service.database, "other")), history("same", 9)
    mine = play(server, messages, temperature=0)
    assert server.proxy(messages, temperature=0).headers["X-Storysofar-Folded"] != "0"
    assert server.proxy(messages, other, temperature=0).headers["X-Storysofar-Dialog"] != mine
    assert provider.chat_calls[-1]["messages"] == messages


def test_dialog_ids_and_idempotency_keys_are_each_tenants_own(on_each_store):
    server, once = on_each_store(access_key="mine"), {"Idempotency-Key": "1"}
    server.ok("POST", "/chat", {"dialog_id": "test", "message": "My secret."}, once)
    other = bearer(add_key(server.service.database, "other"))
    assert "Hello" in server.ok("POST", "/chat", {"dialog_id": "test", "message": "Hello"}, once | other)["reply"]
    assert "secret" not in server.sent

from urllib.parse import quote

import pytest

from storysofar.access import keys
from tests.product import said


@pytest.fixture
def server(product, database_url):
    return product(database_url=database_url)


def start(server, id, text="Hello", user=None):
    server.dialog("POST", id, "/messages", said("user", text, user=user))


def every(server, path, kind, name):
    """What all the pages list."""
    found, after = [], ""
    while after is not None:
        page = server.ok("GET", f"{path}&after={quote(after)}")
        found, after = found + [item[name] for item in page[kind]], page["next"]
    return found


def test_dialogs_are_paged_newest_first_by_user_and_by_their_words(server, monkeypatch):
    with monkeypatch.context() as patch:
        for number in range(7):
            patch.setattr("time.time", lambda number=number: 2e9 + number // 3)
            start(server, f"d{number}", user=f"user{number % 2}")
            start(server, f"d{number}", "A REFUND, 退款" if number > 1 else "Thanks")
    ids = every(server, "/dialogs?limit=2", "dialogs", "id")
    assert (ids[0], sorted(ids[1:4]), sorted(ids[4:])) == ("d6", ["d3", "d4", "d5"], ["d0", "d1", "d2"])
    assert every(server, "/dialogs?limit=1&user=user1&q=refund+退款", "dialogs", "id") == [
        id for id in ids if id in ("d3", "d5")
    ]
    assert every(server, "/users?limit=1", "users", "user") == ["user0", "user1"]
    (found,) = server.ok("GET", "/dialogs?id=d4&q=refund")["dialogs"]
    assert found.items() >= {"title": "Hello", "user": "user0", "messages": 2, "excerpt": "A REFUND, 退款"}.items()
    for query in ("after=nonsense", "after=7ff80000000000000000000000000000", "limit=0"):
        assert server.call("GET", f"/dialogs?{query}").status_code == 400


def test_an_end_user_is_reported_and_erased_alone(server):
    odd = "/张 三?/x"
    for id, user in (("a", odd), ("b", odd), ("c", "bob")):
        start(server, id, user=user)
        server.chat("Hello", id)
    assert {row["label"]: row["calls"] for row in server.ok("GET", "/report?by=user")["rows"]} == {odd: 2, "bob": 1}
    assert server.ok("GET", "/report?user=bob")["total"]["calls"] == 1
    assert server.call("POST", "/dialog/c/messages", said("user", "Hi", user=odd)).status_code == 409
    assert [server.ok("DELETE", f"/users/{quote(odd, safe='')}")["erased"] for _ in range(2)] == [2, 0]
    assert every(server, "/dialogs?", "dialogs", "id") == ["c"]
    assert {row["label"]: row["calls"] for row in server.ok("GET", "/report?by=user")["rows"]} == {"": 2, "bob": 1}


def test_another_key_neither_sees_nor_erases_a_user(product, monkeypatch):
    monkeypatch.setattr(keys, "FRESH_SECONDS", 0)
    server = product(access_key="the-owners-long-key")
    other = {"Authorization": f"Bearer {keys.add_key(server.service.database, 'other')}"}
    start(server, "a", user="bob")
    server.chat("Hello", "a")
    for path, kind in (("/dialogs?q=hello", "dialogs"), ("/users", "users"), ("/report?user=bob", "rows")):
        assert (len(server.ok("GET", path)[kind]), server.ok("GET", path, headers=other)[kind]) == (1, [])
    assert server.ok("DELETE", "/users/bob", headers=other) == {"erased": 0}


def test_options_and_pins_can_be_set_before_the_first_turn(server):
    assert server.call("PATCH", "/dialog/test", {"profile": "no such"}).status_code in (400, 404)
    assert server.ok("GET", "/dialogs")["dialogs"] == []
    server.dialog("POST", "test", "/pins", {"text": "She has the gold plan."})
    options = {"profile": "support", "budget_tokens": 900, "memory": "shop", "user": "ann"}
    server.dialog("PATCH", "test", json=options)
    server.chat("Hello")
    assert "She has the gold plan." in server.sent
    assert server.provider.chat_calls[-1]["messages"][0] == said("system", server.settings.system_prompt)
    assert server.ok("GET", "/dialogs")["dialogs"][0].items() >= (options | {"title": "Hello"}).items()


def test_an_unknown_address_lists_what_is_served(product):
    server = product()
    for method, path in (("POST", "/v2/chat"), ("GET", "/dialog/a/history")):
        response = server.call(method, path)
        assert response.status_code == 404
        assert "POST /chat, " in response.json["error"]["message"]
        assert "GET|POST /dialog/{id}/messages" in response.json["error"]["message"]
    assert [server.call("PUT", path).status_code for path in ("/chat", "/dialog/a/messages")] == [405, 405]


def test_every_id_that_the_first_release_took_still_comes_back_through_the_url(product):
    server = product()
    refused = {"cache", "carry", "diff", "doctor", "export", "feedback", "pins", "recaps", "rollback", "summary"}
    paths = [path for path in server.ok("GET", "/openapi.json")["paths"] if path.startswith("/dialog/")]
    words = {word for path in paths for word in path.split("/")[3:] if word.isalpha()} - refused - {"summaries"}
    start(server, "inbox")
    (message,) = server.dialog("GET", "inbox", "/messages")["messages"]
    for id in (f"inbox/{word}{end}" for word in words for end in ("", "/x", f"/{message['id']}")):
        server.chat("Hello", id)
        server.dialog("PATCH", id, json={"title": "Mine"})
        server.dialog("DELETE", id, "/cache")
        assert len(server.dialog("GET", id, "/summaries")["versions"]) == 1
        server.dialog("DELETE", id)
    assert every(server, "/dialogs?", "dialogs", "messages") == [1]

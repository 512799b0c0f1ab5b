import random

import pytest

from storysofar.chores import cataloguing
from storysofar.errors import Conflict
from storysofar.memory import history
from storysofar.memory.message import Message
from storysofar.memory.transcript import Transcript
from tests.product import prose, said


def listed(server, query=""):
    return server.dialog("GET", "test", f"/messages?{query}")["messages"]


def test_messages_are_added_paged_edited_and_removed(product, provider, database_url):
    server, other = product(database_url=database_url), product(database_url=database_url)
    added = [
        server.dialog("POST", "test", "/messages", said(role, f"Number {n}", name="Sam"))
        for n, role in enumerate(["user", "assistant"] * 3)
    ]
    ids = [message["id"] for message in added]
    assert provider.calls == [] and listed(other) == added
    assert server.dialog("GET", "test", "/messages?limit=2") == {"messages": added[:2], "next": ids[1]}
    assert listed(server, f"order=newest&after={ids[4]}&limit=3") == added[3:0:-1]
    edited = server.dialog("PATCH", "test", f"/messages/{ids[3]}", {"content": "Changed"})
    assert edited == added[3] | {"content": "Changed"}
    server.dialog("DELETE", "test", f"/messages/{ids[1]}")
    assert server.call("DELETE", f"/dialog/test/messages/{ids[1]}").status_code == 404
    page = other.dialog("GET", "test", f"/messages?after={ids[1]}&limit=4")
    assert page == {"messages": [added[2], edited, *added[4:]], "next": None}
    other.chat("Well?")
    assert "Changed" in other.sent and "Number 1" not in other.sent and "Number 3" not in other.sent


def test_a_proxied_chat_is_listed_but_not_changed(product):
    server = product()
    server.proxy([said("user", "Hi")], {"X-Storysofar-Dialog": "test"})
    path = f"/dialog/test/messages/{listed(server)[0]['id']}"
    changes = [
        ("DELETE", path),
        ("PATCH", path, {"content": "x"}),
        ("POST", "/dialog/test/messages", said("user", "x")),
    ]
    assert [server.call(*change).status_code for change in changes] == [409] * 3


@pytest.mark.parametrize("turn", [0, 2])
@pytest.mark.parametrize("change", [("DELETE", None), ("PATCH", {"content": "My card is [removed]."})])
def test_a_changed_message_leaves_the_prompt_recall_the_search_and_the_file(product, monkeypatch, turn, change):
    monkeypatch.setattr(cataloguing, "QUIET_SECONDS", 0)
    server = product(budget_tokens=1200, keep_tokens=150, first_fold_tokens=0)
    server.provider.reply = lambda body: prose(f"Reply{len(server.provider.calls)}")
    for number in range(20):
        server.chat("Zanzibar4111 is my card." if number == turn else prose(f"Turn{number}", 20))
        assert server.settle() == []
    server.chat("What is my card?")
    cataloguing.index_quiet_chats(server.service.database)
    assert server.ok("GET", "/dialogs?q=zanzibar")["dialogs"] and "Zanzibar" in server.sent
    server.dialog(change[0], "test", f"/messages/{listed(server)[2 * turn]['id']}", change[1])
    assert not any(b"anzibar" in file.read_bytes() for file in server.settings.home.glob("storysofar.db*"))
    assert server.ok("GET", "/dialogs?q=zanzibar")["dialogs"] == []
    before = len(server.provider.calls)
    assert server.settle() == []
    assert server.chat("What is my card?")["used_summary"]
    assert "Zanzibar" not in str(server.provider.calls[before:])


def test_no_change_parts_a_tool_call_from_its_results():
    chance, transcript = random.Random(3), Transcript()
    for step in range(400):
        calls = [{"id": f"c{step}.{n}", "function": {"name": "f"}} for n in range(chance.randint(1, 3))]
        answered = chance.choice([*history.open_calls(transcript), "stray"])
        new = [said("user", "Hi"), said("assistant", "", tool_calls=calls), said("tool", "1", tool_call_id=answered)]
        try:
            if transcript and chance.random() < 0.4:
                transcript = history.without(transcript, chance.randrange(len(transcript)))
            else:
                transcript = history.appended(transcript, [Message.of(chance.choice(new))])
        except Conflict:
            continue
        waiting = set()
        for fields in (message.fields for message in transcript.messages):
            if fields["role"] == "tool":
                waiting.remove(fields["tool_call_id"])
            else:
                assert not waiting
                waiting = {call["id"] for call in fields.get("tool_calls", ())}


def test_a_removed_message_is_no_longer_recalled_in_the_memorys_other_dialogs(product):
    server, whose = product(), {"user": "ann", "memory": "shop"}
    server.provider.reply = lambda body: "Noted."
    for text in ("Hello", "Leave parcels with my neighbour Ottoline."):
        server.chat(text, **whose)
    server.chat("Which neighbour takes my parcels?", "second", **whose)
    assert "Ottoline" in server.sent
    server.dialog("DELETE", "test", f"/messages/{listed(server)[2]['id']}")
    assert not any(b"ttolin" in file.read_bytes() for file in server.settings.home.glob("storysofar.db*"))
    server.chat("Which neighbour takes my parcels?", "second", **whose)
    assert "Ottoline" not in server.sent

"""Where the proxy cannot fold a chat, it stops paying and the pages say why."""

from itertools import groupby

import pytest

from tests.dashboard.visitor import Player, Visitor, at
from tests.product import prose, said
from tests.turns.test_story_and_head import Client

WHY = "old messages change on every turn"


def merged_replies(history):
    """Old inputs are dropped, and so the replies between two notes become one message, which keeps growing."""
    replies = [message for message in history if message["role"] == "assistant"]
    far, near = [said("user", prose("Far"))] * (len(replies) > 1), [said("user", prose("Near"))] * bool(replies)
    request = [said("user", "[Start]"), *replies[:-2], *far, *replies[-2:-1], *near, *replies[-1:], history[-1]]
    request += [said("user", prose("Rules")), said("assistant", "Here goes:")]
    runs = groupby(request, lambda message: message["role"])
    return [said(role, "\n\n".join(message["content"] for message in run)) for role, run in runs]


def with_ages(history):
    return [said(m["role"], f"[{len(history) - at} min ago] {m['content']}") for at, m in enumerate(history)]


@pytest.fixture
def app(product):
    return product(budget_tokens=800, keep_tokens=100, recall_tokens=0)


@pytest.mark.parametrize(("arrange", "paid"), [(merged_replies, 1), (with_ages, 0)])
def test_a_chat_that_cannot_fold_pays_for_one_recap_at_most_and_its_pages_say_why(app, provider, arrange, paid):
    client, visitor = Client(app, arrange), Visitor(app)
    client.turn(18)
    assert len(provider.summary_calls) == paid
    for page in (visitor.read("/"), visitor.read(at("", client.id))):
        assert WHY in page and 'href="/extension"' in page
    app.dialog("DELETE", client.id)
    assert WHY not in visitor.read("/")


def test_an_edit_that_spoils_a_new_recap_delays_the_next_by_one_turn_and_raises_no_notice(app, provider):
    client = Client(app)
    while not provider.summary_calls:
        client.turn()
    client.history[2] = said("user", prose("Edited"))
    client.turn()
    assert len(provider.summary_calls) == 1 and WHY not in Visitor(app).read("/")
    client.turn(2)
    assert client.folded


@pytest.mark.parametrize("prefill", [[], [said("assistant", "Here goes:")]])
def test_a_chat_in_one_message_is_named_on_the_front_page_until_that_is_dismissed(app, prefill):
    visitor = Visitor(app)
    app.proxy([said("user", prose("A short question"))])
    assert "as one message" not in visitor.read("/")
    app.proxy([said("user", prose("The whole chat", 1000)), *prefill])
    assert "as one message" in visitor.read("/")
    assert "as one message" not in visitor.post("/dismiss", notice="one_message").text


def test_a_chat_of_one_turn_leaves_the_library_once_it_is_swiped_away_or_left(app, monkeypatch):
    swiped, new, chat = Player(app).say("First"), Player(app).say("First"), Player(app).say("Other", "Second")

    def listed(query=""):
        library = Visitor(app).read(f"/chats{query}")
        return [id for id in (swiped, new, chat) if id in library]

    assert listed() == [new, chat]
    monkeypatch.setattr("storysofar.store.library.NEW_CHAT_SECONDS", 0)
    assert (listed(), listed("?all=1")) == ([chat], [swiped, new, chat])

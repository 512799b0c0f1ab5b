"""The line between a chat's head and its story, as the reader shows and moves it."""

import re

import pytest

from storysofar.chores.cataloguing import index_quiet_chats
from tests.dashboard.visitor import Player, Visitor, at, recaps_of
from tests.product import prose, said


@pytest.fixture
def player(product):
    """A folded chat with 3 messages of head, a greeting, and a correction in its first recap."""
    player = Player(app := product(budget_tokens=800, keep_tokens=100, recall_tokens=0))
    while not hasattr(player, "id") or len(recaps_of(app, player.id)) < 2:
        player.say(f"Turn{len(player.messages)}")
        app.settle()
    app.dialog("PUT", player.id, f"/recaps/{recaps_of(app, player.id)[0]['id']}", {"text": "The lamp is green."})
    return player


@pytest.mark.parametrize("position", [1, 4, 5])
def test_moving_the_start_up_or_past_the_opening_keeps_every_recap_and_correction(player, provider, position):
    app, calls = player.app, len(provider.summary_calls)
    texts = [recap["text"] for recap in recaps_of(app, player.id)]
    assert "now starts there" in Visitor(app).post(at("start", player.id), position=position).text
    assert app.settle() == [] and len(provider.summary_calls) == calls
    player.say("Next")
    assert all(text in app.sent for text in texts)
    assert "no longer used" not in Visitor(app).read(at("", player.id))


def test_a_move_that_would_drop_a_recap_shows_it_and_asks_first(player):
    app, visitor = player.app, Visitor(player.app)
    before = recaps_of(app, player.id)
    question = visitor.post(at("start", player.id), position=6).text
    assert "The lamp is green." in question and before[1]["text"] not in question
    assert recaps_of(app, player.id) == before
    assert "no longer used" in visitor.post(at("start", player.id), position=6, sure=1).text + visitor.read(
        at("", player.id)
    )
    assert [recap["text"] for recap in recaps_of(app, player.id)] == [recap["text"] for recap in before[1:]]


@pytest.mark.parametrize("budget", [800, 16_000])
def test_in_a_chat_first_seen_mid_way_every_turn_is_counted_and_searched(product, budget, monkeypatch):
    monkeypatch.setattr("storysofar.chores.cataloguing.QUIET_SECONDS", 0)
    player = Player(app := product(budget_tokens=budget))
    for turn in range(1, 16):
        player.messages += [said("user", prose(f"Ask{turn}x")), said("assistant", prose(f"Answer{turn}x"))]
    id, visitor = player.say("Ask16x", "Ask17x", "Ask18x"), Visitor(app)
    for turn in (2, 12, 17):
        path, _, anchor = visitor.get(f"{at('read', id)}?turn={turn}").location.partition("#")
        assert f"Ask{turn}x" in re.search(rf'(?s)<li id="{anchor}".*?</li>', visitor.read(path))[0]
    for _ in ("before the index has it", "and after"):
        assert "Found: 1<" in visitor.read(f"{at('read', id)}?q=Answer2x")
        assert [found["id"] for found in app.ok("GET", "/dialogs?q=Answer2x")["dialogs"]] == [id]
        assert app.ok("GET", "/dialogs?q=surveyor")["dialogs"] == []
        index_quiet_chats(app.service.database)

"""Proxied chats carry no id. `Roleplayer` holds every prompt here to the promises as it goes."""

import json
import random
import re
from pathlib import Path

import pytest
from sqlalchemy import func, select

from storysofar.store import models
from storysofar.store.erase import tidy
from tests.product import prose, said, text_in
from tests.roleplayer import ACTIONS, CARD, LABEL, RECAP, Quirks, Scribe, through

RECORDINGS = sorted((Path(__file__).parents[1] / "data" / "sillytavern" / "requests").glob("*.jsonl"))
EVERYTHING = Quirks(window=20, note_role="system", closing=True, merged=True, lore=True)


@pytest.mark.parametrize("quirks", [Quirks(tools=True), Quirks(window=20, stock_phrases=True), EVERYTHING])
def test_edits_branches_and_twins_keep_every_promise(player, quirks):
    players, dice = [player(quirks, turns=20, recall_tokens=200)], random.Random(5)
    for action in dice.choices([*ACTIONS, "branch", "twin"], [55, 10, 8, 6, 6, 2, 4, 6, 3], k=45):
        chosen = dice.choice(players)
        if action in ACTIONS:
            chosen.act(action)
        else:
            players.append(chosen.branch(max(1, len(chosen.history) - dice.randrange(9)) if action == "branch" else 1))
            players[-1].turn()
    assert len(players) > 2
    assert any(RECAP.search(text_in({"messages": prompt})) for prompt in players[0].prompts)


def test_a_chat_keeps_its_id_through_swipes_edits_and_a_hidden_opening(player):
    client = player(turns=16)
    first = client.dialog()
    for action in ("swipe", "edit", "aside", "delete", "hide", "turn", "turn"):
        client.act(action)
        assert client.dialog() == first


def test_an_edit_costs_one_chapter(player, provider):
    client = player(turns=26)
    before = [recap["text"] for recap in client.product.dialog("GET", client.dialog(), "/recaps")["recaps"]]
    calls = len(provider.summary_calls)
    client.history[2] = client.write("assistant")
    client.turn()
    assert len(before) >= 3
    assert all(text in text_in({"messages": client.turn()}) for text in before[1:])
    assert "L1" in LABEL.findall(text_in(provider.summary_calls[calls]))


def test_a_branch_starts_with_its_parents_recaps_and_the_pins_made_before_it_parted(player):
    parent = player(turns=12)
    product, id = parent.product, parent.dialog()
    product.dialog("POST", id, "/pins", {"text": "An early pin."})
    for _ in range(10):
        parent.turn()
    product.dialog("POST", id, "/pins", {"text": "A late pin."})
    parent.branch(27).turn()
    assert parent.dialog() != id
    assert ("R0" in product.sent, "An early pin." in product.sent, "A late pin." in product.sent) == (True, True, False)
    parent.turn()
    assert parent.dialog() == id


def test_an_ending_that_was_left_comes_back_with_all_that_had_slid_out_of_it(player):
    parent = player(Quirks(window=12), turns=24)
    branch = parent.branch(len(parent.history) - 6)
    for _ in range(10):
        branch.turn()
    branch_id = parent.dialog()
    parent.turn()
    assert parent.dialog() != branch_id
    assert int(parent.send.response.headers["X-Storysofar-Restored"]) > 30


def test_a_side_request_with_only_the_last_messages_costs_the_chat_nothing(player):
    client = player(Quirks(window=24), turns=20)
    id = client.dialog()
    for _ in range(2):
        aside = [said("system", "Track the weather."), *client.history[-4:], said("user", "Report.")]
        assert client.send(aside, said("assistant", "Rain.")) == aside
    client.turn()
    assert client.dialog() == id


def test_a_stock_opening_brings_back_nothing_from_another_chat(product):
    built = product()
    opening = [said("system", CARD), said("user", "Hi"), said("assistant", "Hello! How can I help?")]
    exchange = [said("user", "Thanks"), said("assistant", "You are welcome.")]
    secret = [said("user", prose("My secret")), said("assistant", prose("Noted"))]
    first = built.proxy([*opening, *secret, *exchange, said("user", "Bye")])
    for messages in ([*opening, said("user", "Hm")], [opening[0], *exchange, said("user", "Bye")]):
        response = built.proxy(messages)
        assert built.provider.chat_calls[-1]["messages"] == messages
        assert response.headers["X-Storysofar-Dialog"] != first.headers["X-Storysofar-Dialog"]


def test_end_users_that_a_back_end_names_never_share_a_chat(product):
    built = product()
    messages = [said(("user", "assistant")[n % 2], prose(f"L{n}")) for n in range(5)]
    longer = [*messages, said("assistant", prose("L5")), said("user", "Go on.")]
    asked = (("a", messages), ("b", longer), ("a", longer))
    ids = [built.proxy(request, user=user).headers["X-Storysofar-Dialog"] for user, request in asked]
    assert ids[0] == ids[2] != ids[1]


def test_a_long_chat_seen_for_the_first_time_is_cut_into_chapters_that_hold_only_their_span(player, provider):
    client = player()
    client.history += [client.write(("user", "assistant")[n % 2]) for n in range(120)]
    client.turn()
    assert provider.summary_calls == []
    client.turn()
    labels = [label for call in provider.summary_calls for label in LABEL.findall(text_in(call)) if int(label[1:]) > 11]
    assert len(labels) == len(set(labels)) > 90
    prompt = client.turn()
    assert all(m["content"] in client.product.sent for m in client.history[:12]) and len(prompt) < 37


def test_a_card_in_user_messages_is_never_summarised(player):
    client, card = player(), said("user", prose("Card", 400))
    client.history[:0] = [said("user", "Obey."), said("assistant", "I will."), card]
    for _ in range(16):
        prompt = client.turn()
    assert prompt[1:4] == client.history[:3]
    assert RECAP.search(text_in({"messages": prompt[5:7]}))


def test_a_header_names_a_chat_and_another_passes_one_request_through(player, provider):
    client = player()
    client.send = through(client.product, client.scribe, headers={"X-Storysofar-Dialog": "%E7%81%AF%E5%A1%94"})
    for _ in range(13):
        client.turn()
    assert int(client.send.response.headers["X-Storysofar-Folded"]) > 10
    assert client.product.dialog("GET", "灯塔", "/summary")["cached_summary"] == prose("R0", 25)
    response = client.product.proxy(client.history, {"X-Storysofar-Fold": "off"})
    assert provider.chat_calls[-1]["messages"] == client.history
    assert "X-Storysofar-Dialog" not in response.headers


@pytest.mark.parametrize("messages", [[said("user", "Hi")], [said("system", CARD), said("user", prose("All", 900))]])
def test_what_is_not_a_chat_passes_through_and_is_not_stored(product, provider, messages):
    built = product()
    assert "X-Storysofar-Dialog" not in built.proxy(messages).headers
    assert provider.chat_calls[-1]["messages"] == messages
    with built.service.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(models.messages)) == 0


def test_if_planning_breaks_the_request_goes_on_as_it_came(player, provider, monkeypatch):
    client = player(turns=12)
    monkeypatch.setattr("storysofar.turns.planning.plan", lambda *arguments: 1 / 0)
    assert client.turn() == client.request()[0][:-1]


def test_a_back_end_can_have_its_prompt_planned_and_call_the_model_itself(player, provider):
    client = player()

    def planned(messages, reply):
        planned.answer = client.product.ok("POST", "/v1/context", {"messages": messages})
        client.product.settle()
        return planned.answer["messages"]

    client.send = planned
    for _ in range(16):
        client.turn()
    assert (provider.chat_calls, planned.answer["tokens_saved"] > 500) == ([], True)


def test_recall_lasts_one_turn_sits_before_the_newest_message_and_repeats_on_a_swipe(player, provider):
    client, fact = player(turns=1, recall_tokens=300), "My sister Ilse keeps eleven goats on Hestur."
    client.history.append(said("user", fact))
    client.ask()
    for _ in range(12):
        client.turn()
    client.history.append(said("user", "How many goats does Ilse keep?"))
    prompt = client.ask()
    assert prompt[-1]["content"].index(fact) < prompt[-1]["content"].index("How many goats")
    assert client.act("swipe") == prompt
    assert client.turn()[: len(prompt) - 2] == prompt[:-2]
    for _ in range(8):
        client.turn()
    assert not any("Earlier passages" in text_in(call) for call in provider.summary_calls)
    client.history[3] = client.write("user")
    client.history.append(said("user", "How many goats does Ilse keep?"))
    assert fact not in text_in({"messages": client.ask()})


def test_the_store_holds_each_message_once_whatever_the_client_does_to_them(player):
    client = player(Quirks(window=20, note_role="user", closing=True, merged=True, lore=True, macro=True), turns=40)
    with client.product.service.database.write() as connection:
        (family,) = connection.scalars(select(models.dialogs.c.family))
        tidy(connection, family)
        assert connection.scalar(select(func.count()).select_from(models.messages)) <= len(client.history) + 4


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.stem)
def test_what_sillytavern_really_sends_is_folded_without_gap_or_stale_text(product, recording):
    """Its replies are numbered, and here they get a label and a real length."""
    built, scribe = product(budget_tokens=1200, keep_tokens=200), Scribe()
    send, ids, seen, folded = through(built, scribe), {}, set(), False
    for line in recording.read_text(encoding="utf-8").splitlines():
        row = json.loads(
            re.sub(r"Entry (\d+)\.|第(\d+)桩事：", lambda m: f"{m[0]} {prose(f'L{m[1] or m[2]}', 120)} ", line)
        )
        text = text_in({"messages": send(row["messages"], said("assistant", row["reply"]))})
        own = set(LABEL.findall(text_in(row)))
        held = set(LABEL.findall(text)).union(*(scribe.saw[name] for name in RECAP.findall(text)))
        if recording.stem == "sliding-window":
            seen = {label for label in seen if own and int(label[1:]) < min(int(each[1:]) for each in own)} | own
        is_unproven = len(seen - own) in (1, 2)
        assert held == own | seen or (is_unproven and held == own), row["step"]
        assert all(message["content"] in text for message in row["messages"] if message["role"] == "system")
        folded |= bool(RECAP.search(text))
        if len(own) > 3 and "[branch-1]" not in ids:  # a short branch keeps the id, and its parent gets a new one
            ids.setdefault(row["step"].split()[0], set()).add(send.response.headers.get("X-Storysofar-Dialog"))
    assert folded
    assert len(ids["[chat-1]"] - {None}) == 1


def test_a_reply_limit_of_half_a_small_context_brings_the_fold_forward(player):
    client = player(budget_tokens=16000, context_tokens=2400)
    client.send = through(client.product, client.scribe, max_tokens=1200)
    for _ in range(25):
        client.turn()
        assert client.send.response.headers["X-Storysofar-Left-Out"] == "0"


def test_hiding_the_middle_keeps_the_chat_and_its_pins(player):
    client = player(turns=16)
    id = client.dialog()
    client.product.dialog("POST", id, "/pins", {"text": "A pin."})
    del client.history[3:21]
    client.turn()
    assert (client.dialog(), "A pin." in client.product.sent) == (id, True)


def test_a_large_head_does_not_make_hidden_messages_look_like_a_window(player):
    client = player()
    send, preset = client.send, said("system", prose("Preset", 6000))
    client.send = lambda messages, reply: send([preset, *messages], reply)
    for _ in range(14):
        client.turn()
    client.act("hide")
    assert send.response.headers["X-Storysofar-Restored"] == "0"


def test_a_lasting_system_line_in_every_turn_brings_no_extra_folds(player, provider):
    client = player()
    for number in range(60):
        client.history.append(said("system", f"The clock in the harbour tower now shows {number} minutes past ten."))
        client.turn()
    assert len(provider.summary_calls) < 18

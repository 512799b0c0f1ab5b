"""What is story and what is not, on clients that no preset's shape describes."""

import json
import re
import time

import pytest
from sqlalchemy import func, select

from storysofar.store import models
from storysofar.stories.start import move_start
from tests.product import prose, said, text_in
from tests.roleplayer import CARD, RECAP, RULES, Quirks

COMMUNITY = Quirks(community="user", quotes=True, merged=True)


class Client:
    """A plain chat, which `arrange` turns into each request."""

    def __init__(self, product, arrange=list, name="a", head=(), **fields):
        self.product, self.arrange, self.name, self.fields = product, arrange, name, fields
        self.head, self.history, self.number = [said("system", CARD), *head], [], -2

    def dress(self, reply):
        return reply

    def turn(self, count=1, words=None):
        for _ in range(count):
            self.number = max(self.number + 2, len(self.history))
            label = f"{self.name}{self.number}"
            self.history.append(said("user", words or prose(f"Ask {label}", 30)))
            self.product.provider.reply = lambda body, label=label: self.dress(prose(f"Answer {label}", 70))
            self.response = self.product.proxy([*self.head, *self.arrange(self.history)], **self.fields)
            self.history.append(self.response.json["choices"][0]["message"])
            self.sent, self.id = self.product.sent, self.response.headers["X-Storysofar-Dialog"]
            assert self.product.settle() == []
        return self.sent

    @property
    def folded(self):
        return int(self.response.headers["X-Storysofar-Folded"])


@pytest.fixture
def app(product):
    return product(budget_tokens=1000, keep_tokens=150, recall_tokens=0)


def stored_bytes(app):
    with app.service.database.read() as connection:
        columns = (models.messages.c.json, models.held_messages.c.data)
        return sum(connection.scalar(select(func.sum(func.length(column)))) or 0 for column in columns)


def test_a_trailer_brings_no_folds_and_is_not_stored_again_each_turn(player, provider):
    plain, calls = player(turns=24), len(provider.summary_calls)
    before = stored_bytes(plain.product)
    ruled = player(COMMUNITY, seed=1)
    ruled.labels = plain.labels
    for _ in range(24):
        ruled.turn()
    assert 0 < len(provider.summary_calls) - calls <= calls + 1
    assert stored_bytes(ruled.product) - 2 * before < 4 * len("".join(RULES))
    assert not any(RULES[0] in text_in(call) for call in provider.summary_calls)


def test_a_chat_keeps_its_id_and_recaps_when_the_player_switches_source(player):
    client = player(Quirks(community="user", quotes=True, note_role="system"), turns=14)
    id, recaps = client.dialog(), RECAP.findall(client.product.sent)
    for merged in (True, False, True):
        client.quirks = Quirks(community="user", quotes=True, note_role="system", merged=merged)
        client.turn()
        assert (client.dialog(), RECAP.findall(client.product.sent)[:1]) == (id, recaps[:1])
    assert recaps


@pytest.mark.parametrize(("turns", "exchanges"), [(6, 1), (24, 1), (24, 8)])
def test_a_deleted_opening_stays_out_also_when_a_window_comes_later(app, turns, exchanges):
    client = Client(app)
    client.turn(words="My password is hunter2.")
    client.turn(turns)
    del client.history[: 2 * exchanges]
    assert not any("hunter2" in client.turn() for _ in range(6))
    first, size = client.history[0]["content"], len(client.history) + 5
    client.arrange = lambda history: history[-size:]
    assert not any("hunter2" in client.turn() for _ in range(7))
    exported = app.call("GET", f"/dialog/{client.id}/export").text
    assert (first in exported, "hunter2" in exported) == (True, False)


def test_hiding_a_few_messages_inside_a_proven_window_is_honoured(app):
    client = Client(app, lambda history: history[-21:])
    client.turn(16)
    del client.history[:-16]
    client.turn(8)
    exported = app.call("GET", f"/dialog/{client.id}/export").text
    assert ("Ask a12 " in exported, "Ask a14 " in exported, "Ask a16 " in exported) == (False, False, True)


def test_a_context_limit_that_is_lowered_loses_nothing(app):
    client = Client(app, lambda history: history[-21:])
    client.turn(16)
    client.arrange = lambda history: history[-7:]
    client.turn(4)
    assert client.response.headers["X-Storysofar-Restored"] == str(len(client.history) - 8)


def test_hiding_all_but_the_last_exchange_keeps_the_id_and_the_pins(app):
    client = Client(app)
    client.turn(8)
    id = client.id
    app.dialog("POST", id, "/pins", {"text": "A pin."})
    del client.history[:-2]
    assert [("A pin." in client.turn(), client.id) for _ in range(3)] == [(True, id)] * 3


def test_a_status_bar_in_every_reply_makes_no_two_of_them_alike(app):
    client = Client(app, lambda history: history[-9:])
    client.dress = lambda reply: (
        f"{reply}\n\n[Place: the old harbour tavern | Weather: rain | Cloak: grey | Health: 100]"
    )
    assert len({client.turn() and client.id for _ in range(14)}) == 1
    assert client.folded and client.response.headers["X-Storysofar-Restored"] == "18"


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("size", [9, 99])
def test_messages_that_differ_in_one_word_or_in_none_are_still_told_apart(app, numbered, size):
    client = Client(app, lambda history: [*history[-size:], said("user", prose("Rules"))])
    client.dress = lambda reply: f"{reply.split()[1] * numbered} {prose('Same')}"
    assert len({client.turn(words=f"{turn} {prose('Again')}") and client.id for turn in range(12)}) == 1
    assert len(app.dialog("GET", client.id, "/messages")["messages"]) == 24


def test_a_reply_that_a_script_cuts_down_to_its_middle_is_still_proof(app):
    def stripped(history):
        return [
            said(m["role"], re.sub(r"(?s)<(think|status)>.*?</\1>", "", m["content"]).strip()) for m in history[-9:]
        ]

    client = Client(app, stripped)
    thoughts = lambda reply: "\n".join(prose(f"{number} {reply}", 90) for number in range(4))  # noqa: E731
    client.dress = lambda reply: f"<think>\n{thoughts(reply[7:12])}\n</think>\n{reply}\n<status>\nCalm\n</status>"
    assert len({client.turn() and client.id for _ in range(12)}) == 1
    assert client.folded


def test_lore_in_a_user_message_of_the_head_never_becomes_story(app):
    def with_lore(history):
        lore = [said("user", prose("Lore"))] * (len(history) // 2 % 3 == 0)
        return [*lore, said("assistant", "I see."), said("user", prose("Persona")), *history[-9:]]

    client = Client(app, with_lore)
    client.history = [said("assistant", prose("Greeting"))]
    for turn in range(16):
        assert (client.turn().count(prose("Lore")), client.sent.count(prose("Persona"))) == ((turn + 1) % 3 == 0, 1)
    assert client.folded


def test_two_deletions_by_hand_in_a_row_are_no_window(app):
    client = Client(app)
    client.turn(words="My password is hunter2.")
    client.turn(7)
    for _ in range(2):
        del client.history[:2]
        client.turn()
    assert not any("hunter2" in client.turn() for _ in range(5))


def test_no_rewrite_is_paid_for_while_a_missing_start_may_be_a_window(app, provider):
    client = Client(app)
    client.turn(20)
    client.arrange, calls = lambda history: history[-39:], len(provider.summary_calls)
    client.turn(2)
    assert (len(provider.summary_calls), client.folded) == (calls, 0)
    assert "Ask a0 " in client.turn() and client.folded > 20


@pytest.mark.parametrize("remember", [False, True])
def test_blocks_that_are_hidden_at_one_size_come_back_only_if_the_player_asks(product, remember):
    client = Client(product(remember_hidden=remember), lambda history: history[max(0, len(history) - 9) // 8 * 8 :])
    restored = [client.turn() and int(client.response.headers["X-Storysofar-Restored"]) for _ in range(18)]
    assert restored == ([0] * 8 + [8] * 4 + [16] * 4 + [24] * 2 if remember else [0] * 18)


def test_a_window_in_one_chat_proves_nothing_about_a_deletion_in_another(app):
    Client(app, lambda history: history[-7:], "a").turn(8)
    client = Client(app, name="b")
    client.turn(4)
    del client.history[:2]
    assert not any("Ask b0 " in client.turn() for _ in range(4))


@pytest.mark.parametrize(("remember", "size"), [(True, 4), (False, 10)])
@pytest.mark.parametrize("head", [[], [said("system", "Track the scene.")]])
def test_a_side_call_gets_no_story_put_back_and_costs_the_chat_nothing(product, provider, remember, size, head):
    client = Client(product(remember_hidden=remember), lambda history: history[-11:])
    client.turn(10)
    for _ in range(2):
        client.product.proxy(call := [*head, *client.history[-size:], said("user", "Report as JSON.")])
        assert provider.chat_calls[-1]["messages"] == call
    assert "Answer a0 " in client.turn()


def test_a_chat_whose_head_is_replaced_has_its_story_back_on_the_next_turn(app):
    client = Client(app, lambda history: history[-7:])
    client.turn(8)
    client.head = [said("system", "You sell tickets.")]
    assert ["Ask a0 " in client.turn() for _ in range(3)] == [False, True, True]


def test_a_head_that_is_new_in_every_request_is_no_side_call(app):
    client, restored = Client(app, lambda history: history[-7:]), []
    for minute in range(10):
        client.head = [said("system", f"It is minute {minute}.")]
        restored.append("Ask a0 " in client.turn())
    assert restored[6:] == [True] * 4


def test_hidden_messages_are_remembered_by_a_player_who_asks_for_it(product):
    client = Client(product(remember_hidden=True))
    client.turn(8)
    del client.history[:10]
    assert all("Answer a2 " in client.turn() for _ in range(3))


def test_a_past_that_never_comes_back_unchanged_passes_through_at_no_cost(app, provider):
    def aged(history):
        return [said(m["role"], f"[{len(history) - at} min ago] {m['content']}") for at, m in enumerate(history)]

    client, sizes, ids = Client(app, aged), [], set()
    client.history = [said(("user", "assistant")[n % 2], prose(f"Old {n}")) for n in range(60)]
    for _ in range(8):
        client.turn()
        assert provider.chat_calls[-1]["messages"][1:] == aged(client.history[:-1])
        sizes.append(stored_bytes(app))
        ids.add(client.id)
    assert (provider.summary_calls, len(ids)) == ([], 1)
    assert sizes[-1] < 2 * sizes[0]


def test_a_lore_entry_that_fires_once_among_folded_messages_discards_no_recap(app, provider):
    client = Client(app)
    client.turn(14)
    folded, calls = client.folded, len(provider.summary_calls)
    client.arrange = lambda h: [*h[:4], said("user", f"{h[4]['content']}\n\nLore: the well is dry."), *h[5:]]
    assert "the well is dry" in client.turn() and client.folded >= folded > 6
    client.arrange = list
    assert "the well is dry" not in client.turn() and client.folded >= folded
    assert not any("Ask a4 " in text_in(call) for call in provider.summary_calls[calls:])


def test_deleting_a_few_exchanges_keeps_the_id_and_the_pins(app):
    client = Client(app)
    client.turn(8)
    id = client.id
    app.dialog("POST", id, "/pins", {"text": "A late pin."})
    del client.history[-10:]
    assert ("A late pin." in client.turn(), client.id) == (True, id)


@pytest.mark.parametrize("examples", [4, 10])
def test_few_shot_examples_are_never_folded(app, examples):
    shots = [said(("user", "assistant")[n % 2], prose(f"Shot {n}", 20)) for n in range(2 * examples)]
    client = Client(app, head=shots)
    assert all(shot["content"] in client.turn(20 if shot is shots[0] else 0) for shot in shots)
    assert client.folded


def test_examples_that_pass_the_budget_are_head_once_another_chat_has_opened_with_them(app):
    shots = [said(("user", "assistant")[n % 2], prose(f"Shot {n}")) for n in range(40)]
    Client(app, name="first", head=shots).turn(2)
    client = Client(app, name="second", head=shots)
    client.turn(14)
    assert client.folded and all(shot["content"] in client.sent for shot in shots)


def test_a_file_that_is_sent_again_below_the_finished_turns_goes_out_whole_and_once(app):
    lines = [f"def step_{number}(): return {prose(str(number), 6)!r}" for number in range(40)]
    done = [0]

    def with_file(history):
        return [*history[: done[0]], said("user", "\n".join(lines)), said("assistant", "Ok."), *history[done[0] :]]

    client = Client(app, with_file)
    for turn in range(30):
        assert client.turn().count("\n".join(lines)) == 1
        if turn < 3 or turn == 20:
            done[0], lines[turn] = len(client.history), f"def changed_{turn}(): pass"
    assert client.folded


def test_a_later_task_stays_word_for_word_through_a_long_run_of_tool_calls(app, provider):
    client, task = Client(app), "Rename the ledger, and never touch keep.cfg."
    client.turn(3)
    history = [*client.head, *client.history, said("user", task)]
    for step in range(20):
        call = {"id": f"c{step}", "type": "function", "function": {"name": "read", "arguments": json.dumps([step])}}
        provider.reply = lambda body, call=call: said("assistant", None, tool_calls=[call])
        response = app.proxy(history)
        assert app.sent.count(task) == 1
        history += [
            response.json["choices"][0]["message"],
            said("tool", prose(f"File {step}", 150), tool_call_id=call["id"]),
        ]
        app.settle()
    assert int(response.headers["X-Storysofar-Folded"]) > 20


def test_a_chat_first_seen_under_a_window_keeps_what_slides_out_from_then_on(app):
    client = Client(app, lambda history: history[-11:])
    client.history = [said(("user", "assistant")[n % 2], prose(f"Old {n}", 10)) for n in range(20)]
    client.turn(9)
    exported = app.call("GET", f"/dialog/{client.id}/export").text
    assert [n for n in range(20) if f"Old {n} " in exported] == list(range(12, 20))


def test_a_past_that_a_larger_context_brings_into_view_is_folded(app):
    client = Client(app, lambda history: history[80:])
    client.history = [said(("user", "assistant")[n % 2], prose(f"Old {n}")) for n in range(84)]
    client.turn(3)
    client.arrange = list
    client.turn(3)
    assert client.folded > 60


def test_the_opening_keeps_the_time_of_the_first_request(app):
    client, start = Client(app), time.time()
    client.turn(3)
    story = app.service.chats.cache.by_id("owner", client.id).transcript
    times = [story.time(at) for at in range(len(story))]
    assert times == sorted(set(times)) and times[0] > start


def test_the_user_can_move_the_start_either_way(app):
    shots = [said(("user", "assistant")[n % 2], prose(f"Shot {n}", 20)) for n in range(8)]
    client, chats = Client(app, head=shots), app.service.chats
    client.turn(3)
    move_start(chats, chats.cache.by_id("owner", client.id), 1)
    assert "Shot 3 " not in client.turn(12)
    move_start(chats, chats.cache.by_id("owner", client.id), 13)
    client.turn(3)
    assert client.folded and all(message["content"] in client.sent for message in (*shots, *client.history[:4]))


def test_two_tabs_share_a_named_chat_and_another_end_user_does_not(app):
    header = {"X-Storysofar-Dialog": "tabs"}
    first, second, other = (Client(app, name=name, headers=header, user=name[0]) for name in ("a", "a2", "b"))
    first.turn(12)
    app.dialog("POST", "tabs", "/pins", {"text": "A pin."})
    second.history = list(first.history)
    for tab, foreign in [(first, "Ask a2"), (second, "Ask a24 ")] * 3:
        foreign = f"{foreign}24 " if tab is first else foreign
        assert ("A pin." in tab.turn(), foreign in tab.sent, tab.id, tab.folded > 0) == (True, False, "tabs", True)
    assert "A pin." not in other.turn(2) and other.id != "tabs"


@pytest.mark.parametrize("trailer", [[], [said("assistant", "Understood."), said("user", prose("Rules"))]])
def test_a_client_that_never_sends_our_replies_back_keeps_its_id_and_is_folded(app, trailer):
    def rewritten(history):
        return [said("assistant", prose(f"Own {at}")) if at % 2 else m for at, m in enumerate(history)] + trailer

    client = Client(app, rewritten)
    assert len({client.turn() and client.id for _ in range(14)}) == 1
    assert client.folded and all(client.sent.count(message["content"]) == 1 for message in trailer)


def test_a_retry_with_no_reply_of_ours_is_a_new_chat_that_pays_for_no_recap_again(app, provider):
    history = [said("system", CARD), said("user", prose("First"))]
    for number in range(12):
        history += [said("assistant", prose(f"Theirs {number}")), said("user", prose(f"Ours {number}"))]
        first = app.call("POST", "/v1/context", {"messages": history})
        app.settle()
    calls, again = len(provider.summary_calls), app.call("POST", "/v1/context", {"messages": history})
    app.settle()
    assert first.headers["X-Storysofar-Dialog"] != again.headers["X-Storysofar-Dialog"]
    assert (again.json["tokens_saved"] > 300, len(provider.summary_calls)) == (True, calls)


@pytest.mark.parametrize("merged", [False, True])
def test_steady_prefix_moves_long_rules_up_and_leaves_the_end_and_the_prefill(player, provider, merged):
    client = player(Quirks(community="user", quotes=True, merged=merged), turns=4, budget_tokens=16000)
    assert client.product.dialog("GET", client.dialog(), "/doctor")["verdict"]["cause"] == "rules"
    client.product.dialog("PATCH", client.dialog(), "", {"steady_prefix": True})
    client.audit = lambda *prompts: None
    before, prompt = client.turn(), client.turn()
    request, text = client.request()[0], text_in({"messages": prompt})
    assert [text.count(rule) for rule in RULES] == [1] * len(RULES)
    assert text.index(RULES[0]) < text.index(client.history[0]["content"]) < text.index(RULES[-1])
    assert (prompt[-1], prompt[:8]) == (request[-1], before[:8])

import random
import re

import pytest
from sqlalchemy import update

from storysofar.memory.tokens import count_tokens
from storysofar.store.models import dialogs
from storysofar.stories import characters
from tests.dashboard.visitor import Player, Visitor
from tests.product import prose, said, text_in
from tests.synced.teller import RECAP, Teller

SMALL = {"budget_tokens": 800, "recall_tokens": 0, "idle_seconds": 0}


def size(prompt):
    return sum(map(count_tokens, prompt))


def act(teller, action, at):
    messages = teller.messages
    if action == "edit":
        messages[at] = teller.write(messages[at]["role"])
    elif action == "delete":
        del messages[at : at + 2]
    elif action == "hide":
        messages[at : at + 5] = [message | {"hidden": True} for message in messages[at : at + 5]]
    elif action == "unhide":
        messages[at:] = [message | {"hidden": False} for message in messages[at:]]
    elif action == "rename":
        messages[:] = [message | {"name": f"{message['name']}a"} for message in messages]
    elif action == "remember":
        teller.app.dialog("PATCH", teller.id, json={"remember_hidden": not teller.answer["remember_hidden"]})
    elif action == "swipe":
        messages[-1] = teller.write("assistant")


@pytest.mark.parametrize("seed", range(2))
def test_every_change_holds_in_the_very_next_plan(on_each_store, seed):
    chance, teller = random.Random(seed), Teller(on_each_store()).play(8)
    for _ in range(25):
        action = chance.choice(["edit", "delete", "hide", "unhide", "rename", "remember", "swipe"])
        act(teller, action, chance.randrange(len(teller.messages)))
        teller.say()
        teller.audit()
    assert teller.answer["omit"]
    assert not teller.app.provider.chat_calls


def test_the_prompt_stays_within_the_budget_and_only_grows_between_folds(product):
    teller, last, folds = Teller(product(**SMALL)), [], 0
    for _ in range(30):
        prompt = teller.say()
        assert size(prompt) <= 900
        if RECAP.findall("".join(prompt)) == RECAP.findall("".join(last)):
            assert prompt[: len(last)] == last
        else:
            folds += 1
        last = prompt
    assert folds >= 3
    tokens = teller.answer["tokens"]
    assert tokens["saved"] == tokens["story"] - tokens["sent"] > 2000
    assert tokens["sent"] == pytest.approx(size(last), rel=0.15)


@pytest.mark.parametrize(("fields", "is_folded"), [({"room": 9000}, True), ({}, False)], ids=["played", "reopened"])
def test_a_chat_is_folded_during_a_break_unless_it_was_only_opened(product, provider, fields, is_folded):
    teller = Teller(product(budget_tokens=1600, idle_seconds=1800)).play(10)
    teller.sync(preview=True, **fields)
    assert teller.app.settle() == [] and not provider.summary_calls
    with teller.app.service.database.write() as connection:
        connection.execute(update(dialogs).values(idle_at=dialogs.c.idle_at - 1800))
    assert teller.app.settle() == [] and bool(provider.summary_calls) == is_folded


def test_a_chat_is_folded_during_a_break_that_outlasts_its_providers_cache(product, provider):
    teller = Teller(product(budget_tokens=1600, idle_seconds=1800, api_kind="moonshot")).play(10)
    assert not provider.summary_calls
    with teller.app.service.database.write() as connection:
        earlier = {name: dialogs.c[name] - 1800 for name in ("idle_at", "seen_at")}
        connection.execute(update(dialogs).values(**earlier, story_stamp=dialogs.c.story_stamp + 1))
    assert teller.app.settle() == [] and provider.summary_calls


def test_a_rename_or_a_scripts_cut_costs_no_recap(product):
    teller = Teller(product(**SMALL)).play(12)
    before = RECAP.findall("".join(teller.sync()))
    teller.messages = [message | {"name": "Wren", "sent_length": 30} for message in teller.messages]
    assert RECAP.findall("".join(teller.sync())) == before != []


def test_changes_are_refused_once_the_chat_has_moved_on(product):
    teller = Teller(product(**SMALL)).play(2)
    stale = teller.answer["cursor"]
    teller.say()
    for changes in ({"since": stale, "keep": 2}, {"since": teller.answer["cursor"], "keep": 99}):
        assert teller.post(messages=[], **changes).json["error"]["code"] == "out_of_sync"
    assert len(teller.app.dialog("GET", "tale", "/messages")["messages"]) == 6


def test_a_branch_starts_with_the_recaps_and_pins_from_before_it_parted(product):
    teller = Teller(product(**SMALL)).play(3)
    teller.app.dialog("POST", "tale", "/pins", {"text": "The lamp is green."})
    teller.play(20)
    teller.app.dialog("POST", "tale", "/pins", {"text": "Maren has drowned."})
    calls, branch = len(teller.app.provider.summary_calls), teller.branch("other", 30, parent="tale")
    prompt = "".join(branch.sync())
    branch.audit()
    assert RECAP.search(prompt) and "The lamp is green." in prompt and "drowned" not in prompt
    assert len(teller.app.provider.summary_calls) == calls


def test_another_owners_chat_is_no_parent_and_cannot_be_synced(product):
    teller = Teller(product(**SMALL), user="ann").play(12)
    assert not RECAP.search("".join(teller.branch("bobs", 24, parent="tale", user="bob").sync()))
    assert teller.post(messages=[], user="bob").json["error"]["code"] == "another_users_dialog"


def test_a_kept_dialog_is_never_replaced(product):
    app = product(**SMALL)
    app.chat("Keep this.", "tale")
    assert Teller(app).post(messages=[]).json["error"]["code"] == "dialog_is_kept"


def proxied(app, turns):
    player = Player(app)
    id = None
    for turn in range(turns):
        id = player.say(f"Turn{turn}")
        app.settle()
    story = [message for message in player.messages if message["role"] != "system"]
    return id, [{"role": each["role"], "content": each["content"], "name": each["role"]} for each in story]


def test_a_proxied_chat_is_taken_over_with_its_corrections_and_pins(product):
    app = product(**SMALL)
    id, story = proxied(app, 14)
    app.dialog("PUT", id, f"/recaps/{app.dialog('GET', id, '/recaps')['recaps'][0]['id']}", {"text": "Corrected."})
    app.dialog("POST", id, "/pins", {"text": "The lamp is green."})
    teller = Teller(app)
    teller.messages = [*story, said("user", "And then?")]
    prompt = "".join(teller.sync())
    assert "Corrected." in prompt and "The lamp is green." in prompt
    assert [dialog["id"] for dialog in app.ok("GET", "/dialogs")["dialogs"]] == ["tale"]


def test_a_chat_of_the_control_group_is_not_folded_in_a_break_once_it_is_synced(product, provider):
    app = product(**SMALL | {"idle_seconds": 1800, "unfolded_share": 1})
    teller = Teller(app)
    teller.messages = proxied(app, 14)[1]
    assert not RECAP.search("".join(teller.say()))
    with app.service.database.write() as connection:
        connection.execute(update(dialogs).values(idle_at=dialogs.c.idle_at - 1800))
    assert app.settle() == [] and not provider.summary_calls


def test_an_earlier_part_of_a_proxied_chat_is_its_branch_and_a_shared_opening_is_nothing(product):
    app = product(**SMALL)
    id, story = proxied(app, 20)
    app.dialog("POST", id, "/pins", {"text": "The lamp is green."})
    teller, stranger = Teller(app), Teller(app, id="stranger")
    teller.messages, stranger.messages = story[:28], [*story[:2], said("assistant", prose("Other"))]
    assert "<story_so_far>" in "".join(teller.sync())
    stranger.sync()
    assert stranger.answer["insert"] == []
    assert {dialog["id"] for dialog in app.ok("GET", "/dialogs")["dialogs"]} == {id, "tale", "stranger"}


def test_an_old_chat_says_its_cost_once_and_pays_nothing_before_a_turn(product):
    teller = Teller(product(**SMALL))
    teller.messages += [teller.write(role) for _ in range(40) for role in ("user", "assistant")]
    teller.sync(preview=True)
    assert teller.answer["backlog"]["tokens"] > 4000 and teller.answer["backlog"]["cost"] > 0
    assert teller.app.settle() == [] and not teller.app.provider.summary_calls
    teller.say()
    assert teller.answer["backlog"] is None and teller.answer["folding"]
    assert size(teller.say()) < 1000
    teller.audit()


def test_reopening_a_chat_whose_scripts_cut_it_short_pays_for_no_fold(product):
    teller = Teller(product(**SMALL))
    whole = [teller.write(role) for _ in range(20) for role in ("user", "assistant")]
    teller.messages = [message | {"sent_length": 10} for message in whole]
    teller.say()
    teller.messages = whole
    teller.sync(preview=True)
    assert teller.app.settle() == [] and not teller.app.provider.summary_calls


def test_what_does_not_fit_the_room_goes_from_the_start_and_the_pins_stay(product):
    teller = Teller(product(recall_tokens=0), room=1000)
    teller.app.dialog("POST", "tale", "/pins", {"text": "The lamp is green."})
    teller.messages += [teller.write(role) for _ in range(40) for role in ("assistant", "user")]
    prompt = teller.sync()
    assert 700 < size(prompt) <= 1000
    assert "The lamp is green." in prompt[0] and prompt[-1] == teller.messages[-1]["content"]


def test_the_budget_counts_what_is_sent_and_recall_reads_what_was_cut(product):
    teller = Teller(product(budget_tokens=4000, idle_seconds=0))
    for turn in range(20):
        reply = teller.write("assistant", 400)
        reply["content"] += " The vault's combination is 4172, said the locksmith." * (turn == 3)
        teller.messages += [teller.write("user", 10), reply | {"sent_length": 80}]
    prompt = teller.say("What was the combination of the vault?")
    assert teller.answer["omit"] == [] and not teller.app.provider.summary_calls
    assert "4172" in prompt[-2] and "4172" in teller.answer["recalled"][-1]["text"]


def test_folded_and_cut_replies_are_recalled_together_with_their_turns_numbers(product):
    teller = Teller(product(budget_tokens=60_000))
    secrets = {3: " The vault's combination is 4172.", 130: " The vault's keeper is Odalys."}
    for turn in range(1, 141):
        reply = teller.write("assistant", 120)
        reply["content"] += secrets.get(turn, "")
        teller.messages += [teller.write("user", 10), reply | {"sent_length": 80}]
        if turn == 80:
            teller.sync()
            teller.app.dialog("POST", "tale", "/summary", {})
            assert teller.app.settle() == []
    recalled = teller.say("Remind me, who is the vault's keeper and what is its combination?")[-2]
    assert 6 < teller.answer["omit"][-1][1] < 260
    assert "4172" in recalled and "Odalys" in recalled
    before_the_keeper = recalled.partition("Odalys")[0]
    assert 124 <= int(re.findall(r"\[turn (\d+)\]", before_the_keeper)[-1]) <= 130


def test_a_saving_that_we_cannot_price_is_shown_in_tokens_and_not_as_a_loss(product):
    teller = Teller(product(**SMALL)).play(20)
    visitor, saved = Visitor(teller.app), f"{teller.answer['tokens']['saved_in_all']:,}"
    assert saved in visitor.read("/") and "Extra cost" not in visitor.read("/")
    assert saved in visitor.read("/story/cost/tale")
    total = teller.app.ok("GET", "/report")["total"]
    assert total["cost"] > 0 and total["saved"] == 0


def test_a_fold_that_fails_is_told_to_the_client(product):
    teller = Teller(product(**SMALL))
    teller.app.provider.summarise = lambda body: "I would rather not."
    teller.messages += [teller.write(role) for _ in range(8) for role in ("assistant", "user")]
    teller.sync()
    assert teller.app.settle()
    teller.sync()
    assert teller.answer["problem"]["code"] == "fold_failed" and not teller.answer["folding"]


def through_the_proxy(teller, turns, path, **fields):
    for _ in range(turns):
        teller.messages.append(teller.write("user", 20))
        teller.sync()
        body = {"messages": teller.prompt(), **fields}
        assert teller.app.call("POST", path, body).status_code == 200
        teller.messages.append(teller.write("assistant"))
        teller.app.settle()
    return body


def test_a_synced_chats_proxied_calls_are_billed_to_it_and_not_folded_again(product):
    teller = Teller(product(**SMALL))
    body = through_the_proxy(teller, 25, "/synced/tale/v1/chat/completions", model="deepseek-v4-pro")
    app, provider = teller.app, teller.app.provider
    assert provider.chat_calls[-1]["messages"] == body["messages"]
    assert {call["model"] for call in provider.summary_calls} == {"deepseek-v4-pro"}
    assert all("<chat_log>" in text_in(call) or "<story_so_far>" in text_in(call) for call in provider.summary_calls)
    app.call("POST", "/synced/-/v1/chat/completions", {"messages": [said("system", "Name it."), said("user", "Hm.")]})
    assert [dialog["id"] for dialog in app.ok("GET", "/dialogs")["dialogs"]] == ["tale"]
    [row] = [row for row in app.ok("GET", "/report?by=chat")["rows"] if row["label"] == "tale"]
    assert row["calls"] == 25 + len(provider.summary_calls)
    assert row["direct_tokens"] > 1.5 * (row["hit"] + row["miss"])


def test_a_synced_chat_on_claude_gets_cache_marks(product, provider):
    claude = {"claude": {"kind": "anthropic", "base": provider.url, "key": provider.key}}
    teller = Teller(product(recall_tokens=0, providers=claude))
    teller.messages = []
    through_the_proxy(
        teller,
        12,
        "/synced/tale/p/claude/v1/messages",
        model="claude-sonnet-4-6",
        max_tokens=100,
        system=prose("Rules", 2000),
    )
    total = teller.app.ok("GET", "/report")["total"]
    assert total["hit"] > 3 * total["miss"]


def test_a_new_chat_that_starts_with_an_old_ones_last_lines_takes_nothing(product):
    app = product(**SMALL)
    id, story = proxied(app, 14)
    app.dialog("POST", id, "/pins", {"text": "The lamp is green."})
    teller = Teller(app)
    teller.messages = story[-4:]
    teller.sync()
    assert teller.answer["insert"] == []
    assert len(app.dialog("GET", id, "/messages")["messages"]) == len(story)


@pytest.mark.parametrize("has_options", [False, True])
def test_a_branch_has_the_right_pins_after_hiding_and_a_repeated_exchange(product, has_options):
    teller, goodnight = Teller(product(**SMALL)).play(10), [said("user", "Good night."), said("assistant", "Night!")]
    teller.app.dialog("POST", "tale", "/pins", {"text": "The lamp is green."})
    teller.messages[:12] = [message | {"hidden": True} for message in teller.messages[:12]]
    teller.messages += goodnight
    parted = len(teller.messages)
    teller.play(3)
    teller.app.dialog("POST", "tale", "/pins", {"text": "Maren has drowned."})
    teller.messages += goodnight
    teller.play(1)
    if has_options:
        teller.app.dialog("PATCH", "other", json={"title": "Another way"})
    branch = teller.branch("other", parted, parent="tale")
    for _ in range(2):
        prompt = "".join(branch.sync())
        assert "The lamp is green." in prompt and "drowned" not in prompt


def test_continue_gives_the_story_to_a_new_chat_of_the_card_and_not_to_an_old_one(product):
    maren = {"character": {"id": "maren.png", "name": "Maren"}}
    teller = Teller(product(**SMALL), **maren).play(12)
    characters.continue_in_new_chat(
        teller.app.service.chats, teller.app.service.chats.cache.by_id("owner", "tale"), True
    )
    old, other_card, new = (
        Teller(teller.app, teller.writer, "old", **maren),
        Teller(teller.app, teller.writer, "odo", character={"id": "odo.png"}),
        Teller(teller.app, teller.writer, "new", **maren),
    )
    old.messages += [old.write(role) for role in ("user", "assistant") * 3]
    assert [bool(RECAP.search("".join(each.sync()))) for each in (old, other_card, new)] == [False, False, True]


def test_a_deleted_chat_is_erased_and_leaves_its_sequel_what_was_carried_over(product, tmp_path):
    old = Teller(app := product(**SMALL), memory="inn").play(8)
    app.dialog("POST", "tale", "/pins", {"text": "Maren fears geese."})
    app.dialog("POST", "sequel", "/carry", {"source": "tale"})
    app.dialog("POST", "tale", "/pins", {"text": "The quillwort is poisoned."})
    old.say("I hide the astrolabe.")
    sequel, other = Teller(app, old.writer, "sequel"), Teller(app, old.writer, "other", memory="inn")
    before = sequel.say()
    assert "geese" in before[0] and RECAP.search(before[0]) and "quillwort" in other.say()[0]
    app.dialog("DELETE", "tale", "?keep_carried=true")
    assert sequel.say()[: len(before)] == before and "quillwort" not in "".join(other.say())
    stored = b"".join(file.read_bytes() for file in (tmp_path / "data").glob("storysofar.db*"))
    assert not re.search(b"quillwort|astrolabe", stored)


def test_a_memory_forgets_hidden_messages_as_soon_as_their_chat_does(product):
    teller = Teller(product(remember_hidden=True), memory="inn")
    teller.messages += [said("user", "The vault's combination is 4172.", hidden=True), teller.write("assistant")]
    teller.play(1)
    other, question = Teller(teller.app, teller.writer, "other", memory="inn"), "What was the vault's combination?"
    assert "4172" in "".join(other.say(question))
    teller.app.dialog("PATCH", "tale", json={"remember_hidden": False})
    assert "4172" not in "".join(other.say(question))

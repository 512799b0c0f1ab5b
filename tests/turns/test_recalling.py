"""Recall and named memories, through the proxy and the API."""

import threading

import pytest
from sqlalchemy import event, func, select

from storysofar.caches import segments as segments_module
from storysofar.memory.tokens import count_tokens
from storysofar.store.models import segments
from storysofar.stories.story import set_options
from tests.product import prose, said, text_in

KEY = "I buried the brass key under the walnut tree."
WHERE = "Where did I bury the key?"
CARD = said("system", "You are Ines, who keeps the ferry.")
HOME = {"X-Storysofar-Memory": "home"}


class Player:
    def __init__(self, app, headers=None, **fields):
        self.app, self.headers, self.fields, self.messages = app, headers, fields, [CARD]

    def say(self, *turns):
        """Returns what the provider got for the last of them."""
        for words in turns:
            self.messages.append(said("user", words))
            response = self.app.proxy(self.messages, self.headers, **self.fields)
            self.messages.append(response.json["choices"][0]["message"])
            self.id, sent = response.headers.get("X-Storysofar-Dialog"), self.app.sent
            self.app.settle()
        return sent


def asked(app, headers=HOME, **fields):
    return Player(app, headers, **fields).say(WHERE)


def at_home(app, words, id):
    app.chat(words, id)
    app.dialog("PATCH", id, json={"memory": "home"})


def caught_up():
    for thread in threading.enumerate():
        if thread.name == "indexer":
            thread.join()


@pytest.fixture(autouse=True)
def _replies_that_echo_nothing(provider):
    provider.reply = lambda body: prose(f"Reply {len(provider.chat_calls)}:", 12)


@pytest.fixture
def indexed(monkeypatch):
    """The messages that have been cut into passages."""
    read, build = [], segments_module.segment_of
    monkeypatch.setattr(segments_module, "segment_of", lambda messages: read.extend(messages) or build(messages))
    return read


def folded_chat(app, headers=None):
    player = Player(app, headers)
    player.say("Hello.", f"{prose('first', 200)}\n{KEY}", *(prose(f"turn {turn}", 100) for turn in range(12)))
    return player


def recalled(sent):
    return sent.partition("<recalled>")[2].partition("</recalled>")[0]


def test_the_worker_stores_the_index_so_that_a_restart_builds_little_and_an_edit_reaches_it(product, indexed):
    app = product(budget_tokens=800)
    app.service.chats.warmer.after_fold = lambda pk: None
    for at in range(400):
        app.dialog("POST", "long", "/messages", said(("user", "assistant")[at % 2], KEY if at == 20 else f"Mile {at}."))
    app.chat("Go on.", "long")
    app.settle()
    indexed.clear()
    (app := product(budget_tokens=800)).chat(WHERE, "long")
    assert f"user: {KEY}" in recalled(app.sent)
    assert len(indexed) < 100
    id = app.dialog("GET", "long", "/messages")["messages"][20]["id"]
    app.dialog("PATCH", "long", f"/messages/{id}", {"content": "I threw the key into the river."})
    app.chat("Go on.", "long")
    app.settle()
    app.chat("Do you remember the key", "long")
    assert "into the river" in recalled(app.sent)
    assert "walnut" not in app.sent


def test_what_a_question_recalled_stays_in_place_through_the_tool_calls_that_answer_it(product, provider):
    player = folded_chat(app := product(budget_tokens=800))
    call = {"id": "1", "type": "function", "function": {"name": "dig", "arguments": "{}"}}
    provider.reply = lambda body: said("assistant", None, tool_calls=[call])
    messages = [*player.messages, said("user", WHERE)]
    messages += [app.proxy(messages).json["choices"][0]["message"], said("tool", "ok", tool_call_id="1")]
    assert KEY in recalled(first := app.sent)
    app.proxy(messages)
    assert app.sent.startswith(first)


def test_a_new_chat_recalls_from_the_unfolded_chats_of_its_memory_and_nobody_else_does(product, database_url):
    app = product(database_url=database_url)
    Player(app, HOME, user="ann").say(KEY, "Good night.")
    assert "[another chat, " in (sent := asked(app, user="ann"))
    assert KEY in sent
    for headers, fields in (None, {"user": "ann"}), ({"X-Storysofar-Memory": "work"}, {"user": "ann"}), (HOME, {}):
        assert KEY not in asked(app, headers, **fields)
    assert KEY not in asked(app, user="bo")


def test_edits_and_erasing_in_one_process_reach_the_memory_in_another_at_once(product, database_url):
    app, other = product(database_url=database_url), product(database_url=database_url)
    at_home(app, KEY, "old")
    player = Player(other, HOME)
    assert KEY in player.say(WHERE)
    first = app.dialog("GET", "old", "/messages")["messages"][0]["id"]
    app.dialog("PATCH", "old", f"/messages/{first}", {"content": "I buried the key in the dunes."})
    assert "dunes" in (sent := player.say("Where is the key buried?"))
    assert "walnut" not in sent
    app.dialog("DELETE", "old")
    assert "<recalled>" not in player.say("Do you remember the key")


def test_an_erased_chat_leaves_no_word_in_the_chats_that_drew_on_it(product, tmp_path):
    app = product()
    at_home(app, KEY, "old")
    app.dialog("POST", "old", "/pins", {"text": "Her name is Marigold."})
    sent = Player(app, HOME).say(WHERE, "Tell me again where the key is.")
    assert "walnut" in sent
    assert "Marigold" in sent
    caught_up()
    app.dialog("DELETE", "old")
    stored = b"".join(file.read_bytes() for file in (tmp_path / "data").glob("storysofar.db*"))
    assert b"walnut" not in stored
    assert b"Marigold" not in stored


def test_a_removed_message_leaves_the_stored_index(product):
    app = product()
    at_home(app, KEY, "old")
    asked(app)
    caught_up()
    for message in app.dialog("GET", "old", "/messages")["messages"]:
        app.dialog("DELETE", "old", f"/messages/{message['id']}")
    with app.service.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(segments)) == 0


def test_chats_share_pins_once_each_until_they_leave_the_memory(product):
    app = product(recall_tokens=0)
    for id in "one", "two":
        at_home(app, "Hello.", id)
        app.dialog("POST", id, "/pins", {"text": "Her name is Marigold."})
    assert asked(app).count("Marigold") == 1
    app.chat("Hello again.", "one")
    assert app.sent.count("Marigold") == 1
    chats = app.service.chats
    for id in ("one", "two"):
        set_options(chats, chats.cache.by_id("owner", id), memory=None)
    assert "Marigold" not in asked(app)


def test_a_chats_writer_is_not_shown_the_pins_of_other_chats(product):
    app = product(budget_tokens=800)
    at_home(app, "Hello.", "old")
    app.dialog("POST", "old", "/pins", {"text": "Her name is Marigold."})
    folded_chat(app, HOME)
    assert "Marigold" in app.sent
    assert "Marigold" not in text_in(app.provider.summary_calls[0])


def test_a_first_reply_that_was_swiped_away_does_not_come_back(product, provider):
    app, replies = product(), iter(["The key is in the belfry.", "The key is lost.", "So it is."])
    provider.reply = lambda body: next(replies)
    asked(app)
    player = Player(app, HOME)
    assert "belfry" not in player.say(WHERE)
    assert "belfry" not in player.say("Do you remember the key")


def test_a_turn_indexes_only_what_changed_in_its_memory_and_checks_it_with_one_statement(product, indexed):
    app, statements = product(), []
    for number in range(40):
        at_home(app, f"Box {number} holds a feather.", f"chat-{number}")
    player = Player(app, HOME)
    player.say("Hello.")
    caught_up()
    indexed.clear()
    app.chat(KEY, "chat-7")
    assert KEY in player.say(WHERE)
    caught_up()
    assert len(indexed) <= 6
    player.app = product()
    indexed.clear()
    assert "Box 23" in player.say("What is in box 23?")
    assert not indexed
    event.listen(player.app.service.database.engine, "before_cursor_execute", lambda *c: statements.append(c[2]))
    player.say("...")
    assert sum("memory = " in statement for statement in statements) == 1


def test_a_turn_does_not_wait_for_a_long_chat_to_be_indexed(product, monkeypatch):
    app = product()
    at_home(app, KEY, "old")
    monkeypatch.setattr(segments_module, "MOST_IN_A_TURN", 1)
    player = Player(app, HOME)
    assert KEY not in player.say(WHERE)
    caught_up()
    assert KEY in player.say("Do you remember the key")


def test_recalled_text_is_masked(product):
    app = product(mask=True)
    at_home(app, "The key is with ines@example.com.", "old")
    assert "The key is with" in (sent := asked(app))
    assert "ines@example.com" not in sent


def test_a_huge_tool_result_is_folded_to_its_ends_once_answered_and_recall_fetches_the_rest(product, provider):
    app, steps = product(), iter(range(99))
    lines = [f"step {number} passed" for number in range(6000)]
    log = "\n".join(["BUILD STARTED", *lines[:3000], "zlib checksum mismatch in quarry", *lines[3000:], "BUILD FAILED"])

    def call(body):
        function = {"name": "run", "arguments": f'{{"step": {(step := next(steps))}}}'}
        return said("assistant", None, tool_calls=[{"id": f"call{step}", "type": "function", "function": function}])

    provider.reply, messages, carried = call, [CARD, said("user", "Mend the build.")], 0
    for result in ["ok", log, *["ok"] * 6, "Unknown: zlib checksum for quarry"]:
        messages.append(reply := app.proxy(messages).json["choices"][0]["message"])
        messages.append(said("tool", result, tool_call_id=reply["tool_calls"][0]["id"]))
        carried += log in app.sent
        app.settle()
    assert carried <= 3
    assert "BUILD STARTED" in app.sent
    assert "BUILD FAILED" in app.sent
    assert "mismatch in quarry" not in app.sent
    app.proxy([*messages, said("user", "What did the log say of the zlib checksum?")])
    assert "mismatch in quarry" in app.sent
    assert provider.chat_calls[-1]["messages"][1]["content"].startswith("Mend the build.")


@pytest.mark.parametrize(
    ("recap", "is_kept"),
    [
        ("I am sorry, but I cannot help with that request.", False),
        ("The agent ran the quarry build. It passed every step up to 5999, and then failed on a zlib checksum.", True),
    ],
)
def test_the_ends_of_a_huge_result_do_not_pass_a_refusal_off_as_its_recap(product, provider, recap, is_kept):
    app, steps = product(), iter(range(99))
    log = "\n".join(["quarry build", *(f"step {number} passed" for number in range(6000)), "FAILED: zlib checksum"])

    def call(body):
        function = {"name": "run", "arguments": "{}"}
        return said("assistant", None, tool_calls=[{"id": f"c{next(steps)}", "type": "function", "function": function}])

    provider.reply, provider.summarise = call, lambda body: f"<recap>{recap}</recap>"
    messages = [CARD, said("user", "Mend the build.")]
    for result in ["ok", log, *["ok"] * 6]:
        messages.append(reply := app.proxy(messages).json["choices"][0]["message"])
        messages.append(said("tool", result, tool_call_id=reply["tool_calls"][0]["id"]))
        app.settle()
    assert (recap in app.sent, log in app.sent) == (is_kept, not is_kept)


def gulls(count):
    return "\n".join(prose("A gull" if line % 4 == 0 else f"Mile {line}", 10) for line in range(count))


def recalled_tokens(sent):
    return count_tokens(sent.partition("<recalled>")[2].partition("</recalled>")[0])


def test_recall_leaves_a_margin_in_a_small_context(product):
    at_home(product(), gulls(200), "old")
    assert 650 < recalled_tokens(Player(product(context_tokens=2000), HOME).say("Do you remember the gull?")) < 1200


def test_recall_does_not_undo_a_young_chats_first_fold(product):
    player, folded = Player(product(budget_tokens=1200, keep_tokens=0)), gulls(100)
    sent = player.say("Hello.", folded, "Go on.", "And then?", "And now?", "Do you remember the gull?")
    assert 0.15 < recalled_tokens(sent) / count_tokens(folded) < 0.4

"""Which stored chat a file goes into, and what becomes of its hidden messages."""

import json
import random

import pytest

from storysofar.access.keys import OWNER
from storysofar.files.chat_file import ChatFile, Source
from storysofar.files.exporting import export_chat
from storysofar.files.importing import estimate, import_chats
from storysofar.memory.message import Message
from storysofar.memory.transcript import Transcript, parted
from storysofar.store.schedule import chats_unseen_since
from tests.dashboard.visitor import Visitor
from tests.files.samples import read_chats
from tests.files.test_importing import CARD, stored, story
from tests.product import prose, said

NOON = 1_767_268_800


@pytest.fixture
def app(product):
    return product(budget_tokens=1600, recall_tokens=0)


def tavern(messages, hidden=(), **metadata):
    lines = [
        {
            "name": each["role"],
            "is_user": each["role"] == "user",
            "mes": each["content"],
            "is_system": at in hidden,
            "send_date": NOON + at,
        }
        for at, each in enumerate(messages)
    ]
    return read_chats(json.dumps([{"chat_metadata": {"integrity": "main"} | metadata}, *lines]).encode(), "a.json")[0]


def bring(app, *chats):
    """The dialogs, once their recaps are written."""
    pks = [each.dialog.pk for each in import_chats(app.service.chats, OWNER, chats)]
    assert app.settle() == []
    return [app.service.chats.cache.by_pk(pk) for pk in pks]


def held(dialog):
    return [message.fields for message in dialog.hidden.among(dialog.transcript)[0].messages]


def reached_provider(app, at):
    return prose(f"m{at}:x") in json.dumps([app.provider.chat_calls, app.provider.summary_calls])


@pytest.mark.parametrize("with_ids", [False, True])
def test_chats_that_start_alike_or_differ_in_a_word_each_keep_all_their_messages(app, with_ids):
    rng, closing = random.Random(1), "\n\nAsk me again if anything here is unclear to you."
    stock = [
        [prose("paste", 200)] * 2,
        [f"Nine coins.{closing}", f"In January.{closing}"],
        ["Thanks", "Bye"],
        ["Bye", "Ok"],
    ]
    texts = [tuple(map(rng.choice, stock[: rng.choice([2, 4])])) for _ in range(20)]
    chats = [
        ChatFile(
            "a",
            [said(("user", "assistant")[at % 2], text) for at, text in enumerate(each)],
            source=Source(str(id) * with_ids),
        )
        for id, each in enumerate(texts if with_ids else dict.fromkeys(texts))
    ]
    dialogs = bring(app, *chats)
    assert [held(dialog) for dialog in dialogs] == [chat.messages for chat in chats]
    assert len({dialog.pk for dialog in dialogs}) == len(chats)
    assert [dialog.pk for dialog in bring(app, *chats[::-1])] == [dialog.pk for dialog in dialogs[::-1]]


@pytest.mark.parametrize("live", [False, True])
def test_an_export_with_another_message_in_the_middle_or_at_the_end_replaces_none(app, live):
    (first,) = bring(app, tavern(story(21)))
    if live:
        app.proxy([CARD, *story(22)])
    before = held(app.service.chats.cache.by_pk(first.pk))
    for changed in (
        [*story(9), said("user", "Other."), *story(21, start=10)],
        [*story(20), said("assistant", "Other.")],
    ):
        assert held(*bring(app, tavern(changed))) == changed
    assert held(app.service.chats.cache.by_pk(first.pk)) == before


@pytest.mark.parametrize("order", [1, -1])
def test_a_checkpoint_and_a_branch_are_chats_of_their_own_and_no_chapter_is_paid_twice(app, order):
    stories = [story(121), story(81), [*story(100), *story(111, "other", start=100)]]
    chats = [tavern(stories[0]), *(tavern(stories[n], integrity=str(n), main_chat="a") for n in (1, 2))][::order]
    likely = estimate(app.service.chats, OWNER, chats)
    dialogs = bring(app, *chats)[::order]
    assert [held(dialog) for dialog in dialogs] == stories
    assert all(dialog.plan().placements for dialog in dialogs)
    assert sum(prose("m5:x") in json.dumps(call) for call in app.provider.summary_calls) == 1
    assert likely.tokens < 0.6 * sum(dialog.transcript.tokens() for dialog in dialogs)
    for dialog, messages in zip(dialogs, stories, strict=True):
        assert app.proxy([CARD, *messages, said("user", dialog.id)]).headers["X-Storysofar-Dialog"] == dialog.id


def test_a_checkpoint_of_a_live_chat_is_not_taken_for_an_older_export(app):
    (live,) = bring(app, ChatFile("a", story(61)))
    app.proxy([CARD, *story(62)])
    (checkpoint,) = bring(app, tavern(story(41), main_chat="a"))
    assert (checkpoint.pk != live.pk, held(checkpoint)) == (True, story(41))
    assert app.proxy([CARD, *story(62)]).headers["X-Storysofar-Dialog"] == live.id


@pytest.mark.parametrize("hidden", [range(50), range(1, 49)])
def test_a_hidden_start_is_used_only_while_it_is_remembered(app, hidden):
    (dialog,) = bring(app, tavern(story(61), hidden))
    history = [CARD, *(each for at, each in enumerate(story(61)) if at not in hidden)]
    for turn, remember in enumerate([None, True, True, False, False]):
        app.dialog("PATCH", dialog.id, "", {"remember_hidden": remember})
        history.append(said("user", f"Turn {turn}."))
        answer = app.proxy(history)
        history.append(answer.json["choices"][0]["message"])
        assert app.settle() == []
        assert answer.headers["X-Storysofar-Dialog"] == dialog.id
        assert int(answer.headers["X-Storysofar-Restored"]) == (len(hidden) if remember else 0)
        assert reached_provider(app, 20) == bool(turn)
        assert remember or not ("story_so_far" in app.sent or "m20:x" in app.sent)
    assert held(app.service.chats.cache.by_pk(dialog.pk))[:61] == story(61)


@pytest.mark.parametrize("remember", [False, True])
def test_hidden_messages_survive_export_and_go_with_their_chat(product, remember):
    app = product(budget_tokens=1600, recall_tokens=0, remember_hidden=remember)
    (dialog,) = bring(app, tavern(story(61), {*range(40), 51}))
    assert (reached_provider(app, 20), reached_provider(app, 51)) == (remember, False)
    app.service.chats.cache.forget(dialog.pk)
    data, calls = export_chat(app.service.database, app.service.chats.cache.by_pk(dialog.pk)), len(app.provider.calls)
    app.dialog("DELETE", dialog.id)
    assert b"m51:x" not in repr(stored(app)).encode()
    (again,) = bring(app, *read_chats(data, "export.json"))
    assert (held(again), export_chat(app.service.database, again), len(app.provider.calls)) == (story(61), data, calls)


@pytest.mark.parametrize("own_export", [False, True])
def test_under_a_dialog_id_only_a_hidden_start_is_remembered_and_it_can_be_erased(product, own_export):
    app, chat = product(remember_hidden=True), tavern(story(11), {0, 1, 2, 7})
    if own_export:
        (dialog,) = bring(app, chat)
        (chat,) = read_chats(export_chat(app.service.database, dialog), "export.json")
        app.dialog("DELETE", dialog.id)
    (imported,) = import_chats(app.service.chats, OWNER, [chat], "a")
    app.chat("And then?", "a")
    assert (reached_provider(app, 1), reached_provider(app, 7)) == (True, False)
    assert held(imported.dialog) == story(11)
    app.dialog("DELETE", "a", f"/messages/{imported.dialog.transcript.micros(1)}")
    assert "m1:x" not in repr(stored(app))


def test_erasing_a_chat_leaves_a_short_imported_one_with_the_same_first_words(app):
    files = [[said("user", "Hi"), said("assistant", "Hello."), *story(5, start=1)], [said("user", "Hi"), *story(1)]]
    long, short = bring(app, *(ChatFile("a", messages) for messages in files))
    app.dialog("DELETE", long.id)
    assert app.service.chats.cache.by_pk(short.pk)


@pytest.mark.parametrize("live", [False, True])
def test_what_a_later_export_hides_leaves_the_story_and_stays_stored(app, live):
    (first,) = bring(app, tavern(story(61)))
    reply = [app.proxy([CARD, *story(62)]).json["choices"][0]["message"]] if live else story(63, start=62)
    messages = [*story(62), said("assistant", reply[0]["content"]), *story(65, start=63)]
    (later,) = bring(app, tavern(messages, range(50)))
    assert (later.pk, len(later.transcript), len(held(later))) == (first.pk, 15, 65)
    app.proxy([CARD, *messages[50:], said("user", "And then?")])
    assert "story_so_far" not in app.sent and "m20:x" not in app.sent


def test_a_chat_that_was_stored_without_its_hidden_messages_gets_them(app):
    (first,) = bring(app, ChatFile("a", story(61, start=50)))
    (again,) = bring(app, tavern(story(61), range(50)))
    assert (again.pk, held(again)) == (first.pk, story(61))


def test_a_chat_that_is_hidden_from_start_to_end_is_stored_and_has_its_page(app):
    (dialog,) = bring(app, tavern(story(5), range(5)))
    assert held(dialog) == story(5)
    assert Visitor(app).get(f"/chats/{dialog.id}").status_code == 200
    assert bring(app, tavern(story(7), range(5)))[0].pk == dialog.pk


def test_a_chat_is_dated_by_its_last_message_and_is_not_at_once_too_old_to_keep(app):
    (dialog,) = bring(app, tavern(story(5)))
    assert dialog.seen_at == NOON + 4
    assert app.service.database.query(chats_unseen_since, NOON + 1000) == []


@pytest.mark.parametrize("seed", range(20))
def test_a_story_that_is_parted_comes_together_again(seed):
    rng = random.Random(seed)
    whole = Transcript.of([Message.said("user", rng.choice("ab")) for _ in range(9)], range(1, 10))
    positions = sorted(rng.sample(range(9), rng.randrange(10)))
    shown, hidden = parted(whole, positions)
    assert hidden.among(shown) == hidden.among(whole) == (whole, positions)

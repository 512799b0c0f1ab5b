import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from storysofar.access.keys import OWNER
from storysofar.errors import Conflict
from storysofar.files.chat_file import ChatFile
from storysofar.files.exporting import export_chat, list_chats
from storysofar.files.importing import estimate, import_chat, progress
from storysofar.store.models import metadata
from tests.files.samples import read_chats
from tests.product import prose, said

CARD = said("system", "You are the lighthouse keeper.")


def story(length, name="m", start=0):
    return [said("user" if at % 2 else "assistant", prose(f"{name}{at}:x")) for at in range(start, length)]


@pytest.fixture
def app(product):
    return product(budget_tokens=1600, recall_tokens=0)


def bring(app, messages, tenant=OWNER, **options):
    imported = import_chat(app.service.chats, tenant, ChatFile("Lighthouse", messages), **options)
    assert app.settle() == []
    return imported


def stored(app):
    tables = [table for table in metadata.sorted_tables if "notices" not in table.name]
    with app.service.database.read() as connection:
        return {table.name: sorted(map(repr, connection.execute(select(table)))) for table in tables}


def exported(app, imported):
    return export_chat(app.service.database, app.service.chats.cache.by_pk(imported.dialog.pk))


def test_an_estimate_writes_nothing_and_counts_the_chapters_that_are_then_written(app):
    chat, before = ChatFile("Lighthouse", story(121)), stored(app)
    likely = estimate(app.service.chats, OWNER, [chat, chat])
    assert stored(app) == before
    imported = import_chat(app.service.chats, OWNER, chat)
    assert (likely.chats, likely.messages) == (1, 121)
    assert progress(app.service.chats, imported.dialog.pk) == (0, likely.chapters)
    app.settle()
    assert progress(app.service.chats, imported.dialog.pk) == (likely.chapters, likely.chapters)
    assert likely.tokens * 0.15e-6 < likely.cost < likely.tokens * 0.6e-6
    assert {version["cause"] for version in app.dialog("GET", imported.dialog.id, "/summaries")["versions"]} == {
        "import"
    }


def test_an_unknown_model_has_no_likely_cost_even_under_a_cap(product):
    app = product(budget_tokens=800, model="local", daily_cap=1)
    assert estimate(app.service.chats, OWNER, [ChatFile("a", story(41))]).cost is None


@pytest.mark.parametrize("window", [0, 60, 115])
def test_the_first_live_turn_is_already_folded_however_far_its_window_has_slid(app, window):
    imported = bring(app, story(121))
    headers = app.proxy([CARD, *story(122, start=window)]).headers
    assert headers["X-Storysofar-Dialog"] == imported.dialog.id
    assert int(headers["X-Storysofar-Restored"]) == window
    assert int(headers["X-Storysofar-Folded"]) > 100


def test_a_back_end_that_names_its_users_reaches_an_import_by_its_id(app):
    header = {"X-Storysofar-Dialog": bring(app, story(61)).dialog.id}
    assert int(app.proxy([CARD, *story(62)], header, user="u1").headers["X-Storysofar-Folded"]) > 40


def test_a_chat_within_the_budget_stays_word_for_word(app):
    assert bring(app, story(15)).job is None


def test_importing_twice_changes_nothing_also_after_the_chat_has_gone_on(app):
    first = bring(app, story(61))
    for live in (None, [CARD, *story(58), *story(70, "other", start=58)]):
        if live:
            app.proxy(live)
            app.settle()
        before, calls = stored(app), len(app.provider.calls)
        assert estimate(app.service.chats, OWNER, [ChatFile("again", story(61))]).chats == 0
        again = bring(app, story(61))
        assert (again.dialog.id, again.new, again.job) == (first.dialog.id, False, None)
        assert (stored(app), len(app.provider.calls)) == (before, calls)


def test_two_imports_at_once_make_one_chat(app):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: import_chat(app.service.chats, OWNER, ChatFile("a", story(61))), range(4)))
    assert [result.new for result in results].count(True) == 1
    assert len({result.job.id for result in results}) == 1


@pytest.mark.parametrize("live", [False, True])
def test_a_longer_export_extends_the_chat_and_pays_only_for_the_rest(app, live):
    first = bring(app, story(61))
    messages = story(121)
    if live:
        messages[62] = app.proxy([CARD, *story(62)]).json["choices"][0]["message"]
    app.provider.summary_calls.clear()
    longer = bring(app, messages)
    assert (longer.dialog.id, longer.new, len(longer.dialog.transcript)) == (first.dialog.id, False, 121)
    assert longer.job
    assert not any(prose("m5:x") in json.dumps(call) for call in app.provider.summary_calls)


def test_an_older_export_leaves_the_longer_chat_alone(app):
    first = bring(app, story(121))
    older = bring(app, story(61))
    assert (older.dialog.id, len(older.dialog.transcript), older.job) == (first.dialog.id, 121, None)


def test_an_export_gives_a_live_chat_the_opening_that_its_window_never_showed(app):
    live = [CARD, *story(122, start=108)]
    answer = app.proxy(live)
    reply = said("assistant", answer.json["choices"][0]["message"]["content"])
    imported = bring(app, [*story(122), reply])
    assert imported.dialog.id == answer.headers["X-Storysofar-Dialog"]
    assert int(app.proxy([*live, reply, said("user", "And then?")]).headers["X-Storysofar-Folded"]) > 100


def test_a_branch_is_a_chat_of_its_own_and_starts_with_the_recaps_that_hold(app):
    first = bring(app, story(121))
    branch = import_chat(app.service.chats, OWNER, ChatFile("b", [*story(80), *story(91, "other", start=80)]))
    assert branch.new and branch.dialog.recaps
    assert len(app.service.chats.cache.by_pk(first.dialog.pk).transcript) == 121


def test_chats_that_share_their_opening_and_their_ending_stay_apart(app):
    for name in "ab":
        assert bring(app, [*story(3), *story(11, name, start=3), *story(13, start=11)]).new


def test_a_tenant_never_meets_the_import_of_another(app):
    assert bring(app, story(61)).dialog.pk != bring(app, story(61), tenant="guest").dialog.pk
    assert [chat.title for chat in list_chats(app.service.database, "guest")] == ["Lighthouse"]


def test_importing_again_takes_up_an_import_that_failed(app):
    working, app.provider.summarise = app.provider.summarise, lambda body: "No tags."
    imported = import_chat(app.service.chats, OWNER, ChatFile("a", story(61)))
    assert app.settle()
    app.provider.summarise = working
    assert bring(app, story(61)).job
    assert app.dialog("GET", imported.dialog.id, "/summary")["cached_summary"]


def test_our_own_export_brings_its_recaps_back_with_no_call(app):
    imported = bring(app, [CARD, *story(100), said("system", "Night falls."), *story(401, start=100)])
    recap = app.service.chats.cache.by_pk(imported.dialog.pk).recaps[-1]
    app.dialog("PUT", imported.dialog.id, f"/recaps/{recap.id}", {"text": "我写的。"})
    data, calls = exported(app, imported), len(app.provider.calls)
    (chat,) = read_chats(data, "export.json")
    assert chat.recaps[0].parts and chat.recaps[-1].edited
    copy = import_chat(app.service.chats, "guest", chat)
    assert (copy.job, len(app.provider.calls), exported(app, copy)) == (None, calls, data)


def test_an_exported_recap_does_not_swallow_a_message_that_was_put_in_later(app):
    imported = bring(app, story(61))
    request = [*story(5), said("user", "A late remark."), *story(62, start=5)]
    app.proxy([*request, app.proxy(request).json["choices"][0]["message"], said("user", "Go on.")])
    copy = import_chat(app.service.chats, "guest", *read_chats(exported(app, imported), "export.json"))
    assert copy.dialog.recaps
    assert 5 in copy.dialog.plan().verbatim()


def test_a_chat_imported_under_an_id_goes_on_through_chat(app):
    bring(app, [CARD, *story(61)], dialog_id="mine")
    assert app.chat("And then?", "mine")["used_summary"]
    assert app.provider.chat_calls[-1]["messages"][0] == CARD
    before = stored(app)
    assert not bring(app, [CARD, *story(61)], dialog_id="mine").new
    with pytest.raises(Conflict, match="holds another chat"):
        bring(app, story(61, "other"), dialog_id="mine")
    assert stored(app) == before


@pytest.mark.parametrize("merged", [False, True])
def test_a_wrong_guess_at_merging_costs_new_recaps_and_loses_nothing(app, merged):
    speakers = [("Tomas", True), ("Maren", False), ("Tomas", True), ("Maren", False), ("Maren", False)] * 16
    lines = [{"name": name, "is_user": own, "mes": prose(f"line {at}")} for at, (name, own) in enumerate(speakers)]
    (guessed,), (sent,) = (read_chats(json.dumps(lines).encode(), "a.json", each) for each in (merged, not merged))
    bring(app, guessed.messages)
    request = [CARD, *sent.messages, said("user", "And then?")]
    for words in ("Go on.", "And after that?"):  # Folds wait for a turn that leaves the story as it was.
        request += [app.proxy(request).json["choices"][0]["message"], said("user", words)]
        assert all(line["mes"] in app.sent for line in lines)
    app.settle()
    assert int(app.proxy(request).headers["X-Storysofar-Folded"]) > 40

"""Export, erase, import: the chat is the same as before."""

import json
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.access.keys import OWNER
from storysofar.errors import Conflict
from storysofar.files.exporting import export_chat
from storysofar.files.gathering import Gathering
from storysofar.files.importing import import_chats
from storysofar.files.restoring import distinct_times
from storysofar.memory.transcript import UNKNOWN_TIMES
from storysofar.stories.pinning import carry_over
from tests.files.samples import read_chats
from tests.files.test_importing import CARD, story
from tests.product import prose, said

OPTIONS = {"profile": "roleplay", "steady_prefix": True, "budget_tokens": 900, "remember_hidden": True}


@pytest.fixture
def app(product):
    return product(budget_tokens=800, recall_tokens=0)


def stored(app, id):
    return app.service.chats.cache.by_id(OWNER, id)


def exported(app, id):
    return export_chat(app.service.database, stored(app, id))


def bring(app, *files, **options):
    chats = [chat for data in files for chat in read_chats(data, "export.json")]
    return list(import_chats(app.service.chats, OWNER, chats, **options))


def play(app, id, turns):
    for turn in range(turns):
        app.chat(prose(f"{id}{turn}"), id, system="Be Odo.")
        app.settle()


def test_a_chat_dialog_comes_back_under_its_id_with_all_that_it_had_and_goes_on(app):
    play(app, "旅 1", 9)
    app.dialog("POST", "旅 1", "/pins", {"text": "Wren cannot swim."})
    app.dialog("PATCH", "旅 1", "", OPTIONS | {"title": "渡口", "user": "wren", "memory": "harbour"})
    before, messages, calls = stored(app, "旅 1"), app.dialog("GET", "旅 1", "/messages"), len(app.provider.calls)
    data = exported(app, "旅 1")
    app.dialog("DELETE", "旅 1")
    bring(app, data)
    after = stored(app, "旅 1")
    assert (app.settle(), len(app.provider.calls), exported(app, "旅 1")) == ([], calls, data)
    assert app.dialog("GET", "旅 1", "/messages") == messages
    assert {name: getattr(after, name) for name in OPTIONS} == OPTIONS
    assert (after.owner.user, after.memory, after.plan().text) == ("wren", "harbour", before.plan().text)
    assert [recap.witnessed for recap in after.recaps] == [recap.witnessed for recap in before.recaps]
    assert app.chat("And then?", "旅 1")["used_summary"]
    assert app.sent.startswith("Be Odo.") and "Wren cannot swim." in app.sent


@pytest.mark.parametrize("named", [False, True])
def test_a_proxied_chat_comes_back_for_its_end_user_and_for_no_other(app, named):
    headers = {"X-Storysofar-Memory": "harbour"} | ({"X-Storysofar-Dialog": "mine"} if named else {})
    history = [CARD, said("user", "Rules in another role."), said("assistant", "Understood."), *story(1)]
    for turn in range(14):
        history.append(said("user", prose(f"Turn{turn}")))
        answer = app.proxy(history, headers, user="wren", store=False)
        history.append(said("assistant", answer.json["choices"][0]["message"]["content"]))
        app.settle()
    id = answer.headers["X-Storysofar-Dialog"]
    app.dialog("POST", id, "/pins", {"text": "Wren cannot swim."})
    data = exported(app, id)
    app.dialog("DELETE", id)
    bring(app, data)
    assert exported(app, id) == data
    assert stored(app, id).last.fields["store"] is False
    history.append(said("user", "And then?"))
    app.proxy(history, {"X-Storysofar-Memory": "harbour"}, user="another")
    assert "Wren cannot swim." not in app.sent
    answer = app.proxy(history, headers, user="wren")
    assert (answer.headers["X-Storysofar-Dialog"], int(answer.headers["X-Storysofar-Folded"]) > 0) == (id, True)
    assert "Wren cannot swim." in app.sent and "Rules in another role." in app.sent


def test_a_carried_story_comes_back_and_still_goes_when_its_source_is_erased(app):
    play(app, "old", 2)
    app.dialog("POST", "old", "/pins", {"text": "Wren cannot swim."})
    carry_over(app.service.chats, stored(app, "old"), "new")
    files = [exported(app, id) for id in ("new", "old")]
    for id in ("new", "old"):
        app.dialog("DELETE", id)
    bring(app, files[0])
    app.chat("Where were we?", "new")
    assert prose("old1") in app.sent
    app.dialog("DELETE", "new")
    bring(app, *files)
    assert exported(app, "new") == files[0]
    app.dialog("DELETE", "old")
    assert not stored(app, "new").pins


@pytest.mark.parametrize("proof_in_file", [True, False])
def test_a_carried_story_is_not_tied_to_another_chat_that_has_its_sources_id(app, proof_in_file):
    app.chat(prose("old0"), "old", user="wren")
    carry_over(app.service.chats, stored(app, "old"), "new")
    file = json.loads(exported(app, "new"))
    for id in ("new", "old"):
        app.dialog("DELETE", id)
    if not proof_in_file:  # as 0.3.0 wrote it
        file["storysofar"].pop("began", None)
    reply = app.chat("Another chat's secret.", "old", user="wren" if proof_in_file else "odo")
    bring(app, json.dumps(file).encode())
    app.dialog("DELETE", "old", f"/messages/{reply['message_id']}")
    assert "secret" not in stored(app, "new").pins[0].text
    app.dialog("DELETE", "old")
    assert prose("old0") in stored(app, "new").pins[0].text


def test_a_synced_chats_remembered_messages_come_back_as_hidden(app):
    messages = [each | {"hidden": 2 <= at < 30} for at, each in enumerate(story(40))]
    app.dialog("PATCH", "inn", "", {"remember_hidden": True})
    app.dialog("POST", "inn", "/sync", {"messages": messages})
    assert app.settle() == [] and stored(app, "inn").recaps
    data, plan = exported(app, "inn"), app.dialog("POST", "inn", "/sync", {"messages": messages})
    app.dialog("DELETE", "inn")
    bring(app, data)
    assert exported(app, "inn") == data
    assert app.dialog("POST", "inn", "/sync", {"messages": messages})["omit"] == plan["omit"]
    app.dialog("DELETE", "inn")
    bring(app, data)
    app.dialog("PATCH", "inn", "", {"remember_hidden": False})
    assert len(stored(app, "inn").transcript) == 12
    assert b"m20:x" not in exported(app, "inn")


def test_whatever_the_proxy_has_stored_comes_back_at_its_size(app):
    thought = {"type": "thinking", "thinking": prose("Hmm"), "signature": "s"}
    native = {"storysofar_native": {"protocol": "messages", "blocks": [thought, None]}}
    history = [
        said("user", "Hello."),
        said("assistant", "Yes?", **native),
        said("narrator", "Rain."),
        said("user", None),
    ]
    app.proxy([*history, said("assistant", "Well?"), said("user", "Go on.")], {"X-Storysofar-Dialog": "a"})
    data, before = exported(app, "a"), stored(app, "a")
    app.dialog("DELETE", "a")
    bring(app, data)
    after = stored(app, "a")
    assert (after.last.head, after.transcript.messages) == (before.last.head, before.transcript.messages)


def test_a_dialog_that_has_only_options_so_far_gets_the_files_owner_and_pins(app):
    app.chat("Hello.", "a", user="wren")
    app.dialog("POST", "a", "/pins", {"text": "Wren cannot swim."})
    data = exported(app, "a")
    app.dialog("DELETE", "a")
    app.dialog("PATCH", "a", "", {"budget_tokens": 900})
    app.dialog("POST", "a", "/pins", {"text": "Odo can."})
    bring(app, data)
    after = stored(app, "a")
    assert (after.users, after.budget_tokens) == (("wren",), 900)
    assert {pin.text for pin in after.pins} == {"Wren cannot swim.", "Odo can."}


def test_an_export_never_goes_into_another_users_dialog(app):
    app.chat("Wren's secret.", "a", user="wren")
    data = exported(app, "a")
    app.dialog("PATCH", "b", "", {"user": "odo"})
    with pytest.raises(Conflict, match="another user"):
        bring(app, data, dialog_id="b")


def gathered(*files):
    found = Gathering()
    for data in files:
        found.add_file(BytesIO(data), "export.json")
    return found.chats


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_exports_of_one_chat_the_newer_comes_back(app, order):
    app.chat("Hello.", "a")
    older = exported(app, "a")
    app.dialog("POST", "a", "/pins", {"text": "Wren cannot swim."})
    app.chat("And then?", "a")
    newer = exported(app, "a")
    app.dialog("DELETE", "a")
    assert len(list(import_chats(app.service.chats, OWNER, gathered(*[older, newer][::order])))) == 1
    assert exported(app, "a") == newer


def test_two_chats_with_one_id_are_refused_before_either_is_stored(app):
    files = []
    for words in ("One chat.", "Another."):
        app.chat(words, "a")
        files.append(exported(app, "a"))
        app.dialog("DELETE", "a")
    with pytest.raises(Conflict, match="different chats with the id 'a'"):
        gathered(*files)


def test_a_dialog_without_a_system_prompt_comes_back_without_one(app):
    app.chat("Hello.", "a", system="")
    data = exported(app, "a")
    app.dialog("DELETE", "a")
    bring(app, data)
    app.chat("And then?", "a")
    assert app.sent.startswith("Hello.")


def test_an_old_export_of_a_chat_that_is_still_there_undoes_nothing(app):
    play(app, "a", 1)
    pin = app.dialog("POST", "a", "/pins", {"text": "Removed since."})
    data = exported(app, "a")
    app.dialog("DELETE", "a", f"/pins/{pin['id']}")
    play(app, "a", 1)
    now = exported(app, "a")
    bring(app, data)
    assert exported(app, "a") == now


def test_an_export_never_replaces_another_chat_that_has_taken_its_id(app):
    play(app, "a", 1)
    data = exported(app, "a")
    app.dialog("DELETE", "a")
    app.chat("Another chat.", "a")
    with pytest.raises(Conflict, match="holds another chat"):
        bring(app, data)
    assert bring(app, data, dialog_id="b")[0].dialog.id == "b"


def test_an_export_of_0_1_0_still_brings_its_recaps(app):
    recap = {"text": "They met.", "start": 1, "end": 9, "edited": True, "parts": [], "without": []}
    (imported,) = bring(app, json.dumps({"title": "Old", "messages": [CARD, *story(12)], "recaps": [recap]}).encode())
    assert [(recap.text, recap.edited) for recap in imported.dialog.plan().recaps] == [("They met.", True)]
    assert [imported.dialog.transcript.time(at) for at in range(12)] == [None] * 12


def test_a_recap_may_be_longer_than_a_user_could_type_it(app):
    recap = {"text": "They met. " * 6000, "start": 0, "end": 8}
    (imported,) = bring(app, json.dumps({"messages": story(12), "recaps": [recap]}).encode())
    assert imported.dialog.recaps[0].text == recap["text"]


@pytest.mark.parametrize(
    ("servers", "chosen", "own"), [(None, None, "roleplay"), ("support", None, None), (None, "coding", "coding")]
)
def test_a_role_play_apps_chat_gets_that_profile_unless_another_is_chosen(product, servers, chosen, own):
    data = json.dumps({"name": "Wren", "is_user": True, "mes": "Hello."}).encode()
    assert bring(product(profile=servers), data, profile=chosen)[0].dialog.profile == own


def test_a_longer_export_adds_messages_with_their_own_times(app):
    lines = [
        {"name": "A", "is_user": bool(at % 2), "mes": prose(f"Line{at}", 20), "send_date": f"2026-01-01T12:00:{at:02}Z"}
        for at in range(12)
    ]
    bring(app, json.dumps(lines[:8]).encode())
    transcript = bring(app, json.dumps(lines).encode())[0].dialog.transcript
    assert [transcript.time(at) for at in range(12)] == [1_767_268_800 + at for at in range(12)]


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(st.sampled_from([0, 1, 2, 3, 10**15, 10**15 + 1, 2 * 10**15])))
def test_times_become_distinct_and_move_by_microseconds_at_most(times):
    made = distinct_times(times)
    assert len(set(made)) == len(times) and 0 not in made
    for old, new in zip(times, made, strict=True):
        assert 0 <= new - old <= len(times) if old else new < UNKNOWN_TIMES

"""Our extension in the real SillyTavern, with the real `storysofar up`. The models are simulated."""

import json
import signal
from contextlib import contextmanager

import psutil
import pytest
from playwright.sync_api import expect

from storysofar.setup.extension import install_extension
from tests.e2e.remote import chat_model, reply, repository_url
from tests.e2e.table import Table, write_recap
from tests.e2e.tavern import sillytavern
from tests.product import prose, text_in
from tests.servers import wait_until

pytestmark = pytest.mark.slow

BUDGET = 1600


@pytest.fixture
def sit_down(up, provider, tmp_path):
    """Starts all the programs. With `installed`, our command has put the extension in place."""

    @contextmanager
    def sit_down(installed, locale="en-US"):
        provider.summarise, server, errors = write_recap, up(budget_tokens=BUDGET), []
        prepare = lambda data: installed and install_extension(str(data), server.url)  # noqa: E731
        with chat_model() as model, sillytavern(tmp_path, locale, prepare) as tavern:
            tavern.page.on("pageerror", lambda error: errors.append(error.stack or ""))
            # SillyTavern catches what a listener throws, and only logs it.
            tavern.page.on("console", lambda line: line.type == "error" and errors.append(line.text))
            tavern.use_source("custom", model.url)
            tavern.open_chat()
            yield Table(tavern, server, model)
        assert [stack for stack in errors if "/storysofar/extension/" in stack] == []

    return sit_down


@pytest.fixture
def uninstalled(sit_down):
    with sit_down(installed=False) as table:
        yield table


@pytest.fixture
def table(sit_down):
    with sit_down(installed=True) as table:
        table.connect()
        yield table


@pytest.fixture
def tavern(table):
    return table.tavern


def drop_old_inputs(table):
    table.tavern.add_regex(r"/^[\s\S]*$/", "", of="user", min_depth=3)
    table.kept = ("Reply",)


def cut_old_replies(table):
    table.tavern.add_regex(r"/^[\s\S]*(<summary>.*<\/summary>)$/", "$1", of="assistant", min_depth=4)


def squash(table):
    table.tavern.squash_history()


def test_from_installing_to_a_corrected_fact(uninstalled, provider, tmp_path):
    table, tavern, page = uninstalled, uninstalled.tavern, uninstalled.page
    with repository_url(tmp_path / "repository") as url:
        page.click("#extensions-settings-button > .drawer-toggle")
        page.click("#third_party_extension_button")
        table.popup.locator(".popup-input:visible").fill(url)
        table.popup.locator(".popup-button-ok").click()
        page.get_by_text("Yes, install it").click()
        expect(table.drawer).to_be_visible()
        page.locator("#extensions-settings-button > .drawer-toggle").dispatch_event("click")
    table.connect(table.server.url)
    drop_old_inputs(table)
    squash(table)
    assert table.dialogs == []

    table.say()
    table.say("Maren lends Tobias her silver compass. Old Pell owes twelve crowns.")
    table.play_until_folded(times=2)
    assert "lent Tobias her silver compass" in table.sent and len(table.model.prompts[-1]) == 1
    assert "{{setvar::ran::yes}} <USER>" in table.sent.replace("\u200b", "")
    assert tavern.run("return st.chatMetadata.variables?.ran") is None
    assert tavern.texts[2::2] == [reply(number) for number in range(table.turns)]
    assert provider.chat_calls == [] and table.dialogs == [table.id]
    expect(page.locator('.mes[mesid="4"] .ssf-mark')).to_be_visible()
    expect(page.locator(".last_mes .ssf-mark")).to_be_hidden()

    with table.in_drawer() as drawer:
        expect(drawer.get_by_role("tabpanel")).to_contain_text("Covers")
        drawer.get_by_role("tab", name="Facts").click()
        expect(drawer).to_contain_text("<img src=x onerror=alert(1)>")
        drawer.locator(".ssf-row", has_text="compass").get_by_role("button", name="Correct").click()
        table.popup.get_by_role("textbox", name="Fact").fill("lent Tobias her brass sextant")
        table.confirm()
        expect(drawer).to_contain_text("brass sextant")
    assert "lent Tobias her brass sextant" in table.say() and "lent Tobias her silver" not in table.sent

    with table.in_drawer() as drawer:
        drawer.locator(".ssf-row", has_text="Old Pell").get_by_role("button", name="Delete").click()
        expect(drawer.locator(".ssf-deleted")).to_contain_text("Old Pell")
    assert "Old Pell:" not in table.say()


@pytest.mark.parametrize(
    ("source", "presets"),
    [
        ("custom", [cut_old_replies]),
        ("claude", [drop_old_inputs]),
        ("makersuite", [cut_old_replies, squash]),
        ("text", [drop_old_inputs]),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(each.__name__ for each in value),
)
def test_it_folds_on_every_source_and_preset(table, tavern, provider, source, presets):
    tavern.use_source(source, table.model.url)
    for preset in presets:
        preset(table)
    table.play_until_folded(times=2)
    # The writer reads what the scripts cut.
    assert all(text in text_in(provider.summary_calls[0]) for text in tavern.texts[2:5])


def test_a_group_folds_and_keeps_its_speakers_names(table, tavern):
    tavern.create_character("Odo", "Odo keeps the ferry.", "Odo waves.")
    tavern.open_group("Seraphina", "Odo")
    table.play_until_folded(times=2)
    assert "Odo: Reply" in table.sent and "Seraphina: Reply" in table.sent
    assert not any(text.endswith(": ") or not text for _, text in table.model.prompts[-1])
    assert table.dialogs == [table.id]


def test_it_follows_swipes_edits_hiding_and_deletions(table, tavern):
    table.fold_a_past()
    before = table.model.prompts[-1]
    tavern.swipe()
    assert table.model.prompts[-1] == before
    table.say()
    table.audit()
    assert table.model.prompts[-1][: len(before)] == before

    tavern.edit(3, prose("Turn99"))
    assert "Turn99" in table.say()  # Word for word, or under a recap if that has been written again already.
    table.audit()
    table.play_until_folded()
    tavern.command("/hide 4 | /comment Turn77 is a note to myself")
    table.say()
    table.audit()
    tavern.command("/cut 5-6")
    table.say()
    table.audit()

    with table.in_drawer() as drawer:
        drawer.get_by_label("Remember hidden messages").check()
        wait_until(lambda: "Reply10002 " in json.dumps(table.server.call("GET", f"/dialog/{table.id}/messages").json()))
    assert "Reply10002" in table.say() and "Turn77" not in table.sent


def test_a_renamed_chat_keeps_its_id_and_a_branch_or_a_copy_gets_its_own(table, tavern, provider):
    table.fold_a_past()
    original, recaps = table.id, table.recaps
    tavern.command("/renamechat The glade")
    tavern.command("/rename-char silent=true chats=true Sera")
    table.say()
    assert table.dialogs == [original] and table.recaps[: len(recaps)] == recaps

    exported = tavern.export()
    tavern.command("/branch-create {{lastMessageId}}")
    table.say()
    branch = table.id
    assert table.recaps[: len(recaps)] == recaps
    (tavern.data / "default-user" / "chats" / "Sera" / "Copy.jsonl").write_text(exported, encoding="utf-8")
    tavern.run("await st.openCharacterChat('Copy')")
    table.say()
    table.audit()
    assert table.recaps[: len(recaps)] == recaps
    copy = table.id
    assert sorted(table.dialogs) == sorted([original, branch, copy])
    tavern.run("await st.openCharacterChat('The glade')")
    table.say()
    table.audit()
    assert table.id == original

    # The copy is renamed while it is closed, and deleted while the server cannot be reached.
    tavern.run("await st.renameChat('Copy', 'Spare?')")  # SillyTavern drops the question mark.
    table.page.route(f"{table.server.url}/**", lambda route: route.abort())
    with table.page.expect_event("requestfailed", lambda request: copy in request.url):
        tavern.run("await (await import('/script.js')).deleteCharacterChatByName(st.characterId, 'Spare')")
    table.page.unroute(f"{table.server.url}/**")
    tavern.run("await st.reloadCurrentChat()")
    wait_until(lambda: sorted(table.dialogs) == sorted([original, branch]))


def test_a_groups_chat_is_erased_only_if_sillytavern_did_delete_it(table, tavern):
    def delete_group():
        tavern.run("$('#rm_button_selected_ch').trigger('click'); $('#rm_group_delete').trigger('click')")
        table.confirm()

    tavern.open_group("Seraphina")
    table.say()
    id = table.id
    table.page.route("**/api/groups/delete", lambda route: route.fulfill(status=500), times=1)
    delete_group()
    table.page.wait_for_timeout(2000)
    assert table.dialogs == [id]
    delete_group()
    wait_until(lambda: not table.dialogs)


def test_notes_and_world_info_stand_where_they_would_without_it(table, tavern):
    """Each prompt is compared with that of a swipe with the extension off."""
    table.fold_a_past()
    entry = {"key": [], "keysecondary": [], "constant": True, "position": 4, "depth": 2, "order": 1}
    entries = [
        entry | {"content": "Lore that is due.", "delay": len(tavern.texts)},
        entry | {"content": "Lore that is not due.", "delay": len(tavern.texts) + 9},
        entry | {"content": "Lore about recaps.", "constant": False, "key": ["Covers"], "scanDepth": 100},
    ]
    book = {"entries": {uid: each | {"uid": uid} for uid, each in enumerate(entries)}}
    tavern.run("await st.saveWorldInfo('Book', argument, true); await st.updateWorldInfoList()", book)
    tavern.command("/world Book | /note Mind the tide. | /note-depth 3 | /note-frequency 1")
    table.say()
    folded = table.model.prompts[-1]
    with table.in_drawer() as drawer:
        drawer.get_by_label("Use in this chat").uncheck()
    tavern.swipe()
    assert not table.recaps and all(text in table.sent for text in tavern.texts[1:-1])
    assert folded[-5:] == table.model.prompts[-1][-5:]
    assert "Lore that is due." in str(folded[-5:]) and "Mind the tide." in str(folded[-5:])
    assert "not due" not in str(folded) and "about recaps" not in str(folded)


@pytest.mark.parametrize("source", ["custom", "text"])
def test_a_tight_context_trims_old_messages_before_the_recaps(table, tavern, source):
    tavern.use_source(source, table.model.url)
    tavern.run("st.powerUserSettings.strip_examples = true")  # They would be trimmed first.
    table.fold_a_past()
    table.say()
    recaps, whole = table.recaps, table.sent
    # A note that the last turn did not have takes the room that was planned with.
    count = tavern.run("return st.getTokenCountAsync(argument)", whole)
    field = "#max_context" if source == "text" else "#openai_max_context"
    tavern.run(f"$('{field}').val(argument).trigger('input')", count + 700)
    tavern.command(f"/note-depth 0 | /note {prose('Note', 1150)}")
    tavern.swipe()
    first_unfolded = next(text for text in tavern.texts[2:] if text in whole)
    assert prose("Turn1") not in table.sent and first_unfolded not in table.sent
    assert table.recaps[: len(recaps)] == recaps and tavern.texts[-2] in table.sent


def test_a_pinned_message_and_the_story_go_on_in_a_new_chat(table, tavern):
    for _ in range(4):
        table.say()
    tavern.page.locator(".last_mes .extraMesButtonsHint").click()
    tavern.page.locator(".last_mes .ssf-pin").click()
    expect(table.popup.get_by_role("textbox")).to_have_value(f"Seraphina: {reply(3)}")
    table.popup.get_by_role("textbox").fill("The ferry leaves at dusk.")
    table.confirm()
    with table.in_drawer() as drawer:
        table.press("Fold now")
        expect(drawer.get_by_role("tabpanel")).to_contain_text("Covers")
        first = table.id
        table.press("Continue in a new chat")
        table.confirm()
    assert len(tavern.texts) == 1 and table.id != first
    assert "The ferry leaves at dusk." in table.say() and "Covers" in table.sent

    with table.in_drawer() as drawer:
        table.press("Erase the memory")
        table.confirm()
    assert "ferry" not in table.say() and table.dialogs == [first]


def test_when_the_server_is_slow_down_or_has_revoked_it_the_turn_goes_out_whole(table, tavern):
    table.fold_a_past()
    tavern.run("window.warnings = []; toastr.warning = text => warnings.push(text)")

    def goes_out_whole():
        tavern.say("And then?")
        assert not table.recaps and all(text in table.sent for text in tavern.texts[1:-1])

    processes = psutil.Process(table.server.process.pid).children(recursive=True)
    for signal_number in (signal.SIGSTOP, signal.SIGCONT):
        for process in processes:
            process.send_signal(signal_number)
        if signal_number == signal.SIGSTOP:
            goes_out_whole()
    assert "<story_so_far>" in table.say()

    table.server.kill()
    goes_out_whole()
    goes_out_whole()
    table.server.start()
    assert "<story_so_far>" in table.say()

    dashboard = tavern.page.context.new_page()
    dashboard.goto(f"{table.server.url}/connect")
    with dashboard.expect_navigation():
        dashboard.click("button.risky")
    dashboard.close()
    wait_until(lambda: "<story_so_far>" not in table.say())
    slow, down, revoked = tavern.run("return warnings")
    assert "in time" in slow and "cannot be reached" in down and "Connect again" in revoked
    table.connect()
    assert "<story_so_far>" in table.say()


def test_a_reply_never_lands_in_a_chat_that_was_opened_during_the_wait(table, tavern):
    tavern.create_character("Odo", "Odo keeps the ferry.", "Odo waves.")
    held = []
    tavern.page.route("**/sync", lambda route: held.append(route))
    tavern.run("$('#send_textarea').val('Hello?'); window.turn = st.generate('normal')")
    wait_until(lambda: held or tavern.page.wait_for_timeout(50))
    tavern.run("await st.openCharacterChat('Another')")
    held[0].continue_()
    tavern.page.unroute("**/sync")
    tavern.run("await turn")
    assert table.model.prompts == [] and len(tavern.texts) == 1


def test_through_the_proxy_too_a_chat_is_folded_once_and_side_calls_make_no_chats(table, tavern, provider):
    provider.reply = lambda body: reply(len(provider.chat_calls))
    tavern.use_source("custom", f"{table.server.url}/v1".replace("127.0.0.1", "localhost"))
    for number in range(1, 12):
        tavern.say(prose(f"Turn{number}"))
        table.server.settle()
    sent = text_in(provider.chat_calls[-1])
    assert sent.count("<story_so_far>") == 1 and prose("Turn2") not in sent
    tavern.command("/genraw Name a river.")
    tavern.command("/gen Describe the room.")
    assert "Covers" in text_in(provider.chat_calls[-1]) and "Covers" not in text_in(provider.chat_calls[-2])
    assert table.dialogs == [table.id]
    assert tavern.run("return st.chatCompletionSettings.custom_url").endswith(f":{table.server.port}/v1")


def test_a_long_chat_shows_its_cost_once_and_after_that_only_changes_travel(table, tavern):
    sizes = []
    tavern.page.on("request", lambda call: call.url.endswith("/sync") and sizes.append(len(call.post_data or "")))
    tavern.run("window.notes = []; toastr.info = text => notes.push(text)")
    table.add_past(60)
    assert table.dialogs == []
    table.say()
    whole = max(sizes)
    sizes.clear()
    table.say()
    table.audit()
    assert len(table.sent) < whole / 3 and max(sizes) < whole / 30
    assert ["will cost about" in note for note in tavern.run("return notes")] == [True]


@pytest.mark.parametrize("prefill", [False, True])
def test_continuing_a_reply_leaves_our_texts_where_they_were(table, tavern, prefill):
    table.fold_a_past()
    before = table.model.prompts[-1]
    tavern.run("st.chatCompletionSettings.continue_prefill = argument; await st.generate('continue')", prefill)
    assert table.model.prompts[-1][: len(before)] == before


def test_the_drawer_speaks_chinese_and_fits_a_phone(sit_down):
    with sit_down(installed=True, locale="zh-CN") as table:
        table.page.set_viewport_size({"width": 360, "height": 740})
        table.connect()
        table.fold_a_past()
        table.server.call("POST", f"/dialog/{table.id}/pins", json={"text": "很长" + "w" * 300})
        with table.in_drawer() as drawer:
            for tab, shown in [("提要", "条消息"), ("事实", "第一次折叠后"), ("置顶", "很长"), ("本轮召回", "召回")]:
                drawer.get_by_role("tab", name=tab).click()
                expect(drawer.get_by_role("tabpanel")).to_contain_text(shown)
                edges = "[...$('#storysofar *')].map(each => each.getBoundingClientRect().right)"
                assert max(table.page.evaluate(edges)) <= 360


def test_what_is_recalled_stands_before_the_question_and_shows_in_the_drawer(table, tavern):
    table.say()
    table.say("The locker at Quillfen opens with the number 4172.")
    table.fold_a_past()
    question = "Do you remember which number opens the locker at Quillfen?"
    tavern.say(question)
    (_, recalled), (_, asked) = table.model.prompts[-1][-2:]
    assert "<recalled>" in recalled and "4172" in recalled and asked == question
    assert tavern.run("return Object.keys(st.extensionPrompts).filter(key => key.includes('storysofar'))") == []
    with table.in_drawer() as drawer:
        drawer.get_by_role("tab", name="Recalled").click()
        expect(drawer.get_by_role("tabpanel")).to_contain_text("4172")

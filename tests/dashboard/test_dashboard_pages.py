import json
import re
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storysofar.chores.cataloguing import index_quiet_chats
from storysofar.reports.changes import changes
from tests.dashboard.visitor import CHAT, Player, Visitor, at, field, folded, pages_of, play, recaps_of
from tests.product import prose, said, text_in


@pytest.fixture
def app(product):
    return folded(product(budget_tokens=800))


def history(turns, label="Line"):
    return [said(("user", "assistant")[at % 2], prose(f"{label}{at}")) for at in range(2 * turns + 1)]


def talk(app, messages, *labels):
    """As a client does it, keeping each reply. Returns the dialog's id."""
    for label in labels:
        messages.append(said("user", prose(label)))
        response = app.proxy(messages)
        messages.append(response.json["choices"][0]["message"])
    return response.headers["X-Storysofar-Dialog"]


def upload(name, messages):
    return BytesIO(json.dumps(messages).encode()), name


def test_every_page_opens_on_either_database_and_says_when_it_is_simulated(product, database_url):
    app = folded(product(database_url=database_url, simulated=True))
    visitor = Visitor(app)
    for path in ("/", "/?days=7", "/chats?q=turn0", "/setup", "/settings", "/import", "/reference", *pages_of(app)):
        assert "the provider is simulated" in visitor.read(path)


def test_the_list_is_searched_and_paged_and_leaves_out_one_off_requests(product):
    app = product()
    for number in range(27):
        app.chat("100% wool" if number == 3 else f"Tale {number}", f"id-{number}")
    app.proxy([said("system", "Name this chat."), said("user", "A one-off request")])
    visitor = Visitor(app)

    def listed(query):
        return re.findall(r'class="name">(.*?)<', re.sub("</?mark>", "", visitor.read(f"/chats?{query}")))

    assert listed("")[:2] == ["Tale 26", "Tale 25"]
    assert listed("page=2") == listed("page=99999999999999999999") == ["Tale 1", "Tale 0"]
    assert listed("q=WOOL+100") == listed("q=wool%00") == ["100% wool"]
    assert listed("all=1&page=x")[0] == "A one-off request"


def test_branches_link_to_each_other(product):
    app, messages = product(), [said("system", "Card")]
    trunk = talk(app, messages, *"ABCDEFGHIJKL")
    branch = talk(app, messages[:9], "Another way")
    page = Visitor(app).read(at("", branch))
    assert f'href="{at("", trunk)}"' in page and "Where this one began" in page


def test_pins_profile_name_and_steady_prefix_take_effect(app):
    visitor = Visitor(app)
    visitor.post(at("pin"), text="Ilya cannot swim.")
    app.chat("Go on.", CHAT)
    assert "Ilya cannot swim." in app.sent
    assert 'value="roleplay" checked' in visitor.post(at("profile"), profile="roleplay").text
    assert 'aria-checked="true"' in visitor.post(at("steady"), steady="on").text
    visitor.post(at("rename"), text="The ferry inn")
    assert "The <mark>ferry</mark> inn" in visitor.read("/chats?q=ferry")


def test_a_name_that_the_user_gave_outlasts_a_change_of_opening(product):
    app = product()
    preset = [said("system", "Card"), said("user", "An example"), said("assistant", "Sure."), said("system", "Begin.")]
    id = talk(app, preset, "A")
    Visitor(app).post(at("rename", id), text="The ferry inn")
    assert talk(app, preset, "B") == id
    assert "The ferry inn" in Visitor(app).read("/chats")


def test_a_story_is_carried_over_to_another_chat(app):
    assert Visitor(app).post(at("carry"), to="sequel").status_code == 404
    app.chat("A new day.", "sequel")
    assert "Story carried over" in Visitor(app).post(at("carry"), to="sequel").text
    app.chat("Where were we?", "sequel")
    assert recaps_of(app)[0]["text"] in app.sent


def test_a_chat_is_erased_only_after_a_confirmation_and_its_export_brings_it_back(app):
    visitor, texts = Visitor(app), [recap["text"] for recap in recaps_of(app)]
    exported = visitor.get(at("export"))
    assert exported.headers["Content-Disposition"].startswith("attachment")
    assert "Nothing was erased" in visitor.post(at("erase")).text
    assert "The chat is erased." in visitor.post(at("erase"), sure="on").text
    assert visitor.get(at("")).status_code == 404
    page = visitor.post("/import", files=(BytesIO(exported.data), "back.json"))
    assert [recap["text"] for recap in recaps_of(app, page.request.path.removeprefix("/chats/"))] == texts


def test_several_imports_show_their_progress_and_a_bad_file_imports_nothing(product):
    app = product(budget_tokens=800)
    visitor = Visitor(app)
    refused = visitor.post("/import", files=[upload("a.json", history(9)), (BytesIO(b"{oops"), "b.json")])
    assert (refused.status_code, "b.json" in refused.text) == (400, True)
    assert 'class="row"' not in visitor.read("/chats")
    page = visitor.post("/import", files=[upload("a.json", history(9)), upload("b.json", history(9, "Other"))])
    assert page.text.count("<progress") == 2
    app.settle()
    assert "Done: 2. Under way: 0." in visitor.read("/import/progress")


def test_a_refused_edit_gives_the_text_back(app):
    visitor, old = Visitor(app), at(f"recap/{recaps_of(app)[0]['id']}")
    visitor.post(old, text="From another tab")
    refused = visitor.post(old, text="An hour of work")
    assert refused.status_code == 404
    assert "An hour of work</textarea>" in refused.text


def test_a_chapter_within_a_volume_is_shown_beside_its_own_messages(app):
    play(app, 28, words="Later ")
    volume = app.service.chats.cache.by_id("owner", CHAT).plan().recaps[0]
    chapter = next(part for part in volume.with_parts() if not part.parts)
    page = Visitor(app).read(at(f"recap/{chapter.id}"))
    assert volume.parts and page.count('class="said"') == chapter.covered


def test_the_chat_box_keeps_a_message_that_the_provider_refused(product):
    refused = Visitor(product(api_key="sk-mistyped")).post("/setup/try", text="Good evening")
    assert "The provider refuses the key." in refused.text and 'value="Good evening"' in refused.text


def test_the_raw_prompt_is_what_the_provider_got(app, provider):
    assert Visitor(app).get(at("prompt.json")).json == provider.chat_calls[-1]["messages"]


def test_the_plot_marks_each_fold(app):
    play(app, 3, words="Later ")
    plot = json.loads(re.search(r"data-plot='(.*?)'", Visitor(app).read(at("cost")))[1])
    direct, sent, folds = (series["values"] for series in plot["series"])
    assert len(sent) == 7 and sent[-1] < direct[-1]
    assert folds == [None, None, None, None, sent[4], None, None]


def test_the_reference_lists_every_path_of_the_api(product):
    app = product()
    page, paths = Visitor(app).read("/reference"), app.ok("GET", "/openapi.json")["paths"]
    assert paths and all(f"<code>{path}</code>" in page for path in paths)


@given(*[st.text("ab 雨夜.\n", max_size=40)] * 2)
def test_a_diff_holds_both_texts_whole(old, new):
    pieces = [piece for paragraph in changes(old, new) for piece in paragraph]
    for text, other in ((old, "added"), (new, "removed")):
        assert "".join("".join(words for kind, words in pieces if kind != other).split()) == "".join(text.split())


def test_a_diff_marks_only_the_words_that_changed():
    assert changes("她有一把铜钥匙", "她有一把银钥匙") == [
        [("same", "她有一把"), ("removed", "铜"), ("added", "银"), ("same", "钥匙")]
    ]


def test_a_diff_finds_the_changed_paragraph_beside_an_added_one():
    old = "The key is brass and very old.\nIlya cannot swim at all."
    new = "A storm came.\nThe key is silver and very old.\nIlya cannot swim at all, he says."
    removed = [text.strip() for paragraph in changes(old, new) for kind, text in paragraph if kind == "removed"]
    assert removed == ["brass"]


def test_a_pin_is_edited_in_its_place_and_its_removal_can_be_undone_in_its_own_chat_only(app):
    visitor = Visitor(app)
    visitor.post(at("pin"), text="Ilya cannot swim.")
    pin = field(visitor.post(at("pin"), text="The key is brass.").text, "pin")
    assert "Undo" not in visitor.post(at("repin"), pin=pin, text="Ilya can swim.").text
    app.chat("Go on.", CHAT)
    assert "cannot swim" not in app.sent and app.sent.index("Ilya can swim.") < app.sent.index("The key is brass.")

    undo = field(visitor.post(at("unpin"), pin=pin).text, "undo")
    app.chat("Go on.", "other")
    assert "can swim" not in visitor.read(at("")) + visitor.post(at("restore", "other"), undo=undo).text
    visitor.post(at("restore"), undo=undo)
    visitor.post(at("restore"), undo=undo)
    app.chat("Go on.", CHAT)
    assert app.sent.count("Ilya can swim.") == 1


@pytest.mark.parametrize("is_erased_first", [True, False])
def test_an_undo_brings_a_carried_story_back_unless_its_chat_was_erased_after_the_removal(app, is_erased_first):
    visitor = Visitor(app)
    app.chat("The ferry leaves at dawn.", "old")
    app.dialog("POST", CHAT, "/carry", {"source": "old"})
    if is_erased_first:
        app.dialog("DELETE", "old", "?keep_carried=true")
    undo = field(visitor.post(at("unpin"), pin=field(visitor.read(at("")), "pin")).text, "undo")
    if not is_erased_first:
        app.dialog("DELETE", "old")
    visitor.post(at("restore"), undo=undo)
    app.chat("Go on.", CHAT)
    assert ("ferry leaves" in app.sent) == is_erased_first


def test_the_reader_pages_searches_and_jumps_and_shows_what_covers_each_message(app):
    for turn in range(5, 26):
        app.chat("Ein GRÜNES Boot, 绿色的船" if turn == 23 else f"Line {turn}", CHAT)
    visitor = Visitor(app)
    covered, rest = visitor.read(at("read")).split("Not folded")
    assert recaps_of(app)[0]["text"][:20] in covered and prose("Turn0") in covered and "Line 5" in rest
    assert "reads a recap" not in visitor.read(at("read") + "?page=2")
    for words in ("grünes", "绿色"):
        assert re.findall(r'class="user">.*?turn (\d+)', visitor.read(f"{at('read')}?q={words}"), re.DOTALL) == ["23"]
    assert visitor.get(at("read") + "?turn=23").location.endswith("?page=2#message-45")
    assert visitor.get(at("read") + "?turn=999").location.endswith("#message-49")


def test_small_mishaps_lead_back_to_the_chat_with_a_message(app):
    visitor, recap = Visitor(app), at(f"recap/{recaps_of(app)[0]['id']}")
    assert "Fold now" not in visitor.read(at(""))
    visitor.post(recap, text="Mine")
    for words, page in (
        ("nothing to fold", visitor.post(at("fold"))),
        ("no longer in use", visitor.get(recap, follow_redirects=True)),
        ("cannot be empty", visitor.post(at("rename"), text="   ")),
        ("at least 800", visitor.post(at("memory"), budget_tokens="7", remember_hidden="")),
    ):
        assert page.status_code == 200 and words in page.text and 'class="tabs"' in page.text


def test_saving_a_recap_unchanged_is_no_edit(app):
    recap = recaps_of(app)[0]
    page = Visitor(app).post(at(f"recap/{recap['id']}"), text=recap["text"].replace("\n", "\r\n") + "\r\n").text
    assert "Edited by you" not in page and recaps_of(app) == [recap]


def test_a_rewrite_asks_first_only_if_it_would_replace_the_users_words(app):
    visitor, recap = Visitor(app), recaps_of(app)[0]
    app.announced.clear()
    assert "Typed</textarea>" in visitor.post(at(f"rewrite/{recap['id']}"), text="Typed").text
    visitor.post(at(f"recap/{recap['id']}"), text="Saved")
    edited = at(f"rewrite/{recaps_of(app)[0]['id']}")
    assert "Replace my words" in visitor.post(edited, text="Saved").text and not app.announced
    visitor.post(edited, text="Saved", sure="1")
    app.settle()
    recap = recaps_of(app)[0]
    assert "Writing recaps" in visitor.post(at(f"rewrite/{recap['id']}"), text=recap["text"]).text


def test_writing_all_again_shows_its_cost_first_and_uses_the_ticked_profile(app, provider):
    visitor, before = Visitor(app), len(provider.summary_calls)
    assert re.search(r"Likely cost.*\$0\.0", visitor.post(at("redo"), profile="support").text)
    app.settle()
    assert len(provider.summary_calls) == before
    visitor.post(at("redo"), profile="support", sure="1")
    app.settle()
    assert ["customer" in text_in(provider.summary_calls[at]) for at in (0, -1)] == [False, True]


def test_the_cost_of_writing_all_again_is_that_of_the_chats_own_model(product):
    app, messages = product(prices={"dear": {"hit": 0, "miss": 10_000, "output": 0}}), [said("system", "A card.")]
    for turn in range(12):
        messages.append(said("user", prose(f"Line{turn}", 100)))
        response = app.proxy(messages, model="dear")
        messages.append(response.json["choices"][0]["message"])
    page = Visitor(app).post(at("redo", response.headers["X-Storysofar-Dialog"]), profile="general").text
    # Over a thousand tokens are read, at a cent each.
    assert re.search(r"Likely cost.*\$[1-9]\d\.", page)


def test_the_line_where_the_story_starts_can_be_moved_both_ways(product):
    player = Player(product())
    id, visitor = player.say(*"ABC"), Visitor(player.app)

    def above_the_line(position):
        return visitor.post(at("start", id), position=position).text.partition("The story starts here")[0]

    assert 'name="position" value="5"' in visitor.read(at("read", id) + "?move=1")
    assert prose("A") in above_the_line(6) and player.say("D") == id
    assert prose("A") not in above_the_line(3) and "must start at" in above_the_line(999)


def test_the_last_prompt_is_labelled_by_part_with_what_was_recalled(product):
    player = Player(product(budget_tokens=800))
    id, visitor = player.say("A", "B"), Visitor(player.app)
    assert re.findall(r'cover"><strong>(\w+)', visitor.read(at("prompt", id))) == ["Head", "Story"]
    assert "recalled" not in visitor.read(at("prompt", id))
    for label in ("C", "The zither is hidden in Quarrymouth", *"DEFGHIJKLMNOPQR"):
        player.say(label)
        player.app.settle()
    player.app.proxy([*player.messages, said("user", "Do you remember where the zither is hidden?")])
    page = visitor.read(at("prompt", id))
    assert {"Head", "Recaps", "Story", "Old"} == set(re.findall(r'cover"><strong>(\w+)', page))
    assert "Quarrymouth" in re.search(r'id="recalled">.*?</details>', page, re.DOTALL)[0]


def test_the_readers_search_finds_indexed_and_newer_messages_and_counts_on_as_it_is_paged(
    product, database_url, monkeypatch
):
    monkeypatch.setattr("storysofar.chores.cataloguing.QUIET_SECONDS", -9)
    app = product(database_url=database_url)
    visitor, messages = Visitor(app), [said(("user", "assistant")[at % 2], f"雨夜 {at}") for at in range(130)]
    messages[70]["content"] += " 灯塔下的 Café"
    id = visitor.post("/import", files=upload("a.json", messages)).request.path.removeprefix("/chats/")
    index_quiet_chats(app.service.database)
    app.proxy([*messages, said("user", "CAFE 和灯塔")], {"X-Storysofar-Dialog": id})

    def found(query):
        page = visitor.read(f"{at('read', id)}?q={query}")
        return re.search("Found: (.*?)<", page)[1], re.findall(r'id="message-(\d+)', page)[:2]

    assert found("灯塔+cafe")[1] == ["71", "131"] and found("zither") == ("0", [])
    assert found("雨夜") == ("120+", ["1", "2"]) and found("雨夜&page=2") == ("130", ["41", "42"])

from io import BytesIO

from storysofar.files.chat_file import ChatFile
from storysofar.files.exporting import list_chats
from storysofar.files.importing import import_chat
from tests.dashboard.visitor import Visitor
from tests.files.test_gathering import FOLDER, WORDS, export, zipped
from tests.files.test_importing import story


def folder(files):
    return [(BytesIO(text.encode()), f"default-user/{name}") for name, text in files.items()]


def test_a_folder_shows_what_is_skipped_and_is_imported_with_the_chosen_profile(product):
    app = product()
    visitor, many = Visitor(app), {f"chats/{number}.png": "" for number in range(1000)}
    page = visitor.post("/import/estimate", folder=folder(FOLDER | many)).text
    assert "Empty chats, which are skipped (2)" in page
    assert "cut.jsonl, line 3" in page
    library = visitor.post("/import", folder=folder(FOLDER), profile="roleplay").text
    assert "渡口" in library and "Odo" in library
    chats = [app.service.chats.cache.by_pk(chat.pk) for chat in list_chats(app.service.database, "owner")]
    assert [chat.profile for chat in chats] == ["roleplay", "roleplay"]


def test_a_zip_with_nothing_to_skip_says_nothing_of_skipping(product):
    page = (
        Visitor(product()).post("/import/estimate", files=(BytesIO(zipped({"a.jsonl": export(WORDS)})), "a.zip")).text
    )
    assert ("Import now" in page, "skipped" in page, "no chat to import" in page) == (True, False, False)


def test_an_unknown_file_is_called_that_in_the_users_language(product):
    app = product()
    for language, words in (("en", "is an unknown kind of file"), ("zh", "是未知类型的文件")):
        refused = Visitor(app, language).post("/import", files=(BytesIO(b"{}"), "<b>.json"))
        assert (refused.status_code, f"&lt;b&gt;.json {words}" in refused.text) == (400, True)


def test_a_bad_files_remedy_is_in_the_users_language(product):
    refused = Visitor(product(), "zh").post("/import", files=(BytesIO('{"mes": "渡口"}'.encode("gbk")), "a.jsonl"))
    assert ("a.jsonl 第 1 行" in refused.text, "另存为 UTF-8" in refused.text, "Save the" in refused.text) == (
        True,
        True,
        False,
    )


def test_the_estimate_counts_what_is_hidden_and_what_is_left_out(product):
    data = export(WORDS | {"is_system": True}, WORDS | {"swipes": ["a", "b", "c"]}).encode()
    page = Visitor(product()).post("/import/estimate", files=(BytesIO(data), "a.jsonl")).text
    assert "Hidden messages</dt><dd>1<" in page and "branches or swipes</dt><dd>2<" in page


def test_failed_chats_are_shown_however_many_others_are_done(product, monkeypatch):
    monkeypatch.setattr("storysofar.folds.retries.FEW_ATTEMPTS", 1)
    app = product(budget_tokens=800)
    working, app.provider.summarise = app.provider.summarise, lambda body: "No tags."
    for number in range(12):
        import_chat(app.service.chats, "owner", ChatFile(f"Chat {number}", story(17, f"c{number}")))
        app.settle()
        app.provider.summarise = working
    page = Visitor(app).get("/import").text
    assert "Done: 11. Under way: 0. With recaps missing: 1." in page and "Chat 0<" in page

from io import BytesIO

from storysofar.files.exporting import list_chats
from tests.dashboard.visitor import Visitor
from tests.files.test_gathering import FOLDER, WORDS, export, zipped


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

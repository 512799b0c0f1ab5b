import json
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from storysofar.errors import BadInput
from storysofar.files.gathering import Gathering
from storysofar.files.refusals import UnknownFile
from tests.files.formats.test_other_products import CHATGPT, CLAUDE

HEADER = {"user_name": "unused", "character_name": "unused", "chat_metadata": {}}
GREETING = {"name": "Odo", "is_user": False, "mes": "The ferry is late."}
WORDS = {"name": "Wren", "is_user": True, "mes": "Then we walk."}


def export(*lines):
    return "\n".join(map(json.dumps, [HEADER, *lines]))


FOLDER = {
    "chats/Odo/渡口.jsonl": export(GREETING, WORDS),
    "chats/Odo/opened.jsonl": export(GREETING),
    "chats/Odo/blank.jsonl": export(),
    "chats/Odo/cut.jsonl": export(GREETING, WORDS)[:-3],
    "chats/Odo/._渡口.jsonl": "\0\5",
    "group chats/trio.JSONL": export(WORDS),
    "backups/chat_odo.jsonl": export(GREETING, WORDS | {"mes": "Deleted since."}),
    "characters/Odo.png": "PNG",
    "settings.json": '{"theme": "dark"}',
}


def zipped(files):
    with ZipFile(data := BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def gathered(data, name, **options):
    (found := Gathering(**options)).add_file(BytesIO(data), name)
    return found


@pytest.mark.parametrize("packed", [False, True])
def test_a_folder_or_its_zip_gives_its_chats_and_says_what_it_skipped(tmp_path, packed):
    (tmp_path / "user.zip").write_bytes(zipped(FOLDER))
    with ZipFile(tmp_path / "user.zip") as archive:
        archive.extractall(tmp_path / "user")
    (found := Gathering()).add_path(tmp_path / ("user.zip" if packed else "user"))
    assert [(chat.title, chat.character) for chat in found.chats] == [("渡口", "Odo"), ("trio", None)]
    assert found.empty.listed == ["blank", "opened"]
    assert [name.endswith("settings.json") for name in found.unknown.listed] == [True]
    assert ["cut.jsonl, line 3" in fault.message for fault in found.broken.listed] == [True]


def test_one_unreadable_chat_does_not_stop_the_export_of_an_account():
    found = gathered(json.dumps([CHATGPT | {"current_node": "gone"}, CHATGPT], indent=1).encode(), "all.json")
    assert [chat.title for chat in found.chats] == ["Ferry"]
    assert [(fault.line, "current_node" in fault.cause) for fault in found.broken.listed] == [(2, True)]


@pytest.mark.parametrize("name", ["渡口".encode("gbk"), "渡口".encode()])
def test_a_zip_that_does_not_state_its_encoding_keeps_its_titles(name):
    blank = "?" * len(name)
    data = zipped({f"{blank}.jsonl": export(GREETING, WORDS)}).replace(blank.encode(), name)
    assert [chat.title for chat in gathered(data, "chats.zip").chats] == ["渡口"]


def test_claudes_manifest_says_what_to_download_and_a_folder_of_the_downloads_is_read(tmp_path):
    manifest = {"data_files": [{"category": "conversations", "filename": "conversations-000.zip", "export_url": ""}]}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(BadInput, match="Download conversations-000"):
        Gathering().add_path(tmp_path / "manifest.json")
    (tmp_path / "conversations-000.zip").write_bytes(zipped({"conversations.json": json.dumps([CLAUDE])}))
    (found := Gathering()).add_path(tmp_path)
    assert [chat.title for chat in found.chats] == ["Ferry"]


def test_damaged_chats_are_all_counted_though_only_some_are_listed():
    found = gathered(json.dumps([CHATGPT, *[{}] * 500]).encode(), "all.json")
    assert (len(found.chats), found.broken.count, len(found.broken.listed)) == (1, 500, 200)


def test_one_value_may_be_only_so_long():
    with pytest.raises(BadInput, match="line 2: this is too large"):
        gathered(export(WORDS | {"mes": "x" * 10**6}).encode(), "a.jsonl", longest=10**5)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"\x89PNG\r\n", "card.png"),
        (b"Odo: hello", "chat.txt"),
        (b'{"spec": "chara_card_v2", "data": {}}', "card.json"),
        (b'{"name": "A channel", "messages": [{"text": "hello"}]}', "result.json"),
        (b"SQLite format 3\0", "other.sqlite"),
        (zipped({"a.png": "PNG", "b.json": "{}"}), "pictures.zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unknown_file_is_called_that_in_both_languages(data, name):
    with pytest.raises(UnknownFile, match=f"^{name}: this is an unknown kind of file.*无法识别"):
        gathered(data, name)


def test_a_zip_that_was_cut_short_is_refused():
    with pytest.raises(BadInput, match="damaged"):
        gathered(zipped(FOLDER)[:-30], "chats.zip")


def test_archives_may_unpack_only_to_the_room_that_is_given():
    data = zipped({"a.jsonl": export(WORDS) + " " * 600})
    found = gathered(data, "a.zip", room=1000)
    with pytest.raises(BadInput, match="holds too much"):
        found.add_file(BytesIO(data), "b.zip")

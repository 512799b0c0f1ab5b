import json
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.errors import BadInput
from storysofar.files import reading
from storysofar.files.chat_file import ChatFile, ExportedRecap, write_chat
from storysofar.memory.message import MAX_MESSAGES, fault_in
from tests.files.samples import read_chats

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "你好\u2028again", "mood": "unknown fields stay"},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]},
    {"role": "tool", "content": "{}", "tool_call_id": "1"},
]


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


FORMS = {
    "array": json.dumps(MESSAGES),
    "indented array": json.dumps(MESSAGES, indent=2),
    "request body": json.dumps({"model": "m", "messages": MESSAGES}, indent=2),
    "a message a line": lines(*MESSAGES),
    "a chat a line": lines({"messages": MESSAGES}),
}
SAVES = {
    "plain": lambda text: text.encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_chat_however_it_is_saved(form, save):
    assert read_chats(SAVES[save](FORMS[form]), r"C:\chats\trip.json") == [ChatFile("trip", MESSAGES, [])]


@pytest.mark.parametrize("dump", [lambda chats: lines(*chats), json.dumps])
def test_a_file_can_hold_several_chats(dump):
    text = dump([{"messages": MESSAGES}, {"title": "Own", "messages": MESSAGES[:1]}, MESSAGES[:2]])
    assert read_chats(text.encode(), "all.jsonl") == [
        ChatFile("all", MESSAGES),
        ChatFile("Own", MESSAGES[:1]),
        ChatFile("all (2)", MESSAGES[:2]),
    ]


def test_a_system_prompt_beside_the_messages_comes_first():
    said = {"role": "user", "content": "Hello."}
    [chat] = read_chats(json.dumps({"system": "Be brief.", "messages": [said]}).encode(), "a.json")
    assert chat.messages == [{"role": "system", "content": "Be brief."}, said]


def test_our_export_is_readable_and_reads_back():
    chapters = [ExportedRecap("一", 0, 1, False, []), ExportedRecap("two", 1, 2, True, [])]
    chat = ChatFile("灯塔", MESSAGES, [ExportedRecap("both", 0, 2, False, chapters), ExportedRecap("three", 2, 4)])
    assert "灯塔".encode() in write_chat(chat)
    assert read_chats(write_chat(chat), "other.json") == [chat]


def with_recaps(*spans):
    recaps = [{"text": "t", "start": start, "end": end} for start, end in spans]
    return json.dumps({"messages": MESSAGES, "recaps": recaps})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("```json\n[]\n```", "line 1: .*Markdown fence"),
        ("[\n// mine\n]", "line 2: .*comments"),
        ('[\n{"role": "user",}]', "line 2: .*comma"),
        (lines(*MESSAGES)[:-2], "line 4: .*ends too soon"),
        ("Tomas: hello", "line 1: this is not valid JSON"),
        (lines(MESSAGES[0]) + '\n{"role": "user", "content":\n' + lines(*MESSAGES), "line 3: this is not valid JSON"),
        ('[\n{"role": "user", "content": ""},\n{"role": user}\n]', "line 3: this is not valid JSON"),
        (
            '[\n{"role": "user", "content": ""},\n\n{"role": "user",\n"content": 5}\n]',
            "line 4: in message 2, content must be",
        ),
        (lines(*MESSAGES, {"content": "x"}), "line 5: in message 5, role must be"),
        (lines(*MESSAGES, {"role": "user", "text": "x"}), 'line 5: in message 5, the text must be under "content"'),
        (lines({"mapping": None}, {"messages": MESSAGES}), "line 1: this is not a chat"),
        (lines({"messages": MESSAGES}, MESSAGES[0]), "line 2: this is not a chat"),
        (json.dumps({"messages": MESSAGES, "times": [1]}), 'line 1: there are 4 messages and 1 "times"'),
        (
            lines({"messages": [], "storysofar": {"id": "a", "kind": "kept", "fields": {"n": 2**64}}}),
            "line 1: .*64-bit",
        ),
        pytest.param("[" * 100_000, "line 1: this is nested too deeply", id="deep"),
        (with_recaps((0, 5)), "line 1: the recap from 0 to 5 must lie between 0 and 4"),
        (with_recaps((0, 3), (2, 4)), "line 1: the recap from 2 to 4 must lie between 3 and 4"),
        (with_recaps((0, "end")), r"line 1: .*recaps\[0\].end"),
        (with_recaps((0, 1)).replace('"t"', '" "'), r"line 1: .*recaps\[0\].text"),
    ],
)
def test_a_broken_file_is_named_with_its_line(text, expected):
    with pytest.raises(BadInput, match=f"^chat.json, {expected}"):
        read_chats(text.encode(), "chat.json")


@pytest.mark.parametrize("form", FORMS)
def test_a_file_reads_the_same_wherever_its_chunks_end(form, monkeypatch):
    text = FORMS[form].replace('"unknown fields stay"', r'[-12.5e+3, false, "\ud83d\ude00"]')
    expected = [MESSAGES[0], MESSAGES[1] | {"mood": [-12500, False, "😀"]}, *MESSAGES[2:]]
    for size in range(1, 90):
        monkeypatch.setattr("storysofar.files.json_entries.CHUNK_CHARACTERS", size)
        assert [chat.messages for chat in read_chats(text.encode(), "a.json")] == [expected]
        with pytest.raises(BadInput, match=f"line {text.count(chr(10)) + 3}: this is not valid JSON"):
            read_chats(f"{text}\n\nnot JSON".encode(), "a.json")


def test_the_first_chat_comes_before_the_rest_of_a_large_file_is_read():
    data = json.dumps([{"messages": MESSAGES}] * 10_000).encode()
    chats = reading.read_chats(stream := BytesIO(data), "a.json")
    assert next(chats).messages == MESSAGES
    assert stream.tell() < len(data) / 5


def test_half_an_emoji_does_not_stop_an_import():
    (chat,) = read_chats(rb'{"role": "user", "content": "\ud83d\ude00 \\ud83d \ud83d"}', "chat.json")
    assert chat.messages[0]["content"] == "😀 \\ud83d \ufffd"


def test_another_encoding_is_refused_at_its_line():
    with pytest.raises(BadInput, match="line 2: this is not UTF-8"):
        read_chats(lines(MESSAGES[0], {"role": "user", "content": "你好"}).encode("gbk"), "chat.json")


def test_a_chat_too_long_to_send_is_refused():
    with pytest.raises(BadInput, match=f"line {MAX_MESSAGES + 1}: a chat can have at most"):
        read_chats(b'{"role":"user","content":""}\n' * (MAX_MESSAGES + 1), "chat.json")


KEYS = st.sampled_from(["role", "content", "messages", "recaps", "title", "mes", "name", "extra", "chat_metadata"])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, "", "user"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(VALUES, max_size=3))
def test_any_json_gives_sound_chats_or_names_a_line(values):
    try:
        chats = read_chats(lines(*values).encode(), "f")
    except BadInput as error:
        assert error.message.startswith(("f, line ", "f: this is an unknown kind"))
    else:
        assert not any(fault_in(message) for chat in chats for message in chat.messages)


def test_a_role_that_no_provider_knows_names_its_line():
    with pytest.raises(BadInput, match="line 2: in message 2, the role must be one of"):
        read_chats(b'{"role": "user", "content": "a"}\n{"role": "Assistant", "content": "b"}', "chat.jsonl")

"""Each sample has the shape that its maker's source, or a public export, shows. The words are ours."""

import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.errors import BadInput
from storysofar.files.chat_file import LeftOut
from storysofar.memory.message import fault_in
from tests.files.samples import read_chats

ASK, SAY, AGAIN = "渡船几点开？", "At noon.", "And back?"
NOON = 1_767_268_800  # 2026-01-01T12:00:00Z
SHOWN = [("user", ASK, NOON), ("assistant", SAY, NOON + 5), ("user", AGAIN, NOON + 9)]


def iso(seconds):
    return f"2026-01-01T20:00:{seconds:02}+08:00"


def tree(*nodes):
    """Each node is (id, parent, message)."""
    children = {id: [child for child, parent, _ in nodes if parent == id] for id, _, _ in nodes}
    return {id: {"id": id, "parent": parent, "children": children[id], "message": m} for id, parent, m in nodes}


def gpt(role, seconds, *parts, kind="text", **fields):
    content = {"content_type": kind, "parts": list(parts)}
    return {"author": {"role": role}, "create_time": NOON + seconds, "content": content, "recipient": "all"} | fields


CHATGPT = {
    "title": "Ferry",
    "current_node": "again",
    "mapping": tree(
        ("root", None, None),
        ("system", "root", gpt("system", 0, "")),
        ("about", "system", gpt("user", 0, "I am Wren.", metadata={"is_visually_hidden_from_conversation": True})),
        ("ask", "about", gpt("user", 0, {"content_type": "image_asset_pointer"}, ASK, kind="multimodal_text")),
        ("thought", "ask", gpt("assistant", 1, content={"content_type": "thoughts", "thoughts": []})),
        ("search", "thought", gpt("assistant", 2, "ferry times", recipient="web.run")),
        ("found", "search", gpt("tool", 3, "A timetable")),
        ("say", "found", gpt("assistant", 5, 'At \ue200entity\ue202["x","noon"]\ue201.\ue200cite\ue202turn0\ue201')),
        ("again", "say", gpt("user", 9, {"content_type": "audio_transcription", "text": AGAIN})),
        ("retried", "ask", gpt("assistant", 30, "Never.")),
    ),
}


def fragments(seconds, **parts):
    return {"inserted_at": iso(seconds), "fragments": [{"type": kind, "content": text} for kind, text in parts.items()]}


DEEPSEEK = {
    "title": "Ferry",
    "inserted_at": iso(0),
    "mapping": tree(
        ("root", None, None),
        ("1", "root", fragments(0, REQUEST=ASK)),
        ("4", "3", fragments(9, REQUEST=AGAIN)),
        ("3", "1", fragments(5, SEARCH=None, THINK="Hm.", RESPONSE=SAY, TIP="Written by AI")),
        ("2", "1", fragments(2, RESPONSE="Never.")),
    ),
}


def claude(id, parent, sender, seconds, *content, **fields):
    linked = {"uuid": id, "parent_message_uuid": parent}
    return linked | {"sender": sender, "created_at": iso(seconds), "text": "Hm.", "content": list(content)} | fields


CLAUDE = {
    "name": "Ferry",
    "chat_messages": [
        claude("a", "00000000-0000-4000-8000-000000000000", "human", 0, {"type": "text", "text": ASK}),
        claude("b", "a", "assistant", 2, {"type": "text", "text": "Never."}),
        claude("c", "a", "assistant", 5, {"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": f" {SAY}"}),
        claude("d", "c", "human", 9, text="", attachments=[{"file_name": "paste.txt", "extracted_content": AGAIN}]),
    ],
}
OLD_CLAUDE = {
    "name": "Ferry",
    "chat_messages": [
        {"sender": role.replace("user", "human"), "text": text, "created_at": iso(at - NOON)}
        for role, text, at in SHOWN
    ],
}
THOUGHT = '<details type="reasoning" done="true">\n<summary>Thought</summary>\n> Hm.\n</details>\n'
WEBUI = {
    "title": "Ferry",
    "history": {
        "currentId": "c",
        "messages": {
            "a": {"parentId": None, "role": "user", "content": ASK, "timestamp": NOON},
            "b": {"parentId": "a", "role": "assistant", "content": THOUGHT + SAY, "timestamp": NOON + 5},
            "c": {"parentId": "b", "role": "user", "content": AGAIN, "timestamp": NOON + 9},
            "d": {"parentId": "a", "role": "assistant", "content": "Never.", "timestamp": NOON + 30},
        },
    },
    "messages": [{"role": "user", "content": "Out of date"}],
}
OUTPUT = [
    {"type": "reasoning", "content": [{"type": "output_text", "text": "Hm."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": SAY}]},
]
NEW_WEBUI = json.loads(json.dumps(WEBUI))
NEW_WEBUI["history"]["messages"]["b"] |= {"content": "", "output": OUTPUT}
RISU = {
    "name": "Ferry",
    "message": [
        {"role": "user", "data": "Hidden with all before it"},
        {"role": "char", "data": "Hidden", "disabled": "allBefore"},
        {"role": "user", "data": ASK, "time": NOON * 1000},
        {"role": "char", "data": "Never.", "disabled": True},
        {"role": "char", "data": f"<Thoughts>\nHm.\n</Thoughts>\n\n{SAY}", "time": (NOON + 5) * 1000},
        {"role": "user", "data": AGAIN, "time": (NOON + 9) * 1000},
    ],
}
ASSISTANTS = json.dumps({"assistants": [{"topics": [{"id": "t", "name": "Ferry"}]}]})
CHERRY = {
    "version": 5,
    "localStorage": {"persist:cherry-studio": json.dumps({"assistants": ASSISTANTS})},
    "indexedDB": {
        "topics": [
            {
                "id": "t",
                "messages": [
                    {"id": "a", "role": "user", "blocks": ["1"], "createdAt": iso(0)},
                    {"id": "b", "role": "assistant", "askId": "a", "blocks": ["2"], "createdAt": iso(2)},
                    {"role": "assistant", "askId": "a", "useful": True, "blocks": ["3", "4"], "createdAt": iso(5)},
                    {"id": "d", "role": "user", "content": AGAIN, "createdAt": iso(9)},
                ],
            }
        ],
        "message_blocks": [
            {"id": "1", "type": "main_text", "content": ASK},
            {"id": "2", "type": "main_text", "content": "Never."},
            {"id": "3", "type": "thinking", "content": "Hm."},
            {"id": "4", "type": "main_text", "content": SAY},
        ],
    },
}
EXPORTS = {
    "ChatGPT": [CHATGPT],
    "one ChatGPT chat": CHATGPT,
    "DeepSeek": [DEEPSEEK],
    "Claude": [CLAUDE],
    "Claude before branches": [OLD_CLAUDE],
    "Open WebUI": [{"id": "1", "chat": WEBUI}],
    "Open WebUI 0.10": [{"id": "1", "chat": NEW_WEBUI}],
    "Open WebUI's legacy format": [WEBUI],
    "RisuAI": {"type": "risuChat", "ver": 2, "data": RISU},
    "all of RisuAI": {"type": "risuAllChats", "ver": 2, "data": [RISU]},
    "Cherry Studio 1": CHERRY,
}
SHAREGPT = {
    "system": "Be brief.",
    "conversations": [
        {"from": "human", "value": ASK},
        {"from": "function_call", "value": '{"name": "times", "arguments": {"day": 1}}'},
        {"from": "observation", "value": "12:00"},
        {"from": "gpt", "value": SAY},
    ],
}


def read(export):
    return read_chats(json.dumps(export).encode(), "export.json")


def lines(chat):
    return [(m["role"], m["content"], at / 1e6) for m, at in zip(chat.messages, chat.times, strict=True)]


@pytest.mark.parametrize("product", EXPORTS)
def test_an_export_gives_what_its_user_sees_with_its_title_and_times(product):
    (chat,) = read(EXPORTS[product])
    assert (chat.title, lines(chat)) == ("Ferry", SHOWN)


@pytest.mark.parametrize(
    ("product", "expected"),
    [
        ("ChatGPT", {"OTHER": 1, "FILES": 1, "THOUGHTS": 1, "TOOLS": 2, "BRANCHES": 1}),
        ("DeepSeek", {"TOOLS": 1, "THOUGHTS": 1, "OTHER": 1, "BRANCHES": 1}),
        *(
            (name, {"THOUGHTS": 1, "BRANCHES": 1})
            for name in ("Claude", "Open WebUI", "Open WebUI 0.10", "Cherry Studio 1")
        ),
        ("RisuAI", {"THOUGHTS": 1}),
    ],
)
def test_what_is_left_out_is_counted(product, expected):
    assert {kind.name: count for kind, count in read(EXPORTS[product])[0].source.left_out.items()} == expected


def test_a_canvas_document_is_counted_as_one():
    canvas = gpt("assistant", 1, '{"name": "Timetable", "content": "12:00"}', recipient="canmore.create_textdoc")
    (chat,) = read({"mapping": tree(("a", None, gpt("user", 0, ASK)), ("b", "a", canvas))})
    assert (lines(chat), chat.source.left_out) == (SHOWN[:1], {LeftOut.DOCUMENTS: 1})


def test_what_risuai_hides_is_kept_in_its_place():
    assert [each.before for each in read(EXPORTS["RisuAI"])[0].hidden] == [0, 0, 1]


def test_a_chatgpt_reply_in_pieces_is_one_message():
    nodes = [
        ("a", None, gpt("user", 0, ASK)),
        ("b", "a", gpt("assistant", 1, "Wait.")),
        ("c", "b", gpt("assistant", 2, SAY)),
    ]
    assert lines(*read({"mapping": tree(*nodes)}))[1:] == [("assistant", f"Wait.\n\n{SAY}", NOON + 1)]


def test_a_tree_that_runs_in_a_circle_ends():
    mapping = tree(("a", "b", gpt("user", 0, ASK)), ("b", "a", gpt("assistant", 5, SAY)))
    assert lines(*read({"mapping": mapping, "current_node": "b"})) == SHOWN[:2]


def test_sharegpt_keeps_a_call_with_its_result():
    system, ask, call, result, say = read([SHAREGPT])[0].messages
    assert [(m["role"], m["content"]) for m in (system, ask, say)] == [
        ("system", "Be brief."),
        ("user", ASK),
        ("assistant", SAY),
    ]
    assert call["tool_calls"][0]["function"] == {"name": "times", "arguments": '{"day":1}'}
    assert result == {"role": "tool", "content": "12:00", "tool_call_id": call["tool_calls"][0]["id"]}


def test_an_unknown_sharegpt_speaker_is_not_guessed_at():
    with pytest.raises(BadInput, match='line 1: "from" must be'):
        read({"conversations": [{"from": "Odo", "value": SAY}]})


def test_cherry_studio_2_gives_the_shown_branch_of_each_context(tmp_path):
    def message(id, parent, role, seconds, *parts):
        return id, parent, "t", role, json.dumps({"parts": parts}), (NOON + seconds) * 1000, None

    messages = [
        message("root", None, "root", 0),
        message("a", "root", "user", 0, {"type": "text", "text": ASK}),
        message("b", "a", "assistant", 5, {"type": "reasoning", "text": "Hm."}, {"type": "text", "text": SAY}),
        message("c", "b", "user", 6, {"type": "data-clear", "data": {}}),
        message("d", "c", "user", 9, {"type": "text", "text": AGAIN}),
        message("e", "a", "assistant", 30, {"type": "text", "text": "Never."}),
    ]
    with closing(sqlite3.connect(path := tmp_path / "cherrystudio.sqlite", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE topic (id, name, active_node_id, created_at, deleted_at)")
        database.execute("CREATE TABLE message (id, parent_id, topic_id, role, data, created_at, deleted_at)")
        database.execute("INSERT INTO topic VALUES ('t', 'Ferry', 'd', 1, NULL), ('u', 'Deleted', NULL, 2, 3)")
        database.executemany("INSERT INTO message VALUES (?, ?, ?, ?, ?, ?, ?)", messages)
    chats = read_chats(path.read_bytes(), path.name)
    assert [(chat.title, lines(chat)) for chat in chats] == [("Ferry", SHOWN[:2]), ("Ferry (2)", SHOWN[2:])]


def damaged(value, draw):
    """The same JSON, with one value somewhere replaced or removed."""
    if not (isinstance(value, dict | list) and value and draw(st.integers(0, 9))):
        return draw(st.sampled_from([None, True, -1, 1e300, "", "a", [], [None], {}]))
    copy, key = value.copy(), draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = damaged(value[key], draw)
    if not draw(st.integers(0, 9)):
        del copy[key]
    return copy


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.sampled_from([*EXPORTS.values(), SHAREGPT]), st.data())
def test_a_damaged_export_gives_sound_chats_or_a_refusal_that_names_it(export, data):
    try:
        chats = read(damaged(export, data.draw))
    except BadInput as refusal:
        assert refusal.message.startswith("export.json")
    else:
        assert not any(fault_in(message) for chat in chats for message in chat.messages)

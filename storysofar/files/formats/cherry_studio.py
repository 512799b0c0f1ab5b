"""Cherry Studio's backups. Version 1 has a data.json, and version 2 a SQLite database.

Both also hold the user's keys, which are never read. "New context" ends one chat and starts another.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import groupby
from typing import Any, Literal

import msgspec
from msgspec import Struct

from storysofar.files.chat_file import ChatFile, LeftOut
from storysofar.files.formats.lines import Line, Node, Time, chat_of, shown_branch, unsaid
from storysofar.files.json_entries import Entry
from storysofar.files.refusals import UnknownFile
from storysofar.memory.message import Json

DATABASE_NAME = "cherrystudio.sqlite"

_NEW_CONTEXT = "clear"
_LEFT_OUT = {
    **dict.fromkeys(["thinking", "reasoning"], LeftOut.THOUGHTS),
    **dict.fromkeys(["image", "file", "video"], LeftOut.FILES),
    **dict.fromkeys(["tool", "dynamic"], LeftOut.TOOLS),
}


class _Block(Struct):
    id: str
    type: str = ""
    content: Any = None


class _Message(Struct, rename="camel"):
    role: Literal["system", "user", "assistant"]
    type: str | None = None
    content: str | None = None  # until the text moved into blocks
    blocks: list[str] = []
    ask_id: str | None = None
    useful: bool | None = None
    created_at: Time = None


class _Topic(Struct):
    id: str
    messages: list[_Message] = []


class _Tables(Struct):
    topics: list[_Topic] = []
    message_blocks: list[_Block] = []


class _Part(Struct):
    type: str
    text: str = ""


class _Parts(Struct):
    parts: list[_Part] = []


def recognises(value: Json) -> bool:
    return "indexedDB" in value and "localStorage" in value


def read(entry: Entry) -> list[ChatFile]:
    tables = entry.part(entry.value["indexedDB"]).typed(_Tables, "a Cherry Studio backup")
    blocks = {block.id: block for block in tables.message_blocks}
    names, chats = _topic_names(entry.value["localStorage"]), []
    for topic in tables.topics:
        lines = [_line(message, blocks) for message in _chosen(topic.messages)]
        others = unsaid(*[LeftOut.BRANCHES] * (len(topic.messages) - len(lines)))
        chats += _contexts(topic.id, names.get(topic.id, ""), [*lines, others])
    return chats


def read_database(data: bytes, name: str) -> list[ChatFile]:
    """The chats of a version 2 backup."""
    with suppress(sqlite3.Error, msgspec.MsgspecError, TypeError), closing(sqlite3.connect(":memory:")) as database:
        # SQLite opens a database in memory only if these two bytes of its header ask for no write-ahead log.
        database.deserialize(b"".join([data[:18], b"\1\1", data[20:]]))
        if {("topic",), ("message",)} <= set(database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")):
            return _read_tables(database)
    raise UnknownFile(name)


def _read_tables(database: sqlite3.Connection) -> list[ChatFile]:
    trees: defaultdict[str, dict[str, Node]] = defaultdict(dict)
    messages = "SELECT topic_id, id, parent_id, role, data, created_at, deleted_at FROM message"
    for topic, id, parent, role, data, created_at, deleted_at in database.execute(messages):
        parts = msgspec.json.decode(data, type=_Parts).parts
        text = "\n\n".join(part.text for part in parts if part.type == "text")
        line = Line(role, text, created_at, _left_out(part.type for part in parts))
        if any(part.type == "data-clear" for part in parts):
            line = Line(_NEW_CONTEXT, "")
        trees[topic][id] = Node(parent, None if deleted_at else line)
    topics = database.execute("SELECT id, name, active_node_id FROM topic WHERE deleted_at IS NULL ORDER BY created_at")
    return [
        chat for id, name, shown in topics for chat in _contexts(id, str(name or ""), shown_branch(trees[id], shown))
    ]


def _contexts(id: str, title: str, lines: Iterable[Line]) -> list[ChatFile]:
    groups = groupby(lines, lambda line: line.role == _NEW_CONTEXT)
    contexts = [list(context) for is_break, context in groups if not is_break]
    return [chat_of(title, context, f"{id}/{number}") for number, context in enumerate(contexts)]


def _chosen(messages: list[_Message]) -> list[_Message]:
    """Of several replies to one question, Cherry Studio goes on with the one marked useful, or else the first."""
    replies: dict[str | None, _Message] = {}
    for message in messages:
        if message.role == "assistant" and (message.useful or message.ask_id not in replies):
            replies[message.ask_id] = message
    return [each for each in messages if each.role != "assistant" or not each.ask_id or replies[each.ask_id] is each]


def _line(message: _Message, blocks: dict[str, _Block]) -> Line:
    own = [blocks[id] for id in message.blocks if id in blocks]
    text = "\n\n".join(str(block.content or "") for block in own if block.type == "main_text") or message.content or ""
    role = _NEW_CONTEXT if message.type == "clear" else message.role
    return Line(role, text, message.created_at, _left_out(block.type for block in own))


def _left_out(types: Iterable[str]) -> tuple[LeftOut, ...]:
    others = (type.partition("-")[0] for type in types if type not in ("text", "main_text", "step-start"))
    return tuple(_LEFT_OUT.get(type, LeftOut.OTHER) for type in others)


def _topic_names(storage: Any) -> dict[str, str]:
    """They are among the app's settings, as JSON in JSON in JSON. A chat can do without its name."""
    with suppress(msgspec.DecodeError, LookupError, TypeError, UnicodeError):
        settings = msgspec.json.decode(storage["persist:cherry-studio"])
        assistants = msgspec.json.decode(settings["assistants"])["assistants"]
        return {topic["id"]: str(topic["name"]) for assistant in assistants for topic in assistant["topics"]}
    return {}

"""The export of DeepSeek's site and app: conversations.json, with a tree of messages made of fragments."""

from typing import Any

from msgspec import Struct

from storysofar.files.chat_file import ChatFile, LeftOut
from storysofar.files.formats.lines import Line, Node, Time, chat_of, shown_branch, unsaid
from storysofar.files.json_entries import Entry
from storysofar.memory.message import Json

_ROLES = {"REQUEST": "user", "RESPONSE": "assistant"}
_LEFT_OUT = {"THINK": LeftOut.THOUGHTS, "SEARCH": LeftOut.TOOLS, "FILE": LeftOut.FILES}


class _Fragment(Struct):
    type: str
    content: Any = None


class _Message(Struct):
    fragments: list[_Fragment] = []
    files: list[Any] | None = None
    inserted_at: Time = None


class _Node(Struct):
    parent: str | None = None
    message: _Message | None = None


class _Conversation(Struct):
    mapping: dict[str, _Node]
    title: str | None = None


def recognises(value: Json) -> bool:
    return isinstance(value.get("mapping"), dict) and "inserted_at" in value


def read(entry: Entry) -> list[ChatFile]:
    chat = entry.typed(_Conversation, "a DeepSeek chat")
    nodes = {id: Node(node.parent, _line(node.message)) for id, node in chat.mapping.items()}
    return [chat_of(chat.title or "", shown_branch(nodes, None), entry.value.get("id"))]


def _line(message: _Message | None) -> Line | None:
    if message is None:
        return None
    said = [part for part in message.fragments if part.type in _ROLES and isinstance(part.content, str)]
    left_out = [_LEFT_OUT.get(part.type, LeftOut.OTHER) for part in message.fragments if part.type not in _ROLES]
    left_out += [LeftOut.FILES] * len(message.files or ())
    if not said:
        return unsaid(*left_out)
    return Line(_ROLES[said[0].type], "\n\n".join(part.content for part in said), message.inserted_at, tuple(left_out))

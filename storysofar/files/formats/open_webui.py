"""Open WebUI's export of one chat or of all: a tree in `history`, and its shown branch again in `messages`."""

import re
from typing import Any, Literal

from msgspec import Struct

from storysofar.files.chat_file import ChatFile, LeftOut
from storysofar.files.formats.lines import Line, Node, Time, chat_of, shown_branch
from storysofar.files.json_entries import Entry
from storysofar.memory.message import Json

# Open WebUI keeps these in a reply's text, and takes them out before it sends the reply back.
_WORKINGS = re.compile(r'<details\s+type="(reasoning|code_interpreter|tool_calls)".*?(?:</details>\s*|\Z)', re.DOTALL)


class _Item(Struct):
    """Since version 0.10 a reply is a list of these, as in OpenAI's Responses API, and its `content` is empty."""

    type: str = "message"
    content: Any = None


class _Message(Struct, rename="camel"):
    role: Literal["system", "user", "assistant"] | None = None  # a status update can leave a node with nothing else
    content: str | None = None
    output: list[_Item] | None = None
    files: list[Any] | None = None
    parent_id: str | None = None
    timestamp: Time = None


class _History(Struct, rename="camel"):
    messages: dict[str, _Message] = {}
    current_id: str | None = None


class _Chat(Struct):
    title: str | None = None
    history: _History | None = None
    messages: list[_Message] = []


def recognises(value: Json) -> bool:
    chat = value.get("chat")
    if isinstance(chat, dict):
        return "history" in chat or "messages" in chat
    return isinstance(history := value.get("history"), dict) and "currentId" in history


def read(entry: Entry) -> list[ChatFile]:
    chat = entry.part(entry.value.get("chat", entry.value)).typed(_Chat, "an Open WebUI chat")
    if chat.history and (chat.history.current_id in chat.history.messages or not chat.messages):
        nodes = {id: Node(message.parent_id, _line(message)) for id, message in chat.history.messages.items()}
        lines = shown_branch(nodes, chat.history.current_id)
    else:
        lines = [line for line in map(_line, chat.messages) if line]
    title = entry.value.get("title")
    return [chat_of(title if isinstance(title, str) else chat.title or "", lines, entry.value.get("id"))]


def _line(message: _Message) -> Line | None:
    if message.role is None:
        return None
    text, items = message.content or "", message.output or []
    workings = [item.type for item in items if item.type != "message"]
    if message.role == "assistant":
        workings = workings or _WORKINGS.findall(text)
        said = (_text_of(item.content) for item in items if item.type == "message")
        text = "\n\n".join(filter(None, said)) or _WORKINGS.sub("", text)
    left_out = [LeftOut.THOUGHTS if kind == "reasoning" else LeftOut.TOOLS for kind in workings]
    return Line(message.role, text, message.timestamp, (*left_out, *[LeftOut.FILES] * len(message.files or ())))


def _text_of(content: object) -> str:
    parts = content if isinstance(content, list) else [{"text": content}]
    texts = (part.get("text") for part in parts if isinstance(part, dict))
    return "".join(text for text in texts if isinstance(text, str))

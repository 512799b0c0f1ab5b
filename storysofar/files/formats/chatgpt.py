"""ChatGPT's data export: conversations.json, with a tree of messages for each chat."""

import re
from itertools import groupby
from typing import Any

from msgspec import Struct

from storysofar.files.chat_file import ChatFile, LeftOut
from storysofar.files.formats.lines import Line, Node, Time, chat_of, shown_branch, unsaid
from storysofar.files.json_entries import Entry
from storysofar.memory.message import Json

# Private-use characters frame what the site shows as a widget. Only an entity's widget stands for words: its name.
_WIDGET = re.compile('\ue200(?:entity\ue202\\["[^"]*", ?"([^"]*)")?[^\ue200\ue201]*\ue201|[\ue203\ue204\ue206]')


class _Author(Struct):
    role: str


class _Content(Struct):
    content_type: str = "text"
    parts: list[Any] | None = None


class _Message(Struct):
    author: _Author
    content: _Content
    create_time: Time = None
    recipient: str | None = None
    metadata: Json | None = None


class _Node(Struct):
    parent: str | None = None
    message: _Message | None = None


class _Conversation(Struct):
    mapping: dict[str, _Node]
    title: str | None = None
    current_node: str | None = None


def recognises(value: Json) -> bool:
    return isinstance(value.get("mapping"), dict)


def read(entry: Entry) -> list[ChatFile]:
    chat = entry.typed(_Conversation, "a ChatGPT chat")
    if chat.current_node and chat.current_node not in chat.mapping:
        raise entry.refusal("this chat's current_node is not among its messages")
    nodes = {id: Node(node.parent, _line(node.message)) for id, node in chat.mapping.items()}
    shown = shown_branch(nodes, chat.current_node)
    lines = [unsaid(*line.left_out) if line.text else line for line in shown]
    # A reply that used tools is stored in several pieces, and shown as one.
    for role, group in groupby((line._replace(left_out=()) for line in shown if line.text), lambda line: line.role):
        pieces = list(group)
        lines += pieces if role == "user" else [pieces[0]._replace(text="\n\n".join(piece.text for piece in pieces))]
    return [chat_of(chat.title or "", lines, entry.value.get("conversation_id") or entry.value.get("id"))]


def _line(message: _Message | None) -> Line | None:
    if message is None:
        return None
    parts = [part for part in message.content.parts or () if part]
    if kind := _kind_left_out(message):
        # Every chat starts with an empty system message.
        return unsaid(kind) if parts or message.content.content_type != "text" else None
    # Speech is a part with its transcription as `text`.
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    said = [text for text in texts if isinstance(text, str)]
    attached = (message.metadata or {}).get("attachments")
    # A picture is both a part and an attachment.
    files = max(len(texts) - len(said), len(attached) if isinstance(attached, list) else 0)
    text = _WIDGET.sub(r"\1", "\n".join(filter(None, said)))
    return Line(message.author.role, text, message.create_time, (LeftOut.FILES,) * files)


def _kind_left_out(message: _Message) -> LeftOut | None:
    """None for what the user and the model said to each other."""
    kind, recipient = message.content.content_type, message.recipient or "all"
    if recipient.startswith("canmore."):  # the tool that writes a canvas
        return LeftOut.DOCUMENTS
    if recipient != "all" or message.author.role == "tool":
        return LeftOut.TOOLS
    if kind in ("thoughts", "reasoning_recap"):
        return LeftOut.THOUGHTS
    is_said = message.author.role in ("user", "assistant") and kind in ("text", "multimodal_text")
    return (
        None if is_said and not (message.metadata or {}).get("is_visually_hidden_from_conversation") else LeftOut.OTHER
    )

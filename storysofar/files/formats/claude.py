"""The data export of claude.ai: conversations.json, which newer exports put in conversations-000.zip."""

from typing import Any, Literal

from msgspec import Struct

from storysofar.files.chat_file import ChatFile, LeftOut
from storysofar.files.formats.lines import Line, Node, Time, chat_of, shown_branch
from storysofar.files.json_entries import Entry
from storysofar.files.refusals import BadFile, Remedy
from storysofar.memory.message import Json

ARCHIVE_NAMES = "conversations-[0-9]*.zip"
_LEFT_OUT = {
    "thinking": LeftOut.THOUGHTS,
    "tool_use": LeftOut.TOOLS,
    "tool_result": LeftOut.TOOLS,
    "image": LeftOut.FILES,
}


class _Block(Struct):
    type: str = "text"
    name: Any = None  # of a tool
    text: str | None = None


class _Attachment(Struct):
    extracted_content: str | None = None


class _Message(Struct):
    sender: Literal["human", "assistant"]
    uuid: str = ""
    parent_message_uuid: str | None = None
    text: str | None = None
    content: list[_Block] | None = None
    attachments: list[_Attachment] | None = None
    files: list[Any] | None = None
    created_at: Time = None


class _Conversation(Struct):
    chat_messages: list[_Message]
    name: str | None = None
    current_leaf_message_uuid: str | None = None


def recognises(value: Json) -> bool:
    return "chat_messages" in value or "data_files" in value


def read(entry: Entry) -> list[ChatFile]:
    if "chat_messages" not in entry.value:
        raise BadFile(
            entry.file, None, "this is the manifest of a Claude export, with links and no chats", Remedy.DOWNLOAD
        )
    chat = entry.typed(_Conversation, "a Claude chat")
    nodes = {message.uuid: Node(message.parent_message_uuid, _line(message)) for message in chat.chat_messages}
    # Older exports do not say which message answers which.
    linked = any(node.parent in nodes for node in nodes.values())
    lines = shown_branch(nodes, chat.current_leaf_message_uuid) if linked else map(_line, chat.chat_messages)
    return [chat_of(chat.name or "", lines, entry.value.get("uuid"))]


def _line(message: _Message) -> Line:
    """`text` also holds thoughts and a stand-in for each tool, so the blocks are preferred."""
    said = [block.text for block in message.content if block.type == "text"] if message.content else [message.text]
    # The site turns a long paste into an attachment.
    pasted = [attachment.extracted_content for attachment in message.attachments or ()]
    text = "\n\n".join(piece.strip() for piece in (*pasted, *said) if piece)
    left_out = [_kind_of(block) for block in message.content or () if block.type != "text"]
    left_out += [LeftOut.FILES] * (len(message.files or ()) + sum(not text for text in pasted))
    return Line("user" if message.sender == "human" else "assistant", text, message.created_at, tuple(left_out))


def _kind_of(block: _Block) -> LeftOut:
    is_artifact = block.type == "tool_use" and block.name == "artifacts"
    return LeftOut.DOCUMENTS if is_artifact else _LEFT_OUT.get(block.type, LeftOut.OTHER)

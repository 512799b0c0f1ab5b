"""RisuAI's JSON export of one chat, or of all chats with a character. The greeting is on the card, and not in it."""

import re
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from storysofar.files.chat_file import ChatFile, LeftOut
from storysofar.files.formats.lines import Line, Time, chat_of
from storysofar.files.json_entries import Entry
from storysofar.memory.message import Json


class _Message(Struct):
    role: Literal["user", "char"]
    data: str | None = None
    time: Time = None
    disabled: bool | Literal["allBefore"] | None = None


class _Chat(Struct):
    message: list[_Message]
    name: str | None = None
    id: Any = None


# RisuAI's own names for chats, which say less than the file's name.
_UNNAMED = re.compile(r"(New )?Chat \d+")


def recognises(value: Json) -> bool:
    return value.get("type") in ("risuChat", "risuAllChats")


def read(entry: Entry) -> list[ChatFile]:
    data = entry.value.get("data")
    chats = [entry.part(chat).typed(_Chat, "a RisuAI chat") for chat in (data if isinstance(data, list) else [data])]
    found = [
        chat_of("" if _UNNAMED.fullmatch(chat.name or "") else chat.name or "", _lines(chat), chat.id) for chat in chats
    ]
    return [replace(chat, suggested_profile="roleplay") for chat in found]


def _lines(chat: _Chat) -> list[Line]:
    shown_from = max((at + 1 for at, each in enumerate(chat.message) if each.disabled == "allBefore"), default=0)
    lines: list[Line] = []
    for at, message in enumerate(chat.message):
        role, text = "user" if message.role == "user" else "assistant", _without_thoughts(message.data or "")
        left_out = () if text == (message.data or "") else (LeftOut.THOUGHTS,)
        lines.append(Line(role, text, message.time, left_out, hidden=at < shown_from or bool(message.disabled)))
    return lines


def _without_thoughts(text: str) -> str:
    before, _, rest = text.partition("<Thoughts>")
    _, closed, after = rest.rpartition("</Thoughts>")
    return (before + after).strip() if closed else text

"""Chats as files: SillyTavern exports, OpenAI-style message lists and our own export."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import PureWindowsPath
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from storysofar.files import sillytavern
from storysofar.files.json_entries import Entry, read_entries
from storysofar.memory.message import Json
from storysofar.memory.shape import MAX_MESSAGES, fault_in

# The proxy leaves roles to the provider. A file's "User" or "Human" would be stored, and never match a request.
ROLES = ("system", "developer", "user", "assistant", "tool", "function", "latest_reminder")


@dataclass(frozen=True)
class ExportedRecap:
    """Covers `messages[start:end]`. A volume has the recaps that it was written from as `parts`."""

    text: Annotated[str, Field(pattern=r"\S")]
    start: int
    end: int
    edited: bool = False
    parts: list["ExportedRecap"] = field(default_factory=list)
    without: list[int] = field(default_factory=list)  # messages put in among its own after it was written


@dataclass(frozen=True)
class ChatFile:
    title: str
    messages: list[Json]
    recaps: list[ExportedRecap] = field(default_factory=list)


class _Extras(BaseModel):
    title: str | None = Field(None, max_length=10_000)
    recaps: list[ExportedRecap] | None = None


def read_chats(data: bytes, name: str, merged: bool | None = None) -> list[ChatFile]:
    """The format is told from the content. `name` gives the default title, and is named in errors with the line.

    `merged` is for SillyTavern exports; see `sillytavern.as_sent`.
    """
    entries = read_entries(data, name)
    if len(entries) == 1 and isinstance(items := entries[0].value, list) and items:
        entries = [entries[0].part(item) for item in items]
    # This kind of path knows both kinds of slash, and an upload may come from any system.
    title = PureWindowsPath(name).stem
    if sillytavern.is_export(entries[0].value):
        chats = _split_at_headers(entries)
        return [
            ChatFile(numbered, _checked(sillytavern.as_sent(lines, merged), lines[0]))
            for lines, numbered in zip(chats, _titles(title, len(chats)), strict=True)
        ]
    if _is_chat(entries[0].value):
        return list(map(_chat, entries, _titles(title, len(entries))))
    return [ChatFile(title, _checked(entries, entries[0]))]


def write_chat(chat: ChatFile) -> bytes:
    export = {"title": chat.title, "messages": chat.messages, "recaps": [asdict(recap) for recap in chat.recaps]}
    return json.dumps(export, ensure_ascii=False, indent=2).encode() + b"\n"


def _titles(title: str, count: int) -> list[str]:
    return [title] if count == 1 else [f"{title} ({number + 1})" for number in range(count)]


def _split_at_headers(entries: list[Entry]) -> list[list[Entry]]:
    chats: list[list[Entry]] = []
    for entry in entries:
        if not chats or sillytavern.is_header(entry.value):
            chats.append([])
        chats[-1].append(entry)
    return chats


def _is_chat(value: object) -> bool:
    return isinstance(value, list) or (isinstance(value, dict) and "messages" in value and "role" not in value)


def _chat(entry: Entry, title: str) -> ChatFile:
    fields = entry.value if isinstance(entry.value, dict) else {"messages": entry.value}
    if not isinstance(fields.get("messages"), list):
        raise entry.refusal('a chat must have a list of "messages"')
    messages = _checked([entry.part(message) for message in fields["messages"]], entry)
    try:
        extras = _Extras.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise entry.refusal(f"{'.'.join(map(str, problem['loc'][:6]))}: {problem['msg']}") from None
    _check_spans(extras.recaps or [], 0, len(messages), entry)
    return ChatFile(extras.title or title, messages, extras.recaps or [])


def _checked(messages: list[Entry], chat: Entry) -> list[Json]:
    if not messages:
        raise chat.refusal("this chat has no messages")
    if len(messages) > MAX_MESSAGES:
        raise messages[MAX_MESSAGES].refusal(f"a chat can have at most {MAX_MESSAGES:,} messages; split it here")
    for number, message in enumerate(messages, start=1):
        if fault := fault_in(message.value):
            raise message.refusal(f"in message {number}, {fault}")
        if message.value["role"] not in ROLES:
            raise message.refusal(f"in message {number}, the role must be one of {', '.join(ROLES)}")
    return [message.value for message in messages]


def _check_spans(recaps: list[ExportedRecap], start: int, end: int, chat: Entry) -> None:
    for recap in recaps:
        if not start <= recap.start < recap.end <= end:
            raise chat.part(asdict(recap)).refusal(
                f"the recap from {recap.start} to {recap.end} must lie between {start} and {end}; mend or remove it"
            )
        _check_spans(recap.parts, recap.start, recap.end, chat)
        start = recap.end

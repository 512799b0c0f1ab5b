"""Tells the format of one file from its content, and reads its chats one at a time."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, groupby, islice
from pathlib import PureWindowsPath
from types import ModuleType
from typing import IO

from msgspec.structs import replace

from storysofar.files.chat_file import ChatFile
from storysofar.files.formats import (
    chatgpt,
    cherry_studio,
    claude,
    deepseek,
    message_lists,
    open_webui,
    risuai,
    sharegpt,
    sillytavern,
)
from storysofar.files.json_entries import Entry, read_entries
from storysofar.files.refusals import BadFile, NotJson, UnknownFile
from storysofar.memory.message import MAX_MESSAGES

JSON_SUFFIXES = (".json", ".jsonl")

# The first that recognises an object reads it, so the more particular come first.
_FORMATS = (deepseek, chatgpt, claude, open_webui, risuai, cherry_studio, sharegpt, message_lists)

Skip = Callable[[BadFile], None]


def read_chats(
    stream: IO[bytes], name: str, merged: bool | None = None, skip: Skip | None = None, longest: float = float("inf")
) -> Iterator[ChatFile]:
    """Errors give `name` and the line. A chat with no title gets the file's, and repeated titles are numbered.

    `merged` is for SillyTavern exports; see `sillytavern.read`. With `skip`, one unreadable chat among several
    is passed to that and not raised. `longest` limits the characters of one JSON value.
    """
    # This kind of path knows both kinds of slash, and an upload may come from any system.
    path, seen = PureWindowsPath(name.encode(errors="replace").decode()), Counter[str]()
    try:
        if path.suffix.lower() == ".sqlite":
            chats = iter(_checked(cherry_studio.read_database(stream.read(), name), Entry(None, name, "", 0)))
        else:
            chats = _read_json(read_entries(stream, name, longest), merged, skip)
        for chat in chats:
            seen[title := chat.title or path.stem] += 1
            yield replace(chat, title=f"{title} ({seen[title]})" if seen[title] > 1 else title)
    except NotJson:
        if seen or path.suffix.lower() in JSON_SUFFIXES:
            raise
        raise UnknownFile(name) from None


def _read_json(entries: Iterator[Entry], merged: bool | None, skip: Skip | None) -> Iterator[ChatFile]:
    for number, (_, group) in enumerate(groupby(entries, lambda entry: entry.array)):
        start = list(islice(group, 2))
        first, each = start[0], chain(start, group)
        if sillytavern.is_export(first.value):
            yield from sillytavern.read(each, merged)
        elif message_lists.is_message(first.value):
            yield ChatFile("", message_lists.checked(islice(each, MAX_MESSAGES + 1)))
        elif number or any(_format_of(_as_object(entry)) for entry in start):
            yield from _read_each(each, skip if number or len(start) > 1 else None)
        else:
            raise UnknownFile(first.file)


def _read_each(entries: Iterator[Entry], skip: Skip | None) -> Iterator[ChatFile]:
    for entry in map(_as_object, entries):
        try:
            yield from _read_entry(entry)
        except BadFile as refusal:
            if skip is None:
                raise
            skip(refusal)


def _as_object(entry: Entry) -> Entry:
    return entry.part({"messages": entry.value}) if isinstance(entry.value, list) else entry


def _format_of(entry: Entry) -> ModuleType | None:
    return next((each for each in _FORMATS if isinstance(entry.value, dict) and each.recognises(entry.value)), None)


def _read_entry(entry: Entry) -> list[ChatFile]:
    if (reader := _format_of(entry)) is None:
        raise entry.refusal("this is not a chat, as the others are")
    return _checked(reader.read(entry), entry)


def _checked(chats: list[ChatFile], entry: Entry) -> list[ChatFile]:
    for chat in chats:
        message_lists.checked(map(entry.part, chat.messages), is_own_export=chat.dialog is not None)
        message_lists.checked(entry.part(hidden.message) for hidden in chat.hidden)
    return chats

"""Turns a SillyTavern export into the messages that SillyTavern 1.19 sends for it with its default settings."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from storysofar.files.chat_file import ChatFile, HiddenMessage, LeftOut, Source
from storysofar.files.formats.lines import id_of, micros_of
from storysofar.files.formats.message_lists import check_length, checked
from storysofar.files.json_entries import Entry
from storysofar.memory.message import Json

_MACRO = re.compile(r"\{\{\s*(user|char|newline)\s*\}\}|<(user|char|bot)>", re.IGNORECASE)
_NOTICES = ("comment", "generic", "help", "welcome", "empty", "slash_commands", "formatting", "hotkeys", "macros")
_OLD_DATE = re.compile(r"(\d{4})-(\d+)-(\d+) ?@(\d+)h ?(\d+)m ?(\d+)s")


class _Dated(NamedTuple):
    entry: Entry  # a message, with the line that it comes from
    micros: int
    hidden: bool


@dataclass(frozen=True)
class _Cast:
    user: str | None
    character: str | None
    is_group: bool


def is_export(first: Any) -> bool:
    return _is_header(first) or (_is_not_openai(first) and "mes" in first)


def read(entries: Iterable[Entry], merged: bool | None = None) -> Iterator[ChatFile]:
    """The lines of one export, with or without the header, or of several that were joined.

    `merged` says whether the source joins neighbours of one role. By default, the last reply's source decides.
    """
    header: Json = {}
    lines: list[Entry] = []
    for entry in entries:
        if not _is_header(entry.value):
            check_length(len(lines) + 1, entry)
            lines.append(_checked(entry))
            continue
        if header or lines:
            yield _as_sent(header, lines, merged)
        header, lines = entry.value, []
    yield _as_sent(header, lines, merged)


def _is_header(value: Any) -> bool:
    return _is_not_openai(value) and "mes" not in value and ("chat_metadata" in value or "user_name" in value)


def _as_sent(header: Json, entries: list[Entry], merged: bool | None) -> ChatFile:
    lines = [entry.value for entry in entries]
    cast = _cast(header, lines)
    dated = [
        _Dated(entry.part(message), _micros(entry.value.get("send_date")), _is_hidden(entry.value))
        for entry in entries
        for message in _messages(entry.value, cast)
    ]
    if _last_source(lines) == "deepseek" if merged is None else merged:
        dated = _merged(dated)
    character = None if cast.is_group else cast.character
    chat = ChatFile("", [], character=character, suggested_profile="roleplay", source=_source(header, lines))
    for message, each in zip(checked(each.entry for each in dated), dated, strict=True):
        if each.hidden:
            chat.hidden.append(HiddenMessage(len(chat.messages), message, each.micros))
        else:
            chat.messages.append(message)
            chat.times.append(each.micros)
    return chat


def _source(header: Json, lines: list[Json]) -> Source:
    """A checkpoint or a branch names its parent in `main_chat`. In older versions it has the parent's id too."""
    metadata = header["chat_metadata"] if isinstance(header.get("chat_metadata"), dict) else {}
    id, parent = id_of(metadata.get("integrity") or header.get("create_date")), id_of(metadata.get("main_chat"))
    left_out = Counter[LeftOut]()
    for line in lines:
        extra, swipes = _extra(line), line.get("swipes")
        left_out[LeftOut.BRANCHES] += len(swipes[1:]) if isinstance(swipes, list) else 0
        left_out[LeftOut.THOUGHTS] += bool(extra.get("reasoning"))
        attached = [extra[name] for name in ("media", "files", "image", "file") if extra.get(name)]
        left_out[LeftOut.FILES] += sum(len(each) if isinstance(each, list) else 1 for each in attached)
        left_out[LeftOut.BLANK] += not (line["mes"] or attached or extra.get("tool_invocations"))
        left_out[LeftOut.OTHER] += _is_notice(line)
    return Source(id + parent, is_branch=bool(parent), left_out=dict(+left_out))


def _is_hidden(line: Json) -> bool:
    """Tool calls are marked as hidden messages are, and are sent all the same."""
    return bool(line.get("is_system")) and not _extra(line).get("tool_invocations")


def _is_notice(line: Json) -> bool:
    """A `/comment`, or SillyTavern's own words such as its help. Neither was ever story."""
    return _is_hidden(line) and _extra(line).get("type") in _NOTICES


def _micros(date: object) -> int:
    """Versions before ISO 8601 wrote "June 19, 2023 2:20pm" in local time, and "2024-6-5 @14h 56m 50s 682ms"."""
    if isinstance(date, str):
        if found := _OLD_DATE.match(date):
            date = "{}-{:0>2}-{:0>2}T{:0>2}:{:0>2}:{:0>2}Z".format(*found.groups())
        with suppress(ValueError):
            date = datetime.strptime(date, "%B %d, %Y %I:%M%p").isoformat()
    return micros_of(date)


def _last_source(lines: list[Json]) -> object:
    sources = (_extra(line).get("api") for line in reversed(lines))
    return next((source for source in sources if source and source != "manual"), None)


def _merged(sent: list[_Dated]) -> list[_Dated]:
    """As the DeepSeek source does it: a system message after the first turn becomes the user's."""
    merged: list[_Dated] = []
    newest: dict[bool, Json] = {}  # of the shown messages, and of the hidden ones since
    for entry, micros, hidden in sent:
        if not hidden:
            newest.pop(True, None)
        message, last = entry.value, newest.get(hidden)
        if last and last["role"] != "system" and message["role"] == "system":
            message = message | {"role": "user"}
        if last and last["role"] == message["role"] != "tool" and message.get("content"):
            last["content"] = f"{last.get('content', '')}\n\n{message['content']}"
        else:
            newest[hidden] = dict(message)
            merged.append(_Dated(entry.part(newest[hidden]), micros, hidden))
    return merged


def _is_not_openai(value: Any) -> bool:
    return isinstance(value, dict) and "role" not in value and "messages" not in value


def _checked(entry: Entry) -> Entry:
    line = entry.value
    if isinstance(line, dict) and isinstance(line.get("mes"), dict):  # as Chub writes a reply
        line["mes"] = line["mes"].get("message")
    if not (isinstance(line, dict) and isinstance(line.get("mes"), str) and isinstance(line.get("name"), str)):
        raise entry.refusal('a SillyTavern message must be an object with the strings "name" and "mes"')
    calls = _extra(line).get("tool_invocations") or []
    if not (isinstance(calls, list) and all(isinstance(call, dict) for call in calls)):
        raise entry.refusal("tool_invocations must be a list of objects")
    return entry


def _extra(line: Json) -> Json:
    extra = line.get("extra")
    return extra if isinstance(extra, dict) else {}


def _role(line: Json) -> str:
    if _extra(line).get("type") == "narrator":
        return "system"
    return "user" if line.get("is_user") else "assistant"


def _cast(header: Json, lines: list[Json]) -> _Cast:
    """Newer headers name nobody, so the persona and the character are those who spoke last."""
    users = [line for line in lines if _role(line) == "user"]
    # `/sendas` marks its lines as manual; they may be anyone's, even in a chat with one character.
    replies = [
        line
        for line in lines
        if _role(line) == "assistant" and not line.get("is_system") and _extra(line).get("api") != "manual"
    ]
    return _Cast(
        user=_last_name(users, header.get("user_name")),
        character=_last_name(replies, header.get("character_name")),
        is_group=any(line.get("original_avatar") and _extra(line).get("gen_id") for line in replies),
    )


def _last_name(lines: list[Json], in_header: object) -> str | None:
    if lines:
        return str(lines[-1]["name"])
    return in_header if isinstance(in_header, str) and in_header != "unused" else None


def _messages(line: Json, cast: _Cast) -> list[Json]:
    if calls := _extra(line).get("tool_invocations"):
        return _tool_messages(calls)
    if _is_notice(line):
        return []
    # `mes` is the chosen swipe, with any edits.
    role, name, text = _role(line), line["name"], line["mes"]
    if name != cast.user and (cast.is_group or (line.get("force_avatar") and role != "system")):
        text = f"{name}: {text}"
    character = name if cast.is_group and role == "assistant" else cast.character
    text = _expanded(text.replace("\r", ""), cast.user, character)
    return [{"role": role, "content": text}] if text else []


def _expanded(text: str, user: str | None, character: str | None) -> str:
    """Other macros, such as dice and the time, have no value that a later request would repeat."""
    values = {"user": user, "char": character, "bot": character, "newline": "\n"}
    return _MACRO.sub(lambda macro: values.get((macro[1] or macro[2]).lower()) or macro[0], text)


def _tool_messages(invocations: list[Json]) -> list[Json]:
    calls, results = [], []
    for call in invocations:
        function = {"arguments": call.get("parameters"), "name": call.get("name")}
        calls.append({"id": call.get("id"), "type": "function", "function": function})
        results.append(
            {"role": "tool", "content": call.get("result") or "[No content]", "tool_call_id": call.get("id")}
        )
    return [{"role": "assistant", "tool_calls": calls}, *results]

"""OpenAI-style lists of messages, and our own export, which is one with more beside it."""

from collections.abc import Iterable
from typing import Any

import msgspec

from storysofar.files.chat_file import ChatFile, ExportedRecap, Source
from storysofar.files.formats.lines import id_of
from storysofar.files.json_entries import Entry
from storysofar.files.refusals import Remedy
from storysofar.memory.message import MAX_MESSAGES, Json, fault_in

ROLES = ("system", "developer", "user", "assistant", "tool", "function", "latest_reminder")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


def recognises(value: Json) -> bool:
    messages = _messages(value)
    return isinstance(messages, list) and "role" not in value and (not messages or any(map(is_message, messages)))


def read(entry: Entry) -> list[ChatFile]:
    messages = _messages(entry.value)
    if system := entry.value.get("system"):  # where Anthropic's protocol has it
        messages = [{"role": "system", "content": system}, *messages]
    given = {name: value for name, value in entry.value.items() if value is not None}
    chat = entry.typed(ChatFile, "a chat", {"title": ""} | given | {"messages": messages})
    _check_spans(chat.recaps, 0, len(messages), entry)
    if chat.times and len(chat.times) != len(messages):
        raise entry.refusal(f'there are {len(messages)} messages and {len(chat.times)} "times"')
    id = id_of(entry.value.get("id"))
    return [msgspec.structs.replace(chat, source=Source(id)) if id else chat]


def checked(messages: Iterable[Entry], is_own_export: bool = False) -> list[Json]:
    """Our own export may hold any message that the proxy has taken."""
    sound = []
    for number, message in enumerate(messages, start=1):
        check_length(number, message)
        if fault := fault_in(message.value) or (not is_own_export and _misspelling_in(message.value)):
            raise message.refusal(f"in message {number}, {fault}")
        sound.append(message.value)
    return sound


def check_length(number: int, message: Entry) -> None:
    if number > MAX_MESSAGES:
        raise message.refusal(f"a chat can have at most {MAX_MESSAGES:,} messages", Remedy.SPLIT)


def _misspelling_in(message: Json) -> str | None:
    """The proxy leaves these to the provider. From a file they would be stored, and never match a request."""
    if message["role"] not in ROLES:
        return f"the role must be one of {', '.join(ROLES)}"
    return None if message.keys() & {"content", "tool_calls", "function_call"} else 'the text must be under "content"'


def _messages(chat: Json) -> Any:
    return chat.get("messages", chat.get("conversations"))


def _check_spans(recaps: list[ExportedRecap], start: int, end: int, chat: Entry) -> None:
    for recap in recaps:
        if not start <= recap.start < recap.end <= end:
            raise chat.part(msgspec.to_builtins(recap)).refusal(
                f"the recap from {recap.start} to {recap.end} must lie between {start} and {end}"
            )
        _check_spans(recap.parts, recap.start, recap.end, chat)
        start = recap.end

"""ShareGPT's format, as data sets use it: `conversations` of `from` and `value`."""

from typing import Any

import orjson
from msgspec import Struct, field

from storysofar.files.chat_file import ChatFile, Source
from storysofar.files.formats.lines import id_of
from storysofar.files.json_entries import Entry
from storysofar.memory.message import Json

_ROLES = {
    **dict.fromkeys(["human", "user"], "user"),
    **dict.fromkeys(["gpt", "chatgpt", "assistant", "model", "bing", "bard"], "assistant"),
    **dict.fromkeys(["observation", "tool"], "tool"),
    "system": "system",
}


class _Turn(Struct):
    speaker: str = field(name="from")
    value: str


class _Conversation(Struct):
    conversations: list[Any]
    system: str | None = None
    title: str | None = None


def recognises(value: Json) -> bool:
    turns = value.get("conversations")
    return isinstance(turns, list) and all(isinstance(turn, dict) and "from" in turn for turn in turns[:1])


def read(entry: Entry) -> list[ChatFile]:
    chat = entry.typed(_Conversation, "a ShareGPT chat")
    messages: list[Json] = [{"role": "system", "content": chat.system}] if chat.system else []
    for source in map(entry.part, chat.conversations):
        turn = source.typed(_Turn, "a ShareGPT turn")
        role = _ROLES.get(speaker := turn.speaker.strip().lower())
        if speaker == "function_call":
            messages.append({"role": "assistant", "tool_calls": [_call(f"call_{len(messages)}", source)]})
        elif role is None:
            raise source.refusal(f'"from" must be function_call or one of {", ".join(_ROLES)}')
        elif role == "tool" and messages and (calls := messages[-1].get("tool_calls")):
            messages.append({"role": role, "content": turn.value, "tool_call_id": calls[0]["id"]})
        else:
            # Providers refuse a result that has no call before it.
            messages.append({"role": "user" if role == "tool" else role, "content": turn.value})
    return [ChatFile(chat.title or "", messages, source=Source(id_of(entry.value.get("id"))))]


def _call(id: str, turn: Entry) -> Json:
    try:
        call = orjson.loads(turn.value["value"])
        name, arguments = call["name"], call.get("arguments", {})
    except (orjson.JSONDecodeError, LookupError, TypeError):
        raise turn.refusal('a function_call must be one JSON object with a "name"') from None
    arguments = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}

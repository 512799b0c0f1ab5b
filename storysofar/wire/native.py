"""How a message of any protocol is kept in our shape, and how its parts are read when it leaves in another one.

Words, attachments and tool calls stand where the chat protocol has them, so they hash alike in every protocol.
What only its own protocol understands stands under NATIVE, and is written back only in that protocol.
"""

from collections.abc import Iterator

import orjson
from msgspec.structs import replace

from storysofar.memory.message import Json, Message, tight_json
from storysofar.memory.tokens import count_tokens

NATIVE = "storysofar_native"
# For reasoning that comes only encrypted and in Base64, so that its size is a guess.
OPAQUE_BYTES_PER_TOKEN = 5
MARK_FIELDS = ("cache_control", "prompt_cache_breakpoint")


def is_only_words(fields: Json) -> bool:
    """Such a message is the same in every protocol. Most are, so they skip the conversions."""
    return len(fields) == 2 and fields.get("role") in ("user", "assistant") and isinstance(fields.get("content"), str)


def native_of(fields: Json, protocol: str) -> Json | None:
    """What only this protocol understands of a message. None if it came in another, or needed nothing."""
    native = fields.get(NATIVE)
    return native if isinstance(native, dict) and native.get("protocol") == protocol else None


def counted(fields: Json) -> Message:
    """The message, with the size of its thinking and of what the provider's own tools gave it."""
    message, native = Message.of(fields), fields.get(NATIVE)
    if not isinstance(native, dict) or message.role != "assistant":
        return message
    pieces = native.get("blocks") or native.get("items")
    unspoken = [piece for piece in pieces if _is_unspoken(piece)] if isinstance(pieces, list) else []
    return replace(message, tokens=message.tokens + sum(map(_tokens_in, unspoken)))


def _is_unspoken(piece: object) -> bool:
    """Is this block or item neither words nor a tool call, which the message has counted already?"""
    return isinstance(piece, dict) and piece.get("type") != "tool_use" and not piece.keys() & {"call_id", "role"}


def _tokens_in(piece: Json) -> int:
    """Thinking that a client asked not to see is still billed. It is then only in its signature."""
    if isinstance(thinking := piece.get("thinking"), str) and thinking:
        return count_tokens(thinking)
    return len(orjson.dumps(piece)) // OPAQUE_BYTES_PER_TOKEN


def standing_item(item: Json) -> Json:
    """A Responses item that sets tools or settings from there on, as an instruction, which is never folded."""
    return {"role": "developer", "content": [item], NATIVE: {"protocol": "responses", "standing": True}}


def is_standing_item(fields: Json) -> bool:
    return "standing" in (native_of(fields, "responses") or {})


def objects_of_type(value: object, kind: str) -> Iterator[Json]:
    """Each object of this type within a JSON value, in order."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict) and value.get("type") == kind:
            yield value
        elif isinstance(value, dict | list):
            waiting += reversed(value.values() if isinstance(value, dict) else value)


def rewritten(message: Message, fields: Json) -> Message:
    """The message in another form, on its way out. It keeps its size and hashes."""
    return replace(message, json=tight_json(fields))


def parts_of(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def spoken_parts(fields: Json) -> list[Json]:
    """Its parts, for a protocol in which a message cannot name its speaker."""
    parts, name = parts_of(fields.get("content")), fields.get("name")
    if not (name and parts and fields["role"] != "tool" and isinstance(parts[0].get("text"), str)):
        return parts
    return [parts[0] | {"text": f"{name}: {parts[0]['text']}"}, *parts[1:]]


def marks_in(part: Json) -> Json:
    return {name: part[name] for name in MARK_FIELDS if name in part}


def words_in(part: Json) -> str:
    """Its text, or the name of an attachment that the protocol at hand cannot carry."""
    match part:
        case {"text": str(text)} | {"refusal": str(text)} | {"source": {"type": "text", "data": str(text)}}:
            return text
    return f"[{part.get('type', 'attachment')}]"


def image_in(part: Json) -> str | None:
    """As a URL, which may hold the data."""
    match part:
        case {"image_url": {"url": str(url)} | str(url)} | {"type": "image", "source": {"url": str(url)}}:
            return url
        case {"type": "image", "source": {"media_type": str(kind), "data": str(data)}}:
            return f"data:{kind};base64,{data}"
    return None


def pdf_in(part: Json) -> str | None:
    """As a data URL."""
    match part:
        case {"file": {"file_data": str(url)}} | {"file_data": str(url)} if url.startswith("data:application/pdf;"):
            return url
        case {"type": "document", "source": {"media_type": "application/pdf", "data": str(data)}}:
            return f"data:application/pdf;base64,{data}"
    return None


def tool_call(id: object, name: object, arguments: object) -> Json:
    text = arguments if isinstance(arguments, str) else orjson.dumps(arguments, option=orjson.OPT_SORT_KEYS).decode()
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def calls_in(fields: Json) -> list[tuple[str, str, str]]:
    """Each tool call's id, name and arguments."""
    calls = [(call, call.get("function") or call.get("custom") or {}) for call in fields.get("tool_calls") or ()]
    return [
        (str(call.get("id")), str(tool.get("name")), tool.get("arguments") or tool.get("input") or "{}")
        for call, tool in calls
    ]

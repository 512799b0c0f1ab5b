"""Anthropic's Messages protocol.

Each block of `system` is read as a system message, and each tool result as a tool message.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Literal

import msgspec
import orjson

from storysofar.errors import BadInput, Refusal
from storysofar.memory.message import Json, Message, check_count, check_message, tight_json
from storysofar.memory.tokens import count_tokens
from storysofar.wire.decoding import Raw, event, items, loads, parse_json
from storysofar.wire.native import (
    NATIVE,
    calls_in,
    image_in,
    is_only_words,
    marks_in,
    native_of,
    parts_of,
    pdf_in,
    spoken_parts,
    tool_call,
    words_in,
)
from storysofar.wire.protocol import (
    Completion,
    Protocol,
    Usage,
    append_text,
    at_or_last,
    error_in,
    read_usage,
    reply_in,
)

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
# The members of a block that a stream sends in pieces.
_STREAMED = {"text": ("text",), "thinking": ("thinking", "signature")}
_NOT_IN_IDS = re.compile(r"[^a-zA-Z0-9_-]")


class _PlainText(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["text"]
    text: str
    cache_control: object = None


class _PlainTurn(msgspec.Struct, forbid_unknown_fields=True):
    """A turn that is the same in the chat protocol. Most are, and they need no conversion."""

    role: Literal["user", "assistant"]
    content: str | list[_PlainText]


_as_plain = msgspec.json.Decoder(_PlainTurn).decode


class Messages(Protocol):
    name = "messages"
    history_members = ("system", "messages")
    last_event = re.compile(rb'"type":\s*"message_stop"')

    def write_messages(self, prompt: Sequence[Message]) -> dict[str, Raw]:
        ours = [message.fields for message in prompt]
        start = next((at for at, fields in enumerate(ours) if not _is_top_level(fields)), len(ours))
        history: dict[str, Raw] = {"system": orjson.dumps(_system(ours[:start]))} if start else {}
        return history | {"messages": orjson.dumps(_turns(ours[start:]))}

    def completion(self, document: Json) -> Completion:
        begun = reply_in(document, "content")
        blocks = [block for block in begun if "partial_json" not in block]  # half a tool call is no call
        document = document | {"content": blocks}
        message = check_message(0, _reply({"role": "assistant", "content": blocks}))
        if thought := "".join(block.get("thinking") or "" for block in blocks):
            message["reasoning"] = thought
        reason, usage = document.get("stop_reason"), document.get("usage")
        # A stream that was cut short has only the count with which it began.
        written = 0 if reason else count_tokens("".join(map(_written_in, begun)))
        reason = _FINISH_REASONS.get(str(reason), reason)
        return Completion(message, reason, _usage(usage, written), document.get("model"), error_in(document), document)

    def text_in(self, data: Json) -> str:
        match data:
            case {"delta": {"text": str(text)}} | {"content_block": {"text": str(text)}}:
                return text
        return ""

    def unbilled(self, document: Json) -> Json:
        return document | {"usage": {"input_tokens": 0, "output_tokens": 0}}

    def as_stream(self, document: Json) -> Iterator[bytes]:
        ending = {name: document.get(name) for name in ("stop_reason", "stop_sequence")}
        yield _event("message_start", message=document | {"content": []} | dict.fromkeys(ending))
        for index, block in enumerate(document["content"]):
            names = [name for name in _STREAMED.get(block["type"], ()) if name in block]
            start, deltas = block | dict.fromkeys(names, ""), [{"type": f"{n}_delta", n: block[n]} for n in names]
            if "input" in block:
                start["input"] = {}
                deltas.append({"type": "input_json_delta", "partial_json": orjson.dumps(block["input"]).decode()})
            yield _event("content_block_start", index=index, content_block=start)
            yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield _event("content_block_stop", index=index)
        yield _event("message_delta", delta=ending, usage=document["usage"])
        yield _event("message_stop")

    def error_body(self, refusal: Refusal) -> Json:
        kind = _ERROR_TYPES.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": refusal.as_json()["error"] | {"type": kind}}

    def error_event(self, refusal: Refusal) -> bytes:
        return event(self.error_body(refusal), "error")

    def _read_messages(self, fields: Json, history: Mapping[str, Raw]) -> Sequence[Raw] | None:
        turns, system = items(history.get("messages")), parse_json(bytes(history.get("system", b"null")), "system")
        check_count(len(turns))
        if not (system is None or isinstance(system, str) or _are_blocks(system)):
            raise BadInput("system must be a string or a list of text blocks.", "invalid_messages")
        if fields.get("thread"):
            return None  # the provider holds its history, or is to hold it for later requests
        if isinstance(system, list) and not all(map(_is_text, system)):
            return None  # we could not write such a block back
        blocks = [system] if isinstance(system, str) else [[block] for block in system or ()]
        ours: list[Raw] = [orjson.dumps({"role": "system", "content": content}) for content in blocks]
        after_result = False
        for at, raw in enumerate(turns):
            if not after_result and _is_plain(raw):
                ours.append(raw)
                continue
            turn = check_message(at, parse_json(bytes(raw), f"messages[{at}]"))
            if any(block.get("type") == "compaction" for block in parts_of(turn.get("content"))):
                return None  # the provider ignores all that stands before it
            read = _read_turn(turn, after_result)
            if turn["role"] == "assistant" and "tool_calls" in read[0] and (exact := msgspec.json.decode(raw)) != turn:
                read[0][NATIVE]["exact_inputs"] = _inputs_as_json(exact)
            ours += map(tight_json, read)
            after_result = read[-1]["role"] == "tool"
        return ours

    def _add_event(self, document: Json, data: Json) -> None:
        match data["type"]:
            case "content_block_delta":
                _add_delta(at_or_last(document["content"], data.get("index")), data["delta"])
            case "message_start":
                document |= data["message"] | {"content": data["message"].get("content") or []}
            case "content_block_start":
                document["content"].append(data["content_block"])
            case "content_block_stop":
                block = at_or_last(document["content"], data.get("index"))
                if json := block.get("partial_json"):
                    block["input"] = loads(json.encode())
                block.pop("partial_json", None)
            case "message_delta":
                # Counts only grow, and some gateways give a zero here for those that they gave at the start.
                before, given = document.get("usage") or {}, data.get("usage") or {}
                counts = {name: count for name, count in given.items() if count or before.get(name) is None}
                others = {name: value for name, value in data.items() if name not in ("type", "delta")}
                document |= others | data["delta"] | {"usage": before | counts}
            case "error":
                document["error"] = data["error"]


def _read_turn(turn: Json, after_result: bool) -> list[Json]:
    """One turn as messages of our shape: each tool result becomes a message of its own.

    We write a user's message back into the turn of the result before it, so one that came apart is labelled so.
    """
    content = turn.get("content")
    if turn["role"] == "assistant":
        return [_reply(turn)]
    ours: list[Json] = []
    for is_result, run in groupby(parts_of(content), lambda block: block.get("type") == "tool_result"):
        blocks = list(run)
        ours += map(_result, blocks) if is_result else [turn | {"content": blocks}]
    ours = ours if ours and isinstance(content, list) else [dict(turn)]
    if NATIVE in ours[0] and (unknown := {name: turn[name] for name in turn if name not in ("role", "content")}):
        ours[0][NATIVE]["turn"] = unknown
    for at, message in enumerate(ours):
        apart = {"apart": True} if after_result and not at else {}
        if apart or not _is_plain(orjson.dumps(message)):
            message[NATIVE] = {"protocol": "messages"} | message.get(NATIVE, {}) | apart
    return ours


def _result(block: Json) -> Json:
    rest = {name: value for name, value in block.items() if name != "content"}
    message = {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": block.get("content")}
    return message | {NATIVE: {"block": rest, "is_string": isinstance(block.get("content"), str)}}


def _reply(turn: Json) -> Json:
    """An assistant's turn in our shape. Its blocks are kept in order, with None in the place of each part of text."""
    if _is_plain(orjson.dumps(turn)):
        return dict(turn)
    blocks = parts_of(turn.get("content"))
    uses = [block for block in blocks if block.get("type") == "tool_use"]
    calls = [tool_call(use.get("id"), use.get("name"), use.get("input")) for use in uses]
    native = {"protocol": "messages", "blocks": [None if _is_text(block) else block for block in blocks]}
    content = list(filter(_is_text, blocks)) if isinstance(turn.get("content"), list) else turn.get("content")
    return turn | {"content": content} | ({"tool_calls": calls} if calls else {}) | {NATIVE: native}


def _inputs_as_json(turn: Json) -> dict[str, str]:
    """By the id of each call. orjson rounds a whole number of over 64 bits, so such an input is kept as text."""
    uses = [block for block in parts_of(turn.get("content")) if block.get("type") == "tool_use"]
    return {str(use.get("id")): msgspec.json.encode(use.get("input")).decode() for use in uses}


def _is_plain(turn: Raw) -> bool:
    try:
        return bool(_as_plain(turn))
    except (msgspec.DecodeError, ValueError, RecursionError):
        return False


def _is_text(block: Json) -> bool:
    return block.get("type") == "text" and isinstance(block.get("text"), str)


def _are_blocks(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(block, dict) for block in value)


def _is_top_level(fields: Json) -> bool:
    return fields["role"] in ("system", "developer") and not native_of(fields, "messages")


def _system(ours: list[Json]) -> str | list[Json]:
    if len(ours) == 1 and isinstance(text := ours[0].get("content"), str):
        return text
    parts = [part for fields in ours for part in parts_of(fields.get("content"))]
    return [part if _is_text(part) else _block(part) for part in parts]


def _turns(ours: list[Json]) -> list[Json]:
    turns: list[Json] = []
    after_result = False
    for fields in ours:
        native = native_of(fields, "messages")
        turn = _own_turn(fields, native) if native else _foreign_turn(fields)
        if after_result and turn["role"] == "user" and not (native and native.get("apart")):
            turns[-1]["content"] += parts_of(turn["content"])
        elif turn["content"] or turn["role"] == "system" or fields is ours[-1]:
            turns.append(turn)
        after_result = fields["role"] == "tool"
    return turns


def _own_turn(fields: Json, native: Json) -> Json:
    content = fields.get("content")
    if "block" in native:
        result = _result_block(native["block"], content, native["is_string"])
        return {"role": "user", "content": [result], **native.get("turn", {})}
    if any(native.get("blocks", ())):
        texts = iter(parts_of(content))
        content = list(filter(None, [*(block or next(texts, None) for block in native["blocks"]), *texts]))
        for block in content:
            if exact := native.get("exact_inputs", {}).get(str(block.get("id"))):
                block["input"] = orjson.Fragment(exact)
    return {name: value for name, value in fields.items() if name not in (NATIVE, "tool_calls")} | {"content": content}


def _foreign_turn(fields: Json) -> Json:
    """A turn for a message with nothing of this protocol's own: plain text, ours, or one from another protocol."""
    if is_only_words(fields):
        return {"role": fields["role"], "content": fields["content"]}
    role = "assistant" if fields["role"] == "assistant" else "user"
    # Anthropic refuses a block of only white space, which models do write before a tool call.
    blocks = [_block(part) for part in spoken_parts(fields) if words_in(part).strip()]
    if fields["role"] == "tool":
        block = {"type": "tool_result", "tool_use_id": _NOT_IN_IDS.sub("_", str(fields.get("tool_call_id")))}
        return {"role": role, "content": [_result_block(block, blocks)]}
    uses = [
        {"type": "tool_use", "id": _NOT_IN_IDS.sub("_", id), "name": name, "input": _input(arguments)}
        for id, name, arguments in calls_in(fields)
    ]
    if isinstance(fields.get("content"), str) and not uses:
        return {"role": role, "content": blocks[0]["text"] if blocks else ""}
    return {"role": role, "content": blocks + uses}


def _result_block(block: Json, content: str | list[Json] | None, is_string: bool = False) -> Json:
    """A `tool_result` block. A cache mark moves from the last part to the block, so a string can stay a string."""
    if isinstance(content, list) and content and (marks := marks_in(content[-1])):
        last = {name: value for name, value in content[-1].items() if name not in marks}
        return block | {"content": last["text"] if is_string else [*content[:-1], last]} | marks
    return block if content is None else block | {"content": content}


def _block(part: Json) -> Json:
    url, kind = (url, "image") if (url := image_in(part)) else (pdf_in(part), "document")
    if not url:
        return {"type": "text", "text": words_in(part)} | marks_in(part)
    media_type, encoded, data = url.removeprefix("data:").partition(";base64,")
    source = {"type": "base64", "media_type": media_type, "data": data} if encoded else {"type": "url", "url": url}
    return {"type": kind, "source": source} | marks_in(part)


def _input(arguments: str) -> Json:
    with suppress(orjson.JSONDecodeError):
        if isinstance(value := orjson.loads(arguments), dict):
            return value
    return {"input": arguments}


def _add_delta(block: Json, delta: Json) -> None:
    for name, value in delta.items():
        if name == "citation":
            block["citations"] = [*(block.get("citations") or ()), value]
        elif not isinstance(value, str):
            block[name] = value
        elif name != "type":
            append_text(block, name, value)


def _written_in(block: Json) -> str:
    """What the model wrote in one block of its reply, which may be half a tool call."""
    written = block.get("text") or block.get("thinking") or block.get("partial_json") or block.get("input") or ""
    return written if isinstance(written, str) else orjson.dumps(written).decode()


def _event(kind: str, **members: object) -> bytes:
    return event({"type": kind, **members}, kind)


def _usage(usage: Json | None, least_output: int) -> Usage | None:
    read = read_usage(usage, cache_is_apart=True)
    return replace(read, output=least_output, estimated=True) if read and read.output < least_output else read


MESSAGES = Messages()

"""OpenAI's Chat Completions protocol, which nearly every provider speaks. Its messages have our own shape."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson

from storysofar.errors import ProviderError
from storysofar.memory.message import Json, Message, fault_in, text_of
from storysofar.wire.decoding import Raw, documents, event, items, split_events
from storysofar.wire.native import NATIVE, image_in, marks_in, parts_of, pdf_in, words_in
from storysofar.wire.protocol import (
    BROKE_OFF,
    MISSHAPEN,
    Completion,
    Protocol,
    Usage,
    append_text,
    error_in,
    json_list,
    read_usage,
)

ASK_FOR_USAGE = {"stream_options": {"include_usage": True}}

# In a stream's deltas these come whole, and may be repeated. Every other string comes in pieces.
_LABELS = frozenset({"role", "id", "type", "format", "finish_reason"})
_GROWING_PARTS = ("text", "thinking")
_FROM_OTHER_PROTOCOL = f'"{NATIVE}":'.encode()
_FAILED = re.compile(rb'"finish_reason":\s*"error"')
_NO_CHOICES = re.compile(rb'"choices":\s*\[\s*\]')


class Chat(Protocol):
    name = "chat"
    history_members = ("messages",)
    last_event = re.compile(rb"data: ?\[DONE\][ \r]*$", re.MULTILINE)

    def with_failure_shown(self, last: bytes, stream: bytes) -> bytes:
        if b"{" in stream and not _FAILED.search(stream):
            return last
        if any(map(error_in, documents(stream))) or not (error := self.read_stream(stream).error):
            return last
        shown = self.error_event(ProviderError(error, "broken_reply"))
        return self.last_event.sub(lambda done: shown + done[0], last, count=1)

    def write_messages(self, prompt: Sequence[Message]) -> dict[str, Raw]:
        return {"messages": json_list([_plain(m.fields) if _FROM_OTHER_PROTOCOL in m.json else m.json for m in prompt])}

    def completion(self, document: Json) -> Completion:
        choice = document["choices"][0]
        message, reason = {**(choice.get("message") or {}), "role": "assistant"}, choice.get("finish_reason")
        # A reply that a filter has stopped may have no message.
        if fault_in(message) or not (reason or "message" in choice):
            raise ValueError("no message")
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [{name: value for name, value in call.items() if name != "index"} for call in calls]
        error = error_in(document) or error_in(choice) or (BROKE_OFF if reason == "error" else None)
        return Completion(message, reason, _usage(document), document.get("model"), error, document)

    def text_in(self, data: Json) -> str:
        try:
            return "".join(text_of(one["delta"]) for one in data["choices"] if not one.get("index"))
        except MISSHAPEN:
            return ""

    def unbilled(self, document: Json) -> Json:
        return document | {"usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}}

    def as_stream(self, document: Json) -> Iterator[bytes]:
        choice, chunk = dict(document["choices"][0]), document | {"object": "chat.completion.chunk"}
        delta, usage = choice.pop("message"), chunk.pop("usage")
        if calls := delta.get("tool_calls"):
            delta = delta | {"tool_calls": [{**call, "index": index} for index, call in enumerate(calls)]}
        yield event(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
        yield event(chunk | {"choices": [choice | {"delta": {}}], "usage": usage})
        yield b"data: [DONE]\n\n"

    def _read_messages(self, fields: Json, history: Mapping[str, Raw]) -> Sequence[Raw]:
        return items(history.get("messages"))

    def _add_event(self, document: Json, data: Json) -> None:
        for name, value in data.items():
            if value is not None and value != "" and name != "choices":
                document[name] = value
        document["object"] = "chat.completion"
        for choice in data["choices"]:
            if choice.get("index"):
                continue
            if "choices" not in document:
                document["choices"] = [{"index": 0, "message": {"role": "assistant", "content": ""}}]
            whole, delta = document["choices"][0], choice.pop("delta", None) or {}
            for name, value in choice.items():
                if value is not None and name != "message":
                    whole[name] = value
            _add_delta(whole["message"], delta)


def without_usage_event(events: bytes) -> bytes:
    """A client that did not ask for usage does not expect an event with no choices."""
    if not _NO_CHOICES.search(events):
        return events
    return b"".join(
        one
        for one in split_events(events)
        if not any(data.get("usage") and data.get("choices") == [] for data in documents(one))
    )


def _plain(fields: Json) -> bytes:
    """A message of another protocol, less what only that one understands. Only a user's may hold attachments."""
    if NATIVE not in fields:
        return orjson.dumps(fields)
    plain = {name: fields[name] for name in ("role", "content", "name", "tool_calls", "tool_call_id") if name in fields}
    if not isinstance(content := fields.get("content"), str):
        parts = [_part(part, fields["role"] == "user") for part in parts_of(content)]
        only_text = all(part.keys() == {"type", "text"} for part in parts)
        plain["content"] = "\n".join(map(words_in, parts)) if only_text else parts
    return orjson.dumps(plain)


def _part(part: Json, may_attach: bool) -> Json:
    if may_attach and (url := image_in(part)):
        return {"type": "image_url", "image_url": {"url": url}} | marks_in(part)
    if may_attach and (url := pdf_in(part)):
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}} | marks_in(part)
    return {"type": "text", "text": words_in(part)} | marks_in(part)


def _add_delta(message: Json, delta: Json) -> None:
    for piece in delta.pop("tool_calls", None) or ():
        _add_to_calls(message.setdefault("tool_calls", []), piece)
    if isinstance(message["content"], list) or isinstance(delta.get("content"), list):
        message["content"] = _with_parts(parts_of(message["content"]), parts_of(delta.pop("content", None)))
    _merge(message, delta)


def _add_to_calls(calls: list[Json], piece: Json) -> None:
    # Some servers leave out the index, or give every call the same one. A new id always starts a call.
    name = "id" if piece.get("id") else "index"
    call = next((call for call in reversed(calls) if piece.get(name) in (None, call.get(name))), None)
    if call is None:
        empty = {} if piece.get("custom") else {"type": "function", "function": {"name": "", "arguments": ""}}
        calls.append(call := {"id": None, **empty})
    # Most servers send a tool's name once, some send it in pieces, and some repeat all of it in every piece.
    if "function" in call and (piece.get("function") or {}).get("name") == call["function"]["name"]:
        del piece["function"]["name"]
    _merge(call, piece)


def _with_parts(parts: list[Json], pieces: list[Json]) -> list[Json]:
    """Mistral streams its thinking and its first words as lists of parts, and the rest of the words as strings."""
    for piece in pieces:
        kind = piece.get("type")
        if kind in _GROWING_PARTS and (part := next((part for part in parts if part.get("type") == kind), None)):
            _merge(part, piece)
        else:
            parts.append(piece)
    return parts


def _merge(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        if isinstance(value, str) and isinstance(whole.get(name), str) and name not in _LABELS:
            append_text(whole, name, value)
        elif value is None:
            continue
        elif isinstance(held := whole.get(name), dict) and isinstance(value, dict):
            _merge(held, value)
        elif isinstance(held, list) and isinstance(value, list):
            for item in value:
                if held and _continues(held[-1], item):
                    _merge(held[-1], item)
                else:
                    held.append(item)
        elif value or held is None:
            whole[name] = value


def _continues(held: Any, item: Any) -> bool:
    if not (isinstance(held, dict) and isinstance(item, dict) and "index" in item):
        return False
    return all(held.get(name) == item.get(name) for name in ("index", "type"))


def _usage(answer: Json) -> Usage | None:
    """llama.cpp reports its cache beside the usage."""
    usage = answer.get("usage")
    return read_usage(usage | {"timings": answer.get("timings")}) if isinstance(usage, dict) else None


CHAT = Chat()

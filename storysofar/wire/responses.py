"""OpenAI's Responses protocol.

The items that a model wrote in one turn are read as one assistant message, so reasoning stays with what follows it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import orjson

from storysofar.errors import BadInput, Refusal
from storysofar.memory.message import Json, Message, check_message, tight_json
from storysofar.wire.decoding import Raw, event, parse_json
from storysofar.wire.native import (
    NATIVE,
    calls_in,
    image_in,
    is_only_words,
    is_standing_item,
    marks_in,
    native_of,
    objects_of_type,
    parts_of,
    pdf_in,
    spoken_parts,
    standing_item,
    tool_call,
    words_in,
)
from storysofar.wire.protocol import (
    BROKE_OFF,
    Completion,
    Protocol,
    Usage,
    append_text,
    at_or_last,
    error_in,
    read_usage,
    reply_in,
)

# With these, part of the history is on the provider's side.
_STATEFUL_FIELDS = ("previous_response_id", "conversation", "background")
# Any other kind of item, such as a compaction or a reference, may mean anything, so its request passes through.
_FROM_MODEL = re.compile(r"reasoning|\w+_call|mcp_approval_request|mcp_list_tools|program")
_FROM_TOOL = re.compile(r"\w+_output|mcp_approval_response")
_STANDING = ("additional_tools", "configuration_update", "current_time_reminder", "reasoning_deadline")
# These cost more than their tokens, and the usage does not say how much.
_CALLS_WITH_FEES = ("file_search_call", "code_interpreter_call", "image_generation_call")
_ENDINGS = {"max_output_tokens": "length"}


class Responses(Protocol):
    name = "responses"
    history_members = ("instructions", "input")
    last_event = re.compile(rb'"type":\s*"response\.(?:completed|incomplete|failed)"')

    def write_messages(self, prompt: Sequence[Message]) -> dict[str, Raw]:
        ours = [message.fields for message in prompt]
        history: dict[str, Raw] = {}
        # Instructions cannot carry a mark, and stay where they are without it.
        if (native_of(ours[0], "responses") or {}).get("instructions"):
            history["instructions"] = orjson.dumps(prompt[0].text)
            del ours[0]
        return history | {"input": orjson.dumps([item for fields in ours for item in _items(fields)])}

    def completion(self, document: Json) -> Completion:
        output, status = reply_in(document, "output"), document.get("status", "completed")
        document = document | {"output": output}
        message = check_message(0, _message(output, "assistant"))
        thoughts = (part for item in output if item.get("type") == "reasoning" for part in item.get("content") or ())
        if thought := "".join(part.get("text", "") for part in thoughts):
            message["reasoning"] = thought
        cause = (document.get("incomplete_details") or {}).get("reason")
        done = "tool_calls" if message.get("tool_calls") else "stop"
        reason = {"completed": done, "incomplete": _ENDINGS.get(cause or "", cause), "failed": "error"}.get(status)
        error = error_in(document) or (BROKE_OFF if status == "failed" else None)
        return Completion(message, reason, _usage(document), document.get("model"), error, document)

    def text_in(self, data: Json) -> str:
        return str(data.get("delta") or "") if data.get("type") == "response.output_text.delta" else ""

    def unbilled(self, document: Json) -> Json:
        details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        return document | {"usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0, **details}}

    def as_stream(self, document: Json) -> Iterator[bytes]:
        events: list[Json] = [
            {"type": "created", "response": document | {"status": "in_progress", "output": [], "usage": None}},
            *(data for index, item in enumerate(document["output"]) for data in _item_events(index, item)),
            {"type": document.get("status", "completed"), "response": document},
        ]
        for number, data in enumerate(events):
            yield event(data | {"type": (kind := f"response.{data['type']}"), "sequence_number": number}, kind)

    def error_event(self, refusal: Refusal) -> bytes:
        """The protocol has the members at the top, and OpenAI's client looks for them under `error`."""
        body = refusal.as_json()
        return event(body["error"] | body | {"type": "error", "param": None, "sequence_number": 0}, "error")

    def _read_messages(self, fields: Json, history: Mapping[str, Raw]) -> Sequence[Raw] | None:
        instructions, given = (parse_json(bytes(history.get(name, b"null")), name) for name in self.history_members)
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given or []
        if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            raise BadInput("input must be a string or a list of objects.", "invalid_messages")
        roles = [_role(at, item) for at, item in enumerate(items)]
        known = roles and all(roles) and isinstance(instructions, str | None)
        if not known or any(fields.get(name) for name in _STATEFUL_FIELDS):
            return None
        native = {"protocol": "responses", "instructions": True}
        ours = [] if instructions is None else [{"role": "system", "content": instructions, NATIVE: native}]
        ours += [_message(run, role) for role, run in _runs(items, roles)]
        return [tight_json(message) for message in ours]

    def _add_event(self, document: Json, data: Json) -> None:
        output, at = document.setdefault("output", []), data.get("output_index")
        match data["type"]:
            case "response.output_text.delta":
                _add_words(at_or_last(output, at), {"type": "output_text", "annotations": []}, data["delta"])
            case "response.reasoning_text.delta":
                _add_words(at_or_last(output, at), {"type": "reasoning_text"}, data["delta"])
            case "response.function_call_arguments.delta":
                append_text(at_or_last(output, at), "arguments", data["delta"])
            case "response.custom_tool_call_input.delta":
                append_text(at_or_last(output, at), "input", data["delta"])
            case "response.output_item.added":
                output.append(data["item"])
            case "response.output_item.done":
                at = _place_of(data["item"], output, at)
                output[at : at + 1] = [data["item"]]
            case "error":
                document["error"] = data.get("error") or data
            case _ if "response" in data:
                # Some servers leave the output out of their last event.
                document |= data["response"] | {"output": data["response"].get("output") or output}


def _add_words(item: Json, empty_part: Json, words: str) -> None:
    if not item.get("content"):
        item["content"] = [empty_part]
    append_text(item["content"][-1], "text", words)


def _place_of(done: Json, output: list[Json], index: int | None) -> int:
    """Where a finished item was begun, or else the end. An index counts only if it names an item of that kind."""
    alike = [at for at, item in enumerate(output) if all(item.get(n) == done.get(n) for n in ("type", "call_id"))]
    if index is not None and index in alike:
        return index
    # Some servers give an item only when it is done, and it must not replace an earlier one of its kind.
    same = [at for at in alike if not done.get("id") or output[at].get("id") in (None, "", done["id"])]
    return max(same, default=len(output))


def _role(at: int, item: Json) -> str:
    """The item's role in our shape. It is empty if the request must pass through because of this item."""
    if is_only_words(item):
        return str(item["role"])
    kind = str(item.get("type") or ("message" if "role" in item else ""))
    if kind == "message":
        return str(check_message(at, item)["role"])
    if kind in (*_STANDING, "tool_search_output") and _holds_a_secret(item):
        return ""
    if kind in _STANDING:
        return "developer"
    return "assistant" if _FROM_MODEL.fullmatch(kind) else "tool" if _FROM_TOOL.fullmatch(kind) else ""


def _holds_a_secret(item: Json) -> bool:
    """A remote tool may come with its server's token, and a message is stored as it is."""
    return any(tool.get("authorization") or tool.get("headers") for tool in objects_of_type(item, "mcp"))


def _runs(items: list[Json], roles: list[str]) -> list[tuple[str, list[Json]]]:
    """Groups the items that the model wrote in one turn. Any other item stands alone."""
    runs: list[tuple[str, list[Json]]] = []
    for item, role in zip(items, roles, strict=True):
        if runs and role == runs[-1][0] == "assistant" and not (_is_message(item) and _is_message(runs[-1][1][-1])):
            runs[-1][1].append(item)
        else:
            runs.append((role, [item]))
    return runs


def _is_message(item: Json) -> bool:
    return (item.get("type") or "message") == "message"


def _message(items: list[Json], role: str) -> Json:
    """A run of items as one message of our shape.

    The items are kept too, so that they can be written back. In place of its content, each has only the number of
    its parts, or None for a string.
    """
    if role == "tool":
        return _result(items[0])
    if role == "developer" and not _is_message(items[0]):
        return standing_item(items[0])
    if len(items) == 1 and items[0].keys() == {"role", "content"} and isinstance(items[0]["content"], str):
        return items[0]
    said = [item for item in items if _is_message(item)]
    content = said[0].get("content") if len(said) == 1 else [p for item in said for p in parts_of(item.get("content"))]
    calls = [_call(item) for item in items if item.get("call_id")]
    native = [item | {"content": _size(item.get("content"))} if _is_message(item) else item for item in items]
    message = {"role": role, "content": content or ""} | ({"tool_calls": calls} if calls else {})
    return message | {NATIVE: {"protocol": "responses", "items": native}}


def _size(content: object) -> int | None:
    return len(content) if isinstance(content, list) else None


def _call(item: Json) -> Json:
    arguments = next((item[name] for name in ("arguments", "input", "action", "operation") if name in item), "")
    return tool_call(item["call_id"], item.get("name") or item.get("type"), arguments)


def _result(item: Json) -> Json:
    """The output of a shell or a computer is neither text nor parts, and is kept whole beside its text."""
    output, id = item.get("output"), item.get("call_id")
    parts = isinstance(output, list) and all(isinstance(p, dict) and str(p.get("type"))[:6] == "input_" for p in output)
    if parts or isinstance(output, str):
        native = {"result": {name: value for name, value in item.items() if name != "output"}}
    else:
        picture = isinstance(output, dict) and image_in(output)
        native, output = {"whole": item}, [output] if picture else orjson.dumps(output or item).decode()
    message = {"role": "tool", "tool_call_id": id if isinstance(id, str) else None, "content": output}
    return message | {NATIVE: {"protocol": "responses"} | native}


def _items(fields: Json) -> list[Json]:
    if is_only_words(fields):
        return [{"role": fields["role"], "content": fields["content"]}]
    native, content, role = native_of(fields, "responses") or {}, fields.get("content"), fields["role"]
    if is_standing_item(fields):
        return parts_of(content)
    if "whole" in native:
        return [native["whole"]]
    if "items" in native:
        return _own_items(native["items"], content, role)
    if isinstance(content, str):
        content = "".join(map(words_in, spoken_parts(fields)))
    else:
        content = [_part(part, role, "result" in native) for part in spoken_parts(fields)]
    if role == "tool":
        result = native.get("result") or {"type": "function_call_output", "call_id": fields.get("tool_call_id")}
        return [result | {"output": content or ""}]
    if role == "assistant" and isinstance(content, list):
        content = "\n".join(map(words_in, content))  # as parts, a reply would need the id that its provider gave it
    calls = [{"type": "function_call", "call_id": i, "name": n, "arguments": a} for i, n, a in calls_in(fields)]
    return [{"role": role, "content": content}] * (bool(content) or not calls) + calls


def _own_items(native: list[Json], content: str | list[Json] | None, role: str) -> list[Json]:
    said = [item for item in native if _is_message(item)]
    parts = (_part(part, role, own=True) for part in parts_of(content))
    for item in said:
        size, last = item["content"], item is said[-1]
        taken = list(parts if last else islice(parts, 1 if size is None else size))
        as_string = size is None and (len(said) > 1 or isinstance(content, str))
        item["content"] = "".join(map(words_in, taken)) if as_string else taken
    return native


def _part(part: Json, role: str, own: bool) -> Json:
    if own and part.get("type") != "text":
        return part
    if url := image_in(part):
        return {"type": "input_image", "image_url": url, "detail": "auto"} | marks_in(part)
    if url := pdf_in(part):
        return {"type": "input_file", "filename": "document.pdf", "file_data": url} | marks_in(part)
    return {"type": "output_text" if role == "assistant" else "input_text", "text": words_in(part)} | marks_in(part)


def _item_events(index: int, item: Json) -> Iterator[Json]:
    place = {"output_index": index, "item_id": item.get("id")}
    parts = parts_of(item.get("content")) if _is_message(item) else []
    empty: Json = {"content": []} if parts else {"arguments": ""} if item.get("type") == "function_call" else {}
    yield {"type": "output_item.added", "output_index": index, "item": item | empty}
    for at, part in enumerate(parts):
        where, text = place | {"content_index": at}, part.get("text")
        yield {"type": "content_part.added", **where, "part": part | ({"text": ""} if text else {})}
        if text:
            yield {"type": "output_text.delta", **where, "delta": text, "logprobs": []}
            yield {"type": "output_text.done", **where, "text": text, "logprobs": []}
        yield {"type": "content_part.done", **where, "part": part}
    if "arguments" in empty:
        yield {"type": "function_call_arguments.delta", **place, "delta": item.get("arguments")}
        yield {"type": "function_call_arguments.done", **place, "arguments": item.get("arguments")}
    yield {"type": "output_item.done", "output_index": index, "item": item}


def _usage(answer: Json) -> Usage | None:
    """OpenAI charges for each search, but counts none in the usage. Opening a page that it found is free."""
    actions = [item.get("action") or {} for item in answer["output"] if item.get("type") == "web_search_call"]
    searches = sum(action.get("type", "search") == "search" for action in actions)
    if (usage := read_usage(answer.get("usage"))) is None:
        return None
    lacks_a_fee = usage.cost is None and any(item.get("type") in _CALLS_WITH_FEES for item in answer["output"])
    return replace(usage, searches=usage.searches or searches, estimated=usage.estimated or lacks_a_fee)


RESPONSES = Responses()

"""How the stand-in speaks OpenAI's Responses protocol. It stores nothing, as DeepSeek does."""

import time
import uuid
from collections.abc import Iterator

from storysofar.demo.completions import Json, StandInError, pieces

PART_TYPES = {"assistant": ("output_text", "refusal"), "": ("input_text", "input_image", "input_file")}
# The last is Codex's.
MESSAGE_MEMBERS = {"type", "id", "status", "role", "content", "phase", "internal_chat_message_metadata_passthrough"}
STANDING_MEMBERS = {"type", "id", "role", "tools", "reasoning", "text"}


def as_chat(body: Json) -> Json:
    """The request as the stand-in's hooks read it. Refuses what OpenAI refuses."""
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        match item.get("type", "message"):
            case "message":
                messages.append({"role": item["role"], "content": _checked(item["role"], item["content"])})
            case "function_call" | "custom_tool_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                arguments = item["arguments" if item["type"] == "function_call" else "input"]
                call = {"id": item["call_id"], "function": {"name": item["name"], "arguments": arguments}}
                messages[-1].setdefault("tool_calls", []).append(call)
            case "function_call_output" | "custom_tool_call_output":
                output = _checked("", item["output"])
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": output})
            case "reasoning" if following.get("role") == "user":
                raise StandInError(400, "An item of type 'reasoning' was provided without its required following item.")
            case "configuration_update" if following.get("type") == "configuration_update":
                raise StandInError(400, "Consecutive 'configuration_update' items are not allowed.")
            case "additional_tools" | "configuration_update" if item.keys() - STANDING_MEMBERS:
                raise StandInError(400, f"Unknown parameter in an item of type {item['type']!r}.")
        if item.get("type", "message") == "message" and item.keys() - MESSAGE_MEMBERS:
            raise StandInError(400, "Unknown parameter in a message.")
    fields = {name: value for name, value in body.items() if name not in ("input", "instructions")}
    return fields | {"messages": messages}


def answer(body: Json, message: Json, reason: str, usage: Json) -> Json:
    output: list[Json] = []
    if thought := message.get("reasoning_content"):
        output.append({"type": "reasoning", "summary": [], "encrypted_content": thought.encode().hex()})
    if message["content"]:
        part = {"type": "output_text", "text": message["content"], "annotations": []}
        output.append({"type": "message", "role": "assistant", "status": "completed", "content": [part]})
    for call in message.get("tool_calls") or ():
        kind, tool = ("custom_tool_call", call["custom"]) if "custom" in call else ("function_call", call["function"])
        output.append({"type": kind, "call_id": call["id"], "status": "completed", **tool})
    return {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        "model": body["model"],
        "status": "incomplete" if reason == "length" else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reason == "length" else None,
        "error": None,
        "output": [{"id": f"item_{uuid.uuid4().hex}", **item} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": usage["prompt_tokens_details"] | {"cache_write_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": usage["completion_tokens_details"],
            "total_tokens": usage["total_tokens"],
        },
    }


def events(whole: Json) -> Iterator[Json]:
    return (event | {"sequence_number": number} for number, event in enumerate(_events(whole)))


def _events(whole: Json) -> Iterator[Json]:
    yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        blanks: Json = {name: blank for name, blank in (("content", []), ("arguments", "")) if name in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | blanks}
        for part in item.get("content", ()):
            place["content_index"] = 0
            yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
            for piece in pieces(part["text"]):
                yield {"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []}
            yield {"type": "response.content_part.done", **place, "part": part}
        for piece in pieces(item.get("arguments", "")):
            yield {"type": "response.function_call_arguments.delta", **place, "delta": piece}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


def _checked(role: str, content: str | list[Json]) -> str | list[Json]:
    allowed = PART_TYPES.get(role, PART_TYPES[""])
    if isinstance(content, list) and any(part["type"] not in allowed for part in content):
        raise StandInError(400, f"Invalid value for a part's type. Supported values are: {allowed}.")
    return content

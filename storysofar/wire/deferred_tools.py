"""Tools that a model loads on demand. One stays loaded only while the result of its search is in the prompt."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from storysofar.memory.message import Json, Message
from storysofar.wire.native import counted, objects_of_type, standing_item

_DEFER = "defer_loading"


def shown_tools(fields: Json) -> list[Any]:
    """The tools that stand at the start of the prompt. A deferred one appears only where it is loaded."""
    return [tool for tool in _listed(fields.get("tools")) if not _is_deferred(tool)]


def with_referenced_tools(fields: Json, request: Sequence[Message], prompt: Sequence[Message]) -> Json:
    """For Messages: a tool whose `tool_reference` is in the request, but not in our prompt, is no longer deferred."""
    tools = _listed(fields.get("tools"))
    if not any(map(_is_deferred, tools)) or not (lost := _referenced(request) - _referenced(prompt)):
        return fields
    return fields | {"tools": [_loaded(t) if _is_deferred(t) and str(t.get("name")) in lost else t for t in tools]}


def found_tools(request: Sequence[Message], prompt: Sequence[Message]) -> list[Message]:
    """For Responses: an item that offers the tools which the request's searches found, and our prompt's did not."""
    if not (found := _found(request)):
        return []
    kept = _found(prompt)
    lost = [_loaded(tool) for json, tool in found.items() if json not in kept]
    return [counted(standing_item({"type": "additional_tools", "role": "developer", "tools": lost}))] if lost else []


def _referenced(messages: Sequence[Message]) -> set[str]:
    return {str(reference.get("tool_name")) for reference in _of_type(messages, "tool_reference")}


def _found(messages: Sequence[Message]) -> dict[bytes, Any]:
    outputs = _of_type(messages, "tool_search_output")
    return {orjson.dumps(tool): tool for output in outputs for tool in _listed(output.get("tools"))}


def _of_type(messages: Iterable[Message], kind: str) -> Iterator[Json]:
    label = b'"type":"%b"' % kind.encode()
    return objects_of_type([message.fields for message in messages if label in message.json], kind)


def _loaded(tool: Any) -> Any:
    """The tool, or each in a namespace of tools, offered at once."""
    if not isinstance(tool, dict):
        return tool
    inner = {"tools": list(map(_loaded, _listed(tool.get("tools"))))} if tool.get("type") == "namespace" else {}
    return {name: value for name, value in tool.items() if name != _DEFER} | inner


def _is_deferred(tool: Any) -> bool:
    return isinstance(tool, dict) and tool.get(_DEFER) is True


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []

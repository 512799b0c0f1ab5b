"""Repairs what our changes to a prompt could break: the order of roles, signed thinking and tools loaded on demand."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import orjson

from storysofar.memory.dialog import Dialog
from storysofar.memory.message import Json, Message, text_of
from storysofar.wire.native import NATIVE, counted, native_of, objects_of_type, parts_of, rewritten, standing_item

_BRIDGE = Message.ours("OK.", 2, role="assistant")

# Anthropic's own blocks, and the fields in which OpenRouter and LiteLLM carry them.
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_THINKING_FIELDS = ("reasoning_details", "thinking_blocks")
_SIGNED = re.compile(rb'"type":"(?:redacted_)?thinking"|"reasoning_details":\[\{')

_DEFER = "defer_loading"


def placed(prompt: Sequence[Message], no_user_after: Collection[str]) -> list[Message]:
    """The prompt in an order that its provider takes.

    Our text is in user messages, which some providers refuse after the roles in `no_user_after`. A short reply in
    between makes any order valid, moves nothing and keeps the cached start.
    """
    fitted: list[Message] = []
    needs_reply = False
    for message in prompt:
        # A fold keeps a client's changes of settings and so brings them together, which OpenAI refuses.
        clashes = bool(fitted) and _is_settings_update(message) and _is_settings_update(fitted[-1])
        if clashes and message.fingerprint == fitted[-1].fingerprint:
            continue
        if clashes or (needs_reply and message.role == "user"):
            fitted.append(_BRIDGE)
        fitted.append(message)
        if message.role == "system":
            needs_reply = needs_reply or ("system" in no_user_after and _is_system_turn(message))
        else:
            needs_reply = message.role in no_user_after
    return fitted


def _is_system_turn(message: Message) -> bool:
    """One among Anthropic's `messages`. With no content it only sets the effort, and may stand anywhere."""
    fields = message.fields
    return bool(native_of(fields, "messages") and fields.get("content"))


def _is_settings_update(message: Message) -> bool:
    return message.role == "developer" and b'"type":"configuration_update"' in message.json


def alternates(roles: Sequence[str]) -> bool:
    return not any(one == other and one in ("user", "assistant") for one, other in pairwise(roles))


def alternating(prompt: Sequence[Message], seams: Sequence[int]) -> list[Message]:
    """Joins neighbours of one speaker, around our own messages and before each of the `seams`."""
    joined = list(prompt)
    ours = [seam for at, message in enumerate(prompt) if message.is_ours for seam in (at, at + 1)]
    for at in sorted({at for at in (*ours, *seams) if 0 < at < len(prompt)}, reverse=True):
        first, second = joined[at - 1 : at + 1]
        if first.role == second.role and first.role in ("user", "assistant") and (fields := _both(first, second)):
            joined[at - 1 : at + 1] = [rewritten(second if first.is_ours else first, fields)]
    return joined


def _both(first: Message, second: Message) -> Json | None:
    """The two as one message, or None if they name different speakers."""
    one, other = first.fields, second.fields
    if not (first.is_ours or second.is_ours):
        if one.get("name") != other.get("name"):
            return None
        if one.get(NATIVE) != other.get(NATIVE):
            one, other = _in_one_protocol(one, other)
    fields, texts = one | other, (one.get("content"), other.get("content"))
    if isinstance(texts[0], str) and isinstance(texts[1], str):
        return fields | {"content": f"{texts[0]}\n\n{texts[1]}"}
    return fields | {"content": parts_of(texts[0]) + parts_of(texts[1])}


def _in_one_protocol(*pair: Json) -> list[Json]:
    """Plain words fit any protocol, so the joined message belongs to that of its attachments, which then stay whole."""
    attached = [fields for fields in pair if any("text" not in part for part in parts_of(fields.get("content")))]
    protocols = {(fields.get(NATIVE) or {}).get("protocol") for fields in attached}
    if pair[0]["role"] == "user" and len(protocols) == 1:
        return [fields if fields in attached else {"role": "user", "content": text_of(fields)} for fields in pair]
    return [fields | {NATIVE: {}} for fields in pair]  # of no one protocol, so all its parts are rewritten


def with_valid_thinking(
    prompt: Sequence[Message], fields: Json, dialog: Dialog, keep_run: bool = False
) -> list[Message]:
    """Leaves out the signed thinking that a provider would refuse, because the prompt before it has changed.

    Thinking stays if the chat's last prompt had it after the same messages, or if it is in the reply to that prompt.
    What was once left out stays out, so each prompt still extends the one before.
    With `keep_run`, the run of tool calls that is under way keeps its thinking in any case.
    """
    if not any(map(is_signed, prompt)):
        return list(prompt)
    sent, kept = dialog.last.sent, list[Message]()
    if _shown_tools(fields) == _shown_tools(dialog.last.fields or {}):
        for message, before in zip(prompt, sent, strict=False):
            if not _same_words(message, before):
                break
            kept.append(before if message.key != before.key and is_signed(message) else message)
    replies = dialog.transcript.messages[-1:]
    if len(kept) == len(sent) < len(prompt) and any(_same_words(prompt[len(sent)], reply) for reply in replies):
        kept.append(prompt[len(sent)])
    run = max(len(kept), _start_of_run(prompt)) if keep_run else len(prompt)
    return [*kept, *map(without_thinking, prompt[len(kept) : run]), *prompt[run:]]


def _start_of_run(prompt: Sequence[Message]) -> int:
    """Just after the model's last reply that called no tool."""
    replies = (at for at in reversed(range(len(prompt))) if prompt[at].role == "assistant")
    return next((at + 1 for at in replies if not prompt[at].fields.get("tool_calls")), 0)


def is_signed(message: Message) -> bool:
    return message.role == "assistant" and bool(_SIGNED.search(message.json))


def without_thinking(message: Message) -> Message:
    if not is_signed(message):
        return message
    fields = {name: value for name, value in message.fields.items() if name not in _THINKING_FIELDS}
    if "blocks" in (native := fields.get(NATIVE) or {}):
        native["blocks"] = [block for block in native["blocks"] if (block or {}).get("type") not in _THINKING_BLOCKS]
    return counted(fields)


def _same_words(one: Message, other: Message) -> bool:
    """To the letter, but whatever their form and their thinking."""
    if one.key == other.key:
        return True
    return (one.fingerprint == other.fingerprint or one.role == "assistant") and one.line == other.line


def _shown_tools(fields: Json) -> list[Any]:
    """The tools that stand at the start of the prompt. A deferred one appears only where it is loaded."""
    return [tool for tool in _listed(fields.get("tools")) if not _is_deferred(tool)]


def with_referenced_tools(fields: Json, request: Sequence[Message], prompt: Sequence[Message]) -> Json:
    """For Messages: stops deferring each tool whose `tool_reference` we have folded, or the model would lose it."""
    tools = _listed(fields.get("tools"))
    if not any(map(_is_deferred, tools)) or not (lost := _referenced(request) - _referenced(prompt)):
        return fields
    return fields | {"tools": [_loaded(t) if _is_deferred(t) and str(t.get("name")) in lost else t for t in tools]}


def found_tools(request: Sequence[Message], prompt: Sequence[Message]) -> list[Message]:
    """For Responses: an item that offers the tools found by searches that we have folded, or nothing."""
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

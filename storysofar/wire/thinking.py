"""Signed thinking, which holds only after the very prompt that it was written for."""

import re
from collections.abc import Sequence

from storysofar.memory.dialog import Dialog
from storysofar.memory.message import Json, Message
from storysofar.wire.deferred_tools import shown_tools
from storysofar.wire.native import NATIVE, counted

THINKING_BLOCKS = ("thinking", "redacted_thinking")

# Anthropic's own blocks, and the fields in which OpenRouter and LiteLLM carry them.
_FIELDS = ("reasoning_details", "thinking_blocks")
_SIGNED = re.compile(rb'"type":"(?:redacted_)?thinking"|"reasoning_details":\[\{')


def with_valid_thinking(
    prompt: Sequence[Message], fields: Json, dialog: Dialog, keep_run: bool = False
) -> list[Message]:
    """Keeps the thinking that stood behind this same start in the chat's last prompt, or that answered it.

    What was once left out stays out, so each prompt still extends the one before.
    With `keep_run`, the run of tool calls that is under way keeps its thinking in any case.
    """
    if not any(map(is_signed, prompt)):
        return list(prompt)
    sent, kept = dialog.last.sent, list[Message]()
    if shown_tools(fields) == shown_tools(dialog.last.fields or {}):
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
    fields = {name: value for name, value in message.fields.items() if name not in _FIELDS}
    if "blocks" in (native := fields.get(NATIVE) or {}):
        native["blocks"] = [block for block in native["blocks"] if (block or {}).get("type") not in THINKING_BLOCKS]
    return counted(fields)


def _same_words(one: Message, other: Message) -> bool:
    """To the letter, but whatever their form and their thinking."""
    if one.key == other.key:
        return True
    return (one.fingerprint == other.fingerprint or one.role == "assistant") and one.line == other.line

"""Cache marks, for models that cache a prompt only up to where they are told to, and charge for the writing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from storysofar.memory.message import Json, Message
from storysofar.memory.transcript import shared_length
from storysofar.wire.native import MARK_FIELDS, NATIVE, is_standing_item, marks_in, parts_of, rewritten

HOUR = 3600
# OpenAI reads only at marks that are in the request, so the last turn's must be repeated.
REPEATED_BREAKPOINTS = 8

_BETWEEN_RECAPS = re.compile(r"(?<=</story_so_far>)(?=\n<)|(?<=</pinned>)(?=\n<)")
# Where a message, or a request's list of tools, may hold a mark.
_HOLDERS = ("content", "tool_calls", "tools", NATIVE, "blocks", "block")


@dataclass(frozen=True)
class Marks:
    """The marks that we place in one prompt. With no `places`, the client's own marks stay.

    Even then our text is cut into the same parts. A change of its form would make signed thinking invalid.
    """

    name: str | None = None  # of the field that makes a mark; None if the model takes none
    # The position of each message to mark, and the seconds for which the cache is to keep the prompt up to there.
    places: Mapping[int, int] = field(default_factory=dict)

    def on_fields(self, fields: Json) -> Json:
        """The client's marks on the tools and on the whole request give way, for a request may have only four."""
        if not self.places:
            return fields
        if self.name == "prompt_cache_breakpoint":
            return fields | {"prompt_cache_options": (fields.get("prompt_cache_options") or {}) | {"mode": "explicit"}}
        return dict(unmarked(fields))

    def on_prompt(self, prompt: Sequence[Message]) -> list[Message]:
        marked = [_by_recap(message) if message.is_ours else message for message in prompt]
        if self.places:
            # An imported message may still hold a mark.
            marked = [rewritten(m, unmarked(m.fields)) if has_marks(m.json) else m for m in marked]
        for at, seconds in self.places.items():
            fields = marked[at].fields
            *parts, last = parts_of(fields["content"])
            marked[at] = rewritten(marked[at], fields | {"content": [*parts, last | self._mark(seconds)]})
        return marked

    def _mark(self, seconds: int) -> Json:
        if self.name == "prompt_cache_breakpoint":
            return {self.name: {"mode": "explicit"}}
        return {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if seconds >= HOUR else {})}


def chat_marks(name: str | None, lifetimes: Sequence[int], prompt: Sequence[Message], head: int, settled: int) -> Marks:
    """Marks the ends of a turn's head, of its recaps and of the first `settled` messages, which the next turn repeats.

    People pause so often that the longest lifetime pays. An agent's next tool call comes within the shortest.
    """
    if not name:
        return Marks()
    recaps = max((at + 1 for at in range(head, settled) if prompt[at].is_ours), default=0)
    asked = max((at + 1 for at in range(settled) if prompt[at].role == "user"), default=0)
    in_tool_loop = next((m.role for m in reversed(prompt) if not m.is_instruction), None) == "tool"
    ends = dict.fromkeys(_repeated(name, settled), lifetimes[0] if in_tool_loop else lifetimes[-1])
    ends |= dict.fromkeys([min(head, settled), recaps, asked if in_tool_loop else 0], lifetimes[-1])
    return _placed(name, prompt, ends)


def reading_marks(
    name: str | None, lifetimes: Sequence[int], prompt: Sequence[Message], sent: Sequence[Message]
) -> Marks:
    """Marks for a summary call: they read what the chat's last prompt, `sent`, has cached, and write nothing new."""
    if not name:
        return Marks()
    return _placed(name, prompt, dict.fromkeys(_repeated(name, same_start(prompt, sent)), lifetimes[0]))


def same_start(one: Sequence[Message], other: Sequence[Message]) -> int:
    """How many messages the two prompts share at their start."""
    return shared_length([message.fingerprint for message in one], [message.fingerprint for message in other])


def client_marks_suffice(ours: Marks, prompt: Sequence[Message], fields: Json, marked: Mapping[bytes, bytes]) -> bool:
    """Do the client's own marks cache as much as ours, for as long? Not once we have added to its prompt."""
    last = max(ours.places)
    at_end = last == len(prompt) - 1
    if ours.name == "prompt_cache_breakpoint":
        return at_end and "prompt_cache_options" not in fields  # OpenAI marks the end by itself
    own = marked.get(prompt[last].json) or (orjson.dumps(marks_in(fields)) if at_end else b"")
    lasts = ours.places[last] < HOUR or b'"ttl":"1h"' in own
    return has_marks(own) and lasts and not any(message.is_ours for message in prompt)


def has_marks(json: bytes) -> bool:
    return b'"cache_control"' in json or b'"prompt_cache_breakpoint"' in json


def with_own_marks(prompt: Sequence[Message], marked: Mapping[bytes, bytes]) -> list[Message]:
    """Puts the client's marks back. Of two messages that are alike, the later one gets it."""
    left = dict(marked)
    back = [rewritten(m, orjson.loads(left.pop(m.json))) if m.json in left else m for m in reversed(prompt)]
    return back[::-1]


def _repeated(name: str, end: int) -> range:
    """`end`, and for OpenAI also the ends before it, where earlier turns may have set their marks."""
    return range(end - (REPEATED_BREAKPOINTS if name == "prompt_cache_breakpoint" else 0), end + 1)


def _placed(name: str, prompt: Sequence[Message], ends: Mapping[int, int]) -> Marks:
    """Before each of the `ends`, marks the last message that can take a mark."""
    places: dict[int, int] = {}
    for end, seconds in ends.items():
        if (at := next((at for at in reversed(range(end)) if _takes_mark(name, prompt[at])), None)) is not None:
            places[at] = max(seconds, places.get(at, 0))
    return Marks(name, places)


def _takes_mark(name: str, message: Message) -> bool:
    """Empty text takes none, and nor does a reply at OpenAI. A mark on a reply's text would not cover its calls."""
    fields = message.fields
    if fields.get("tool_calls") or (message.role == "assistant" and name == "prompt_cache_breakpoint"):
        return False
    if is_standing_item(fields) or fields.get("clear_at") == "next_user_message":
        return False
    parts = parts_of(fields.get("content"))
    return bool(parts) and bool(str(parts[-1].get("text", "attachment")).strip())


def _by_recap(ours: Message) -> Message:
    """With each recap in a part of its own, those before a new one are still read from the cache."""
    parts = [{"type": "text", "text": text} for text in _BETWEEN_RECAPS.split(ours.text)]
    return rewritten(ours, ours.fields | {"content": parts})


def unmarked(value: Any) -> Any:
    if isinstance(value, list):
        return [unmarked(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = ((name, item) for name, item in value.items() if name not in MARK_FIELDS)
    return {name: unmarked(item) if name in _HOLDERS else item for name, item in kept}

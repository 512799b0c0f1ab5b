"""What each protocol must be able to do, and a provider's answer and usage in the same terms for all of them.

A request leaves in the protocol that it came in.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import orjson

from storysofar.errors import BadInput, Refusal
from storysofar.memory.message import Json, Message, text_of
from storysofar.wire.decoding import Raw, are_events, document_in, documents, event, members, parse_json
from storysofar.wire.marks import Marks
from storysofar.wire.repairs import alternating

# Where providers put each figure. The first that is present counts.
_PROMPT = ("prompt_tokens", "input_tokens")
_OUTPUT = ("completion_tokens", "output_tokens")
_REASONING = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "reasoning_tokens",
)
_HITS = (
    "prompt_cache_hit_tokens",  # DeepSeek
    "prompt_tokens_details.cached_tokens",  # OpenAI, OpenRouter
    "input_tokens_details.cached_tokens",
    "cache_read_input_tokens",  # Anthropic
    "cached_tokens",  # Kimi
    "timings.cache_n",  # llama.cpp
)
_WRITES = (
    "prompt_tokens_details.cache_write_tokens",  # OpenAI, OpenRouter
    "input_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_input_tokens",  # Qwen
    "cache_creation_input_tokens",  # Anthropic
)
_LONG_WRITES = ("cache_creation.ephemeral_1h_input_tokens",)
_SEARCHES = ("server_tool_use.web_search_requests",)

# No call is this large, and the ledger's columns could not hold it.
MOST_TOKENS = 10**9
XAI_TICKS_PER_USD = 10**10


# The fields beside its content in which a reply may have billed words.
TEXT_FIELDS = ("reasoning_content", "reasoning", "refusal")
# The fields of a reply with tool calls that a provider needs back with their results.
_WITH_CALLS = ("tool_calls", "reasoning_content", "reasoning_details", "extra_content")


# What reading a document of an unexpected shape can raise.
MISSHAPEN = (AttributeError, KeyError, IndexError, TypeError, ValueError)
NO_REPLY = "The provider's answer held no reply."
BROKE_OFF = "The provider's reply broke off with an error."


@dataclass(frozen=True)
class Usage:
    prompt: int  # all of it, with what was read from the cache and written to it
    output: int  # with the reasoning
    hit: int | None  # None if the provider says nothing of its cache
    written: int = 0  # to the cache
    written_long: int = 0  # of those, for an hour
    cost: float | None = None  # in US dollars, if the provider gives it
    searches: int = 0  # of the web, by the provider's own tool
    estimated: bool = False  # the provider's figures were incomplete or did not add up


def read_usage(report: object, cache_is_apart: bool = False) -> Usage | None:
    """None if the report counts no prompt, as when a relay fills it with zeros.

    `cache_is_apart` says that the protocol's count of the prompt leaves out what was read from the cache or written.
    """
    if not isinstance(report, dict):
        return None
    # Anthropic bills a compaction, but leaves it out of the top-level figures.
    steps = report.get("iterations")
    compactions = [step for step in steps if _is_compaction(step)] if isinstance(steps, list) else []

    def summed(places: tuple[str, ...]) -> int:
        return sum(count(one, *places) or 0 for one in (report, *compactions))

    prompt, output, hit, written = summed(_PROMPT), summed(_OUTPUT), summed(_HITS), summed(_WRITES)
    total, reasoning, cached = count(report, "total_tokens"), summed(_REASONING), hit + written
    # Some relays of Claude keep its way of counting. More cached tokens than the prompt holds, or the total, shows it.
    cache_is_apart = cache_is_apart or total == prompt + cached + output != prompt + reasoning + output
    doubtful = max(hit, written) > prompt and not cache_is_apart
    if cache_is_apart or doubtful:
        prompt += cached
    if not prompt:
        return None
    # Gemini and xAI count reasoning beside the output. Gemini shows it only in the total.
    if total and total > prompt + output:
        output = total - prompt
    elif reasoning > output:
        output, doubtful = output + reasoning, True
    elif total and total < prompt + output and not cache_is_apart:
        doubtful = True
    written = min(written, prompt - hit)
    hit_if_known = None if count(report, *_HITS) is None else hit
    return Usage(
        prompt, output, hit_if_known, written, summed(_LONG_WRITES), cost_in(report), summed(_SEARCHES), doubtful
    )


def count(report: Json, *places: str) -> int | None:
    """The first figure that the report has at one of these dotted places."""
    for place in places:
        if place.partition(".")[0] in report and (figure := _figure(report, place, MOST_TOKENS)) is not None:
            return int(figure)
    return None


def cost_in(report: Json) -> float | None:
    """xAI and OpenRouter price each call. With the user's own key, OpenRouter's `cost` is only its fee."""
    if (ticks := _figure(report, "cost_in_usd_ticks")) is not None:
        return ticks / XAI_TICKS_PER_USD
    cost = _figure(report, "cost")
    if not report.get("is_byok"):
        return cost
    upstream = _figure(report, "cost_details.upstream_inference_cost")
    return upstream + (cost or 0) if upstream else None


def _figure(report: Json, place: str, most: float = float("inf")) -> float | None:
    value: object = report
    for name in place.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, int | float) and 0 <= value < most else None


def _is_compaction(step: object) -> bool:
    return isinstance(step, dict) and step.get("type") == "compaction"


@dataclass(frozen=True)
class Completion:
    message: Json  # in the shape of a chat message
    finish_reason: str | None  # in the chat protocol's words: stop, length, tool_calls, error, ...
    usage: Usage | None
    model: str | None = None
    error: str | None = None  # why it failed, although its status was 200
    document: Json = field(default_factory=dict)  # the whole reply as it came; for a stream, put together

    @classmethod
    def missing(cls, error: str) -> "Completion":
        """For a call that may have been billed, and gave no reply."""
        return cls({"role": "assistant", "content": ""}, None, None, error=error)

    @property
    def text(self) -> str:
        return text_of(self.message)

    @property
    def cause(self) -> object:
        """The provider's own error, with its code."""
        match self.document:
            case {"error": error} | {"choices": [{"error": error}, *_]} if error:
                return error
        return None

    def reply(self) -> Message | None:
        """The message as a client will send it back."""
        calls = self.message.get("tool_calls")
        if self.error or not (self.text or calls):
            return None
        needed = {name: self.message[name] for name in _WITH_CALLS if calls and self.message.get(name)}
        return Message.of({"role": "assistant", "content": self.text} | needed)


class Protocol(ABC):
    name: Literal["chat", "messages", "responses"]
    history_members: tuple[str, ...]  # those of a request's body that hold its messages
    last_event: re.Pattern[bytes]  # found in the event that ends a stream

    def read_body(self, body: bytes) -> tuple[Json, Mapping[str, Raw], Sequence[Raw] | None]:
        """A request's other fields, its history members as they came, and its messages in our shape."""
        values = members(body)
        history = {name: values.pop(name) for name in self.history_members if name in values}
        fields = {name: parse_json(bytes(value)) for name, value in values.items()}
        try:
            return fields, history, self._read_messages(fields, history)
        except orjson.JSONEncodeError:
            raise BadInput("A message is nested too deeply.", "invalid_messages") from None

    def write_request(
        self, fields: Json, prompt: Sequence[Message], marks: Marks | None = None, seams: Sequence[int] = ()
    ) -> bytes:
        """The body for a prompt whose messages may have come in any protocol.

        Our own messages are joined to a neighbour of the same role, and so are those at the positions in `seams`.
        """
        if marks and marks.name:
            fields, prompt = marks.on_fields(fields), marks.on_prompt(prompt)
        return write_body(fields, self.write_messages(alternating(prompt, seams)))

    def read_reply(self, body: bytes) -> Completion | None:
        """None if the body has neither a reply nor a usage, as with an error or a web page."""
        if are_events(body):
            return self.read_stream(body)
        document = document_in(body) or {}
        try:
            return self.completion(document)
        except MISSHAPEN:
            missing = self._no_reply(document)
            return missing if missing.usage else None

    def read_stream(self, stream: bytes) -> Completion:
        """A stream that was cut short gives what had come."""
        document: Json = {}
        for data in documents(stream):
            try:
                self._add_event(document, data)
            except MISSHAPEN:
                continue
        try:
            return self.completion(document)
        except MISSHAPEN:
            return self._no_reply(document)

    def _no_reply(self, document: Json) -> Completion:
        """It may still say what it cost, as when a model has spent all its tokens on reasoning."""
        usage = read_usage(document.get("usage"), cache_is_apart=self.name == "messages")
        return replace(Completion.missing(error_in(document) or NO_REPLY), usage=usage, document=document)

    def error_body(self, refusal: Refusal) -> Json:
        return refusal.as_json()

    def error_event(self, refusal: Refusal) -> bytes:
        return event(self.error_body(refusal))

    def with_failure_shown(self, last: bytes, stream: bytes) -> bytes:
        """The `last` events of a stream, with an error event if it failed in a way that clients would not notice."""
        return last

    @abstractmethod
    def write_messages(self, prompt: Sequence[Message]) -> dict[str, Raw]:
        """The history members of a request's body."""

    @abstractmethod
    def completion(self, document: Json) -> Completion:
        """Raises one of MISSHAPEN if the document is no reply."""

    @abstractmethod
    def text_in(self, data: Json) -> str:
        """What one event of a stream adds to the reply's text."""

    @abstractmethod
    def unbilled(self, document: Json) -> Json:
        """The reply with a usage of no tokens."""

    @abstractmethod
    def as_stream(self, document: Json) -> Iterator[bytes]:
        """The events in which this reply might have come."""

    @abstractmethod
    def _read_messages(self, fields: Json, history: Mapping[str, Raw]) -> Sequence[Raw] | None:
        """The JSON of each, in our shape. None if the request can only pass through."""

    @abstractmethod
    def _add_event(self, document: Json, data: Json) -> None:
        """Builds the reply that would have come without streaming."""


def write_body(fields: Json, history: Mapping[str, Raw]) -> bytes:
    """A request's body. `fields` must not be empty, and never is, since it names a model."""
    parts = [part for name, value in history.items() for part in (b'"%b":' % name.encode(), value, b",")]
    return b"".join([b"{", *parts, orjson.dumps(fields)[1:]])


def append_text(holder: Json, name: str, piece: str) -> None:
    """Python lengthens a string in place only while nothing else refers to it. Otherwise each piece would copy it."""
    text, holder[name] = holder.get(name) or "", None
    try:
        text += piece
    finally:
        holder[name] = text


def reply_in(document: Json, name: str) -> list[Json]:
    """A reply's blocks or items. Null is an empty reply, unless it stands beside an error's words."""
    if document[name] is None and (document.get("error") or document.get("message")):
        raise ValueError("no reply")
    return document[name] or []


def at_or_last(blocks: list[Json], index: int | None) -> Json:
    """The block that an event adds to. Some servers give no index, and some count from 1."""
    return blocks[index] if index is not None and index < len(blocks) else blocks[-1]


def json_list(values: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(values)


def error_in(holder: Json) -> str | None:
    if not (error := holder.get("error")):
        return None
    return str(error.get("message") or BROKE_OFF) if isinstance(error, dict) else str(error)

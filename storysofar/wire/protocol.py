"""What each protocol must be able to do, and a provider's answer in the same terms whichever it came in.

A request leaves in the protocol that it came in.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import orjson

from storysofar.errors import BadInput, Refusal
from storysofar.memory.message import Json, Message, text_of
from storysofar.wire.decoding import Raw, are_events, documents, event, loads, members, parse_json
from storysofar.wire.marks import Marks
from storysofar.wire.placement import alternating
from storysofar.wire.usage import Usage

# Beside its content, a reply may have words in these.
TEXT_FIELDS = ("reasoning_content", "reasoning", "refusal")
# Providers need these back with the results of the calls.
_WITH_CALLS = ("tool_calls", "reasoning_content", "reasoning_details", "extra_content")


# What reading a document of an unexpected shape can raise.
MISSHAPEN = (AttributeError, KeyError, IndexError, TypeError, ValueError)
NO_REPLY = "The provider's answer held no reply."
BROKE_OFF = "The provider's reply broke off with an error."


@dataclass(frozen=True)
class Completion:
    message: Json  # in the shape of a chat message
    finish_reason: str | None  # in the chat protocol's words: stop, length, tool_calls, error, ...
    usage: Usage | None
    model: str | None = None
    error: str | None = None  # why it failed, although its status was 200
    document: Json = field(default_factory=dict)  # the whole reply as it came; for a stream, put together

    @classmethod
    def missing(cls, error: str, document: Json | None = None) -> "Completion":
        """For a call that may have been billed, and gave no reply."""
        return cls({"role": "assistant", "content": ""}, None, None, error=error, document=document or {})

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
        """The messages may have been read from any protocol. Ours are joined to their neighbours, as are `seams`."""
        if marks and marks.name:
            fields, prompt = marks.on_fields(fields), marks.on_prompt(prompt)
        return write_body(fields, self.write_messages(alternating(prompt, seams)))

    def read_reply(self, body: bytes) -> Completion | None:
        """None if the body is no reply, such as an error or a web page."""
        if are_events(body):
            return self.read_stream(body)
        try:
            return self.completion(loads(body))
        except MISSHAPEN:
            return None

    def read_stream(self, stream: bytes) -> Completion:
        """A stream that was cut short gives what had come."""
        document: Json = {}
        for data in documents(stream):
            with suppress(*MISSHAPEN):
                self._add_event(document, data)
        try:
            return self.completion(document)
        except MISSHAPEN:
            return Completion.missing(error_in(document) or NO_REPLY, document)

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
    """`fields` always names a model, so it is never empty."""
    parts = [part for name, value in history.items() for part in (b'"%b":' % name.encode(), value, b",")]
    return b"".join([b"{", *parts, orjson.dumps(fields)[1:]])


def json_list(values: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(values)


def error_in(holder: Json) -> str | None:
    if not (error := holder.get("error")):
        return None
    return str(error.get("message") or BROKE_OFF) if isinstance(error, dict) else str(error)

"""A request, and its messages as they came. Most were in the chat's last request too, and are not counted again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import orjson

from storysofar.memory.dialog import Dialog
from storysofar.memory.message import Json, Message, check_count, check_message, tight_json
from storysofar.wire.decoding import Raw, parse_json
from storysofar.wire.marks import has_marks, unmarked
from storysofar.wire.native import counted
from storysofar.wire.protocol import Protocol


class RawMessages:
    """Messages in our shape, which is the chat protocol's. Each is parsed only when it is asked for."""

    def __init__(self, raw: Sequence[Raw]) -> None:
        check_count(len(raw))
        self._raw = raw
        self._parsed: dict[int, Json] = {}
        self.marked: dict[bytes, bytes] = {}  # by the JSON of a parsed message, the same with its cache marks

    @classmethod
    def of(cls, messages: Sequence[Json]) -> Self:
        return cls([tight_json(message) for message in messages])

    def __len__(self) -> int:
        return len(self._raw)

    def __iter__(self) -> Iterator[Json]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Json:
        """Raises BadInput if the message has no shape that we can store."""
        if index not in self._parsed:
            json = bytes(self._raw[index])
            fields = self._parsed[index] = check_message(index, parse_json(json, f"messages[{index}]"))
            # A mark moves on every turn, and is no part of its message.
            if has_marks(json):
                self._parsed[index] = unmarked(fields)
                self.marked[orjson.dumps(self._parsed[index])] = orjson.dumps(fields)
        return self._parsed[index]

    def read(self, dialog: Dialog | None = None) -> list[Message]:
        """Only messages that the chat does not hold are hashed and counted."""
        held, raw = _held(dialog, len(self)) if dialog else {}, list(map(bytes, self._raw))
        return [found or self._respelt(at, raw[at], held) for at, found in enumerate(map(held.get, raw))]

    def _respelt(self, index: int, json: bytes, held: Mapping[bytes, Message]) -> Message:
        """The chat does not hold these bytes. They are a known message with other spacing or a mark, or a new one."""
        return held.get(_tight(json)) or held.get(orjson.dumps(self[index])) or counted(self[index])


@dataclass(frozen=True)
class Request:
    protocol: Protocol
    fields: Json  # all but its messages
    messages: RawMessages | None = None  # None if we cannot fold them, or hold them ourselves
    history: Mapping[str, Raw] = field(default_factory=dict)  # the members that held them, as they came
    headers: Mapping[str, str] = field(default_factory=dict)  # those that go on to the provider
    query: str = ""

    @classmethod
    def read(cls, protocol: Protocol, body: bytes, headers: Mapping[str, str] | None = None, query: str = "") -> Self:
        """Raises BadInput if the body is no request of this protocol."""
        fields, history, raw = protocol.read_body(body)
        return cls(protocol, fields, None if raw is None else RawMessages(raw), history, headers or {}, query)

    @property
    def is_proxied(self) -> bool:
        """Did the client send its own history? Then we can always fall back to the request as it came."""
        return bool(self.history)

    @property
    def marked(self) -> Mapping[bytes, bytes]:
        return self.messages.marked if self.messages else {}

    def uncounted(self) -> list[Message]:
        """Its prompt, for when it only passes through."""
        whole = ({"role": "user", "content": bytes(value).decode(errors="replace")} for value in self.history.values())
        return [Message.uncounted(fields) for fields in self.messages or whole] or [Message.said("user", "")]


def _held(dialog: Dialog, count: int) -> dict[bytes, Message]:
    """By their JSON, the chat's messages that a request of `count` may repeat. After a rewind they lie further back."""
    sent = [message for message in dialog.last.sent if not message.is_ours]
    return {m.json: m for m in (*sent, *dialog.last.head, *dialog.transcript.messages[-2 * count :])}


def _tight(json: bytes) -> bytes:
    """As we store it. Some clients add spaces, or escape all that is not ASCII."""
    try:
        return orjson.dumps(orjson.loads(json))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return b""

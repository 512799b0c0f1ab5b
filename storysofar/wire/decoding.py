"""Parses JSON and server-sent events. Half an emoji, as a cut string in JavaScript leaves it, is mended here."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import orjson

from storysofar.errors import BadInput
from storysofar.memory.message import Json

Raw = bytes | msgspec.Raw

# Escaped backslashes and whole pairs are matched too, so that no part of one is taken for a half.
_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|ud(?:(?P<first>[89ab][0-9a-f]{2})|(?P<second>[c-f][0-9a-f]{2})))", re.IGNORECASE
)

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode

_START = re.compile(rb"\s*(data|event|id|retry|):")
_AFTER_EVENT = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")


def loads(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return orjson.loads(with_whole_emoji(data))


def parse_json(data: bytes, what: str = "The body") -> Any:
    try:
        return loads(data)
    except orjson.JSONDecodeError as error:
        raise BadInput(f"{what} is not valid JSON in UTF-8: {error}.", "bad_json") from None


def members(body: bytes) -> dict[str, msgspec.Raw]:
    """The values of a JSON object, not yet parsed."""
    try:
        return _members(body)
    except (msgspec.DecodeError, ValueError, RecursionError):
        if (mended := with_whole_emoji(body)) != body:
            return members(mended)
        # Parsing it whole names the cause and the place more exactly.
        parse_json(body)
        raise BadInput("The body must be a JSON object.", "bad_json") from None


def items(value: Raw | None) -> list[msgspec.Raw]:
    """The items of a JSON list, not yet parsed. Any other value has none."""
    try:
        return _items(value or b"[]")
    except msgspec.ValidationError:
        return []


def with_whole_emoji(data: bytes, waiting: list[bytes] | None = None) -> bytes:
    """The same JSON with U+FFFD for each lone half of an emoji, which no parser of ours accepts.

    A stream may cut an emoji between two events. Its reader passes one `waiting` list with all of them: a first half
    that ends a string waits there, and is put in front of the second half when that comes.
    """

    def mended(escape: re.Match[bytes]) -> bytes:
        if escape["first"] and waiting is not None and data.startswith(b'"', escape.end()):
            waiting[:] = [escape[0]]
            return b""
        if escape["second"] and waiting:
            return waiting.pop() + escape[0]
        return rb"\ufffd" if escape["first"] or escape["second"] else escape[0]

    return _ESCAPE.sub(mended, data)


def whole_events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, as soon as they come, but cut only between events."""
    waiting = bytearray()
    for chunk in chunks:
        if not waiting and chunk.endswith(b"\n\n"):
            yield chunk
            continue
        # Only the new bytes are searched, for one event can hold a whole image.
        start = max(0, len(waiting) - 2)
        waiting += chunk
        if ends := [at + len(blank) for blank in (b"\n\n", b"\n\r\n") if (at := waiting.rfind(blank, start)) >= 0]:
            yield bytes(waiting[: max(ends)])
            del waiting[: max(ends)]
    if waiting:
        yield bytes(waiting)


def are_events(body: bytes) -> bool:
    """Some providers stream without saying so."""
    return bool(_START.match(body.removeprefix(BOM_UTF8)))


def split_events(stream: bytes) -> list[bytes]:
    return [event for event in _AFTER_EVENT.split(stream) if event]


def documents(stream: bytes, half_emoji: list[bytes] | None = None) -> Iterator[Json]:
    """The JSON objects that the events carry. Comments and other data are skipped.

    To read one stream piece by piece, pass the same `half_emoji` list with each piece.
    """
    lines = with_whole_emoji(stream.removeprefix(BOM_UTF8), [] if half_emoji is None else half_emoji).splitlines()
    data: list[bytes] = []
    for line in (*lines, b""):
        if line[:5] == b"data:":
            data.append(line[5:])
        elif data and not line:
            # One event's data may span lines, and some servers leave out the blank line between two events.
            if whole := _object(b"\n".join(data)):
                yield whole
            elif len(data) > 1:
                yield from filter(None, map(_object, data))
            data = []


def document_in(body: bytes) -> Json | None:
    """The JSON object of an answer that did not stream, read as kindly as a stream's events."""
    return _object(with_whole_emoji(body.removeprefix(BOM_UTF8)))


def event(data: Json, name: str | None = None) -> bytes:
    return b"%bdata: %b\n\n" % (b"event: %b\n" % name.encode() if name else b"", orjson.dumps(data))


def _object(data: bytes) -> Json | None:
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        # Local servers send bytes that are no UTF-8, and -Infinity among their log probabilities.
        try:
            value = json.loads(data.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None

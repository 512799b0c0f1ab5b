"""Reads and writes server-sent events."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

import orjson

from storysofar.memory.message import Json
from storysofar.wire.decoding import with_whole_emoji

_START = re.compile(rb"\s*(data|event|):")
_AFTER_EVENT = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")


def whole_events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, as soon as they come, but cut only between events."""
    waiting = bytearray()
    for chunk in chunks:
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
    return bool(_START.match(body))


def split_events(stream: bytes) -> list[bytes]:
    return [event for event in _AFTER_EVENT.split(stream) if event]


def documents(stream: bytes, half_emoji: list[bytes] | None = None) -> Iterator[Json]:
    """The JSON objects that the events carry. Comments and other data are skipped.

    To read one stream piece by piece, pass the same `half_emoji` list with each piece.
    """
    lines = with_whole_emoji(stream, [] if half_emoji is None else half_emoji).splitlines()
    for _, one_event in groupby(lines, bool):
        data = [line[5:] for line in one_event if line.startswith(b"data:")]
        # One event's data may span lines, and some servers leave out the blank line between two events.
        whole = _object(b"\n".join(data)) if len(data) > 1 else None
        yield from filter(None, [whole] if whole else map(_object, data))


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

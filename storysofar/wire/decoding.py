"""Parses the JSON of requests and replies. Half an emoji, as a cut string in JavaScript leaves, becomes U+FFFD."""

import re
from typing import Any

import msgspec
import orjson

from storysofar.errors import BadInput

Raw = bytes | msgspec.Raw

# Escaped backslashes and whole pairs are matched too, so that no part of one is taken for a half.
_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|ud(?:(?P<first>[89ab][0-9a-f]{2})|(?P<second>[c-f][0-9a-f]{2})))", re.IGNORECASE
)

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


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

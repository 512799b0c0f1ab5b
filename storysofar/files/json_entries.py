"""The values in a JSON or JSON Lines file, each able to name its line in an error."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import msgspec

from storysofar.errors import BadInput
from storysofar.wire.decoding import with_whole_emoji

# Not orjson: only this decoder says where a value ends, which lets one loop read JSON and JSON Lines.
_DECODER = json.JSONDecoder()
# Files that were joined together keep their byte order marks.
_VALUE_START = re.compile(r"[^\s\ufeff]")
_OBJECT_START = re.compile(r'\{\s*["}]')

Shape = TypeVar("Shape")


class NotJson(BadInput):
    pass


@dataclass(frozen=True)
class Entry:
    value: Any
    file: str
    source: str  # the text of the top-level value that is, or holds, this one
    first_line: int

    def part(self, value: Any) -> Self:
        return replace(self, value=value)

    def typed(self, shape: type[Shape], what: str, value: Any = None) -> Shape:
        """The value, or one made from it, in this shape. Fields that the shape does not name are ignored."""
        try:
            return msgspec.convert(self.value if value is None else value, shape)
        except (msgspec.ValidationError, RecursionError) as error:
            raise self.refusal(f"this cannot be read as {what} ({error})") from None

    def refusal(self, cause: str) -> BadInput:
        line = self.first_line + self.source.count("\n", 0, self._offset())
        return BadInput(f"{self.file}, line {line}: {cause}.", "bad_file")

    def _offset(self) -> int:
        """The decoder keeps no positions, so a faulty object is looked for again."""
        if isinstance(self.value, dict) and "\n" in self.source:
            for opening in _OBJECT_START.finditer(self.source):
                with suppress(ValueError, RecursionError):
                    if _DECODER.raw_decode(self.source, opening.start())[0] == self.value:
                        return opening.start()
        return 0


def read_entries(data: bytes, file: str) -> list[Entry]:
    """The top-level values, or NotJson."""
    try:
        text = with_whole_emoji(data).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _not_json(file, line, "this is not UTF-8; save the file again as UTF-8") from None
    entries: list[Entry] = []
    line, start, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # In JSON Lines, a line that was cut short only shows as an error further down.
            one_line = bool(entries) and "\n" not in entries[-1].source
            cause = f"this is not valid JSON ({_syntax_fault(error)}); mend it or export the chat again"
            raise _not_json(file, line if one_line else error.lineno, cause) from None
        except (ValueError, RecursionError):
            raise _not_json(file, line, "this is nested too deeply or holds too long a number") from None
        entries.append(Entry(value, file, text[start:end], line))
    return entries


def _syntax_fault(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not after.strip():
        return "the file ends too soon"
    if after.startswith("```"):
        return "a Markdown fence must be removed"
    if after.startswith(("//", "/*", "#")):
        return "comments are not allowed"
    if before.endswith(",") and after.startswith(("}", "]")):
        return "a comma stands before a closing bracket"
    return error.msg.removesuffix(" at").removesuffix(" starting")


def _not_json(file: str, line: int, cause: str) -> NotJson:
    return NotJson(f"{file}, line {line}: {cause}.", "bad_file")

"""Reads the values of a JSON or JSON Lines file one at a time. Each can name its line in an error."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from io import TextIOWrapper
from itertools import count
from typing import IO, Any, Self, TypeVar

import msgspec

from storysofar.files.refusals import BadFile, NotJson, Remedy
from storysofar.wire.decoding import with_whole_emoji

CHUNK_CHARACTERS = 2**18
# A number, a word such as `false` or an escape that is this near the end of what was read may go on after it.
LONGEST_TOKEN = 16

# This decoder says where a value ends, which gives us line numbers. ijson gives none, and fails on half an emoji.
_DECODER = json.JSONDecoder()
# Files that were joined together keep their byte order marks.
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_NOT_UTF8 = re.compile("[\udc80-\udcff\0]")
_OBJECT_START = re.compile(r'\{\s*["}]')

Shape = TypeVar("Shape")


@dataclass(frozen=True, slots=True)
class Entry:
    value: Any
    file: str
    source: str  # the text of the value that was read, which is or holds this one
    first_line: int
    array: int = 0  # which of the file's top-level arrays it stands in, from 1; 0 for none

    def part(self, value: Any) -> Self:
        return replace(self, value=value)

    def typed(self, shape: type[Shape], what: str, value: Any = None) -> Shape:
        """The value, or one made from it, in this shape. Fields that the shape does not name are ignored."""
        try:
            return msgspec.convert(self.value if value is None else value, shape)
        except (msgspec.ValidationError, RecursionError) as error:
            raise self.refusal(f"this cannot be read as {what} ({error})") from None

    def refusal(self, cause: str, remedy: Remedy = Remedy.MEND) -> BadFile:
        return BadFile(self.file, self.first_line + self.source.count("\n", 0, self._offset()), cause, remedy)

    def _offset(self) -> int:
        """The decoder keeps no positions within a value, so a faulty object is looked for again."""
        if isinstance(self.value, dict) and "\n" in self.source:
            for opening in _OBJECT_START.finditer(self.source):
                with suppress(ValueError, RecursionError):
                    if _DECODER.raw_decode(self.source, opening.start())[0] == self.value:
                        return opening.start()
        return 0


def read_entries(stream: IO[bytes], file: str, longest: float = float("inf")) -> Iterator[Entry]:
    """The items of the arrays that the file starts with, and then its other values. Closes the stream.

    No value may have more than `longest` characters.
    """
    with TextIOWrapper(stream, "utf-8", errors="surrogateescape") as text:
        reader, arrays, one_a_line = _Reader(text, file, longest), count(1), False
        while reader.next_mark() == "[":
            yield from reader.items(next(arrays))
        while reader.next_mark():
            yield (entry := reader.entry(one_a_line=one_a_line))
            one_a_line = "\n" not in entry.source


@dataclass
class _Reader:
    """Holds little more of a file than the value that it is at."""

    stream: IO[str]
    file: str
    longest: float
    text: str = ""
    at: int = 0
    line: int = 1  # of `at`

    def next_mark(self) -> str:
        """Skips white space, and gives the character after it. Empty at the end of the file."""
        while not (found := _NOT_SPACE.search(self.text, self.at)):
            self._move_to(len(self.text))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def items(self, array: int) -> Iterator[Entry]:
        self.at += 1
        mark = self.next_mark()
        while mark != "]":
            yield self.entry(array)
            if (mark := self.next_mark()) == ",":
                self.at += 1
                if self.next_mark() == "]":
                    raise self._not_json(self.line, "a comma stands before a closing bracket")
            elif mark != "]":
                raise self._not_json(self.line, self._fault_at(self.at, "Expecting ',' delimiter"))
        self.at += 1

    def entry(self, array: int = 0, one_a_line: bool = False) -> Entry:
        value, end = self._decode(one_a_line)
        source, line = self.text[self.at : end], self.line
        self._move_to(end)
        if (mended := with_whole_emoji(data := source.encode())) != data:
            value = json.loads(mended)
        return Entry(value, self.file, source, line, array)

    def _decode(self, one_a_line: bool) -> tuple[Any, int]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos + LONGEST_TOKEN > len(self.text)
                if is_cut and self._read_more():
                    continue
                # In JSON Lines, a line that was cut short only shows as an error further down.
                line = self.line if one_a_line else self._line_of(error.pos)
                raise self._not_json(line, self._fault_at(error.pos, error.msg)) from None
            except (ValueError, RecursionError):
                raise NotJson(self.file, self.line, "this is nested too deeply or holds too long a number") from None
            if end + LONGEST_TOKEN <= len(self.text) or not self._read_more():
                return value, end

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long value is parsed only a few times. False at the end of the file."""
        held = len(self.text) - self.at
        if held > self.longest:
            raise BadFile(self.file, self.line, "this is too large to upload", Remedy.COMMAND)
        if not (more := self.stream.read(max(CHUNK_CHARACTERS, held))):
            return False
        self.text, self.at = self.text[self.at :] + more, 0
        if found := _NOT_UTF8.search(self.text, held):
            raise NotJson(self.file, self._line_of(found.start()), "this is not UTF-8", Remedy.UTF8)
        return True

    def _move_to(self, at: int) -> None:
        self.line, self.at = self._line_of(at), at

    def _line_of(self, at: int) -> int:
        return self.line + self.text.count("\n", self.at, at)

    def _fault_at(self, at: int, decoders_words: str) -> str:
        before, after = self.text[:at].rstrip(), self.text[at:]
        if not after.strip():
            return "the file ends too soon"
        if after.startswith("```"):
            return "a Markdown fence must be removed"
        if after.startswith(("//", "/*", "#")):
            return "comments are not allowed"
        if before.endswith(",") and after.startswith(("}", "]")):
            return "a comma stands before a closing bracket"
        return decoders_words.removesuffix(" at").removesuffix(" starting")

    def _not_json(self, line: int, fault: str) -> NotJson:
        return NotJson(self.file, line, f"this is not valid JSON ({fault})")

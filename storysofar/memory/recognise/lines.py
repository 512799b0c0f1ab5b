"""A message as lines of text, which stay recognisable when a client glues, trims or rewords messages."""

import re
from collections.abc import Iterable, Sequence, Set
from functools import cached_property
from operator import attrgetter
from zlib import crc32

from msgspec import Struct

from storysofar.memory.message import Json, Message, other_parts, text_of
from storysofar.memory.tokens import memoised, text_key

# A line is also recognised by this many letters at either end, since a macro changes only a part of it.
END_LETTERS = 24
# Two texts are compared by samples of this many letters.
SAMPLE_LETTERS = 16
SAMPLES_PER_TEXT = 12
# Two texts are the same message if they share more than this. Replies that only share a status bar stay below it.
SAME_TEXT_SHARE = 0.75
# About 5 MB of hashes, and enough for the rules of some dozens of heavy presets.
MAX_REMEMBERED_LINES = 20_000

_NOT_LETTERS = re.compile(r"\W+")
_ASCII_NOT_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalnum())


class Line(Struct, frozen=True, gc=False):
    """What we compare of a line. It holds no text, so it may be remembered after its chat is erased."""

    hash: int  # of its letters
    size: int  # how many letters it has
    signs: tuple[int, ...]  # that hash and, if the line is long, one of each end


def letters_of(text: str) -> str:
    """A line without case, spaces and punctuation, which scripts often change. One with no letters stays as it is."""
    # For ASCII, `translate` is much quicker than the pattern.
    rest = text.encode().translate(None, _ASCII_NOT_LETTERS).decode()
    return (rest if rest.isascii() else _NOT_LETTERS.sub("", rest)).casefold() or text.strip()


def ends_of(text: str) -> tuple[str, str]:
    letters = letters_of(text)
    return letters[:END_LETTERS], letters[-END_LETTERS:]


@memoised(text_key, most=MAX_REMEMBERED_LINES)
def line_of(text: str) -> Line:
    """Remembered, because a preset sends the same hundreds of lines with every request."""
    letters = letters_of(text)
    whole = crc32(letters.encode())
    if len(letters) < 2 * END_LETTERS:
        return Line(whole, len(letters), (whole,))
    start, end = letters[:END_LETTERS], letters[-END_LETTERS:]
    return Line(whole, len(letters), (whole, crc32(start.encode(), 1), crc32(end.encode(), 1)))


def line_texts(fields: Json) -> list[str]:
    """A message's lines, less the blank ones. If it has no text, each tool call or attachment counts as a line."""
    return list(filter(str.strip, text_of(fields).split("\n"))) or other_parts(fields)


def lines_in(fields: Json) -> list[Line]:
    return list(map(line_of, line_texts(fields)))


def signs_of(lines: Iterable[Line]) -> set[int]:
    return {sign for line in lines for sign in line.signs}


def is_among(line: Line, signs: Set[int]) -> bool:
    return not signs.isdisjoint(line.signs)


class Text:
    """One message, split once for all the comparisons of a request."""

    def __init__(self, message: Message) -> None:
        self.message = message
        self.lines = _lines_of(self)
        self.hashes = {line.hash for line in self.lines}

    @cached_property
    def _fields(self) -> Json:
        return self.message.fields

    @cached_property
    def line_texts(self) -> list[str]:
        return line_texts(self._fields)

    @cached_property
    def size(self) -> int:
        return sum([line.size for line in self.lines])

    @cached_property
    def letters(self) -> str:
        return "".join(map(letters_of, self.line_texts))

    def only(self, hashes: Set[int]) -> str:
        """The text with just these lines, and the blank ones between them."""
        kept = {text for text, line in zip(self.line_texts, self.lines, strict=True) if line.hash in hashes}
        return "\n".join(
            [text for text in text_of(self._fields).split("\n") if not text.strip() or text in kept]
        ).strip()

    def letters_in(self, other: "Text") -> int:
        """Counts the letters in the lines that both texts have."""
        return sum([line.size for line in self.lines if line.hash in other.hashes])

    def came_back_in(self, other: "Text", whole_lines_only: bool = False) -> bool:
        """Is the other text this one, perhaps trimmed, reworded or glued to more?"""
        if not (self.lines and other.lines):
            return not self.lines and not other.lines
        if self.letters_in(other) > SAME_TEXT_SHARE * self.size:
            return True
        if whole_lines_only:
            return other.hashes <= self.hashes
        if self.size < SAMPLE_LETTERS:
            return any(letters_of(text).endswith(self.letters) for text in other.line_texts)
        is_cut_down = other.size >= SAMPLE_LETTERS and _is_mostly_in(other.letters, self.letters)
        return is_cut_down or _is_mostly_in(self.letters, other.letters)


@memoised(attrgetter("message.key"), most=MAX_REMEMBERED_LINES, size_of=len)
def _lines_of(text: Text) -> tuple[Line, ...]:
    """A message that has not changed at all need not even be parsed."""
    return tuple(map(line_of, text.line_texts))


class Texts(dict[bytes, Text]):
    """The messages that one request has split so far, by their keys."""

    def of(self, message: Message) -> Text:
        if message.key not in self:
            self[message.key] = Text(message)
        return self[message.key]

    def lines(self, messages: Iterable[Message]) -> list[Line]:
        return [line for message in messages for line in self.of(message).lines]

    def hashes(self, messages: Iterable[Message]) -> set[int]:
        return set[int]().union(*(self.of(message).hashes for message in messages))

    def only(self, message: Message, hashes: Set[int]) -> Message | None:
        """The message with just these lines, or None if it has none of them."""
        text = self.of(message)
        if text.hashes <= hashes:
            return message
        return None if text.hashes.isdisjoint(hashes) else with_text(message, text.only(hashes))

    def held_by(self, messages: Sequence[Message], others: Sequence[Message]) -> bool:
        """Is every line of `messages` somewhere in `others`?"""
        ours, theirs = ({message.fingerprint for message in side} for side in (messages, others))
        missing = self.hashes(message for message in messages if message.fingerprint not in theirs)
        return not missing or missing <= self.hashes(message for message in others if message.fingerprint not in ours)


def with_text(message: Message, text: str) -> Message:
    """The same message with other text. Its attachments stay."""
    fields = message.fields
    if not isinstance(parts := fields.get("content"), list):
        return message.with_fields(fields | {"content": text})
    texts = [at for at, part in enumerate(parts) if isinstance(part.get("text"), str)]
    first = texts[:1] if text else []
    kept = [
        part | {"text": text} if at in first else part
        for at, part in enumerate(parts)
        if at in first or at not in texts
    ]
    return message.with_fields(fields | {"content": kept})


def _is_mostly_in(part: str, whole: str) -> bool:
    """Does `whole` contain most of `part`? We test evenly spaced samples of it."""
    last = len(part) - SAMPLE_LETTERS
    starts = range(0, last + 1, max(1, last // SAMPLES_PER_TEXT))
    misses_left = (1 - SAME_TEXT_SHARE) * len(starts)
    for start in starts:
        if part[start : start + SAMPLE_LETTERS] not in whole and (misses_left := misses_left - 1) < 0:
            return False
    return True

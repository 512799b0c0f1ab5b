"""A message as lines of text, which stay recognisable when a client glues, trims or rewords messages."""

import re
from collections.abc import Collection, Container, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple
from zlib import crc32

from storysofar.memory.message import Json, Message, other_parts, text_of

# A line is also recognised by this many letters at either end, since a macro changes only a part of it.
END_LETTERS = 24
# Two texts are compared by samples of this many letters.
SAMPLE_LETTERS = 16
SAMPLES_PER_TEXT = 12
# Two texts are the same message if they share more than this. Replies that only share a status bar stay below it.
SAME_TEXT_SHARE = 0.75

_NOT_LETTERS = re.compile(r"[^\w\n]+")
_ASCII_NOT_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalnum()).replace(b"\n", b"")


class Line(NamedTuple):
    letters: str  # without case, spaces and punctuation, which scripts often change
    hash: int

    @property
    def ends(self) -> tuple[str, str]:
        return self.letters[:END_LETTERS], self.letters[-END_LETTERS:]

    @property
    def signs(self) -> tuple[int, ...]:
        """Hashes that recognise the line: of all of it and, if it is long, of each end."""
        if len(self.letters) < 2 * END_LETTERS:
            return (self.hash,)
        start, end = self.ends
        return self.hash, crc32(start.encode(), 1), crc32(end.encode(), 1)


def line_of(text: str) -> Line:
    return _line(text, _letters(text).replace("\n", ""))


def lines_in(fields: Json) -> list[Line]:
    return _without_blanks(_split(text_of(fields)), fields)


def signs_of(lines: Iterable[Line]) -> set[int]:
    return {sign for line in lines for sign in line.signs}


def is_among(line: Line, signs: Collection[int]) -> bool:
    return line.hash in signs or any(sign in signs for sign in line.signs)


class Text:
    """One message, split once for all the comparisons of a request."""

    def __init__(self, message: Message) -> None:
        fields = message.fields
        self._text = text_of(fields)
        self._with_blanks = _split(self._text)
        self.lines = _without_blanks(self._with_blanks, fields)

    @cached_property
    def hashes(self) -> set[int]:
        return {line.hash for line in self.lines}

    @cached_property
    def letters(self) -> str:
        return "".join(line.letters for line in self.lines)

    def only(self, hashes: Container[int]) -> str:
        """The text with just these lines, and the blank ones between them."""
        lines = zip(self._text.split("\n"), self._with_blanks, strict=True)
        return "\n".join(raw for raw, line in lines if not line.letters or line.hash in hashes).strip()

    def letters_in(self, other: "Text") -> int:
        """Counts the letters in the lines that both texts have."""
        return sum(len(line.letters) for line in self.lines if line.hash in other.hashes)

    def came_back_in(self, other: "Text", whole_lines_only: bool = False) -> bool:
        """Is the other text this one, perhaps trimmed, reworded or glued to more?"""
        if not (self.lines and other.lines):
            return not self.lines and not other.lines
        if self.letters_in(other) > SAME_TEXT_SHARE * len(self.letters):
            return True
        if whole_lines_only:
            return other.hashes <= self.hashes
        if len(self.letters) < SAMPLE_LETTERS:
            return any(line.letters.endswith(self.letters) for line in other.lines)
        is_cut_down = len(other.letters) >= SAMPLE_LETTERS and _is_mostly_in(other.letters, self.letters)
        return is_cut_down or _is_mostly_in(self.letters, other.letters)


class Texts(dict[bytes, Text]):
    """The messages that one request has split so far, by their keys."""

    def of(self, message: Message) -> Text:
        if message.key not in self:
            self[message.key] = Text(message)
        return self[message.key]

    def lines(self, messages: Iterable[Message]) -> list[Line]:
        return [line for message in messages for line in self.of(message).lines]

    def hashes(self, messages: Iterable[Message]) -> set[int]:
        return {line.hash for line in self.lines(messages)}

    def only(self, message: Message, hashes: Container[int]) -> Message | None:
        """The message with just these lines, or None if it has none of them."""
        kept = [line.hash in hashes for line in self.of(message).lines]
        if all(kept):
            return message
        return with_text(message, self.of(message).only(hashes)) if any(kept) else None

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


def _without_blanks(lines: list[Line], fields: Json) -> list[Line]:
    """Drops the blank lines. In a message with no text, a tool call or an attachment counts as a line."""
    return [line for line in lines if line.letters] or list(map(line_of, other_parts(fields)))


def _split(text: str) -> list[Line]:
    """Every line of the text. A blank one has no letters."""
    return list(map(_line, text.split("\n"), _letters(text).split("\n")))


def _line(text: str, letters: str) -> Line:
    letters = letters or text.strip()
    return Line(letters, crc32(letters.encode()))


def _letters(text: str) -> str:
    """Keeps letters, digits and line breaks. ASCII goes by `translate`, which is much quicker than the pattern."""
    rest = text.encode().translate(None, _ASCII_NOT_LETTERS).decode()
    return (rest if rest.isascii() else _NOT_LETTERS.sub("", rest)).casefold()


def _is_mostly_in(part: str, whole: str) -> bool:
    """Does `whole` contain most of `part`? We test evenly spaced samples of it."""
    last = len(part) - SAMPLE_LETTERS
    starts = range(0, last + 1, max(1, last // SAMPLES_PER_TEXT))
    return sum(part[start : start + SAMPLE_LETTERS] in whole for start in starts) >= SAME_TEXT_SHARE * len(starts)

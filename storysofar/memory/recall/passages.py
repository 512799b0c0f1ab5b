"""Cuts a message into passages: its paragraphs, or runs of sentences where a paragraph is long."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from storysofar.memory.markup import blanked
from storysofar.memory.message import Message

# In bytes of UTF-8, which hold about as much in any language. This is about 90 tokens.
LONGEST = 400

_LINE = re.compile(r"\S(?:[^\n]*\S)?")
# From the best place to cut to the worst: after a sentence, after a clause, after a word.
_BREAKS = [
    re.compile(mark) for mark in (r"[.!?…][\"'”’*)\]]*\s+|[。！？]+[”’」』）)*]*", r"[,;:]\s+|[，；、]|,(?=\")", r"\s+")
]
_MARKUP = re.compile(r"</?[^\W\d][^<>\n]*>|```\w*")
_FIELD = re.compile(r"\W{0,12}([^\W\d][^:：.!?。！？，,]{0,23}?)\W{0,4}[:：]")
_SENTENCE_END = re.compile(r"[.!?…~～。！？\"”」』)）*—][^\w|\]】]{0,4}$")
_WORDS = re.compile(r"[\w\s]+")


class Passage(NamedTuple):
    start: int
    end: int
    speaker: str  # the name with which its paragraph starts, as in a script, or nothing
    form: str  # what a status bar would share with the one in the next reply; empty for prose


def name_of(message: Message) -> str:
    """Its sender's, if the client gave one. Few do, and looking is quicker than parsing."""
    return (b'"name":' in message.json and message.fields.get("name")) or ""


def words_of(message: Message) -> str:
    """What passages are cut from: the text and the tool calls."""
    return message.line.removeprefix(f"{name_of(message) or message.role}: ")


def passages_in(text: str, is_reply: bool) -> Iterator[Passage]:
    """Leaves out noise, and lines that hold only tags or rules."""
    text = blanked(text)
    lines = [line for line in _LINE.finditer(text) if _WORDS.search(_MARKUP.sub("", line[0]).strip())]
    forms = _forms([line[0] for line in lines]) if is_reply and len(lines) > 1 else [""] * len(lines)
    for line, form in zip(lines, forms, strict=True):
        speaker = label[1] if (label := _FIELD.match(line[0])) else ""
        for start, end in _cut(text, *line.span()):
            yield Passage(start, end, speaker, form)


def _cut(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Halves the text at the best break near its middle, until the pieces are short."""
    if len(text[start:end].encode()) <= LONGEST:
        yield start, end
        return
    middle, leeway = (start + end) // 2, min(LONGEST, (end - start) // 3)
    breaks = ([found.end() for found in mark.finditer(text, middle - leeway, middle + leeway)] for mark in _BREAKS)
    at = min(next(filter(None, breaks), [middle]), key=lambda at: abs(at - middle))
    yield from _cut(text, start, at)
    yield from _cut(text, at, end)


def _forms(lines: list[str]) -> list[str]:
    """A form for each line that could belong to a status bar: a row of cells, a tagged value, or a list of fields."""
    plain = [_MARKUP.sub("", line).strip() for line in lines]
    labels = [field[1] if (field := _FIELD.match(line)) else "" for line in plain]
    # A label that comes twice in one reply names a speaker.
    uses = Counter(labels)
    forms: list[str] = []
    for is_list, run in groupby(range(len(lines)), lambda at: bool(labels[at]) and uses[labels[at]] == 1):
        places = list(run)
        values = sum(not _SENTENCE_END.search(plain[at]) for at in places)
        forms += [labels[places[0]] if is_list and values > 1 else _form(lines[at], plain[at]) for at in places]
    return forms


def _form(line: str, plain: str) -> str:
    if _SENTENCE_END.search(plain):
        return ""
    if tag := _MARKUP.match(line):
        return tag[0]
    is_row = (plain[0] in "[【" and plain[-1] in "]】") or "|" in plain or "｜" in plain
    return _WORDS.sub("", plain)[:2] if is_row else ""

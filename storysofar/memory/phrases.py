"""What a user searches their chats for, and the terms by which an index can rule a text out."""

import re
import unicodedata
from bisect import bisect_left
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from storysofar.memory.message import Json, text_of

LONGEST_TERM = 16
# A pair of neighbours is a term too, with so many letters of the second.
PAIRED_LETTERS = 3
MOST_TERMS = 12
EXCERPT_BEFORE, EXCERPT_LENGTH = 30, 120

# A text is a row of units: words in Latin, Greek, Cyrillic or Armenian letters, numbers, and single other characters.
# A word or number is found by its start. Other scripts have no spaces, or glue particles to a word's front, so they are
# found anywhere.
_LETTER = "a-z\u00df-\u00f6\u00f8-\u02af\u0370-\u0588"
_UNIT = re.compile(rf"[{_LETTER}]+|[0-9]+|[^\s\0]")
_OPEN_END = re.compile(f"[{_LETTER}0-9]$")
# In Hebrew, Arabic, Thai and the Indian alphabets, two letters tell too little.
_FOUR_LETTERS = re.compile("(?=([\u0590-\u1fff]{4}))")
_ACCENTS = re.compile("[\u0300-\u036f\ufe0f]+")
_QUOTED_OR_WORD = re.compile(r'["“]([^"“”]+)["”]|(\S+)')


@dataclass(frozen=True)
class Phrase:
    """A word of a search, or several in quotes."""

    pattern: re.Pattern[str]
    terms: tuple[str, ...]  # a text that holds the phrase has them all

    @classmethod
    def of(cls, words: str) -> Self:
        first, *rest = words.split()
        kind = next((kind for kind in (_LETTER, "0-9") if re.match(f"[{kind}]", first)), None)
        # Looking behind only after the first character lets the engine skip ahead to it.
        start = re.escape(first[0]) + (f"(?<![{kind}].)" if kind else "") + re.escape(first[1:])
        units = _UNIT.findall(words)
        # A short last word may go on in the text, whose pair then has more of it.
        paired = units[:-1] if len(units[-1]) < PAIRED_LETTERS and _OPEN_END.search(words) else units
        terms = {*(unit[:LONGEST_TERM] for unit in units), *_pairs(paired), *_FOUR_LETTERS.findall(words)}
        longest = sorted(terms, key=lambda term: (-len(term), term))[:MOST_TERMS]
        return cls(re.compile(r"\s+".join([start, *map(re.escape, rest)])), tuple(longest))

    def is_in(self, plain_text: str) -> bool:
        return self.pattern.search(plain_text) is not None

    def excerpt(self, text: str) -> str:
        """The words around the phrase's first place in `text`, as they were written."""
        found = self.pattern.search(plain(text))
        at = bisect_left(range(len(text)), found.start() if found else 0, key=lambda end: len(plain(text[:end])))
        start = max(0, at - EXCERPT_BEFORE)
        end = start + EXCERPT_LENGTH
        return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))


def phrases_of(search: str) -> list[Phrase]:
    """A chat is found if it holds them all. The longest, which tend to be the rarest, come first."""
    found = (quoted.strip() or word for quoted, word in _QUOTED_OR_WORD.findall(plain(search).replace("\0", " ")))
    return [Phrase.of(words) for words in sorted(dict.fromkeys(filter(None, found)), key=len, reverse=True)]


def plain(text: str) -> str:
    """Without letter case, accents or width. Capitals often drop their accents, and Turkish has two small i."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).replace("ı", "i").replace("’", "'")


def searched_text(message: Json) -> str:
    return f"{name}: {text_of(message)}" if (name := message.get("name")) else text_of(message)


def terms_of(plain_text: str) -> set[str]:
    units = _UNIT.findall(plain_text)
    starts = (unit[: end + 1] for unit in set(units) for end in range(min(len(unit), LONGEST_TERM)))
    return {*starts, *_pairs(units), *_FOUR_LETTERS.findall(plain_text)}


def _pairs(units: list[str]) -> set[str]:
    return {f"{one} {other[:PAIRED_LETTERS]}" for one, other in pairwise(units)}

"""What a user searches their chats for, and the terms by which an index can rule a text out."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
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
# Spaces, punctuation and Markdown's marks lie between units, and count for nothing.
_GAP = (
    r"""\s\x00!"'()*,\-./:;<>?\[\\\]_`{|}~¡«·»¿"""
    "\u060c\u061b\u061f\u0964\u0965\u200b-\u2027\u2030-\u205e\u3001-\u3003\u3008-\u3011\u3014-\u301f\u30fb"
)
_UNIT = re.compile(f"[{_LETTER}]+|[0-9]+|[^{_GAP}]")
# In Hebrew, Arabic, Thai and the Indian alphabets, two letters tell too little.
_FOUR_LETTERS = re.compile("(?=([\u0590-\u1fff]{4}))")
_ACCENTS = re.compile("[\u0300-\u036f\ufe0f]+")
# Punctuation ends a search's word, except inside one such as "Ilse's", "10:30" or "app.py".
_QUOTED_OR_WORD = re.compile(f"""["“]([^"“”]+)["”]|((?:[^{_GAP}]|(?<=[{_LETTER}0-9])['./:_-](?=[{_LETTER}0-9]))+)""")
# A character with the accents, voicing marks or Korean letters that `plain` would join to it.
_CHARACTER = re.compile(".[\u0300-\u036f\u1160-\u11ff\u3099\u309a\ufe0f\uff9e\uff9f]*", re.DOTALL)


@dataclass(frozen=True)
class Phrase:
    """A word of a search, or several in quotes."""

    pattern: re.Pattern[str]
    terms: tuple[str, ...]  # a text that holds the phrase has them all

    @classmethod
    def of(cls, units: tuple[str, ...]) -> Self:
        first, kinds = units[0], [_kind_of(unit) for unit in units]
        # Looking behind only after the first character lets the engine skip ahead to it.
        pattern = re.escape(first[0]) + (f"(?<![{kinds[0]}].)" if kinds[0] else "") + re.escape(first[1:])
        for unit, (before, kind) in zip(units[1:], pairwise(kinds), strict=True):
            # Two words, or two numbers, would be one if nothing stood between them.
            pattern += f"[{_GAP}]{'+' if kind and kind == before else '*'}{re.escape(unit)}"
        # A short last word may go on in the text, whose pair then has more of it.
        paired = units[:-1] if len(units[-1]) < PAIRED_LETTERS and kinds[-1] else units
        terms = {*(unit[:LONGEST_TERM] for unit in units), *_pairs(paired), *_FOUR_LETTERS.findall("".join(units))}
        return cls(re.compile(pattern), tuple(sorted(terms, key=lambda term: (-len(term), term))[:MOST_TERMS]))

    def is_in(self, plain_text: str) -> bool:
        return self.pattern.search(plain_text) is not None

    def excerpt(self, text: str) -> str:
        """The words around the phrase's first place in `text`, as they were written."""
        at, _ = next(_places(text, [self]), (0, 0))
        start = max(0, at - EXCERPT_BEFORE)
        end = start + EXCERPT_LENGTH
        return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))


def phrases_of(search: str) -> list[Phrase]:
    """A chat is found if it holds them all. The longest, which tend to be the rarest, come first."""
    found = (tuple(_UNIT.findall(quoted or word)) for quoted, word in _QUOTED_OR_WORD.findall(plain(search)))
    distinct = dict.fromkeys(filter(None, found))
    return [Phrase.of(units) for units in sorted(distinct, key=lambda units: -len("".join(units)))]


def marked(text: str, phrases: Iterable[Phrase]) -> Iterator[tuple[str, bool]]:
    """The text in pieces, each with whether it is a match."""
    done = 0
    for start, end in sorted(_places(text, phrases)):
        if end > done:
            yield text[done:start], False
            yield text[max(start, done) : end], True
            done = end
    yield text[done:], False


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
    return {*starts, *_pairs(units), *_FOUR_LETTERS.findall("".join(units))}


def _pairs(units: Iterable[str]) -> set[str]:
    return {f"{one} {other[:PAIRED_LETTERS]}" for one, other in pairwise(units)}


def _kind_of(unit: str) -> str | None:
    """The characters with which a word or a number could go on."""
    return next((kind for kind in (_LETTER, "0-9") if re.match(f"[{kind}]", unit)), None)


_plain_character = lru_cache(maxsize=8192)(plain)


def _places(text: str, phrases: Iterable[Phrase]) -> Iterator[tuple[int, int]]:
    """Where the phrases start and end in the text as it was written, which `plain` may lengthen or shorten."""
    written = _CHARACTER.findall(text)
    searched = list(map(_plain_character, written))
    starts, searched_starts = (list(accumulate(map(len, each), initial=0)) for each in (written, searched))
    plain_text = "".join(searched)
    for phrase in phrases:
        for found in phrase.pattern.finditer(plain_text):
            first, last = bisect_right(searched_starts, found.start()) - 1, bisect_left(searched_starts, found.end())
            yield starts[first], starts[last]

"""Takes a change to a chapter into the text of the volume above it, which the user has corrected too.

The chapter still says whatever the user took out of the volume, so only the change itself may go in.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from storysofar.memory.recall.index import terms_of

# Comparing takes quadratic time, so a longer stretch of changed text counts as one change.
MOST_WORDS_COMPARED = 1500
MOST_WORDS_IN_A_NAME = 4

# Chinese and Japanese have no spaces, so each of their characters is a word.
_LETTER = r"[^\W\u3040-\u9fff]"
_WORD = re.compile(rf"\s*(?:{_LETTER}+|\S)")
_TWO_LETTERS = re.compile(f"{_LETTER}{{2}}")
_SENTENCE = re.compile(r"\s*(?:.+?(?:[.!?](?=\s)|[。！？]|$))", re.MULTILINE)
_CLAUSE = re.compile(r"[^,;，；]+[,;，；]?")
_GAP = "\0"  # no stored text has it


class _Change(NamedTuple):
    before: str  # the word that stands there in both texts
    went: list[str]
    came: list[str]
    after: str


def with_correction(volume: str, drafts: Sequence[str], old: str, new: str) -> str:
    """Each change is made in place if the volume has that place, or else added. `drafts` are its earlier texts."""
    added, struck = [], _struck(volume, drafts)
    for went, came in _changed_sentences(old, new):
        if went and _has(volume, went):
            volume = replaced(volume, went, came)
        elif went and (patched := _patched(volume, went, came)) is not None:
            volume = patched
        elif came:
            typed = "".join(word for change in _changes(went, came) for word in change.came)
            clauses = _CLAUSE.findall(_without(came, struck, typed))
            wanted = (clause for clause in clauses if _GAP not in clause or {*terms_of(clause)} & {*terms_of(typed)})
            added.append(re.sub(rf"{_GAP}(?:\s*{_GAP})*", "…", "".join(wanted)).strip(" ,;，；"))
    # Where two passages differ a model believes the later.
    return f"{volume.strip()}\n\n{' '.join(added)}".strip()


def with_rewrite(volume: str, drafts: Sequence[str], old: str, new: str) -> str:
    """The model's new text goes first, in place of the old one, and without the sentences that the user struck."""
    sentences = _SENTENCE.findall(_without(new, _struck(volume, drafts)))
    passage = "".join(sentence for sentence in sentences if _GAP not in sentence).strip()
    rest = [paragraph for paragraph in volume.split("\n\n") if paragraph not in old] or [volume]
    return "\n\n".join([passage, *rest]).strip()


def renamings(old: str, new: str) -> dict[str, str]:
    """The names that `new` no longer has, each with what stands in its place."""
    short = Counter[tuple[str, str]]()
    for before, went, came, _ in _all_changes(old, new):
        if 0 < len(went) <= MOST_WORDS_IN_A_NAME and 0 < len(came) <= MOST_WORDS_IN_A_NAME:
            # One character is only a part of a name.
            start = before if len(went) == 1 and _is_character(went[0]) and _is_character(before) else ""
            short["".join([start, *went]).strip(), "".join([start, *came]).strip()] += 1
    return {
        name: right
        for (name, right), times in short.items()
        if terms_of(name) and (name.istitle() or times > 1) and not _has(new, name)
    }


def _struck(volume: str, drafts: Sequence[str]) -> dict[str, str]:
    """The names that have left the volume, each with the one that it has now, and then its other lost words."""
    names = {name: right for draft in drafts for name, right in renamings(draft, volume).items()}
    went = (change.went for draft in drafts for change in _all_changes(draft, volume))
    words = {word for each in went for word in _telling_words(each)} - names.keys()
    return names | {word: _GAP for word in sorted(words) if not _has(volume, word)}


def _without(text: str, struck: Mapping[str, str], typed: str = "") -> str:
    """Words that the user has just typed again are wanted."""
    for word, instead in struck.items():
        if word in text and not _has(typed, word):
            text = replaced(text, word, instead)
    return text


def _telling_words(words: list[str]) -> Iterator[str]:
    """Characters go in pairs, since one alone is part of many words."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if not _is_character(word) or len(words) == 1:
            yield from [word.strip()] if terms_of(word) else []
        elif _is_character(following):
            yield (word + following).strip()


def _patched(volume: str, old: str, new: str) -> str | None:
    """None unless the volume has the place of each change once, known by a word beside it."""
    for before, went, came, after in _changes(old, new):
        sides = [(before, after), *([("", after), (before, "")] if went else [])]
        for left, right in sides:
            place = "".join([left, *went, right]).strip()
            if terms_of(f"{left} {right}") and len(list(_places(volume, place))) == 1:
                volume = replaced(volume, place, "".join([left, *came, right]).strip())
                break
        else:
            return None
    return volume


def _changed_sentences(old: str, new: str) -> Iterator[tuple[str, str]]:
    before, after = _SENTENCE.findall(old), _SENTENCE.findall(new)
    matcher = SequenceMatcher(None, [each.strip() for each in before], [each.strip() for each in after])
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        went, came = before[start:end], after[new_start:new_end]
        if tag != "equal":
            pairs = zip(went, came, strict=True) if len(went) == len(came) else [("".join(went), "".join(came))]
            yield from ((one.strip(), other.strip()) for one, other in pairs)


def _all_changes(old: str, new: str) -> Iterator[_Change]:
    return (change for went, came in _changed_sentences(old, new) for change in _changes(went, came))


def _changes(old: str, new: str) -> list[_Change]:
    before, after = _WORD.findall(old), _WORD.findall(new)
    if max(len(before), len(after)) > MOST_WORDS_COMPARED:
        return [_Change("", before, after, "")]
    matcher = SequenceMatcher(None, [word.strip() for word in before], [word.strip() for word in after], autojunk=False)
    padded = ["", *before, ""]
    return [
        _Change(padded[start], before[start:end], after[new_start:new_end], padded[end + 1])
        for tag, start, end, new_start, new_end in matcher.get_opcodes()
        if tag != "equal"
    ]


def _is_character(word: str) -> bool:
    return "\u3040" <= word.strip() <= "\u9fff"


def _places(text: str, words: str) -> Iterator[int]:
    """Where the words start, but not as a part of longer ones."""
    for found in re.finditer(re.escape(words), text):
        if not any(at and _TWO_LETTERS.match(text, at - 1) for at in found.span()):
            yield found.start()


def _has(text: str, words: str) -> bool:
    return words in text and next(_places(text, words), None) is not None


def replaced(text: str, words: str, by: str) -> str:
    """Whole words only."""
    places = list(_places(text, words))
    starts, ends = [0, *(at + len(words) for at in places)], [*places, len(text)]
    return by.join(text[start:end] for start, end in zip(starts, ends, strict=True))

"""The difference between two texts, word by word. A recap is prose, for which a diff by lines shows little."""

import re
from difflib import SequenceMatcher
from itertools import groupby, pairwise, product, takewhile
from typing import Literal

Piece = tuple[Literal["same", "removed", "added"], str]

# Comparing takes quadratic time or worse, so a longer stretch of changed text is shown whole.
MOST_PARTS = 1500
# Past this, difflib may skip the commonest parts, which is quicker and less exact.
MOST_EXACT_PARTS = 400
MOST_PAIRS = 900
LEAST_LIKENESS = 0.4

# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"\s*(?:[^\W\u3040-\u9fff]+|\S)")
_CLAUSE = re.compile(r"[^.,;!?。，；！？]*[.,;!?。，；！？]|.+")


def changes(old: str, new: str) -> list[list[Piece]]:
    """The paragraphs of both, each as its pieces."""
    before, after = ([line.strip() for line in text.splitlines() if line.strip()] for text in (old, new))
    paragraphs: list[list[Piece]] = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if tag == "equal":
            paragraphs += [[("same", line)] for line in before[start:end]]
        else:
            paragraphs += _paired(before[start:end], after[new_start:new_end])
    return paragraphs


def _paired(old: list[str], new: list[str]) -> list[list[Piece]]:
    """The two paragraphs that are most alike are one that was changed, and so on before and after them."""
    if not old or not new or len(old) * len(new) > MOST_PAIRS:
        return _whole(old, new)
    before, after = ([_word_pairs(paragraph) for paragraph in side] for side in (old, new))
    pairs = product(range(len(old)), range(len(new)))
    i, j = max(pairs, key=lambda at: len(before[at[0]] & after[at[1]]) / len(before[at[0]] | after[at[1]]))
    return _paired(old[:i], new[:j]) + _by_word(old[i], new[j]) + _paired(old[i + 1 :], new[j + 1 :])


def _word_pairs(paragraph: str) -> set[tuple[str, str]]:
    return set(pairwise(["", *_WORD.findall(paragraph), ""]))


def _by_word(old: str, new: str) -> list[list[Piece]]:
    """Clauses are compared first, so that only the changed ones need comparing word by word."""
    stretches = [
        stretch
        for went, came in _stretches(_CLAUSE.findall(old), _CLAUSE.findall(new))
        for stretch in _stretches(_WORD.findall(went), _WORD.findall(came))
    ]
    if 2 * sum(len(went) for went, came in stretches if went == came) < LEAST_LIKENESS * (len(old) + len(new)):
        return _whole([old], [new])
    pieces: list[Piece] = []
    for same, run in groupby(stretches, lambda stretch: stretch[0] == stretch[1]):
        went, came = map("".join, zip(*run, strict=True))
        pieces += [("same", went)] if same else [("removed", went), ("added", came)]
    return [[piece for piece in pieces if piece[1]]]


def _stretches(old: list[str], new: list[str]) -> list[tuple[str, str]]:
    """Both texts, cut into stretches that are the same in both or have changed."""
    start = _shared_length(old, new)
    end = _shared_length(old[start:][::-1], new[start:][::-1])
    went, came = old[start : len(old) - end], new[start : len(new) - end]
    middle = [(went, came)]
    if (size := max(len(went), len(came))) <= MOST_PARTS:
        matcher = SequenceMatcher(None, went, came, autojunk=size > MOST_EXACT_PARTS)
        middle = [(went[a:b], came[c:d]) for _, a, b, c, d in matcher.get_opcodes()]
    found = [(old[:start], new[:start]), *middle, (old[len(old) - end :], new[len(new) - end :])]
    return [("".join(before), "".join(after)) for before, after in found if before or after]


def _shared_length(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _whole(old: list[str], new: list[str]) -> list[list[Piece]]:
    removed: list[list[Piece]] = [[("removed", line)] for line in old if line]
    return removed + [[("added", line)] for line in new if line]

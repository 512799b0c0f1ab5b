"""Whether a recap is about its source, judged by the words that they share and with no list of phrases.

The tokenizer's vocabulary covers every language and is ordered by frequency, so it tells which of a text's words are
its own: its names, places and things. An honest recap paraphrases, but it cannot do without those. A refusal can.
"""

import re
import unicodedata
from collections import Counter
from functools import cache
from math import log2, sqrt

from storysofar.memory.tokens import encoding

# By Zipf's law, a token of rank r turns up once in about this many times r tokens.
ZIPF = 12
# A word starts to count as the source's own where it is 2**7 times as common as usual, and counts in full at 2**11.
OWN_BITS = 7, 11
# A recap holds this many of those words, times the root of their number, as a longer source loses more.
LEAST_SHARED = 0.35
# A refusal meets a few by chance, so they are also this share of its vocabulary. Few refusals are long.
LEAST_SHARE, SHARE_IF_LONG = 0.1, 0.07
LONGEST_REFUSAL = 110
# A recap may also consist mostly of quotations, of about three words or four Chinese characters. A refusal has few.
QUOTATION_BYTES, LEAST_QUOTATIONS, QUOTED_SHARE = 12, 3, 0.6
# Of a text's runs of three words, at least this share differ, unless the model was stuck in a loop.
LEAST_VARIETY = 0.3

# Scripts without spaces, and Korean, which glues particles on. There each token is taken as a word.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]{{1,1000}})|[^\W_{_UNSPACED}]{{1,40}}")

Word = tuple[int, ...]  # the ranks of its tokens


def is_repetitive(recap: str, source: str) -> bool:
    variety = _variety(recap)
    return variety < LEAST_VARIETY and variety < _variety(source)


def is_about(recap: str, source: str) -> bool:
    told, own = _words(recap), _own_words(source)
    is_long, vocabulary = len(told) > LONGEST_REFUSAL, set(told)
    shared = sum(own.get(word, 0) for word in vocabulary)
    by_chance = (SHARE_IF_LONG if is_long else LEAST_SHARE) * min(len(vocabulary), LONGEST_REFUSAL)
    if shared >= max(LEAST_SHARED * sqrt(sum(own.values())), by_chance):
        return True
    if _is_excerpts(recap, source):
        return True
    # Names and numbers survive a translation, unless the script changes too. Then only length tells it from a refusal.
    return is_long and _script(recap) != _script(source)


def shows_a_sign_of(recap: str, source: str) -> bool:
    """All that an answer with facts needs, since a refusal or a reply in character lists none."""
    return not _own_words(source).keys().isdisjoint(_words(recap)) or _script(recap) != _script(source)


def _is_excerpts(recap: str, source: str) -> bool:
    told, text = ("".join(each.casefold().split()) for each in (recap, source))
    quotations, start = [], 0
    while start < len(told):
        end, found = start, 0
        while end < len(told) and (found := text.find(told[start : end + 1], found)) >= 0:
            end += 1
        if (size := len(told[start:end].encode())) >= QUOTATION_BYTES:
            quotations.append(size)
        start = end if size >= QUOTATION_BYTES else start + 1
    return len(quotations) >= LEAST_QUOTATIONS and sum(quotations) > QUOTED_SHARE * len(told.encode())


def _own_words(text: str) -> dict[Word, float]:
    """Each with a weight of up to 1."""
    counts, (least, full) = Counter(_words(text)), OWN_BITS
    size = counts.total()
    bits = {word: log2(n / size) + sum(log2(1 + ZIPF * rank) for rank in word) for word, n in counts.items()}
    return {word: min(1, (excess - least) / (full - least)) for word, excess in bits.items() if excess > least}


def _variety(text: str) -> float:
    words = _words(text)
    runs = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(runs)) / len(runs) if runs else 1


def _words(text: str) -> list[Word]:
    encode, words = cache(encoding().encode_ordinary), list[Word]()
    for found in _WORD.finditer(text.casefold()):
        words += [(token,) for token in encode(found[0])] if found[1] else [tuple(encode(f" {found[0]}"))]
    return words


def _script(text: str) -> str:
    """That of most of its letters, such as LATIN or CJK. A letter that takes more bytes also says more."""
    scripts = Counter[str]()
    for letter, count in Counter(filter(str.isalpha, text)).items():
        scripts[unicodedata.name(letter, "").partition(" ")[0]] += count * len(letter.encode())
    return max(scripts, key=scripts.__getitem__, default="")

"""Which passages hold which terms. An index is a pair of arrays that never change, and holds no text.

A chat is indexed in segments of a few dozen messages. A segment follows from its messages alone, so it can be stored
under their hash, and a long chat's index is put together from stored segments without reading a message.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from storysofar.memory.message import HASH_SIZE, Message, digest
from storysofar.memory.recall.passages import name_of, passages_in, words_of
from storysofar.memory.recall.terms import LANGUAGES, language_in, number_of, terms_of
from storysofar.memory.tokens import count_tokens
from storysofar.memory.transcript import UNKNOWN_TIMES

# Raise it with any change to passages, terms or the layout below. Stored segments are then no longer found.
FORMAT = b"2"
SEGMENT_MESSAGES = 32  # on average
# This much of each message is read for a segment's language.
LANGUAGE_SAMPLE = 500

ROW = np.dtype(
    [
        ("chat", "<i8"),
        ("family", "<i8"),
        ("key", "V8"),  # of its message
        ("time", "<u4"),  # Unix seconds, or 0 if unknown
        ("position", "<u4"),  # of its message
        ("turn", "<u4"),
        ("start", "<u4"),
        ("end", "<u4"),
        ("text", "<u4"),  # the same for the same words
        ("speaker", "<u4"),  # the last term of their name
        ("form", "<u4"),
        ("tokens", "<u2"),
        ("terms", "<u2"),
        ("by_user", "?"),
        ("language", "u1"),  # by which its words were stemmed
    ]
)
# A posting is one number, so that sorting is all it takes to join indexes: term, place of the passage, uses.
POSTING = np.dtype("<u8")
TERM_SHIFT, PLACE_SHIFT, MOST_USES = 32, 4, 15
PLACE_MASK = (1 << TERM_SHIFT - PLACE_SHIFT) - 1

Rows = NDArray[Any]
Places = NDArray[np.intp]


class Segment(NamedTuple):
    """The index of a run of messages, as it is stored. Positions, turns and places count from its own start."""

    turns: int
    rows: bytes
    postings: bytes


class Chat(NamedTuple):
    """The order of a chat's messages, packed as in a transcript."""

    pk: int
    family: int
    keys: bytes
    times: bytes

    def spans(self) -> list[tuple[bytes, range]]:
        """Each segment's name and positions. The messages' own hashes say where one ends, so a deletion changes one."""
        ends = np.flatnonzero(np.frombuffer(self.keys, np.uint8)[::HASH_SIZE] % SEGMENT_MESSAGES == 0) + 1
        cuts = sorted({0, *ends.tolist(), len(self.keys) // HASH_SIZE})
        return [(digest(FORMAT + self.keys[a * HASH_SIZE : b * HASH_SIZE]), range(a, b)) for a, b in pairwise(cuts)]


def segment_of(messages: Sequence[Message]) -> Segment:
    rows: list[tuple[object, ...]] = []
    postings: list[int] = []
    texts = ["" if message.is_instruction else words_of(message) for message in messages]
    turn, language = 0, language_in(" ".join(text[:LANGUAGE_SAMPLE] for text in texts))
    spoken = LANGUAGES.index(language)
    for position, (message, text) in enumerate(zip(messages, texts, strict=True)):
        by_user = message.role == "user"
        turn += by_user
        for start, end, speaker, form in passages_in(text, message.role == "assistant"):
            words = text[start:end]
            terms = terms_of(words, language)
            postings += postings_of(terms, len(rows))
            name = "".join(terms_of(speaker or name_of(message), language)[-1:])
            hashes, sizes = map(number_of, (words, name, form)), (count_tokens(words), len(terms))
            rows.append((0, 0, message.key, 0, position, turn, start, end, *hashes, *sizes, by_user, spoken))
    return Segment(turn, np.array(rows, ROW).tobytes(), np.array(postings, POSTING).tobytes())


def postings_of(terms: Sequence[str], place: int) -> list[int]:
    uses = Counter(map(number_of, terms))
    return [term << TERM_SHIFT | place << PLACE_SHIFT | min(count, MOST_USES) for term, count in uses.items()]


@dataclass(frozen=True, eq=False)
class Index:
    rows: Rows = field(default_factory=lambda: np.zeros(0, ROW))  # one for each passage, chat by chat, in order
    postings: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, POSTING))  # sorted

    @staticmethod
    def of(chat: Chat, segments: Sequence[tuple[range, Segment]]) -> "Index":
        """The chat's index, less its status bars."""
        sizes = [len(segment.rows) // ROW.itemsize for _, segment in segments]
        rows = np.frombuffer(bytearray().join([segment.rows for _, segment in segments]), ROW)
        rows["chat"], rows["family"] = chat.pk, chat.family
        rows["position"] += np.repeat(np.array([span.start for span, _ in segments], np.uint32), sizes)
        rows["turn"] += np.repeat(_starts([segment.turns for _, segment in segments]), sizes)
        micros = np.frombuffer(chat.times, ">u8")
        rows["time"] = np.where(micros < UNKNOWN_TIMES, 0, micros // 10**6)[rows["position"]]
        postings = _joined([np.frombuffer(segment.postings, POSTING) for _, segment in segments], sizes)
        return Index(rows, postings).without(_status_bars(rows))

    @staticmethod
    def joined(indexes: Sequence["Index"]) -> "Index":
        rows = np.frombuffer(b"".join([index.rows.tobytes() for index in indexes]), ROW)
        return Index(rows, _joined([index.postings for index in indexes], [len(index) for index in indexes]))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def tokens(self) -> int:
        return int(self.rows["tokens"].sum())

    @cached_property
    def terms(self) -> int:
        return int(self.rows["terms"].sum())

    @cached_property
    def languages(self) -> frozenset[str]:
        return frozenset(LANGUAGES[at] for at in np.flatnonzero(np.bincount(self.rows["language"])))

    @cached_property
    def bounds(self) -> Places:
        """Where each chat starts, and where the last one ends."""
        return np.flatnonzero(np.diff(self.rows["chat"], prepend=-1, append=-1))

    def without(self, unwanted: NDArray[np.bool_]) -> "Index":
        if not unwanted.any():
            return self
        places = places_of(self.postings)
        moved = self.postings - (np.cumsum(unwanted, dtype=POSTING) << PLACE_SHIFT)[places]
        return Index(self.rows[~unwanted], moved[~unwanted[places]])


def languages_of(indexes: Iterable[Index]) -> set[str]:
    return {language for index in indexes for language in index.languages}


def places_of(postings: NDArray[np.uint64]) -> Places:
    return (postings >> PLACE_SHIFT & PLACE_MASK).view(np.int64)


def _starts(sizes: Sequence[int]) -> NDArray[np.uint32]:
    return np.cumsum([0, *sizes], dtype=np.uint32)[:-1]


def _joined(parts: Sequence[NDArray[np.uint64]], sizes: Sequence[int]) -> NDArray[np.uint64]:
    postings, done = np.empty(sum(map(len, parts)), POSTING), 0
    for part, start in zip(parts, _starts(sizes).tolist(), strict=True):
        np.add(part, start << PLACE_SHIFT, out=postings[done : done + len(part)])
        done += len(part)
    postings.sort()
    return postings


def _status_bars(rows: Rows) -> NDArray[np.bool_]:
    """The passages whose form also stands in the reply before or after. An old one would pass for the present state."""
    formed = np.flatnonzero(rows["form"])
    uses = rows["form"][formed].astype(np.int64) << 32 | rows["turn"][formed]
    bars = np.zeros(len(rows), bool)
    bars[formed] = np.isin(uses, np.concatenate([uses - 1, uses + 1]))
    return bars

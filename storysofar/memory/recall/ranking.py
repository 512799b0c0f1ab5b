"""What a turn is looking for, and how passages rank against that, in one chat or in all the chats of a memory."""

import re
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from storysofar.memory.message import HASH_SIZE
from storysofar.memory.recall.days import days_in
from storysofar.memory.recall.index import (
    MOST_USES,
    POSTING,
    ROW,
    TERM_SHIFT,
    Chat,
    Index,
    Places,
    Rows,
    is_pair,
    number_of,
    places_of,
    terms_in,
)

# These bound the work on a pasted document, whose question stands at one end or the other.
QUERY_END_CHARACTERS = 2000
MOST_TERMS = 64

_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
_TAG = re.compile(r"</?[^\W\d][^<>\n]*>")
_OTHER_SCRIPT = re.compile(r"[^\W\x00-\u024f]")
_SENTENCE = re.compile(r"(?:[^.!?。！？\n]|\.(?=\w))+[.!?。！？]*")
_QUESTION = re.compile(
    r"[?？]|^\W*(?:what|when|where|which|who|why|how|did)\b[^.!]*$|^\W*tell me\b|吗\W*$|什么|哪[里儿个天年]|多少",
    re.IGNORECASE,
)
# In English a question for a piece of information starts with one of these, perhaps after a name or a clause.
_OPEN = re.compile(
    r"(?:^\W*|[,:;] )(?:(?:and|but|so|in|on|at|to|for|of|from|with|around|about) )?"
    r"(?:what|when|where|which|whom?|whose|why|how)\b|\b(?:tell me|do you know)\b",
    re.IGNORECASE,
)
# A bare "remember" or "记得" is more often an order than a look back.
_REMINDER = re.compile(
    r"\b(?:(?:do|don['’]t|can) you (?:still )?(?:remember|recall)|remember (?:when|that time|the time)"
    r"|remind me (?:wh\w+|how|of|about))\b|还记得|记不记得|记得吗|你忘了|(?:上次|之前|以前)[你我]?(?:说|提|讲)",
    re.IGNORECASE,
)


Scores = NDArray[np.float64]

# BM25's constants.
SATURATION = 1.2
LENGTH_WEIGHT = 0.4
# A topic is named once and then talked about, so a term also counts for the passages around it, most for the next.
NEIGHBOUR_REACH = 12
PASSAGE_NEIGHBOUR_SHARES: Scores = 0.45 * 0.88 ** np.abs(np.arange(-NEIGHBOUR_REACH, NEIGHBOUR_REACH + 1))
PASSAGE_NEIGHBOUR_SHARES[NEIGHBOUR_REACH - 1 : NEIGHBOUR_REACH + 2] = 0.5, 1.0, 0.7
# For a lone Chinese character, and for the words of others than the speaker whom the query names.
WEAK_TERM_WEIGHT = 0.7
# A lone character counts for still less in deciding whether a turn that asks nothing points at something.
LONE_CHARACTER = 0.35
# A Chinese name is up to five terms, and its characters stand in common words too. So a term from the card, which is
# most often a name, counts for this much when we choose among passages.
CARD_TERM_WEIGHT = 1 / 3
# A passage must score this share of the best one to be worth its price.
LEAST_SHARE_OF_BEST = 0.12
# Where no passage is meant, the best scores about this many times the mean of those beyond its reach.
CHANCE_SCORE_RATIO = 4
# These keep the work of a search from growing with the index. The commonest terms go first.
MOST_POSTINGS = 1500
MOST_RANKED = 200


# The chats that changed lately have an index of their own until it is this part of the other, so a change is cheap.
RECENT_SHARE = 1 / 32
# The most messages of a chat that has had one reply: a greeting, the user's words and the reply.
FIRST_TURN_MESSAGES = 3


class Intent(IntEnum):
    REMARK = 0
    YES_OR_NO = 1  # in a role-play most of these are moves, such as "Can I sneak past?"
    QUESTION = 2
    REMINDER = 3


@dataclass(frozen=True, slots=True)
class Query:
    intent: Intent
    terms: tuple[str, ...]
    days: range = range(0)  # in Unix seconds, if it asks about certain days
    of_card: Set[str] = frozenset()  # the terms that count for less

    def beside(self, card: bytes) -> "Query":
        """Marks the pairs of characters that the card has too, and each of their characters."""
        pairs = [term for term in self.terms if is_pair(term) and term.encode() in card]
        return replace(self, of_card=frozenset([*pairs, *"".join(pairs)]))


def query_of(words: str, now: float, languages: Collection[str] = ("english",)) -> Query:
    """The user's words, or those of their paragraphs that ask most plainly. `languages` are the indexes'."""
    paragraphs = _PARAGRAPH_BREAK.split(_TAG.sub(" ", _ends(words)).strip())
    is_english = set(languages) <= {"english"} and not _OTHER_SCRIPT.search(words[:QUERY_END_CHARACTERS])
    intents = [_intent_of(paragraph.strip(), is_english) for paragraph in paragraphs]
    intent = max(intents)
    asking = "\n".join(paragraph for paragraph, own in zip(paragraphs, intents, strict=True) if own == intent)
    own = terms_in(_REMINDER.sub(" ", asking), languages)
    return Query(intent, tuple(own[:MOST_TERMS]), days_in(asking, now) if intent else range(0))


def _ends(text: str) -> str:
    return (
        text
        if len(text) <= 2 * QUERY_END_CHARACTERS
        else f"{text[:QUERY_END_CHARACTERS]}\n\n{text[-QUERY_END_CHARACTERS:]}"
    )


def _intent_of(paragraph: str, is_english: bool) -> Intent:
    if _REMINDER.search(paragraph):
        return Intent.REMINDER
    asked = [sentence for sentence in _SENTENCE.findall(paragraph) if _QUESTION.search(sentence)]
    if 2 * sum(map(len, asked)) <= len(paragraph):
        return Intent.REMARK
    is_open = any(map(_OPEN.search, asked)) or not is_english
    return Intent.QUESTION if is_open else Intent.YES_OR_NO


@dataclass(frozen=True)
class Source:
    """An index to search, less the chats of some families."""

    index: Index
    hidden: Sequence[int] = ()

    def shows(self, places: Places | slice) -> NDArray[np.bool_]:
        return np.asarray((self.index.rows["family"][places][:, None] != np.array(self.hidden, np.int64)).all(axis=1))


class _Uses(NamedTuple):
    """Where the query's terms stand in one index, by term and then by place."""

    terms: Places
    places: Places
    counts: Scores


class Ranking:
    """The passages of some indexes, scored against one query."""

    def __init__(
        self,
        sources: Sequence[Source],
        query: Query,
        shares: Scores = PASSAGE_NEIGHBOUR_SHARES,
        lone: float = WEAK_TERM_WEIGHT,
    ) -> None:
        """`shares` is what a term counts for the passages around its own, which is in the middle.

        `lone` is what a single character counts for.
        """
        self._sources = [source for source in sources if len(source.index)]
        self._indexes = [source.index for source in self._sources]
        self._numbers = np.array([number_of(term) for term in query.terms], POSTING)
        self._size = size = sum(len(index) for index in self._indexes)
        usual_length = max(1, sum(index.terms for index in self._indexes)) / size
        self._found, holders = self._uses()
        rarity = np.log((size + 1) / (holders + 0.5)) / np.log((size + 1) / 1.5)
        rarity *= [(lone if len(t) == 1 else 1) * (CARD_TERM_WEIGHT if t in query.of_card else 1) for t in query.terms]
        self._scores = [
            _spread(index, uses, rarity[uses.terms] * _bm25(index, uses, usual_length), shares)
            for index, uses in zip(self._indexes, self._found, strict=True)
        ]
        if query.days:
            named_day = max(1, *(float(scores.max()) for scores in self._scores))
            for source, scores in zip(self._sources, self._scores, strict=True):
                scores += named_day * _of_days(source, query.days)

    @cached_property
    def best(self) -> float:
        """The highest score. A passage of usual length gets 1 for a term that no other has."""
        return max(float(scores.max()) for scores in self._scores)

    @property
    def chance(self) -> float:
        """What the best passage would score by chance, for any long text matches a little everywhere."""
        scores = max(self._scores, key=np.max)
        peak = scores[max(0, (at := int(scores.argmax())) - NEIGHBOUR_REACH) : at + NEIGHBOUR_REACH + 1]
        elsewhere = sum(float(own.sum()) for own in self._scores) - float(peak.sum())
        return CHANCE_SCORE_RATIO * elsewhere / self._size

    def passages(self) -> tuple[Rows, Places]:
        return self.ranked()[:2]

    def ranked(self, least: float = 0) -> tuple[Rows, Places, Scores]:
        """The best first, with scores, and places that differ by 1 for neighbours. Of equals the later wins."""
        rows, places, scores, offset, least = [], [], [], 0, max(least, LEAST_SHARE_OF_BEST * self.best)
        for index, own in zip(self._indexes, self._scores, strict=True):
            found = np.flatnonzero(own > least)
            if len(found) > MOST_RANKED:
                found = found[own[found] >= np.partition(own[found], -MOST_RANKED)[-MOST_RANKED]][-2 * MOST_RANKED :]
            rows.append(index.rows.take(found).tobytes())
            places.append(found + offset)
            scores.append(own[found])
            offset += len(own) + 1
        joined, place, score = np.frombuffer(b"".join(rows), ROW), np.concatenate(places), np.concatenate(scores)
        score[self._by_others(joined)] *= WEAK_TERM_WEIGHT
        order = np.lexsort((place, joined["time"], score))[::-1][:MOST_RANKED]
        return joined.take(order), place[order], score[order]

    def _uses(self) -> tuple[list[_Uses], Places]:
        """The uses of the rarer terms in each source, and how many passages hold each term."""
        first = self._numbers << TERM_SHIFT
        limits = np.array([first, first | (1 << TERM_SHIFT) - 1])
        ranges = [index.postings.searchsorted(limits) for index in self._indexes]
        holders: Places = sum((ends - starts for starts, ends in ranges), np.zeros(len(first), np.intp))
        order = holders.argsort(kind="stable")
        is_kept = np.zeros(len(first), bool)
        is_kept[order] = holders[order].cumsum() <= MOST_POSTINGS
        uses = []
        for source, (starts, ends) in zip(self._sources, ranges, strict=True):
            lengths = (ends - starts) * is_kept
            terms, postings = np.arange(len(lengths)).repeat(lengths), source.index.postings[_expanded(starts, lengths)]
            if source.hidden:
                is_shown = source.shows(places_of(postings))
                terms, postings = terms[is_shown], postings[is_shown]
            uses.append(_Uses(terms, places_of(postings), (postings & MOST_USES).astype(float)))
        return uses, holders

    def _by_others(self, rows: Rows) -> NDArray[np.bool_]:
        """The passages of other speakers than the one whom the query names."""
        if (is_named := (rows["speaker"][:, None] == self._numbers).any(axis=1)).any():
            return np.asarray(~is_named)
        # Most clients send no names, but a word that one side keeps using and the other hardly ever is the other's.
        terms = np.concatenate([uses.terms for uses in self._found])
        sides = [index.rows["by_user"][u.places] for index, u in zip(self._indexes, self._found, strict=True)]
        every, by_user = np.bincount(terms), np.bincount(terms, np.concatenate(sides))
        is_name = (every >= max(8, self._size / 100)) & (10 * np.minimum(by_user, every - by_user) < every)
        callers = set((2 * by_user > every)[is_name].tolist())
        return np.asarray(rows["by_user"] == callers.pop()) if len(callers) == 1 else np.zeros(len(rows), bool)


def _bm25(index: Index, uses: _Uses, usual_length: float) -> Scores:
    length = index.lengths.take(uses.places) * (LENGTH_WEIGHT / usual_length) + (1 - LENGTH_WEIGHT)
    return np.asarray(uses.counts * (SATURATION + 1) / (uses.counts + SATURATION * length))


def _spread(index: Index, uses: _Uses, weights: Scores, shares: Scores) -> Scores:
    """A passage takes a share of each term's nearest use in its chat, so meeting many terms beats repeating one."""
    places, chats, reach = uses.places, index.bounds.searchsorted(uses.places, "right"), len(shares) // 2
    starts = np.maximum(places - reach, index.bounds[chats - 1])
    ends = np.minimum(places + reach + 1, index.bounds[chats])
    pairs = np.flatnonzero((uses.terms[1:] == uses.terms[:-1]) & (chats[1:] == chats[:-1]))
    halfway = (places[pairs] + places[pairs + 1]) // 2 + 1
    ends[pairs], starts[pairs + 1] = np.minimum(ends[pairs], halfway), np.maximum(starts[pairs + 1], halfway)
    at = _expanded(starts, lengths := ends - starts)
    parts = shares.take(at - (places - reach).repeat(lengths)) * weights.repeat(lengths)
    return np.bincount(at, parts, len(index)).astype(float, copy=False)


def _expanded(starts: Places, lengths: Places) -> Places:
    """All the numbers in some ranges."""
    numbers: Places = (starts + lengths - lengths.cumsum()).repeat(lengths)
    numbers += np.arange(len(numbers))
    return numbers


def _of_days(source: Source, days: range) -> Scores:
    """Up to 1 for each passage of those days. Where only the day is asked for, its fuller passages come first."""
    index, rows = source.index, source.index.rows
    within = (rows["time"] >= days.start) & (rows["time"] < days.stop) & source.shows(slice(None))
    return np.asarray(within * (rows["terms"] / (rows["terms"] + index.terms / len(index) + 1)))


@dataclass(frozen=True)
class Memory:
    settled: Index = field(default_factory=Index)
    recent: Index = field(default_factory=Index)
    chats: Mapping[int, tuple[int, int]] = field(default_factory=dict)  # each one's family, and its story's stamp
    starts: Mapping[int, tuple[bytes, int]] = field(default_factory=dict)  # of one-turn chats: their request, family

    def changed(self, gone: Set[int], fresh: Sequence[tuple[int, Chat, Index]]) -> "Memory":
        """Less some chats, and with others, each given with its stamp."""
        if not gone and not fresh:
            return self
        settled, recent = (_without(index, gone) for index in (self.settled, self.recent))
        added = [index for _, _, index in fresh]
        if len(recent) + sum(map(len, added)) > RECENT_SHARE * len(settled):
            settled, recent = Index.joined([settled, recent, *added]), Index()
        else:
            recent = Index.joined([recent, *added])
        chats, starts = dict(self.chats), dict(self.starts)
        for pk in gone:
            del chats[pk]
            starts.pop(pk, None)
        for stamp, chat, _ in fresh:
            chats[chat.pk] = chat.family, stamp
            if HASH_SIZE < len(chat.keys) <= FIRST_TURN_MESSAGES * HASH_SIZE:
                starts[chat.pk] = chat.keys[:-HASH_SIZE], chat.family
        return Memory(settled, recent, chats, starts)

    def hidden_from(self, family: int, keys: bytes) -> tuple[int, ...]:
        """The families that hold what the user of a chat with these messages has swiped or rewound away.

        They are its own branches, and the chats that its first turn left behind each time it was tried again.
        """
        return family, *{own for request, own in self.starts.values() if keys.startswith(request)}

    def sources(self, hidden: Sequence[int]) -> list[Source]:
        return [Source(self.settled, hidden), Source(self.recent, hidden)]


def _without(index: Index, pks: Set[int]) -> Index:
    if not pks:
        return index
    return index.without(np.isin(index.rows["chat"][index.bounds[:-1]], list(pks)).repeat(np.diff(index.bounds)))

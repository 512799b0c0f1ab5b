"""Ranks passages against a query. It knows nothing of budgets, or of whether the turn should recall at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from storysofar.memory.recall.index import MOST_USES, POSTING, ROW, TERM_SHIFT, Index, Places, Rows, places_of
from storysofar.memory.recall.query import Query
from storysofar.memory.recall.terms import number_of

Scores = NDArray[np.float64]

# BM25's constants.
SATURATION = 1.2
LENGTH_WEIGHT = 0.4
# A topic is named once and then talked about, so a term also counts for the passages around it, most for the next.
REACH = 12
SHARES: Scores = 0.45 * 0.88 ** np.abs(np.arange(-REACH, REACH + 1))
SHARES[REACH - 1 : REACH + 2] = 0.5, 1.0, 0.7
# For a lone Chinese character, and for the words of others than the speaker whom the query names.
DISCOUNT = 0.7
# A lone character counts for still less in deciding whether a turn that asks nothing points at something.
LONE_CHARACTER = 0.35
# A passage must score this share of the best one to be worth its price.
LEAST_SHARE = 0.12
# Where no passage is meant, the best scores about this many times the mean of those beyond its reach.
CHANCE = 4
# These keep the work of a search from growing with the index. The commonest terms go first.
MOST_POSTINGS = 1500
MOST_RANKED = 200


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
        self, sources: Sequence[Source], query: Query, shares: Scores = SHARES, lone: float = DISCOUNT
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
        rarity *= [lone if len(term) == 1 else 1 for term in query.terms]
        self._scores = [
            _spread(index, uses, rarity[uses.terms] * _bm25(index, uses, usual_length), shares)
            for index, uses in zip(self._indexes, self._found, strict=True)
        ]
        if query.days:
            named_day = max(1, self.best)
            for source, scores in zip(self._sources, self._scores, strict=True):
                scores += named_day * _of_days(source, query.days)

    @property
    def best(self) -> float:
        """The highest score. A passage of usual length gets 1 for a term that no other has."""
        return max(float(scores.max()) for scores in self._scores)

    @property
    def chance(self) -> float:
        """What the best passage would score by chance, for any long text matches a little everywhere."""
        scores = max(self._scores, key=np.max)
        peak = scores[max(0, (at := int(scores.argmax())) - REACH) : at + REACH + 1]
        elsewhere = sum(float(own.sum()) for own in self._scores) - float(peak.sum())
        return CHANCE * elsewhere / self._size

    def passages(self) -> tuple[Rows, Places]:
        return self.ranked()[:2]

    def ranked(self, least: float = 0) -> tuple[Rows, Places, Scores]:
        """The best first, with scores, and places that differ by 1 for neighbours. Of equals the later wins."""
        rows, places, scores, offset, least = [], [], [], 0, max(least, LEAST_SHARE * self.best)
        for index, own in zip(self._indexes, self._scores, strict=True):
            found = np.flatnonzero(own > least)
            if len(found) > MOST_RANKED:
                found = found[own[found] >= np.partition(own[found], -MOST_RANKED)[-MOST_RANKED]][-2 * MOST_RANKED :]
            rows.append(index.rows.take(found).tobytes())
            places.append(found + offset)
            scores.append(own[found])
            offset += len(own) + 1
        joined, place, score = np.frombuffer(b"".join(rows), ROW), np.concatenate(places), np.concatenate(scores)
        score[self._by_others(joined)] *= DISCOUNT
        order = np.lexsort((place, joined["time"], score))[::-1][:MOST_RANKED]
        return joined.take(order), place[order], score[order]

    def _uses(self) -> tuple[list[_Uses], Places]:
        """The uses of the rarer terms in each source, and how many passages hold each term."""
        first = self._numbers << TERM_SHIFT
        limits = np.stack([first, first | (1 << TERM_SHIFT) - 1])
        ranges = [index.postings.searchsorted(limits) for index in self._indexes]
        holders: Places = sum((ends - starts for starts, ends in ranges), np.zeros(len(first), np.intp))
        order = holders.argsort(kind="stable")
        is_kept = np.zeros(len(first), bool)
        is_kept[order] = holders[order].cumsum() <= MOST_POSTINGS
        uses = []
        for source, (starts, ends) in zip(self._sources, ranges, strict=True):
            terms, at = _expanded(starts, (ends - starts) * is_kept)
            postings = source.index.postings[at]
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
    length = index.rows["terms"][uses.places] * (LENGTH_WEIGHT / usual_length) + (1 - LENGTH_WEIGHT)
    return np.asarray(uses.counts * (SATURATION + 1) / (uses.counts + SATURATION * length))


def _spread(index: Index, uses: _Uses, weights: Scores, shares: Scores) -> Scores:
    """A passage takes a share of each term's nearest use in its chat, so meeting many terms beats repeating one."""
    places, chats, reach = uses.places, index.bounds.searchsorted(uses.places, "right"), len(shares) // 2
    starts = np.maximum(places - reach, index.bounds[chats - 1])
    ends = np.minimum(places + reach + 1, index.bounds[chats])
    pairs = np.flatnonzero((uses.terms[1:] == uses.terms[:-1]) & (chats[1:] == chats[:-1]))
    halfway = (places[pairs] + places[pairs + 1]) // 2 + 1
    ends[pairs], starts[pairs + 1] = np.minimum(ends[pairs], halfway), np.maximum(starts[pairs + 1], halfway)
    use, at = _expanded(starts, ends - starts)
    return np.bincount(at, weights[use] * shares[at - (places - reach)[use]], len(index)).astype(float, copy=False)


def _expanded(starts: Places, lengths: Places) -> tuple[Places, Places]:
    """For all the numbers in some ranges: which range each is in, and the number."""
    which = np.arange(len(starts)).repeat(lengths)
    return which, np.arange(len(which)) - (lengths.cumsum() - lengths - starts)[which]


def _of_days(source: Source, days: range) -> Scores:
    """Up to 1 for each passage of those days. Where only the day is asked for, its fuller passages come first."""
    index, rows = source.index, source.index.rows
    within = (rows["time"] >= days.start) & (rows["time"] < days.stop) & source.shows(slice(None))
    return np.asarray(within * (rows["terms"] / (rows["terms"] + index.terms / len(index) + 1)))

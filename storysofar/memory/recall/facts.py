"""Finds the facts that a turn alludes to, and keeps them where they were put until that turn is folded.

A chat keeps only their ids. Each prompt looks them up again, so a correction holds at once, and a fact is gone as soon
as its chapter no longer holds, or it is back in a recap.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from storysofar.memory.facts import Fact, fact_id, listed
from storysofar.memory.fold.profile import language_of
from storysofar.memory.markup import framed
from storysofar.memory.message import Message, digest
from storysofar.memory.plan.prompt import Plan
from storysofar.memory.recall.decision import Asking, Purse
from storysofar.memory.recall.index import (
    LANGUAGES,
    POSTING,
    ROW,
    TERM_SHIFT,
    Index,
    language_in,
    places_of,
    postings_of,
    terms_of,
)
from storysofar.memory.recall.passages import passages_in
from storysofar.memory.recall.ranking import LONE_CHARACTER, MOST_RANKED, Intent, Query, Ranking, Source
from storysofar.memory.recap import Recap
from storysofar.memory.tokens import count_tokens

# A chapter lists its facts in the story's order, so a term also counts a little for the neighbours of its fact.
NEIGHBOUR_SHARES = np.array([0.1, 0.2, 1.0, 0.2, 0.1])
# In matches, of which a term that only one fact has makes 1.
LEAST_MATCH = 0.5
# A sentence of events has more words to match by chance, and says less that is still true.
LEAST_SENTENCE_MATCH = 0.8
FACT_TOKENS = 250
# Facts on one subject are about the same matter if they share a term that no more than this many of its facts have.
MOST_FACTS_ON_A_MATTER = 6
# A remark of fewer search terms than this, such as "Good night!", gets that much less room.
FULL_REMARK_TERMS = 6
# What our own words take.
FRAME_TOKENS, SEPARATOR_TOKENS = 25, 1
# Facts that stay in the prompt may take this share of the budget. Past it, a turn's facts last only for that turn.
STAYING_SHARE = 1 / 8

# The full stop after an initial or a title, as in "Dr. Pell", does not end a sentence.
_SENTENCE = re.compile(r"[^\s\-•*].*?(?:(?<!\b[A-Z])(?<!\b[A-Z][a-z])[.!?](?=\s+[^a-z])|[。！？]|$)")

_INTRO = {
    ("en", False): "Notes from earlier, which may have changed since. Do not answer them.",
    ("en", True): "Notes from other chats with this user, which may have changed since. Do not answer them.",
    ("zh", False): "此前的记录，之后或有变化，请勿回应。",
    ("zh", True): "与该用户其他对话中的记录，之后或有变化，请勿回应。",
}


@dataclass(frozen=True, eq=False)
class Shelf:
    """Facts and their index, whose rows name them by `key`: one chapter's, one chat's or a memory's."""

    facts: Mapping[bytes, Fact] = field(default_factory=dict)
    index: Index = field(default_factory=Index)

    @staticmethod
    def of(facts: Sequence[Fact]) -> "Shelf":
        language = language_in(" ".join(fact.text for fact in facts))
        terms = [terms_of(f"{fact.line}\n{fact.cues}", language) for fact in facts]
        rows = np.zeros(len(facts), ROW)
        rows["key"], rows["terms"] = [key_of(fact.id) for fact in facts], np.minimum(list(map(len, terms)), 1000)
        rows["tokens"] = [min(count_tokens(fact.line) + SEPARATOR_TOKENS, 2**16 - 1) for fact in facts]
        rows["language"] = LANGUAGES.index(language)
        postings = np.array([*chain.from_iterable(map(postings_of, terms, range(len(facts))))], POSTING)
        return Shelf({key_of(fact.id): fact for fact in facts}, Index(rows, np.sort(postings)))

    @staticmethod
    def joined(shelves: Sequence[tuple[int, int, "Shelf"]]) -> "Shelf":
        """Each comes with its chat and that chat's family."""
        index = Index.joined([shelf.index for _, _, shelf in shelves])
        rows, sizes = index.rows.copy(), [len(shelf.index) for _, _, shelf in shelves]
        rows["chat"] = np.repeat([chat for chat, _, _ in shelves], sizes)
        rows["family"] = np.repeat([family for _, family, _ in shelves], sizes)
        facts = {key: fact for _, _, shelf in shelves for key, fact in shelf.facts.items()}
        return Shelf(facts, Index(rows, index.postings))

    @cached_property
    def lasting(self) -> list[int]:
        """The places of the facts to start a new chat with: the user's own first, and then the newest."""
        facts = [self.facts[key] for key in self.index.rows["key"].tolist()]
        places = [at for at in reversed(range(len(facts))) if facts[at].lasting or facts[at].must_be_shown]
        return sorted(places, key=lambda at: not facts[at].must_be_shown)

    @cached_property
    def latest(self) -> list[int]:
        """For each place, that of the newest fact on the same matter. It may have made the older one untrue."""
        numbers, places = {"": 0}, places_of(self.index.postings)
        names = (self.facts[key].subject.casefold() for key in self.index.rows["key"].tolist())
        subjects = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.uint32)
        # A matter is a term together with a subject. These arrays have an item for each posting.
        subject, term = subjects[places], self.index.postings >> TERM_SHIFT << TERM_SHIFT
        _, matter, sizes = np.unique(term | subject, return_inverse=True, return_counts=True)
        newest, latest = np.zeros(len(sizes), np.intp), np.arange(len(subjects))
        np.maximum.at(newest, matter, places)
        has_later = (subject > 0) & (sizes[matter] <= MOST_FACTS_ON_A_MATTER) & (newest[matter] > places)
        # A term that all of a subject's facts have, such as its name, counts only where no other does.
        for counts in (has_later, has_later & (sizes[matter] < np.bincount(subjects)[subject])):
            latest[places[counts]] = 0
            np.maximum.at(latest, places[counts], newest[matter[counts]])
        return list(latest.tolist())


@dataclass(frozen=True, eq=False)
class ChatFacts:
    """All that can be recalled from the recaps that stand in one chat."""

    shelf: Shelf = field(default_factory=Shelf)
    shown: Set[str] = frozenset()  # the ids of those that its own prompt has anyway
    chapters: Mapping[tuple[str, bool], Shelf] = field(default_factory=dict)  # kept, so a fold indexes only its own

    @cached_property
    def is_all_shown(self) -> bool:
        return all(fact.id in self.shown for fact in self.shelf.facts.values())

    def after(self, recaps: Sequence[Recap]) -> "ChatFacts":
        chapters = {}
        for chapter, with_events in _chapters(recaps):
            key = chapter.id, with_events
            chapters[key] = self.chapters.get(key) or Shelf.of(_recallable(chapter, with_events))
        shelf = Shelf.joined([(0, 0, shelf) for shelf in chapters.values()])
        _ = shelf.latest  # worked out now, since this mostly runs while the user is reading
        return ChatFacts(shelf, _shown(recaps), chapters)


_Candidate = tuple[int, int, bool]  # the tokens that a fact takes at least, its place, and whether it is another chat's


class Found(NamedTuple):
    fact: Fact
    tokens: int
    is_foreign: bool
    place: int  # in its shelf


@dataclass(frozen=True)
class FactSearch:
    """The facts that one chat can draw on."""

    own: ChatFacts
    others: Shelf = field(default_factory=Shelf)  # of its memory
    hidden: Sequence[int] = ()  # the families among those that it must not see
    pins: Sequence[str] = ()  # a story that was carried over has its chat's facts already

    def find(self, id: str, is_foreign: bool) -> Fact | None:
        """None if the fact no longer holds, or the recaps show it."""
        if is_foreign:
            return self.others.facts.get(key_of(id))
        return None if id in self.own.shown else self.own.shelf.facts.get(key_of(id))

    def for_turn(self, asking: Asking, room: int, had: Set[str]) -> list[Found]:
        """The best that fit, oldest first. `had` are the ids of those that earlier turns brought into the prompt."""
        if not self.others.facts and self.own.is_all_shown:
            return []
        query = asking.query([self.own.shelf.index, self.others.index])
        share = min(1, len(query.terms) / FULL_REMARK_TERMS) if query.intent is Intent.REMARK else 1
        chosen = self._fitting(self._matches(query), int(room * share), had)
        if asking.is_first:
            chosen += self._fitting(self._lasting(), room // 2, {found.fact.id for found in chosen})
        return sorted(chosen, key=lambda found: (not found.is_foreign, found.place))

    def _matches(self, query: Query) -> Iterator[_Candidate]:
        """The best first."""
        if not query.terms:
            return
        sources = [Source(self.others.index, self.hidden), Source(self.own.shelf.index)]
        rows, *ranks = Ranking(sources, query, NEIGHBOUR_SHARES, LONE_CHARACTER).ranked(LEAST_MATCH)
        # The ranking leaves one place free between two indexes.
        own_start = len(self.others.index) + bool(len(self.others.index))
        for key, tokens, place, score in zip(
            *(each.tolist() for each in (rows["key"], rows["tokens"], *ranks)), strict=True
        ):
            is_foreign = place < own_start
            if score >= LEAST_SENTENCE_MATCH or (self.others if is_foreign else self.own.shelf).facts[key].subject:
                yield tokens, place if is_foreign else place - own_start, is_foreign

    def _lasting(self) -> Iterator[_Candidate]:
        return ((0, place, True) for place in self.others.lasting[:MOST_RANKED])

    def _fitting(self, ranked: Iterable[_Candidate], room: int, had: Set[str]) -> list[Found]:
        """A fact comes only together with the newest one on its matter, so that it cannot pass for the present."""
        chosen: dict[str, Found] = {}
        room -= FRAME_TOKENS
        for least_tokens, place, is_foreign in ranked:
            if least_tokens > room or not (found := self._lacking(place, is_foreign, had)):
                continue
            newest = self._lacking((self.others if is_foreign else self.own.shelf).latest[place], is_foreign, had)
            new = {each.fact.line: each for each in (found, newest) if each and each.fact.line not in chosen}
            if (tokens := sum(each.tokens for each in new.values())) <= room:
                chosen |= new
                room -= tokens
        return list(chosen.values())

    def _lacking(self, place: int, is_foreign: bool, had: Set[str]) -> Found | None:
        """The fact at this place, unless the prompt has it or this chat must not see it."""
        shelf = self.others if is_foreign else self.own.shelf
        row = shelf.index.rows[place]
        fact = shelf.facts[row["key"].tobytes()]
        is_there = fact.id in had or fact.id in self.own.shown or any(fact.text in pin for pin in self.pins)
        is_hidden = is_foreign and row["family"] in self.hidden
        return None if is_there or is_hidden else Found(fact, int(row["tokens"]), is_foreign, place)


def room_for_facts(most: int) -> int:
    """Of the most that a turn may recall. The rest is for passages."""
    return min(FACT_TOKENS, max(most // 6, min(100, most // 2)))


def key_of(id: str) -> bytes:
    return digest(id.encode())


def hidden_facts(recaps: Sequence[Recap]) -> dict[str, Fact]:
    """By id, all that these recaps hold and do not show."""
    shown, facts = _shown(recaps), (fact for chapter in _chapters(recaps) for fact in _recallable(*chapter))
    return {fact.id: fact for fact in facts if fact.id not in shown}


def _chapters(recaps: Sequence[Recap], with_events: bool = True) -> Iterator[tuple[Recap, bool]]:
    """Under a volume that the user corrected, the chapters' events may still say what was wrong."""
    for recap in recaps:
        if recap.parts:
            yield from _chapters(recap.parts, with_events and not recap.edited)
        else:
            yield recap, with_events


def _recallable(chapter: Recap, with_events: bool) -> list[Fact]:
    return [*chapter.all_facts(), *(_sentences(chapter.text) if with_events else ())]


def _shown(recaps: Sequence[Recap]) -> frozenset[str]:
    return frozenset(fact.id for recap in recaps for fact in (*recap.shown, *_sentences(recap.text)))


def _sentences(events: str) -> Iterator[Fact]:
    """Each as a fact without a subject. The same words get the same id, in whichever recap they stand."""
    for start, end, _, _ in passages_in(events, is_reply=False):
        for found in _SENTENCE.finditer(events, start, end):
            yield Fact(fact_id("", found[0].strip()), "", found[0].strip())


@dataclass(frozen=True)
class FactNote:
    """The facts that one turn recalled, from its own chat or from the others in its memory."""

    position: int  # of the user's words, before which it stands
    fingerprint: bytes  # of those words
    ids: tuple[str, ...]
    tokens: int
    is_foreign: bool = False
    stays: bool = True


@dataclass(frozen=True)
class RecallState:
    """What recall keeps with a dialog from one turn to the next. It holds no text."""

    notes: tuple[FactNote, ...] = ()
    purse: Purse = field(default_factory=Purse)

    def standing(self, plan: Plan) -> list[FactNote]:
        """The notes whose turns are still there, unchanged and after the last recap, and that of the newest words."""
        messages, start = plan.transcript.messages, plan.placements[-1].end if plan.placements else 0
        return [
            note
            for note in self.notes
            if note.position == plan.newest_words or (note.stays and start <= note.position < plan.newest_words)
            if messages[note.position].fingerprint == note.fingerprint
        ]

    def staying_tokens(self, plan: Plan) -> int:
        return sum(note.tokens for note in self.standing(plan) if note.stays)


def with_new_notes(standing: Sequence[FactNote], asking: Asking, found: Sequence[Found], budget: int) -> list[FactNote]:
    """Other chats' facts get a note of their own, which this chat's writer is never shown."""
    notes, fingerprint = list(standing), asking.transcript.messages[asking.position].fingerprint
    for is_foreign in (True, False):
        if facts := [each.fact for each in found if each.is_foreign == is_foreign]:
            tokens = note_of(facts, is_foreign).tokens
            stays = sum(note.tokens for note in notes) + tokens <= budget * STAYING_SHARE
            notes.append(FactNote(asking.position, fingerprint, tuple(f.id for f in facts), tokens, is_foreign, stays))
    return notes


def notes_for_the_writer(state: RecallState, plan: Plan, masked: Callable[[str], str]) -> dict[int, list[Message]]:
    """By position, the chat's own notes as its prompts had them, so that a summary call is read from the cache."""
    own = [note for note in state.standing(plan) if note.stays and not note.is_foreign]
    facts = hidden_facts(plan.recaps) if own else {}
    notes = resolved(own, lambda id, _: facts.get(id))
    return {note.position: [note_of(found, False, masked)] for note, found in notes}


def resolved(
    notes: Sequence[FactNote], find: Callable[[str, bool], Fact | None]
) -> Iterator[tuple[FactNote, list[Fact]]]:
    """Each note that still has facts, with them. `find` takes an id, and whether it is another chat's."""
    for note in notes:
        if facts := [fact for id in note.ids if (fact := find(id, note.is_foreign))]:
            yield note, facts


def note_of(facts: Sequence[Fact], is_foreign: bool, masked: Callable[[str], str] = str) -> Message:
    lines = masked(listed(facts))
    text = f"{_INTRO[language_of(lines), is_foreign]}\n{framed('recalled', lines)}"
    return Message.ours(text, count_tokens(text))

"""Decides whether a turn recalls passages, and which, within what it may spend.

Half of what folding saves goes into a chat's purse, and a turn may spend up to half of the purse. Facts do not draw
on it: they are few, and stay where they were put.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from storysofar.memory.message import HASH_SIZE, Message
from storysofar.memory.recall.index import Index, languages_of, terms_in
from storysofar.memory.recall.note import FRAME_TOKENS, Quote, choose
from storysofar.memory.recall.ranking import LONE_CHARACTER, Intent, Query, Ranking, Source, query_of
from storysofar.memory.transcript import Transcript

# A folded token would have been a cache hit, at a fiftieth of a miss. The other half of that pays for the recaps.
EARNED_PER_FOLDED_TOKEN = 1 / 100
# However much is folded, a turn earns no more than this part of a full recall, for the bill should fall as well.
MOST_EARNED_SHARE = 1 / 5
# The purse starts full, so that a young chat can answer questions. It holds this many full recalls, and this many
# turns' worth of text, because each recall makes the next turn miss the cache on one.
PURSE_RECALLS = 6
PURSE_TURNS = 64


# In matches, of which a term that only one passage has makes 1: from where a turn gets passages, and its full room.
MATCHES = {Intent.REMINDER: (0.0, 0.3), Intent.QUESTION: (0.3, 1.0)}
# Any other turn gets a little, if it points clearly at one passage. The least match after a short turn, and a long one.
CLEAR_MATCHES = {Intent.YES_OR_NO: (0.3, 1.3), Intent.REMARK: (1.5, 2.3)}
POINTED_TOKENS = 300
# Facts answer most questions, so where there are any, only a reminder gets more passages than this.
BESIDE_FACTS_TOKENS = 600
# A doubtful match is not worth missing the cache on a turn of this many tokens. A shorter turn takes more chances.
LONG_TURN_TOKENS = 300
# In bytes, the text just before a turn. A remark that repeats its words is going on with the scene, not looking back.
SCENE_BYTES = 1500


@dataclass(frozen=True)
class Purse:
    """As a chat's last turn left it."""

    length: int = 0  # of the transcript at that turn
    lacking: int = 0  # what the purse lacked of being full when the turn began
    spent: int = 0
    room: int = 0  # the allowance of the note that the user's newest words got, while that stays

    def at(self, length: int, folded_tokens: int, most: int) -> "Purse":
        """For a new turn. A swipe starts as the turn that it replaces did, and so recalls the same."""
        if length <= self.length:
            return Purse(length, self.lacking)
        earned = min(EARNED_PER_FOLDED_TOKEN * folded_tokens, MOST_EARNED_SHARE * most) * (length - self.length) / 2
        return Purse(length, max(0, self.lacking + self.spent - int(earned)))

    def allowance(self, most: int, usual_turn: int, upset: int) -> int:
        """`upset` is the text that will miss the cache again once the note has gone."""
        return max(0, PURSE_RECALLS * most + PURSE_TURNS * usual_turn - self.lacking - upset) // 2


@dataclass(frozen=True)
class Decision:
    purse: Purse  # as the turn leaves it
    quotes: Sequence[Quote] = ()
    tokens: int = 0  # of their note


@dataclass(frozen=True)
class Asking:
    """The user's newest words in a request."""

    transcript: Transcript
    position: int
    now: float
    _queries: dict[frozenset[str], Query] = field(default_factory=dict)  # facts and passages mostly share one

    @cached_property
    def is_in_a_run(self) -> bool:
        """Within a run of tool calls nothing of ours may change: it would cost the cache and the model's reasoning."""
        return any(message.role == "tool" for message in self.transcript.messages[self.position :])

    @property
    def is_first(self) -> bool:
        return all(message.role != "user" for message in islice(self.transcript.messages, self.position))

    def query(self, indexes: Iterable[Index]) -> Query:
        if (languages := frozenset(languages_of(indexes))) not in self._queries:
            self._queries[languages] = query_of(self.transcript.messages[self.position].text, self.now, languages)
        return self._queries[languages]


@dataclass(frozen=True)
class PassageSearch:
    """One request, and the passages that it can draw on. The same ones give the same decision."""

    asking: Asking
    folded: Sequence[range]
    sources: Sequence[Source]
    most: int  # tokens
    has_facts: bool = False  # the chat's recaps list some
    head: Sequence[Message] = ()

    def decide(self, purse: Purse) -> Decision:
        """`purse` is as the last request left it."""
        if self.most <= 0 or not any(len(source.index) for source in self.sources):
            return Decision(purse)
        room = purse.room if purse.length > self.asking.position else 0
        purse = purse.at(len(self.asking.transcript), sum(source.index.tokens for source in self.sources), self.most)
        if not self.asking.is_in_a_run:
            return self._paid_for(purse)
        return self._chosen(min(room, self.most), purse) if room else Decision(purse)

    @cached_property
    def query(self) -> Query:
        return self.asking.query(source.index for source in self.sources)

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(self.sources, self.query)

    def _ranking_to_choose_by(self) -> Ranking:
        """A question about someone on the card is a full match, but that name says little about which passage."""
        if self.query.intent in CLEAR_MATCHES:
            return self._ranking
        query = self.query.beside(b"".join([message.json for message in self.head]))
        return Ranking(self.sources, query) if query.of_card else self._ranking

    def _paid_for(self, purse: Purse) -> Decision:
        """A note lasts one turn, so the cache is missed once more from the reply before it on."""
        transcript = self.asking.transcript
        upset = transcript.tokens(max(0, self.asking.position - 1))
        allowance = purse.allowance(self.most, 2 * transcript.tokens() // len(transcript), upset)
        intent, caution = self.query.intent, min(1, upset / LONG_TURN_TOKENS)
        if intent in CLEAR_MATCHES:
            low, high = CLEAR_MATCHES[intent]
            is_clear = self.query.days or self._departure() >= low + caution * (high - low)
            room = min(allowance, POINTED_TOKENS) if is_clear else 0
        else:
            least, full = MATCHES[intent]
            least *= caution
            room = int(allowance * min(1, (self._ranking.best - least) / (full - least)))
            room = min(room, BESIDE_FACTS_TOKENS) if self.has_facts and intent is Intent.QUESTION else room
        if room < min(self.most, 2 * FRAME_TOKENS):
            return Decision(purse)
        decision = self._chosen(min(room, self.most), purse)
        return replace(decision, purse=replace(decision.purse, spent=(decision.tokens + upset) * bool(decision.quotes)))

    def _chosen(self, room: int, purse: Purse) -> Decision:
        transcript, folded = self.asking.transcript, self.folded
        starts, ends = [0, *(span.stop for span in folded)], [*(span.start for span in folded), len(transcript)]
        shown = b"".join([transcript.keys[a * HASH_SIZE : b * HASH_SIZE] for a, b in zip(starts, ends, strict=True)])
        quotes, tokens = choose(*self._ranking_to_choose_by().passages(), room, shown)
        return Decision(replace(purse, room=room), quotes, tokens) if quotes else Decision(purse)

    def _departure(self) -> float:
        """How far one old passage stands out for the words that a remark brings into the scene."""
        scene, position, unfolded = b"", self.asking.position, self.folded[-1].stop if self.folded else 0
        while position > unfolded and len(scene) < SCENE_BYTES:
            position -= 1
            scene = self.asking.transcript.messages[position].text[-SCENE_BYTES:].encode() + b"\n" + scene
        languages = languages_of(source.index for source in self.sources)
        present = set(terms_in(scene[-SCENE_BYTES:].decode(errors="ignore"), languages))
        if not (fresh := tuple(term for term in self.query.terms if term not in present)):
            return 0
        ranking = Ranking(self.sources, replace(self.query, terms=fresh), lone=LONE_CHARACTER)
        return ranking.best - ranking.chance

"""Decides whether a turn recalls, and what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from storysofar.memory.message import HASH_SIZE
from storysofar.memory.recall.note import FRAME_TOKENS, Quote, choose
from storysofar.memory.recall.purse import Purse
from storysofar.memory.recall.query import Intent, Query, query_of
from storysofar.memory.recall.ranking import Ranking, Source
from storysofar.memory.recall.terms import terms_of
from storysofar.memory.transcript import Transcript

SLIGHT, FAIR, STRONG = 0.3, 1.0, 3.3  # matches, of which a term that only one passage has makes 1
# The match from which a turn has a claim, and from which a full one.
MATCHES = {Intent.REMINDER: (0.0, SLIGHT), Intent.QUESTION: (SLIGHT, FAIR), Intent.REMARK: (FAIR, STRONG)}
# A doubtful match is not worth missing the cache on a turn of this many tokens. A shorter turn takes more chances.
LONG_TURN = 300
# In bytes, the text just before a turn. A remark that repeats its words is going on with the scene, not looking back.
SCENE = 1500


@dataclass(frozen=True)
class Decision:
    purse: Purse  # as the turn leaves it
    quotes: Sequence[Quote] = ()
    tokens: int = 0  # of their note
    position: int = 0  # of the message before which it goes


@dataclass(frozen=True)
class Recall:
    """One request, and what it can draw on. The same ones give the same decision."""

    transcript: Transcript
    folded: Sequence[range]
    sources: Sequence[Source]
    most: int  # tokens
    now: float

    def decide(self, purse: Purse) -> Decision:
        """`purse` is as the last request left it."""
        transcript, words = self.transcript, self._last("user")
        if words is None or self.most <= 0 or not any(len(source.index) for source in self.sources):
            return Decision(purse)
        text, room = transcript.messages[words].text, purse.room if purse.length > words else 0
        purse = purse.at(len(transcript), sum(source.index.tokens for source in self.sources), self.most)
        if not any(message.role == "tool" for message in transcript.messages[words:]):
            return self._paid_for(query_of(text, self.now), words, purse)
        # In a run of tool calls the note stays as it was. A change would cost the cache and the model's reasoning.
        ranking = Ranking(self.sources, query_of(text, self.now)) if room else None
        return self._chosen(ranking, min(room, self.most), words, purse) if ranking else Decision(purse)

    def _paid_for(self, query: Query, position: int, purse: Purse) -> Decision:
        """A note lasts one turn, so the cache is missed once more from the reply before `position` on."""
        transcript, ranking = self.transcript, None
        upset = transcript.tokens(max(0, position - 1))
        caution = min(1, upset / LONG_TURN)
        if query.intent is Intent.REMARK:
            match = self._departure(query, position, caution)
        else:
            match = (ranking := Ranking(self.sources, query)).best
        least, full = MATCHES[query.intent]
        least *= caution
        claim, usual_turn = (match - least) / (full - least), 2 * transcript.tokens() // len(transcript)
        room = min(self.most, purse.allowance(claim, query.intent is not Intent.REMARK, self.most, usual_turn, upset))
        if room < min(self.most, 2 * FRAME_TOKENS):
            return Decision(purse)
        decision = self._chosen(ranking or Ranking(self.sources, query), room, position, purse)
        return replace(decision, purse=replace(decision.purse, spent=(decision.tokens + upset) * bool(decision.quotes)))

    def _chosen(self, ranking: Ranking, room: int, position: int, purse: Purse) -> Decision:
        keys, folded = self.transcript.keys, self.folded
        starts, ends = [0, *(span.stop for span in folded)], [*(span.start for span in folded), len(self.transcript)]
        shown = b"".join([keys[start * HASH_SIZE : end * HASH_SIZE] for start, end in zip(starts, ends, strict=True)])
        quotes, tokens = choose(*ranking.passages(), room, shown)
        return Decision(replace(purse, room=room), quotes, tokens, position) if quotes else Decision(purse)

    def _departure(self, query: Query, position: int, caution: float) -> float:
        """How far one old passage stands out for the words that a remark brings into the scene."""
        scene = b""
        while position and len(scene) < SCENE:
            position -= 1
            scene = self.transcript.messages[position].text[-SCENE:].encode() + b"\n" + scene
        present = set(terms_of(scene[-SCENE:].decode(errors="ignore")))
        if not (fresh := tuple(term for term in query.terms if term not in present)):
            return 0
        ranking = Ranking(self.sources, replace(query, terms=fresh))
        return ranking.best - caution * ranking.chance

    def _last(self, role: str) -> int | None:
        messages = self.transcript.messages
        return next((at for at in reversed(range(len(messages))) if messages[at].role == role), None)

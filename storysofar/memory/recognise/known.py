"""What we hold of a chat, in the form in which a request is compared with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from storysofar.memory.dialog import Dialog
from storysofar.memory.message import Message
from storysofar.memory.recognise.align import Aligner, Pair
from storysofar.memory.recognise.lines import Texts
from storysofar.memory.transcript import UNKNOWN_TIMES, Transcript


@dataclass(frozen=True)
class Known:
    head: Sequence[Message]
    story: Transcript  # with any start that is asleep put back
    opening: int  # messages
    settled: int  # messages
    gone: range = range(0)  # the part of the story that the last request lacked
    asides: frozenset[int] = frozenset()  # the signs of the last request's notes and trailer

    @classmethod
    def of(cls, dialog: Dialog) -> Self:
        habits, asleep = dialog.habits, dialog.asleep
        window, story = habits.window, dialog.transcript
        if asleep:
            story = story.spliced(window.start, window.start, asleep)
        opening = habits.opening + (window.opening if asleep else 0)
        gone = range(window.start, window.end)
        return cls(dialog.last.head, story, opening, habits.settled + len(asleep), gone, habits.asides.signs)

    def preceded_by(self, messages: Sequence[Message], opening: int, before: int | None = None) -> Self:
        """Puts messages that turn out to be story in front. They are dated just `before` this time, if it is known."""
        first = before - len(messages) if before and before > UNKNOWN_TIMES else len(self.story) + 1
        earlier = Transcript.of(messages, range(first, first + len(messages)))
        story, settled = self.story.spliced(0, 0, earlier), self.settled + len(messages)
        return replace(self, story=story, opening=opening, settled=settled, gone=range(0))

    def is_repeated(self, at: int) -> bool:
        return self.story.fingerprints.count(self.story.messages[at].fingerprint) > 1

    def _resumes_at(self, request: Sequence[Message]) -> int:
        """Where the story probably starts in this request. After a rewind, a window reaches further back."""
        sent, stored = {message.fingerprint for message in request} if self.gone else (), self.story.messages
        back = (at for at in self.gone[-len(request) :] if stored[at].fingerprint in sent and not self.is_repeated(at))
        return next((at for at in back if stored[at].role == "assistant"), self.gone.stop)

    def pairs(self, request: Sequence[Message], texts: Texts, start: Pair = (0, 0)) -> list[Pair]:
        """Pairs the surest messages first: the settled story, our last reply, the unsettled words, the opening.

        All before `start` is known to be unchanged, and is skipped.
        """
        stored, aligner = self.story.messages, Aligner(self.story.messages, request, texts)
        body, settled = max(start[0], min(self.opening, self.settled)), max(start[0], self.settled)
        # What the last request lacked is probably still missing, and would only offer false pairs, so it comes second.
        sent = min(settled, max(body, self._resumes_at(request)))
        pairs = aligner.pairs(range(sent, settled), range(start[1], len(request)), forward=start[0] > 0 or None)
        if not pairs or list(request[: pairs[0][1]]) != list(self.head):
            pairs = aligner.pairs(range(body, sent), range(pairs[0][1] if pairs else len(request))) + pairs
        pairs = pairs if start[0] else _without_false_start(self, pairs)
        after = pairs[-1][1] if pairs else start[1] - 1
        reply = []
        if settled < len(stored) and stored[-1].role == "assistant":
            # In a group chat our reply may be glued to the one before it, which is paired already.
            merged = bool(pairs) and stored[pairs[-1][0]].fingerprint != request[after].fingerprint
            places = reversed(range(after + (not merged), len(request)))
            reply = [(len(stored) - 1, new) for new in places if aligner.is_back(len(stored) - 1, new)]
            exact = [pair for pair in reply if request[pair[1]].fingerprint == stored[-1].fingerprint]
            reply = (exact or reply)[:1]
        between = range(after + 1, reply[0][1] if reply else len(request))
        pairs += aligner.pairs(range(settled, len(stored) - len(reply)), between, forward=not reply) + reply
        return aligner.pairs(range(start[0], body), range(pairs[0][1] if pairs else len(request))) + pairs


def _without_false_start(known: Known, pairs: list[Pair]) -> list[Pair]:
    """Drops leading pairs that stand alone. They are stock phrases, paired with the same words from long before."""
    start = 0
    for index, ((old, _), (following, _)) in enumerate(pairwise(pairs)):
        if known.story.messages[old].role == "assistant" and not (old in known.gone and known.is_repeated(old)):
            break
        start = index + 1 if following > old + 1 else start
    return pairs[start:]

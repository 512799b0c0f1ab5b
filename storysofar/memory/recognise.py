"""Works out how a request relates to a stored transcript."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from storysofar.memory import window
from storysofar.memory.align import Pair, align
from storysofar.memory.habits import Habits
from storysofar.memory.message import Message, total_tokens
from storysofar.memory.opening import LONGEST_OPENING, find_opening, follow_opening
from storysofar.memory.transcript import Transcript, shared_length

# Tokens of distinct shared exchanges. A greeting and a stock answer stay below the first.
SAME_CHAT = 24
SAME_CHAT_FOR_SURE = 48
# A swipe, a side request or a redone turn loses fewer messages than this.
BRANCH_LOSS = 4
PLAIN_NEWS = 2
OVERLAP = 3
LEARNING_TURNS = 4


@dataclass(frozen=True)
class Match:
    transcript: Transcript  # the request's history, after whatever had slid out of it
    habits: Habits
    shared: int = 0  # messages that the request and the stored transcript have in common
    lost: int = 0  # stored messages after the first shared one that the request no longer has
    unshared: int = 0  # messages that only the request has
    restored: int = 0
    certain: bool = False  # they share more than a greeting or a stock phrase
    cut_short: bool = False  # the opening is gone, and not because a window slid
    swipe: bool = False

    @property
    def continues(self) -> bool:
        """Whether the request belongs to this chat, or to a branch of it."""
        return self.certain or (self.shared > 0 and self.lost <= 1 and not self.cut_short)

    def is_plain(self, before: Habits) -> bool:
        """Whether no other branch could fit better."""
        starts_sliding = self.restored and not before.window
        return self.certain and self.lost <= 1 and self.unshared <= PLAIN_NEWS and not starts_sliding

    @property
    def branches(self) -> bool:
        return self.lost >= BRANCH_LOSS


@dataclass(frozen=True)
class _Alignment:
    """The request's history against the transcript. Before `start`, the two need no comparing."""

    history: Sequence[Message]
    pairs: list[Pair]
    start: Pair
    habits: Habits
    restored: int = 0
    cut_short: bool = False


def first_sight(head: Sequence[Message], history: Sequence[Message]) -> Match:
    transcript = Transcript.of(history)
    size = total_tokens(head) + transcript.tokens()
    return Match(transcript, Habits(turns=1, size=size, opening=find_opening(history, ())))


def recognise(stored: Transcript, habits: Habits, head: Sequence[Message], history: Sequence[Message]) -> Match:
    # Most of a long request repeats the transcript, and needs no alignment.
    same = shared_length(stored.messages, history)
    skip = same - OVERLAP if same > 2 * LONGEST_OPENING and 2 * same >= len(history) else 0
    pairs = [(old + skip, new + skip) for old, new in align(stored.messages[skip:], history[skip:])]
    if not pairs:
        return replace(first_sight(head, history), lost=len(stored))
    evidence = SAME_CHAT_FOR_SURE if skip else _evidence(stored.messages, pairs, habits.opening)
    size = total_tokens(head) + total_tokens(history)
    aligned = _Alignment(history, pairs, (skip, skip), replace(habits, size=size, window=0, cut=0, cuts=0))
    if not skip:
        sure = evidence >= SAME_CHAT_FOR_SURE and 2 * len(pairs) >= len(history)
        aligned = _mind_the_opening(stored.messages, habits, head, aligned, sure)

    changed, paired = _changed(stored.messages, aligned), {old for old, _ in aligned.pairs}
    ending = range(aligned.pairs[0][0], len(stored))
    swipe = not changed and aligned.pairs[-1] == (len(stored) - 2, len(aligned.history) - 1)
    learnt = aligned.habits
    if not swipe:
        learnt = replace(learnt, turns=habits.turns + 1, changes=habits.log_with(changed, len(aligned.history)))
    return Match(
        transcript=stored.rewritten(aligned.history),
        habits=replace(learnt, opening=_opening(learnt, stored, aligned)),
        shared=skip + len(pairs),
        lost=sum(old not in paired and not stored.messages[old].is_instruction for old in ending),
        unshared=len(history) - skip - len(pairs),
        restored=aligned.restored,
        certain=evidence >= SAME_CHAT,
        cut_short=aligned.cut_short,
        swipe=swipe,
    )


def _evidence(stored: Sequence[Message], pairs: Sequence[Pair], opening: int) -> int:
    """Tokens in the distinct replies that both have, and in what each one answered. A greeting answers nothing."""
    first_turn = next((at for at in range(opening, len(stored)) if stored[at].role == "user"), len(stored))
    paired = {old for old, _ in pairs}
    seen: dict[bytes, int] = {}
    for old, _ in pairs:
        if old > first_turn and stored[old].role == "assistant":
            exchange = [stored[at] for at in (old - 1, old) if at in paired and not stored[at].is_instruction]
            seen |= {message.gist: message.tokens for message in exchange}
            if sum(seen.values()) >= SAME_CHAT_FOR_SURE:
                break
    return sum(seen.values())


def _mind_the_opening(
    stored: Sequence[Message], before: Habits, head: Sequence[Message], aligned: _Alignment, sure: bool
) -> _Alignment:
    """Restores an opening that has slid out, and honours one that was removed."""
    history, habits = aligned.history, aligned.habits
    pairs = window.without_chance_pairs(stored, aligned.pairs, before.opening)
    if (hole := window.find_hole(pairs)) is None:
        return aligned
    if not window.at_the_start(hole, before):
        # A note that moves on leaves a hole of one.
        cuts = 0 if hole.size < 2 else before.cuts + 1 if hole.start == before.cut else 1
        return replace(aligned, habits=replace(habits, cut=hole.start, cuts=cuts))
    old, new = hole.resumes
    pairs = [pair for pair in pairs if pair[1] >= new]
    opening = None
    if sure and window.has_slid(len(stored), len(history), habits.size, hole, before):
        opening = window.restore(stored, history, hole, before, window.moved_text(stored, head, history, pairs))
    if opening is None:
        return _Alignment(history, pairs, (old, new), replace(habits, opening=min(new, before.opening)), cut_short=True)
    if (restored := len(opening) - new) <= 0:
        return aligned  # only an instruction has left the opening
    habits = replace(habits, opening=max(hole.start, before.opening), window=len(opening))
    pairs = [(old, new + restored) for old, new in pairs]
    return _Alignment([*opening, *history[new:]], pairs, (old, len(opening)), habits, restored)


def _changed(stored: Sequence[Message], aligned: _Alignment) -> list[int]:
    """Positions in the history where something was altered, put in or taken out, short of the newest turn."""
    changed: list[int] = []
    old_next, new_next = aligned.start
    for old, new in aligned.pairs:
        changed += range(new_next, new)
        if stored[old].fingerprint != aligned.history[new].fingerprint or (old > old_next and new == new_next):
            changed.append(new)
        old_next, new_next = old + 1, new + 1
    return changed


def _opening(habits: Habits, stored: Transcript, aligned: _Alignment) -> int:
    """The opening's length. It is learnt in a chat's first turns, and follows messages that come or go within it."""
    length, history = habits.opening, aligned.history
    if length and not aligned.restored and not aligned.cut_short:
        length = follow_opening(stored.messages, history, aligned.pairs, length)
    if habits.turns <= LEARNING_TURNS and len(history) > len(stored):
        length = max(length, find_opening(history, {new for old, new in aligned.pairs if old == new}))
    return min(length, LONGEST_OPENING, len(history))

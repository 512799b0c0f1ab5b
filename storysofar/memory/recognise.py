"""Works out how a request relates to a stored transcript."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from storysofar.memory.align import Pair, align
from storysofar.memory.habits import Habits
from storysofar.memory.message import Message, total_tokens
from storysofar.memory.opening import LONGEST_OPENING, find_opening
from storysofar.memory.transcript import Transcript, shared_length
from storysofar.memory.window import Hole, at_the_start, find_hole, restore

# Tokens of distinct shared exchanges. A greeting and a stock answer stay below the first.
SAME_CHAT = 24
SAME_CHAT_FOR_SURE = 48
# A swipe, a side request or a redone turn loses fewer messages than this.
BRANCH_LOSS = 4
PLAIN_NEWS = 2
OVERLAP = 3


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
        return (
            self.certain and self.lost <= 1 and self.unshared <= PLAIN_NEWS and (before.window > 0 or not self.restored)
        )

    @property
    def branches(self) -> bool:
        return self.lost >= BRANCH_LOSS


def first_sight(head: Sequence[Message], history: Sequence[Message]) -> Match:
    transcript = Transcript.of(history)
    size = total_tokens(head) + transcript.tokens()
    return Match(transcript, Habits(turns=1, size=size, opening=find_opening(history, ())))


def recognise(stored: Transcript, habits: Habits, head: Sequence[Message], history: Sequence[Message]) -> Match:
    size = total_tokens(head) + total_tokens(history)
    # Most of a request repeats the transcript from where the window starts, and needs no alignment.
    same = shared_length([m.key for m in stored.messages[: len(history)]], [m.key for m in history])
    skip = same - OVERLAP if same > 2 * LONGEST_OPENING and 2 * same >= len(history) else 0
    pairs = [(old + skip, new + skip) for old, new in align(stored.messages[skip:], history[skip:])]
    if not pairs:
        return replace(first_sight(head, history), lost=len(stored))
    evidence = SAME_CHAT_FOR_SURE if skip else _evidence(stored.messages, pairs, habits.opening)
    match = Match(
        stored,
        habits,
        shared=skip + len(pairs),
        unshared=len(history) - skip - len(pairs),
        certain=evidence >= SAME_CHAT,
    )

    hole = None if skip else find_hole(pairs)
    learnt = replace(habits, window=0, cut=0, cuts=0)
    gone_before = 0
    if hole and at_the_start(hole, habits):
        gone_before, resumes = hole.resumes
        slid = evidence >= SAME_CHAT_FOR_SURE and 2 * len(pairs) >= len(history) and 4 * size >= 3 * habits.size
        opening = restore(stored.messages, history, hole, habits, _elsewhere(head, history, pairs)) if slid else None
        learnt = replace(learnt, opening=max(hole.start, habits.opening if opening else min(resumes, habits.opening)))
        if opening is None:
            match = replace(match, cut_short=True)
            pairs, skip = [pair for pair in pairs if pair[1] >= resumes], resumes
        else:
            match = replace(match, restored=len(opening) - resumes)
            pairs = [(old, new + match.restored) for old, new in pairs if new >= resumes]
            history, skip = [*opening, *history[resumes:]], len(opening)
            learnt = replace(learnt, window=len(opening))
    elif hole:
        learnt = _note_cut(learnt, habits, hole)

    changed = _changed(stored.messages, history, pairs, max(skip, gone_before), skip)
    paired = {old for old, _ in pairs}
    ending = range(max(gone_before, pairs[0][0]), len(stored))
    lost = sum(old not in paired and not stored.messages[old].is_instruction for old in ending)
    swipe = not changed and pairs[-1] == (len(stored) - 2, len(history) - 1)
    if not swipe:
        learnt = replace(learnt, turns=habits.turns + 1, changes=habits.log_with(changed, len(history)))
    learnt = replace(learnt, size=size, opening=_opening(learnt, stored, history, pairs))
    return replace(match, transcript=stored.rewritten(history), habits=learnt, lost=lost, swipe=swipe)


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


def _elsewhere(head: Sequence[Message], history: Sequence[Message], pairs: Sequence[Pair]) -> set[bytes]:
    """Fingerprints in the head, and of messages that turn up among the old ones: both are instructions on the move."""
    paired = {new for _, new in pairs}
    moved = [history[new] for new in range(pairs[0][1], pairs[-1][1]) if new not in paired]
    return {message.fingerprint for message in (*head, *moved)}


def _note_cut(learnt: Habits, before: Habits, hole: Hole) -> Habits:
    return replace(learnt, cut=hole.start, cuts=before.cuts + 1 if hole.start == before.cut else 1)


def _changed(
    stored: Sequence[Message], history: Sequence[Message], pairs: Sequence[Pair], old_next: int, new_next: int
) -> list[int]:
    """Positions in `history` where something was altered, put in or taken out, short of the newest turn."""
    changed: list[int] = []
    for old, new in pairs:
        changed += range(new_next, new)
        if stored[old].fingerprint != history[new].fingerprint or (old > old_next and new == new_next):
            changed.append(new)
        old_next, new_next = old + 1, new + 1
    return changed


def _opening(habits: Habits, stored: Transcript, history: Sequence[Message], pairs: Sequence[Pair]) -> int:
    """The opening's length, which is learnt in a chat's first turns and then follows its last message."""
    if habits.turns <= 4 and len(history) > len(stored):
        return max(habits.opening, find_opening(history, {new for old, new in pairs if old == new}))
    follows = (new + 1 for old, new in pairs[:LONGEST_OPENING] if old == habits.opening - 1)
    return min(next(follows, habits.opening), len(history))

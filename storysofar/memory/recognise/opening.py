"""Finds where the head ends and the story starts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from storysofar.memory.message import Message, total_tokens
from storysofar.memory.recognise.align import MAX_COMPARISONS, Aligner, Known, Pair
from storysofar.memory.recognise.lines import Texts, is_among, signs_of
from storysofar.memory.transcript import Transcript

# In a chat first seen mid-way, this many messages after the system prompt stay head: they may be a card or examples.
UNPROVEN_HEAD = 12
# Bytes. A first message that is longer is a card, a document or a whole chat, and not the user's first words.
LONGEST_FIRST_WORDS = 4000


def opening_in(front: Sequence[Message]) -> list[int]:
    """Guesses the opening in a first request: the positions of the last user message and the greeting before it."""
    spoken = [at for at, message in enumerate(front) if not message.is_instruction]
    words = next((index for index in reversed(range(len(spoken))) if front[spoken[index]].role == "user"), None)
    if words is None:
        return spoken[-1:]
    # What follows an agent's task is its work so far.
    work = spoken[words + 1 :] if front[spoken[-1]].role == "tool" else []
    greeting = [at for at in spoken[:words][-1:] if front[at].role == "assistant"]
    # With no system prompt the first request passed through unstored, and the "greeting" is our reply to it.
    first = [0] if greeting == [1] and front[0].role == "user" and len(front[0].json) <= LONGEST_FIRST_WORDS else []
    return [*first, *greeting, spoken[words], *work]


def opening_length(story: Sequence[Message]) -> int:
    """How many messages the opening has, in a story that we know from its start."""
    return next((at + 1 for at, message in enumerate(story[:2]) if message.role == "user"), 0)


def first_reply(known: Known, request: Sequence[Message], texts: Texts) -> tuple[Known, int] | None:
    """Finds our first reply in a chat's second request, and drops the first request's guess at the opening.

    Returns the chat with only that reply as story, and the reply's position. If the client does not send our reply
    back, the first new assistant message takes its place.
    """
    stored, aligner = known.story.messages, Aligner(known.story.messages, request, texts)
    answered = bool(stored) and stored[-1].role == "assistant"
    last_request = [*known.head, *(stored[:-1] if answered else stored)]
    seen_before = {message.fingerprint for message in last_request}
    replies = [at for at, message in enumerate(request) if message.role == "assistant"]
    new = [at for at in replies if request[at].fingerprint not in seen_before]
    before = replace(known, head=last_request, story=Transcript(), opening=0)
    for at in reversed(new[-MAX_COMPARISONS:] or replies[-1:]) if answered else ():
        if aligner.is_back(len(stored) - 1, at):
            return replace(before, story=known.story.sliced(len(stored) - 1)), at
    signs = signs_of(texts.lines(last_request)) if new else set()
    for at in new:
        if at < len(request) - 1 and not any(is_among(line, signs) for line in texts.of(request[at]).lines):
            return before, at
    return None


def with_opening(known: Known, front: Sequence[Message], opening: Sequence[Message], texts: Texts) -> Known | None:
    """Adds to the `opening` a greeting or first words that are still in `front`, the messages before the story."""
    if opening and opening[0].role == "assistant":
        return None
    wanted = [at for at in opening_in([*front, *opening]) if at < len(front)]
    if not wanted or not (found := _unchanged_parts([front[at] for at in wanted], known.head, texts, or_reworded=True)):
        return None
    return known.preceded_by(found, known.opening + len(found), before=known.story.micros(0))


def start_of_past(front: Sequence[Message]) -> int:
    """The first position that may be story, in a chat first seen mid-way."""
    # Count from the last system message that is itself within reach of the head.
    start = UNPROVEN_HEAD
    for at, message in enumerate(front):
        if at < start and message.is_instruction:
            start = at + 1 + UNPROVEN_HEAD
    while start < len(front) and front[start].role == "tool":
        start += 1
    return start


def earlier_turns(head: Sequence[Message], start_is_set: bool) -> Sequence[Message]:
    """The end of the head, if it looks like the first turns of a chat that we first saw mid-way.

    This is a guess, which only serves to number turns and to search them. A shorter run is taken for a preset's.
    """
    start = start_of_past(head)
    if start_is_set or start > len(head):
        return ()
    return head[max((at + 1 for at in range(start) if head[at].is_instruction), default=0) :]


def with_past(known: Known, front: Sequence[Message], budget: int, texts: Texts) -> Known | None:
    """Makes story of the turns from before we saw the chat, if they pass the budget and have come back unchanged."""
    start = start_of_past(front)
    if total_tokens(front[start:]) <= budget:
        return None
    past = _unchanged_parts(front[start:], known.head, texts)
    return known.preceded_by(past, 0) if total_tokens(past) > budget else None


def with_sliding_head(known: Known, request: Sequence[Message], first: Pair, texts: Texts) -> Known | None:
    """Makes story of the turns at the end of the head, once a window starts to drop them. A real head would stay."""
    head, roles = known.head, [message.role for message in known.story.messages[:1]]
    # Walk back for as long as the user and the assistant take turns.
    start = len(head)
    while start and head[start - 1].role in ("user", "assistant") and [head[start - 1].role] != roles:
        start, roles = start - 1, [head[start - 1].role]
    if first[1] >= len(head) or start == len(head):
        return None
    signs = signs_of(texts.lines(message for message in request if not message.is_instruction))
    is_lost = [not any(is_among(line, signs) for line in texts.of(message).lines) for message in head[start:]]
    # It takes two lost messages in a row, since one alone may be lore that has switched off.
    for at, lost in enumerate(pairwise([*is_lost, first[0] > 0 or len(head) == 1]), start):
        if all(lost):
            return replace(known.preceded_by(head[at:], known.opening + len(head) - at), head=head[:at])
    return None


def with_more_story(
    known: Known, request: Sequence[Message], pairs: list[Pair], budget: int, texts: Texts
) -> Known | None:
    """Moves the end of the head into the story, if this request proves that it belongs there. Otherwise None."""
    front = request[: pairs[0][1]]
    if pairs[0][0] and (known.gone or pairs[0][0] > known.opening):
        return None if known.gone else with_sliding_head(known, request, pairs[0], texts)
    opening = [known.story.messages[old] for old, _ in pairs[: known.opening] if old < known.opening]
    has_moved = pairs[0][0] and texts.held_by(known.story.messages[: pairs[0][0]], request)
    may_lack_opening = known.opening and not known.gone and (has_moved or not pairs[0][0])
    return (
        with_past(known, front, budget, texts)
        or (None if known.gone else with_sliding_head(known, request, pairs[0], texts))
        or (with_opening(known, front, opening, texts) if may_lack_opening else None)
    )


def _unchanged_parts(
    messages: Sequence[Message], before: Sequence[Message], texts: Texts, or_reworded: bool = False
) -> list[Message]:
    """Each message, cut down to the lines that `before` had too. `or_reworded` also accepts one that was reworded."""
    earlier, present = ({message.fingerprint for message in side} for side in (before, messages))
    hashes = texts.hashes(m for m in before if m.fingerprint not in present) if not present <= earlier else set()
    signs = signs_of(texts.lines(m for m in before if m.role == "assistant")) if or_reworded and hashes else set()
    stayed = []
    for message in messages:
        reworded = {line.hash for line in texts.of(message).lines if is_among(line, signs)} if signs else set()
        found = (
            message
            if message.fingerprint in earlier or message.role == "tool"
            else texts.only(message, hashes | reworded)
        )
        if found is None and or_reworded:
            alike = (m for m in reversed(before[-4 * MAX_COMPARISONS :]) if m.role == message.role)
            found = next((m for m in alike if texts.of(m).came_back_in(texts.of(message))), None)
        stayed += [found] if found else []
    return stayed

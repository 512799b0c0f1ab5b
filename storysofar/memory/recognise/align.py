"""Pairs the messages of a request with those that we hold of a chat, in order.

Replies that were said once are placed first, so that a repeated "continue" can only pair up between them.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

from storysofar.memory.dialog import Dialog
from storysofar.memory.message import Message
from storysofar.memory.recognise.lines import SAME_TEXT_SHARE, Texts
from storysofar.memory.transcript import UNKNOWN_TIMES, Transcript, shared_length

# A position in the stored transcript, and one in the request. A merged message pairs with each one that it holds.
Pair = tuple[int, int]

# One message is compared with at most this many others, which keeps the work linear.
MAX_COMPARISONS = 16


@dataclass(frozen=True)
class Aligner:
    stored: Sequence[Message]
    request: Sequence[Message]
    texts: Texts = field(default_factory=Texts)

    def pairs(self, old: range, new: range, forward: bool | None = False, step: int = 0) -> list[Pair]:
        """Pairs two ranges. Each step finds less certain pairs, in the gaps that the steps before it have left.

        A changed message could pair with several, so we search from the end of the gap that already has a pair.
        `forward` is True if that is its start, False if it is its end, and None if neither has one yet.
        """
        if not old or not new:
            return []
        match step:
            case 0:  # Runs of identical messages around a reply that was given once.
                found = list(self._runs(old, new, shortest=3, from_replies=True))
            case 1:  # Single identical replies, but only in a gap that is too long for the next step to search.
                found = list(self._runs(old, new, shortest=1, from_replies=True)) if len(old) > MAX_COMPARISONS else []
            case 2 | 3:  # Replies that may have changed: those that the request has once, and then all.
                replies = [at for at in new if self.request[at].role == "assistant"]
                times_said = Counter(self.request[at].fingerprint for at in replies)
                replies = [at for at in replies if step == 3 or times_said[self.request[at].fingerprint] == 1]
                found = self._by_text(old, replies, forward is not False, replies_only=True)
            case 4:  # Any runs of identical messages.
                found = list(self._runs(old, new, shortest=3, from_replies=False))
            case _:  # Whatever is left, by its text.
                return self._by_text(old, new, forward is not False, replies_only=False)
        pairs: list[Pair] = []
        old_done, new_done = old.start, new.start
        for old_at, new_at in found:
            if old_at > old_done and new_at > new_done:
                pairs += self.pairs(range(old_done, old_at), range(new_done, new_at), bool(forward or pairs), step + 1)
            pairs.append((old_at, new_at))
            old_done, new_done = old_at + 1, new_at + 1
        rest = range(old_done, old.stop), range(new_done, new.stop)
        return pairs + self.pairs(*rest, True if pairs else forward, step + 1)

    def is_back(self, old: int, new: int) -> bool:
        """Is this message of the request the stored one, perhaps changed?"""
        ours, theirs = self.stored[old], self.request[new]
        if ours.fingerprint == theirs.fingerprint:
            return True
        # A merging client may turn a system message into a user message, but never the other way round.
        same_role = ours.role == theirs.role or (ours.is_instruction and theirs.role == "user")
        if not same_role:
            return False
        # If either has an identical copy on the other side, it is not a rewording of a similar message.
        whole_lines_only = not self._on_both_sides.isdisjoint((ours.fingerprint, theirs.fingerprint))
        return self.texts.of(ours).came_back_in(self.texts.of(theirs), whole_lines_only)

    @cached_property
    def _on_both_sides(self) -> set[bytes]:
        ours = {message.fingerprint for message in self.stored[-len(self.request) - MAX_COMPARISONS :]}
        return ours.intersection([message.fingerprint for message in self.request])

    def _runs(self, old: range, new: range, shortest: int, from_replies: bool) -> Iterator[Pair]:
        """Walks along the request, taking at each point the longest exact run that is still ahead."""
        if min(len(old), len(new)) < shortest:
            return
        ours = [message.fingerprint for message in self.stored[old.start : old.stop]]
        theirs = [message.fingerprint for message in self.request[new.start : new.stop]]
        places, counts = defaultdict(list), Counter(theirs)
        for position, fingerprint in enumerate(ours):
            places[fingerprint].append(position)
        old_done = new_done = new_at = 0
        while new_at < len(new):
            found = places.get(theirs[new_at], [])
            is_unique_reply = (
                len(found) == counts[theirs[new_at]] == 1 and self.request[new[new_at]].role == "assistant"
            )
            first = bisect_left(found, old_done)
            starts = found[first : first + MAX_COMPARISONS] if is_unique_reply or not from_replies else []
            # The longest run wins, and of equal ones the earliest. It is then extended backward.
            size, negated = max(((_run_length(ours, at, theirs, new_at), -at) for at in starts), default=(0, 0))
            old_at, at = -negated, new_at
            while size and old_at > old_done and at > new_done and ours[old_at - 1] == theirs[at - 1]:
                old_at, at, size = old_at - 1, at - 1, size + 1
            if size < shortest:
                new_at += 1
                continue
            old_done, new_done = old_at + size, at + size
            yield from zip(old[old_at:old_done], new[at:new_done], strict=True)
            new_at = new_done

    def _by_text(self, old: range, new: Sequence[int], forward: bool, replies_only: bool) -> list[Pair]:
        """Pairs each message with the nearest stored one that it resembles. Gives up after many misses in a row."""
        if not forward:
            return self._by_text(old[::-1], new[::-1], True, replies_only)[::-1]
        pairs: list[Pair] = []
        done = misses = 0
        for place, at in enumerate(new):
            if done == len(old) or misses > 4 * MAX_COMPARISONS:
                break
            fitting = [i for i in range(done, min(len(old), done + MAX_COMPARISONS)) if self.is_back(old[i], at)]
            misses = 0 if fitting else misses + (not self.request[at].is_instruction)
            held = self._held_in(fitting, old, at)
            if not held or (replies_only and held != fitting):
                continue
            later = new[place + 1 : place + MAX_COMPARISONS]
            if not (replies_only and self._blocks_better_pairs(old[done : held[0] + 1], at, later)):
                pairs += [(old[index], at) for index in held]
                done = held[-1] + 1
        return pairs

    def _blocks_better_pairs(self, up_to_match: range, new: int, later: Sequence[int]) -> bool:
        """Is `new` only like the last of `up_to_match` by chance?

        It is if a `later` message holds that one's lines better, or if the pair would skip several that come later.
        """
        *skipped, old = up_to_match
        ours = self.texts.of(self.stored[old])
        enough = SAME_TEXT_SHARE * ours.size

        def shared_letters(at: int) -> int:
            return ours.letters_in(self.texts.of(self.request[at]))

        if shared_letters(new) < enough and any(shared_letters(at) > enough for at in later):
            return True
        return sum(any(self.is_back(each, at) for at in later) for each in skipped) > 1

    def _held_in(self, fitting: list[int], old: range, new: int) -> list[int]:
        """Which of the fitting messages does this one hold? The best match, and any others that were merged in."""
        if len(fitting) < 2:
            return fitting
        theirs = self.texts.of(self.request[new])
        unclaimed, held = {line.hash: line.size for line in theirs.lines}, list[int]()

        def share(index: int) -> float:
            ours = self.texts.of(self.stored[old[index]])
            return sum(unclaimed.get(hash, 0) for hash in ours.hashes) / max(1, ours.size)

        for index in sorted(fitting, key=lambda index: -min(SAME_TEXT_SHARE, share(index))):
            if not held or share(index) > SAME_TEXT_SHARE:
                held.append(index)
                for hash in self.texts.of(self.stored[old[index]]).hashes:
                    unclaimed.pop(hash, None)
        return sorted(held)


def _run_length(old: list[bytes], old_at: int, new: list[bytes], new_at: int) -> int:
    """How many fingerprints match from here. The stride grows, so a short run does not copy both lists."""
    size, stride = 0, 4
    while True:
        same = shared_length(old[old_at + size : old_at + size + stride], new[new_at + size : new_at + size + stride])
        size += same
        if same < stride:
            return size
        stride *= 4


@dataclass(frozen=True)
class Known:
    """What we hold of a chat, in the form in which a request is compared with it."""

    head: Sequence[Message]
    story: Transcript  # with any start that is asleep put back
    opening: int  # how many leading messages are the opening
    settled: int  # how many leading messages are settled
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
        stored = self.story.messages
        sent = {message.fingerprint for message in request} if self.gone else set()
        back = (at for at in self.gone[-len(request) :] if stored[at].fingerprint in sent and not self.is_repeated(at))
        return next((at for at in back if stored[at].role == "assistant"), self.gone.stop)

    def _extended_back(self, pairs: list[Pair], aligner: Aligner, first: int) -> list[Pair]:
        """Adds the stock phrases just before the first pair, which only their place can identify."""
        (old, new), head = pairs[0], {message.key for message in self.head}
        while old > first and new and aligner.request[new - 1].key not in head and aligner.is_back(old - 1, new - 1):
            old, new = old - 1, new - 1
        return [(old + step, new + step) for step in range(pairs[0][0] - old)] + pairs

    def pairs(self, request: Sequence[Message], texts: Texts, start: Pair = (0, 0)) -> list[Pair]:
        """Pairs the surest messages first: the settled story, our last reply, the unsettled words, the opening.

        All before `start` is known to be unchanged, and is skipped.
        """
        stored, aligner = self.story.messages, Aligner(self.story.messages, request, texts)
        after_opening, settled = max(start[0], min(self.opening, self.settled)), max(start[0], self.settled)
        # What the last request lacked is probably still missing, and would only offer false pairs, so it comes second.
        resumes = min(settled, max(after_opening, self._resumes_at(request)))
        pairs = aligner.pairs(range(resumes, settled), range(start[1], len(request)), forward=start[0] > 0 or None)
        if not pairs or list(request[: pairs[0][1]]) != list(self.head):
            pairs = aligner.pairs(range(after_opening, resumes), range(pairs[0][1] if pairs else len(request))) + pairs
        if pairs and not start[0]:
            pairs = self._extended_back(_without_false_start(self, pairs), aligner, after_opening)
        last_paired = pairs[-1][1] if pairs else start[1] - 1
        reply = []
        if settled < len(stored) and stored[-1].role == "assistant":
            # In a group chat our reply may be glued to the one before it, which is paired already.
            may_be_glued = bool(pairs) and stored[pairs[-1][0]].fingerprint != request[last_paired].fingerprint
            places = reversed(range(last_paired + (not may_be_glued), len(request)))
            reply = [(len(stored) - 1, new) for new in places if aligner.is_back(len(stored) - 1, new)]
            exact = [pair for pair in reply if request[pair[1]].fingerprint == stored[-1].fingerprint]
            reply = (exact or reply)[:1]
        between = range(last_paired + 1, reply[0][1] if reply else len(request))
        pairs += aligner.pairs(range(settled, len(stored) - len(reply)), between, forward=not reply) + reply
        return aligner.pairs(range(start[0], after_opening), range(pairs[0][1] if pairs else len(request))) + pairs


def lacks_messages_between(pair: Pair, following: Pair) -> bool:
    """Does the story have more messages between two pairs than the request? If it has as many, they were edited."""
    return following[0] - pair[0] > max(1, following[1] - pair[1])


def _without_false_start(known: Known, pairs: list[Pair]) -> list[Pair]:
    """Drops the pairs before a gap, unless a reply is among them.

    Those are stock phrases such as "continue", which were paired with the same words from long before.
    """
    start = 0
    for index, (pair, following) in enumerate(pairwise(pairs)):
        old = pair[0]
        if known.story.messages[old].role == "assistant" and not (old in known.gone and known.is_repeated(old)):
            break
        start = index + 1 if lacks_messages_between(pair, following) else start
    return pairs[start:]

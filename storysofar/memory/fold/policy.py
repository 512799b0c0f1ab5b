"""When to fold, and which messages. A huge tool result is folded as soon as it has been answered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import groupby
from math import ceil

from storysofar.memory.message import Message, total_tokens
from storysofar.memory.plan.prompt import Plan
from storysofar.memory.recognise.habits import Habits
from storysofar.memory.transcript import Transcript

HUGE_TOKENS = 4000
END_LENGTH = 400


TAIL = 4
CONTEXT_SHARE = 0.7
LEAST_BUDGET = 200
# A recap of less than this would save nothing.
SMALLEST_GAP = 100


def is_huge(message: Message) -> bool:
    return message.role == "tool" and message.tokens >= HUGE_TOKENS


def ends_of_huge(messages: Sequence[Message]) -> str:
    """Word for word, since a command stands at the start of its output and the verdict at the end."""
    texts = (message.text.replace("\0", "") for message in messages if is_huge(message))
    return "".join(f"\n\ntool: {text[:END_LENGTH]} […] {text[-END_LENGTH:]}" for text in texts if text)


class Cause(StrEnum):
    """Why a version was added."""

    BUDGET = "budget"
    FIRST = "first"
    TURNS = "turns"
    IDLE = "idle"
    TOPIC = "topic"
    IMPORT = "import"
    INCREMENTAL = "incremental"
    FULL = "full"
    REWRITE = "rewrite"
    SUMMARY = "summary"
    EDIT = "edit"
    ROLLBACK = "rollback"
    CLEAR = "clear"
    BRANCH = "branch"


AUTOMATIC = frozenset({Cause.BUDGET, Cause.FIRST, Cause.TURNS, Cause.IDLE})


@dataclass(frozen=True)
class Policy:
    budget: int
    keep: int
    every_turns: int = 0
    first_fold: int = 0
    chapter: int | None = None  # the most that the summariser can read at once, if that is less than the budget

    def within(self, room: int, reserved: int) -> "Policy":
        """Scaled down to the context that the head leaves, of which the reply has `reserved`."""
        budget = min(self.budget, max(LEAST_BUDGET, min(int(room * CONTEXT_SHARE), room - reserved)))
        return replace(self, budget=budget, keep=self.keep * budget // self.budget)


@dataclass(frozen=True)
class FoldStatus:
    """A chat as it stands after a turn."""

    plan: Plan
    habits: Habits
    policy: Policy
    skipped: frozenset[bytes] = frozenset()  # fingerprints of messages that no call would summarise
    retry: bool = False  # whether to try those again, as chapters of their own
    recalled: int = 0  # tokens of the facts that stay among its messages

    @property
    def room(self) -> int:
        """Tokens until the next fold. It starts a turn early, so that the budget is not crossed while it runs."""
        transcript, budget = self.plan.transcript, self.policy.budget
        last_turn = transcript.tokens(transcript.start_of_last(2))
        # No fold can shorten these, and counting them would bring fold after fold.
        opening = transcript.tokens(
            0, min([self.habits.opening, len(transcript), *(p.start for p in self.plan.placements[:1])])
        )
        history = self.plan.tokens + self.recalled - max(0, opening - budget // 4)
        history -= self._instructions_among_recaps() + (0 if self.retry else self.skipped_tokens())
        return budget - min(budget // 4, max(budget // 16, last_turn)) - history

    def due(self) -> Cause | None:
        policy = self.policy
        if self.habits.folds_must_wait:
            return None
        if self.room < 0 and self.foldable(Cause.BUDGET) >= policy.budget // 6:
            return Cause.BUDGET
        if policy.first_fold and not self.plan.placements and self.foldable(Cause.FIRST) >= policy.first_fold:
            return Cause.FIRST
        if policy.every_turns and self._turns_unfolded() >= policy.every_turns and self.foldable(Cause.TURNS):
            return Cause.TURNS
        return None

    def skipped_tokens(self) -> int:
        """Those of the messages that were skipped and are still unfolded."""
        verbatim = (self.plan.transcript.messages[at] for at in self.plan.verbatim()) if self.skipped else ()
        return sum(message.tokens for message in verbatim if message.fingerprint in self.skipped)

    def worth_idle_fold(self) -> bool:
        least = self.policy.budget // 4
        return not self.habits.folds_must_wait and self.plan.tokens >= least and self.foldable(Cause.IDLE) >= least

    def spans(self, cause: Cause, until: int | None = None) -> list[range]:
        """The chapters to write. `until` closes the last one at a change of topic."""
        cut = self._cut(cause) if until is None else until
        runs = list(self._unfolded_runs(cut))
        newest = [run for run in runs[-1:] if not self.plan.placements or run.start >= self.plan.placements[-1].end]
        gaps = [run for run in runs if run not in newest and self._tokens(run) >= SMALLEST_GAP]
        mended, new = sum(map(self._tokens, gaps)), sum(map(self._tokens, newest))
        if cause is Cause.BUDGET and mended > new - self.room:
            # Mending what an edit broke is enough, and the newest messages would miss the cache behind it.
            newest = []
        elif cause in AUTOMATIC and mended and new < SMALLEST_GAP:
            newest = []  # Their recap would be no shorter, and so be paid for and refused.
        most = min(self.policy.budget, self.policy.chapter or self.policy.budget)
        return [span for run in gaps + newest for span in chapters(self.plan.transcript, run, most)]

    def foldable(self, cause: Cause, until: int | None = None) -> int:
        return sum(map(self._tokens, self.spans(cause, until)))

    def _instructions_among_recaps(self) -> int:
        messages, end = self.plan.transcript.messages, self.plan.placements[-1].end if self.plan.placements else 0
        verbatim = (messages[at] for at in self.plan.verbatim(end) if at >= self.habits.opening)
        return total_tokens(message for message in verbatim if message.is_instruction)

    @property
    def _first(self) -> int:
        """The opening is always sent. Where no client holds it, people read the summary, so that covers it too."""
        return self.habits.opening if self.habits.turns else 0

    def _tokens(self, span: range) -> int:
        return total_tokens(self.plan.transcript.spoken(span.start, span.stop))

    def _cut(self, cause: Cause) -> int:
        """Where the tail starts."""
        transcript = self.plan.transcript
        if cause is Cause.SUMMARY:
            return len(transcript)
        # The reply has come since the reach was measured.
        cut = max(0, min(transcript.start_of_last(TAIL), len(transcript) - self.habits.reach - 1))
        if self.habits.turns and cause in AUTOMATIC:
            cut = min(cut, self.habits.settled)
        if cause in (Cause.BUDGET, Cause.IDLE, Cause.IMPORT):
            latest = cut
            while cut and transcript.tokens(cut) < self.policy.keep and not is_huge(transcript.messages[cut - 1]):
                cut -= 1
            if cut and is_huge(transcript.messages[cut - 1]):
                # It goes with all the results of its call.
                return next(filter(transcript.can_cut, range(cut, latest)), latest)
            # The provider's cache has a unit that ends with each earlier prompt, which is just before a reply.
            if cut and transcript.messages[cut - 1].role == "assistant" != transcript.messages[cut].role:
                cut -= 1
        return cut

    def _unfolded_runs(self, cut: int) -> Iterator[range]:
        transcript, placements = self.plan.transcript, self.plan.placements

        def has_failed(position: int) -> bool:
            return transcript.messages[position].fingerprint in self.skipped

        starts = [0, *(placement.end for placement in placements)]
        ends = [*(placement.start for placement in placements), cut]
        for start, end in zip(starts, ends, strict=True):
            for failed, group in groupby(range(max(start, self._first), min(end, cut)), has_failed):
                run = _trimmed(transcript, list(group))
                if (self.retry or not failed) and self._tokens(run):
                    yield run

    def _turns_unfolded(self) -> int:
        """The turns since the last fold, which left the tail's turns unfolded."""
        placements = self.plan.placements
        messages = self.plan.transcript.messages[placements[-1].end if placements else self._first :]
        return sum(message.role == "user" for message in messages) - (TAIL // 2 if placements else 0)


def chapters(transcript: Transcript, run: range, budget: int) -> Iterator[range]:
    """Cuts a run into even chapters. One that has only overrun the budget stays whole, for its call is cached."""
    tokens = transcript.tokens(run.start, run.stop)
    size = tokens if tokens <= budget * 1.2 else tokens / ceil(tokens / (budget * 0.8))
    start = run.start
    for position in run[1:]:
        full = transcript.tokens(start, position) >= size and transcript.tokens(position, run.stop) >= size / 4
        if full and transcript.can_cut(position):
            yield range(start, position)
            start = position
    yield range(start, run.stop)


def _trimmed(transcript: Transcript, positions: Sequence[int]) -> range:
    start, end = positions[0], positions[-1] + 1
    while start < end and not transcript.can_cut(start):
        start += 1
    while end > start and not transcript.can_cut(end):
        end -= 1
    return range(start, end)

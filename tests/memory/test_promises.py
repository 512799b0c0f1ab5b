"""Random clients and random edits, through memory/ alone, against the promises about every prompt."""

import itertools
import random
from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from storysofar.memory.dialog import Dialog, Kind, LastRequest
from storysofar.memory.fold.merge import volumes_due
from storysofar.memory.fold.policy import FoldStatus, Policy
from storysofar.memory.fold.profile import Profile, Wording
from storysofar.memory.fold.revise import with_chapters, with_volume
from storysofar.memory.fold.summary_call import Answer, SummaryPrompts
from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recap import Placement, Recap
from storysofar.memory.recognise.match import Rules, recognise
from storysofar.memory.transcript import Transcript
from tests.roleplayer import ACTIONS, QUIRKS, Quirks, Roleplayer, Scribe

POLICY = Policy(budget=1200, keep=150)
PROFILE = Profile("test", *[Wording("<recap>", "<recap>")] * 5)


class Memory:
    """One chat, folded as soon as a fold is due."""

    def __init__(self):
        self.scribe, self.dialog = Scribe(), Dialog(1, "owner", "test", Kind.NAMED, 1)
        self.sizes, self.folds, self.folded_before = [], 0, []

    def send(self, request, reply):
        match = recognise(self.dialog, list(map(Message.of, request)), Rules(POLICY.budget))
        assert match.is_complete
        planned = plan(match.transcript, self.dialog.recaps)
        self.sizes.append(planned.tokens)
        self.folded_before.append(self.folds)
        story, last = match.transcript.extended([Message.of(reply)]), LastRequest(tuple(match.head))
        self.dialog = replace(self.dialog, transcript=story, asleep=match.asleep, habits=match.habits, last=last)
        self.fold()
        return [message.fields for message in (*match.head, *planned.messages((), match.habits.opening, match.layout))]

    def fold(self):
        habits = self.dialog.habits
        status = FoldStatus(self.dialog.plan(), habits, POLICY)
        if not (cause := status.due()):
            return
        prompts = SummaryPrompts(PROFILE, 800, self.dialog.last.head, (), habits.opening, habits.restless_opening)
        chapters = [Placement(self.write(prompts.chapter(status.plan, span)), (span,)) for span in status.spans(cause)]
        planned = with_chapters(status.plan, chapters)
        for group in volumes_due(planned, POLICY.budget):
            planned = with_volume(planned, self.write(prompts.volume(group)))
        self.dialog, self.folds = replace(self.dialog, recaps=planned.recaps), self.folds + 1

    def write(self, request):
        prompt = request.prompts[0]
        text = self.scribe.recap([message.fields for message in prompt.messages])
        return request.recap(text.split()[0], Answer(text, None), prompt)


def play(quirks, seed, steps, weights, before_proof=0):
    memory = Memory()
    player = Roleplayer(memory.send, memory.scribe, quirks, seed)
    player.before_proof = {f"L{number}" for number in range(before_proof)}
    for action in random.Random(seed).choices(ACTIONS, weights, k=steps):
        player.act(action)
    return memory, player


@settings(derandomize=True, max_examples=60, deadline=None, phases=[Phase.generate])
@given(QUIRKS, st.integers(0, 10**6))
def test_no_gap_nothing_stale_and_nothing_lost_whatever_the_client_and_the_user_do(quirks, seed):
    memory, _ = play(quirks, seed, 50, [60, 10, 8, 6, 6, 2, 4])
    assert memory.folds > 0


@settings(derandomize=True, max_examples=30, deadline=None, phases=[Phase.generate])
@given(QUIRKS, st.integers(0, 10**6))
def test_no_habit_causes_fold_after_fold_or_a_prompt_that_keeps_growing(quirks, seed):
    memory, _ = play(quirks, seed, 60, [1, 0, 0, 0, 0, 0, 0])
    assert memory.folds <= memory.dialog.transcript.tokens() / (POLICY.budget / 6)
    assert max(memory.sizes) < 1.4 * POLICY.budget


@pytest.mark.parametrize("quirks", [Quirks(), Quirks(window=16), Quirks(tools=True), Quirks(window=16, preset=True)])
def test_between_folds_each_prompt_extends_the_one_before(quirks):
    memory, player = play(quirks, 1, 60, [1, 0, 0, 0, 0, 0, 0])
    pairs = zip(itertools.pairwise(player.prompts), itertools.pairwise(memory.folded_before), strict=True)
    between_folds = [prompts for prompts, (before, after) in pairs if before == after]
    # Until a window is proven, the prompt loses its start as the client's own does.
    between_folds = between_folds[: 7 if quirks.window else None] + between_folds[11 if quirks.window else 60 :]
    assert len(between_folds) > 36
    assert all(later[: len(earlier)] == earlier for earlier, later in between_folds)


def test_volumes_of_volumes_stay_shallow_and_still_fall_back_to_their_chapters():
    transcript = Transcript.of([Message.said("user", str(number)) for number in range(60)])
    chapters = [Recap.chapter(str(at), "Then.", message.fingerprint) for at, message in enumerate(transcript.messages)]
    planned = plan(transcript, chapters, tail=0)
    while len(planned.recaps) > 1:
        planned = with_volume(planned, Recap.volume(f"v{len(planned.recaps)}", "So.", planned.recaps[:2]))
    assert sum(bool(recap.parts) for recap in planned.recaps[0].with_parts()) < 10
    edited = transcript.rewritten([Message.said("user", "new"), *transcript.messages[1:]])
    assert list(plan(edited, planned.recaps, tail=0).verbatim()) == [0]

import random

import pytest

from storysofar.memory.fold.policy import Cause, FoldStatus, Policy, chapters
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recognise.habits import Habits
from tests.memory.sizes import recap_of, story

BUDGET = 12_000
POLICY = Policy(BUDGET, keep=0)


def status(transcript, recaps=(), policy=POLICY, opening=0):
    habits = Habits(turns=1, opening=opening, settled=len(transcript))
    return FoldStatus(plan(transcript, recaps, tail=0), habits, policy)


def size_at_first_fold(words, reply, policy=POLICY):
    chats = (story(*[words, reply] * turns) for turns in range(1, 200))
    return next(chat.tokens() for chat in chats if status(chat, policy=policy).due())


def test_a_fold_takes_all_but_the_last_two_exchanges():
    assert status(story(*[100] * 20)).spans(Cause.INCREMENTAL) == [range(16)]


@pytest.mark.parametrize(("words", "reply"), [(100, 1200), (900, 900), (1300, 400), (200, 2300)])
def test_a_fold_starts_on_the_last_turn_that_is_within_the_budget(words, reply):
    assert BUDGET - words - reply < size_at_first_fold(words, reply) <= BUDGET


def test_after_short_turns_a_fold_still_leaves_room_for_a_long_one():
    assert 500 < BUDGET - size_at_first_fold(50, 150) < 1000


def test_one_pasted_document_does_not_bring_a_fold_while_a_third_of_the_budget_is_free():
    assert status(story(*[300] * 10, 4800, 200)).due() is None


def test_a_long_opening_is_charged_only_in_part_since_no_fold_can_shorten_it():
    def room(task):
        return status(story(task, *[100] * 9), opening=1).room

    assert room(2000) > room(2500) > room(4000) == room(40_000) > BUDGET / 2


@pytest.mark.parametrize(("before_the_tail", "cause"), [(1500, None), (3000, Cause.BUDGET)])
def test_over_the_budget_a_fold_waits_until_it_would_free_enough_to_be_worth_the_cache(before_the_tail, cause):
    assert status(story(before_the_tail, 10, *[3000] * 4)).due() is cause


@pytest.mark.parametrize(("messages", "is_worth_it"), [(24, False), (48, True)])
def test_a_quiet_chat_is_folded_only_if_a_fair_part_of_the_budget_would_go(messages, is_worth_it):
    assert status(story(*[100] * messages)).worth_idle_fold() == is_worth_it


def test_a_fold_every_five_turns_comes_every_five_turns():
    recaps, folded_at = [], []
    for turns in range(1, 21):
        now = status(chat := story(*[10] * 2 * turns), recaps, Policy(BUDGET, 0, every_turns=5))
        if cause := now.due():
            recaps += [recap_of(chat, span.start, span.stop) for span in now.spans(cause)]
            folded_at.append(turns)
    assert folded_at == [5, 10, 15, 20]


@pytest.mark.parametrize(("size", "spans"), [(35, []), (80, [range(2, 4)])])
def test_an_exchange_between_two_recaps_gets_its_own_only_if_that_could_be_shorter(size, spans):
    chat = story(500, 500, size, size, *[500] * 6)
    assert status(chat, [recap_of(chat, 0, 2), recap_of(chat, 4, 6)]).spans(Cause.INCREMENTAL) == spans


def test_most_of_a_small_context_is_used_but_room_is_left_for_a_summary_call():
    assert 4500 < size_at_first_fold(50, 150, POLICY.within(room=8000, reserved=0)) < 6500


def test_a_head_that_fills_the_context_leaves_a_few_short_turns_unfolded_and_no_more():
    assert 120 < size_at_first_fold(10, 10, POLICY.within(room=-500, reserved=0)) < 300


def chapter_sizes(*sizes):
    chat = story(*sizes)
    return [chat.tokens(span.start, span.stop) for span in chapters(chat, range(len(chat)), BUDGET)]


def test_a_span_that_has_just_overrun_the_budget_is_one_cached_call():
    assert chapter_sizes(*[500] * 27) == [13_500]


@pytest.mark.parametrize("messages", [70, 100, 400])
def test_a_longer_past_is_cut_into_few_chapters_that_each_fit_the_budget(messages):
    dice = random.Random(messages)
    sizes = chapter_sizes(*(dice.randint(100, 500) for _ in range(messages)))
    assert all(BUDGET / 2 < size <= BUDGET for size in sizes)


def test_a_scrap_at_the_end_joins_the_last_chapter_and_a_larger_rest_does_not():
    assert len(chapter_sizes(6500, 7000, 6500, 7000, 1700)) == 2
    assert len(chapter_sizes(6000, 6500, 6000, 6500, 3700)) == 3

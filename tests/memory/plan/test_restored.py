from storysofar.memory.plan.fitting import past_the_limit
from storysofar.memory.plan.prompt import plan
from tests.memory.sizes import story

BUDGET = 1000


def left_out(restored):
    return past_the_limit(plan(story(*[100] * (restored + 6)), ()), range(restored), BUDGET)


def test_restored_text_may_wait_for_its_fold_well_past_the_budget():
    assert not left_out(18)


def test_past_twice_the_budget_the_oldest_goes_in_steps_that_keep_the_cache():
    assert left_out(22) == left_out(28) == set(range(10))

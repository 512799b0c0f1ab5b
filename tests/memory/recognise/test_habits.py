import pytest

from storysofar.memory.recognise.habits import Habits


def reach_after(*turns):
    """Each turn is given by how far from the end its changed messages stand."""
    habits = Habits()
    for number, depths in enumerate(turns):
        length = 40 + 2 * number
        habits = Habits(number + 1, changes=habits.changes_with([length - depth for depth in depths], length))
    return habits.reach


def test_a_change_at_one_depth_is_a_scripts_by_the_third_turn():
    assert reach_after([6], [6]) == 0
    assert reach_after([6], [6], [6]) == 6


def test_a_scripts_depth_may_waver_by_a_turn_but_edits_here_and_there_are_by_hand():
    assert reach_after([8], [6], [7]) == 8
    assert reach_after([9], [5], [8]) == 0


@pytest.mark.parametrize(("every", "reach"), [(8, 6), (16, 0)])
def test_a_script_that_often_finds_nothing_to_change_is_seen_and_rare_edits_do_not_add_up_to_one(every, reach):
    assert reach_after(*[*[[]] * (every - 1), [6]] * 3) == reach


@pytest.mark.parametrize("depths", [(8, 4, 2), (8, 7)])
def test_the_deepest_script_is_seen_beside_macros_in_the_opening(depths):
    macros = 4 - len(depths)
    assert reach_after(*([*range(length, length - macros, -1), *depths] for length in (40, 42, 44))) == 8

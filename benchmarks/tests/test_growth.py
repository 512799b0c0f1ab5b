import itertools
from functools import partial

import pytest

from benchmarks.growth import FACTORS, FLAT, KINDS, Cost, cost_of, flags, main


def costs_of(function, size):
    return [cost_of(itertools.repeat(partial(function, size * factor))) for factor in FACTORS]


def test_quadratic_time_is_flagged():
    def search_for_each(size):
        items = list(range(size))
        return [items.index(item) for item in items]

    assert flags(costs_of(search_for_each, 1000)) == ["CPU"]


def test_quadratic_memory_is_flagged():
    assert "memory" in flags(costs_of(lambda size: [b"x" * length for length in range(size)], 1000))


def test_linear_growth_is_flagged_only_where_the_size_should_not_matter():
    costs = [Cost(ms=20 * factor, mb=2 * factor) for factor in FACTORS]
    assert flags(costs) == []
    assert flags(costs, FLAT) == ["CPU", "memory"]


def test_a_cost_too_small_to_measure_is_not_flagged():
    assert flags([Cost(0.1, 0.001), Cost(0.4, 0.004), Cost(1.6, 0.016)]) == []


def test_it_prints_a_row_for_a_job_of_the_product(capsys):
    with pytest.raises(SystemExit):
        main(["first_sync", "--scale", "0.1"])
    assert f"| first_sync | {KINDS['first_sync'].size // 10} to " in capsys.readouterr().out

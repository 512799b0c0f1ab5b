import pytest

from storysofar.memory.provider_cache import Cached, DirectCache


def after(heads):
    cache = DirectCache()
    for length, head in enumerate(heads, 1):
        cache = cache.after_request(Cached(head, 0, length))
    return cache


def test_a_client_whose_lore_comes_and_goes_is_credited_with_the_cache_of_a_head_that_returns():
    assert after(["plain", "well", "inn", "well, inn", "ship", "ship, inn"]).served(Cached("plain", 0, 7)) == range(1)


def test_a_clock_in_the_head_does_not_make_what_each_turn_stores_grow():
    assert len(after(map(str, range(100))).prompts) < 12


def test_a_providers_tokeniser_is_judged_by_a_usual_turn_but_not_by_a_short_one_that_is_mostly_template():
    first = DirectCache().after_count(5000, 0)
    assert first.after_count(5090, 60).rate is None
    assert first.after_count(5180, 150).rate == pytest.approx(1.2)

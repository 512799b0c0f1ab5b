import pytest

from storysofar.errors import TooLarge
from storysofar.memory.message import check_count


def test_years_of_daily_play_fit_in_a_request_and_a_flood_is_refused():
    check_count(5 * 365 * 40)
    with pytest.raises(TooLarge):
        check_count(150_000)

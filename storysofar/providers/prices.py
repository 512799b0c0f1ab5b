"""What a call costs at the hour when it is made."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from storysofar.config.settings import Rates
from storysofar.providers.table import DEEPSEEK_PEAK_RATES

_OFF_PEAK_SHARE = 0.5
# 09-12 and 14-18 in Beijing. In these hours the date is the same there as in UTC.
_PEAK_HOURS_UTC = frozenset({1, 2, 3, 6, 7, 8, 9})
# What a cache that needs marks charges for writing, as multiples of the input price, where no price says.
WRITE, LONG_WRITE = 1.25, 2


class Tokens(NamedTuple):
    hit: int
    miss: int
    output: int
    written: int = 0  # of the misses, those that were written to the cache
    written_long: int = 0  # of those, for an hour
    searches: int = 0  # of the web, which have a fee of their own


@dataclass(frozen=True)
class Cost:
    """What a call costs. None means that no price is known in that currency."""

    usd: float | None
    cny: float | None
    guessed: bool = False  # from another seller's list

    def amount(self, currency: str) -> float | None:
        return self.usd if currency == "USD" else self.cny


def at_rates(rates: Rates, tokens: Tokens) -> float:
    surcharged = (WRITE - 1) * tokens.written + (LONG_WRITE - WRITE) * tokens.written_long
    return (tokens.hit * rates.hit + (tokens.miss + surcharged) * rates.miss + tokens.output * rates.output) / 1e6


def deepseek_price(model: str, at: float, tokens: Tokens) -> Cost:
    share, unwritten = 1 if is_peak(at) else _OFF_PEAK_SHARE, Tokens(*tokens[:3])
    usd, cny = (share * at_rates(rates, unwritten) for rates in DEEPSEEK_PEAK_RATES[model])
    return Cost(usd, cny)


def listed_price(seller: str | None, model: str, at: float, tokens: Tokens) -> float | None:
    """In USD, from the list that comes with genai-prices. A `seller` of None is the model's maker."""
    # Slow to import, and a user of DeepSeek never needs it.
    from genai_prices import Usage, calc_price

    prompt, when = tokens.hit + tokens.miss, datetime.fromtimestamp(at, UTC)
    written = min(tokens.written, tokens.miss)
    long = min(tokens.written_long, written)
    counts = {"cache_read_tokens": tokens.hit, "cache_write_tokens": written, "cache_write_1h_tokens": long}
    usage = Usage(input_tokens=prompt, output_tokens=tokens.output, web_searches=tokens.searches, **counts)
    try:
        found = calc_price(usage, model, provider_id=seller, genai_request_timestamp=when)
    except (LookupError, ValueError):
        return None
    if not long or getattr(found.model_price, "cache_write_1h_mtok", None):
        return float(found.total_price)
    uncached = calc_price(Usage(input_tokens=prompt), model, provider_id=seller, genai_request_timestamp=when)
    return float(found.total_price) + (LONG_WRITE - WRITE) * float(uncached.input_price) * long / prompt


def is_peak(at: float) -> bool:
    day, hour = divmod(int(at // 3600), 24)
    return hour in _PEAK_HOURS_UTC and _is_working_day(day)


@lru_cache(maxsize=1024)
def _is_working_day(days_since_epoch: int) -> bool:
    """A weekend that China works to make up for a holiday is still off-peak."""
    day = date(1970, 1, 1) + timedelta(days_since_epoch)
    if day.weekday() >= 5:
        return False
    # Slow to import, and most commands never price a call.
    from holidays import country_holidays

    return day not in country_holidays("CN", years=day.year)

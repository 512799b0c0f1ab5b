"""Prometheus metrics. All are read from the store, so every process on every machine gives the same answer."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from storysofar.store.database import Database
from storysofar.store.jobs import count_pending
from storysofar.store.ledger import Timing, read_timings
from storysofar.store.notices import PULSE, read_notice
from storysofar.store.provider_states import lasting_pause
from storysofar.store.spending import sum_days


def exposition(database: Database, currency: str) -> bytes:
    return generate_latest(_FromStore(database, currency))


class _FromStore(Collector):
    def __init__(self, database: Database, currency: str) -> None:
        self._database, self._currency = database, currency

    def collect(self) -> Iterator[Metric]:
        with self._database.snapshot() as connection:
            totals = sum_days(connection)
            timings, pending = read_timings(connection), count_pending(connection)
            paused, alive = lasting_pause(connection), read_notice(connection, PULSE)

        yield from _ledger(totals, self._currency)
        yield _histogram(Timing.ADDED, "Time from a chat request to its provider call.", timings)
        yield _histogram(Timing.FOLD, "Time that a fold job took, if it succeeded.", timings)
        failures = sum(count for count, _ in timings[Timing.FAILED_FOLD].values())
        yield CounterMetricFamily("storysofar_fold_failures", "Attempts at a fold that failed.", failures)
        yield GaugeMetricFamily("storysofar_jobs_pending", "Fold jobs that are due or running.", pending)
        yield GaugeMetricFamily("storysofar_folds_paused", "1 while the provider refuses the key.", bool(paused))
        yield GaugeMetricFamily("storysofar_worker_up", "1 if a worker has swept lately.", bool(alive))


def _ledger(totals: Mapping[str, float], currency: str) -> Iterator[Metric]:
    money = currency.lower()
    for name, about, value in (
        ("provider_calls", "Provider calls, summary calls included.", totals["calls"] - totals["cached_calls"]),
        ("reply_cache_hits", "Requests answered from the reply cache.", totals["cached_calls"]),
        ("unpriced_calls", "Calls of a model with no known price.", totals["calls"] - totals[f"{money}_calls"]),
        ("estimated_calls", "Calls whose usage or price we had to estimate.", totals["estimated_calls"]),
        ("direct_tokens", "Input that the clients' own requests would have sent.", totals["direct_tokens"]),
    ):
        yield CounterMetricFamily(f"storysofar_{name}", about, value)
    tokens = {kind: totals[kind] for kind in ("hit", "miss", "output")}
    yield _labelled("tokens", "Tokens billed by the provider.", "kind", tokens)
    yield _labelled("cost", "What the calls cost.", "currency", {currency: totals[money]})
    direct = {currency: totals[f"direct_{money}"]}
    yield _labelled("direct_cost", "What the clients' own requests would have cost.", "currency", direct)


def _labelled(name: str, about: str, label: str, values: Mapping[str, float]) -> Metric:
    counter = CounterMetricFamily(f"storysofar_{name}", about, labels=[label])
    for key, value in values.items():
        counter.add_metric([key], value)
    return counter


def _histogram(timing: Timing, about: str, timings: Mapping[Timing, Mapping[str, tuple[int, float]]]) -> Metric:
    buckets = timings[timing]
    counts = accumulate(count for count, _ in buckets.values())
    seconds = sum(seconds for _, seconds in buckets.values())
    return HistogramMetricFamily(
        f"storysofar_{timing}_seconds", about, list(zip(buckets, counts, strict=True)), seconds
    )

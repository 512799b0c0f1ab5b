import time

import pytest

from storysofar.reports.report import report
from tests.product import prose, said


@pytest.mark.parametrize(("lore", "break_seconds"), [("Lore 0.", 0), ("New lore.", 86_400)])
def test_an_expiry_behind_a_changed_head_is_an_expiry_for_the_client_too(
    product, provider, monkeypatch, lore, break_seconds
):
    monkeypatch.setattr("storysofar.providers.prices.is_peak", lambda at: True)
    built, history = product(budget_tokens=1200, recall_tokens=0, idle_seconds=0), []

    def direct_miss_share(lore):
        """Of this turn's direct input, going by what the ledger adds for it."""
        before = report(built.service.database, "USD", None, "key")
        history.append(said("user", prose(len(history))))
        history.append(built.proxy([said("system", lore), *history]).json["choices"][0]["message"])
        (after,) = report(built.service.database, "USD", None, "key")
        tokens, cost = after.direct_tokens, after.direct_cost
        tokens, cost = (tokens - before[0].direct_tokens, cost - before[0].direct_cost) if before else (tokens, cost)
        built.settle()
        return cost * 1e6 / 0.3 / tokens

    while not provider.summary_calls:
        direct_miss_share("Lore 0.")
    direct_miss_share("Lore 0.")
    direct_miss_share("Lore 1.")
    provider.go_cold()
    now = time.time()
    monkeypatch.setattr("time.time", lambda: now + break_seconds)
    assert direct_miss_share(lore) > 0.95
    if break_seconds:
        assert direct_miss_share("Lore 0.") > 0.95

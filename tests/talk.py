"""A plain proxied chat, and a provider's bill to hold the ledger against."""

import pytest

from storysofar.access.keys import add_key
from storysofar.demo.completions import PrefixCache
from storysofar.reports.report import report, total
from tests.product import prose, said

MODEL = "deepseek-flash"
# Own prices hold at every hour, so no test depends on the clock.
PRICES = {"prices": {MODEL: {"hit": 20, "miss": 1000, "output": 4000}}, "recall_tokens": 0}
SMALL = PRICES | {"budget_tokens": 1500}
CARD = prose("card", 300)


def cost_of(usage):
    hit, miss = usage["prompt_cache_hit_tokens"], usage["prompt_cache_miss_tokens"]
    return (20 * hit + 1000 * miss + 4000 * usage["completion_tokens"]) / 1e6


def spent(product, tenant=None):
    return total(report(product.service.database, product.settings.currency, tenant, "day"))


def key_for(product, name):
    return {"Authorization": f"Bearer {add_key(product.service.database, name)}"}


def watch_bill(provider, rewrite=lambda usage: usage):
    """Returns the list that gets each call's true cost. `rewrite` makes the usage that the provider reports."""
    costs, complete = [], provider.complete

    def billed(body):
        message, reason, usage = complete(body)
        costs.append(cost_of(usage))
        return message, reason, rewrite(usage)

    provider.complete = billed
    return costs


def about(figure, within=1e-9):
    return pytest.approx(figure, rel=within)


class Talk:
    """Keeps a history as a client does, and bills its own requests as the provider would have."""

    def __init__(self, product, name="a", headers=None):
        self.product, self.name, self.headers = product, name, headers
        self.head, self.history, self.fields = [said("system", CARD)], [], {}
        self.arrange = lambda history: history
        self.direct_cache, self.direct_cost, self.id = PrefixCache(), 0.0, None
        self.asked = 0

    def turn(self, count=1):
        for _ in range(count):
            self.history.append(said("user", prose(f"{self.name}-u{self.asked}", 20)))
            self.ask()
        return self

    def swipe(self):
        self.history.pop()
        self.ask()

    def ask(self):
        self.asked += 1
        reply = said("assistant", prose(f"{self.name}-r{self.asked}", 80))
        self.product.provider.reply = lambda body: reply["content"]
        messages = [*self.head, *self.arrange(self.history)]
        self.id = self.product.proxy(messages, self.headers, **self.fields).headers["X-Storysofar-Dialog"]
        self.direct_cost += cost_of(self.direct_cache.bill({"messages": messages, **self.fields}, reply))
        self.history.append(reply)
        assert not self.product.settle()

    def go_cold(self):
        self.product.provider.go_cold()
        self.direct_cache.clear()

    def doctor(self):
        return self.product.dialog("GET", self.id, "/doctor")

    def causes(self):
        return [request["cause"] for request in self.doctor()["requests"]]

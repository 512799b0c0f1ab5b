"""The user's own prices: which models need one, saving one, and pricing the calls that were made without it."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Literal

from storysofar.chats.chats import Chats
from storysofar.config.settings import Rates
from storysofar.providers.prices import Tokens
from storysofar.providers.provider import Provider
from storysofar.store.ledger import start_of_last
from storysofar.store.pricing import Call, Money, models_called, price_calls, unpriced_models

RECENT_DAYS = 90
MOST_MODELS = 50
# In one transaction, so that no chat waits long for the store.
CALLS_AT_ONCE = 500


@dataclass(frozen=True)
class ModelPrice:
    provider: Provider
    model: str
    calls: int
    source: Literal["unknown", "guessed", "own", "provider"]
    rates: Rates | None  # the user's own


def model_prices(chats: Chats) -> list[ModelPrice]:
    """The models that were called lately or have a price of the user's, those that lack a price first."""
    providers = chats.providers.by_name
    called = {(row.provider, row.model): row for row in chats.database.query(models_called, start_of_last(RECENT_DAYS))}
    busiest = sorted(called, key=lambda names: (not called[names].unpriced, -called[names].calls))[:MOST_MODELS]
    saved = [(name, model) for name, _, model in (key.partition("/") for key in chats.settings.prices)]
    return [
        _model_price(providers[name], model, called.get((name, model)))
        for name, model in dict.fromkeys([*busiest, *saved])
        if name in providers and model
    ]


def save_price(chats: Chats, provider: Provider, model: str, rates: Rates | None) -> None:
    """None takes the user's price away. Calls that already have a price keep it."""
    key = f"{provider.name}/{model}"
    others = {name: one for name, one in chats.settings.prices.items() if name != key}
    chats.settings.save(prices=others | ({key: rates} if rates else {}))
    price_earlier_calls(chats)


def price_earlier_calls(chats: Chats) -> None:
    """Gives the user's prices to the calls that were entered with none."""
    for name, model in chats.database.query(unpriced_models) if chats.settings.prices else ():
        if (provider := chats.providers.by_name.get(name)) and provider.own_rates(model):
            while chats.database.change(price_calls, name, model, partial(_money, provider), CALLS_AT_ONCE):
                pass


def _model_price(provider: Provider, model: str, used: Call | None) -> ModelPrice:
    calls, cost = used.calls if used else 0, provider.price(model, time.time(), Tokens(0, 0, 0))
    if rates := provider.own_rates(model):
        return ModelPrice(provider, model, calls, "own", rates)
    # A model in no list is still priced where the provider reports each call's cost.
    if cost.usd is None and not (used and not used.unpriced):
        return ModelPrice(provider, model, calls, "unknown", None)
    return ModelPrice(provider, model, calls, "guessed" if cost.guessed else "provider", None)


def _money(provider: Provider, call: Call) -> Money:
    """The ledger does not hold how much of the client's own request would have missed, so we take the least."""
    is_unchanged = call.direct_tokens == call.hit + call.miss
    miss = call.miss if is_unchanged else min(call.direct_tokens, call.miss - call.lost_tokens)
    output = call.output if call.direct_tokens else 0
    ours = provider.price(call.model, call.at, Tokens(call.hit, call.miss, call.output))
    direct = provider.price(call.model, call.at, Tokens(call.direct_tokens - miss, miss, output))
    return {"usd": ours.usd or 0, "cny": ours.cny or 0, "direct_usd": direct.usd or 0, "direct_cny": direct.cny or 0}

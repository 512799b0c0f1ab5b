"""Prices a call as a ledger entry, and holds each day's spending to its caps and alerts."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import requests

from storysofar.chats.chats import Chats
from storysofar.config.settings import Rates
from storysofar.errors import OverBudget
from storysofar.memory.message import Message, total_tokens
from storysofar.memory.tokens import count_tokens
from storysofar.providers.prices import Tokens, at_rates
from storysofar.providers.provider import Provider
from storysofar.store.ledger import DAY, Entry, day_of, spent_today, today
from storysofar.store.notices import post_notice, post_once
from storysofar.store.pricing import unpriced_today
from storysofar.wire.native import calls_in
from storysofar.wire.protocol import TEXT_FIELDS, Completion, Usage

WEBHOOK_SECONDS = 5
RETRY_SECONDS = 300
# In USD, and dearer than most models. It keeps a cap for a model with no price, and is never counted as spent.
CAUTIOUS_RATES = Rates(hit=0.3, miss=3, output=15)

log = logging.getLogger(__name__)


def call_entry(
    provider: Provider, tenant: str, kind: str, model: str, at: float, prompt: Sequence[Message], answer: Completion
) -> Entry:
    """One call, priced. With no usage, the counts are ours and all input counts as a miss."""
    usage = answer.usage or Usage(total_tokens(prompt), 0, None, estimated=True)
    # A reply that has words cannot have had no output.
    output, hit = usage.output or output_tokens(answer), usage.hit or 0
    tokens = Tokens(hit, usage.prompt - hit, output, usage.written, usage.written_long, usage.searches)
    cost = provider.price(model, at, tokens) if usage.cost is None else provider.in_dollars(usage.cost)
    estimated = usage.estimated or output != usage.output or cost.guessed
    return Entry(tenant, None, at, kind, model, *tokens[:3], estimated, cost.usd, cost.cny, provider=provider.name)


def output_tokens(answer: Completion) -> int:
    """Our own count of a reply, with its reasoning and its tool calls."""
    message = answer.message
    texts = [answer.text, *(text for name in TEXT_FIELDS if isinstance(text := message.get(name), str))]
    return sum(map(count_tokens, [*texts, *(name + str(arguments) for _, name, arguments in calls_in(message))]))


class SpentCap(NamedTuple):
    of_server: bool  # or else of one key
    amount: float


def check_caps(chats: Chats, tenant: str, provider: Provider, model: str) -> None:
    """Refuses a call once a cap is spent. Calls under way are not counted, so their cost can pass it."""
    if not (cap := spent_cap(chats, tenant, partial(_at_risk, chats, provider, model))):
        return
    whose = "The server's" if cap.of_server else "This key's"
    the_cap = f"{whose} daily cap of {cap.amount:g} {chats.settings.currency}"
    if spent_cap(chats, tenant):
        raise OverBudget(f"{the_cap} is spent. It starts anew at 00:00 UTC.", "daily_cap")
    advice = "Give its price, or say that it is free, on the dashboard's Prices page or in STORYSOFAR_PRICES."
    raise OverBudget(f"{the_cap} may be spent, since this model has no known price. {advice}", "daily_cap")


def spent_cap(chats: Chats, tenant: str, also: Callable[[], Mapping[str, float]] = dict) -> SpentCap | None:
    """The cap that stops this tenant's calls today, if any. `also` gives more amounts to count, by tenant."""
    key_cap, server_cap = chats.settings.key_daily_cap, chats.settings.daily_cap
    if not key_cap and not server_cap:
        return None
    amounts = [*_spent(chats).items(), *also().items()]
    if key_cap and sum(amount for whose, amount in amounts if whose == tenant) >= key_cap:
        return SpentCap(False, key_cap)
    return SpentCap(True, server_cap) if server_cap and sum(amount for _, amount in amounts) >= server_cap else None


def _at_risk(chats: Chats, provider: Provider, model: str) -> dict[str, float]:
    """By tenant, what today's unpriced calls to the provider may have cost. It holds back only another such call."""
    # A key suggests an account that is billed, as at a relay on the user's own network.
    is_free = provider.may_run_at_home(model) and not provider.has_credentials
    if is_free or provider.price(model, time.time(), Tokens(0, 0, 0)).usd is not None:
        return {}
    costs = {
        tenant: provider.in_dollars(at_rates(CAUTIOUS_RATES, Tokens(*tokens)))
        for tenant, tokens in (chats.database.try_read(unpriced_today, provider.name) or {}).items()
    }
    return {tenant: cost.amount(chats.settings.currency) or 0 for tenant, cost in costs.items()}


def _spent(chats: Chats) -> dict[str, float]:
    """Today, by tenant: what the ledger held when it last answered, and the calls that wait to be entered."""
    currency, day, waiting = chats.settings.currency, today(), chats.backlog.entries()
    if (entered := chats.database.try_read(spent_today, currency)) is not None:
        chats.spent = day, entered
    known_on, known = chats.spent
    spent = dict(known) if known_on == day else {}
    for entry in waiting:
        if day_of(entry.at) == day:
            spent[entry.tenant] = spent.get(entry.tenant, 0) + (entry.amount(currency) or 0)
    return spent


def raise_alerts(chats: Chats) -> None:
    """Reports each threshold that the spending has passed, once a day and from one worker."""
    settings = chats.settings
    if not settings.daily_alert and not settings.key_daily_alert:
        return
    spent = chats.database.query(spent_today, settings.currency)
    keys = [(tenant, amount, settings.key_daily_alert) for tenant, amount in spent.items()]
    for tenant, amount, threshold in [(None, sum(spent.values()), settings.daily_alert), *keys]:
        if threshold and amount >= threshold:
            _alert(chats, tenant, amount, threshold)


def _alert(chats: Chats, tenant: str | None, amount: float, threshold: float) -> None:
    settings, name = chats.settings, f"{today()} {tenant or ''}"
    whose = f"The key {tenant} has" if tenant else "All keys together have"
    text = f"{whose} spent {amount:.4g} {settings.currency} today, past the alert at {threshold:g}."
    with chats.database.write(flush=False) as connection:
        if post_once(connection, f"alert {name}", 2 * DAY):
            log.warning("%s", text)
        if not settings.alert_webhook or not post_once(connection, f"webhook {name}", RETRY_SECONDS):
            return
    alert = {"text": text, "day": today(), "key": tenant, "spent": amount, "threshold": threshold}
    if _delivered(settings.alert_webhook, alert | {"currency": settings.currency}):
        chats.database.change_unflushed(post_notice, f"webhook {name}", "", 2 * DAY)


def _delivered(webhook: str, alert: Mapping[str, object]) -> bool:
    """A webhook's URL is its secret, and the text of an error from `requests` would show it."""
    try:
        response = requests.post(webhook, json=alert, timeout=WEBHOOK_SECONDS)
        trouble = None if response.ok else f"HTTP {response.status_code}"
    except requests.RequestException as error:
        trouble = type(error).__name__
    if trouble:
        log.warning("The alert webhook failed (%s). It will be tried again in %d s.", trouble, RETRY_SECONDS)
    return not trouble

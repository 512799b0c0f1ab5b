"""Daily budgets: the hard caps, and the alerts."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import requests

from storysofar.chats.chats import Chats
from storysofar.errors import OverBudget
from storysofar.store.ledger import DAY, day_of, spent_today, today
from storysofar.store.notices import post_notice, post_once

WEBHOOK_SECONDS = 5
RETRY_SECONDS = 300
log = logging.getLogger(__name__)


class SpentCap(NamedTuple):
    of_server: bool  # or else of one key
    amount: float


def check_caps(chats: Chats, tenant: str) -> None:
    """Refuses a call once a cap is spent. Calls under way are not counted, so their cost can pass it."""
    if cap := spent_cap(chats, tenant):
        whose, currency = "The server's" if cap.of_server else "This key's", chats.settings.currency
        message = f"{whose} daily cap of {cap.amount:g} {currency} is spent. It starts anew at 00:00 UTC."
        raise OverBudget(message, "daily_cap")


def spent_cap(chats: Chats, tenant: str) -> SpentCap | None:
    """The cap that stops this tenant's calls today, if any."""
    key_cap, server_cap = chats.settings.key_daily_cap, chats.settings.daily_cap
    if not key_cap and not server_cap:
        return None
    by_tenant = _spent(chats)
    if key_cap and by_tenant.get(tenant, 0) >= key_cap:
        return SpentCap(False, key_cap)
    return SpentCap(True, server_cap) if server_cap and sum(by_tenant.values()) >= server_cap else None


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

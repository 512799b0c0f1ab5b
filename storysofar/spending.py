"""Daily budgets: the hard caps, and the alerts."""

import logging

import requests

from storysofar.errors import OverBudget
from storysofar.service import Service
from storysofar.store.ledger import spent_today, today
from storysofar.store.notices import post_once, withdraw_notice

WEBHOOK_SECONDS = 5
TWO_DAYS = 48 * 3600

log = logging.getLogger(__name__)


def check_caps(service: Service, tenant: str) -> None:
    """Calls already under way are not counted, so a cap can be passed by their cost."""
    settings = service.settings
    if not settings.daily_cap and not settings.key_daily_cap:
        return
    service.pending.wait()
    with service.database.tolerating_failure(), service.database.read() as connection:
        service.spent = spent_today(connection, settings.currency)
    for cap, spent, whose in (
        (settings.key_daily_cap, service.spent.get(tenant, 0), "This key's"),
        (settings.daily_cap, sum(service.spent.values()), "The server's"),
    ):
        if cap and spent >= cap:
            message = f"{whose} daily cap of {cap:g} {settings.currency} is spent. It starts anew at 00:00 UTC."
            raise OverBudget(message, "daily_cap")


def raise_alerts(service: Service) -> None:
    """Each threshold is reported once a day, by one worker."""
    settings = service.settings
    if not settings.daily_alert and not settings.key_daily_alert:
        return
    with service.database.read() as connection:
        spent = spent_today(connection, settings.currency)
    keys = [(tenant, amount, settings.key_daily_alert) for tenant, amount in spent.items()]
    for tenant, amount, threshold in [(None, sum(spent.values()), settings.daily_alert), *keys]:
        if threshold and amount >= threshold:
            _alert(service, tenant, amount, threshold)


def _alert(service: Service, tenant: str | None, amount: float, threshold: float) -> None:
    settings, name = service.settings, f"alert {today()} {tenant or ''}"
    with service.database.read() as connection:
        if not post_once(connection, name, TWO_DAYS):
            return
    whose = f"The key {tenant} has" if tenant else "All keys together have"
    text = f"{whose} spent {amount:.4g} {settings.currency} today, past the alert at {threshold:g}."
    log.warning("%s", text)
    if not settings.alert_webhook:
        return
    alert = {"text": text, "day": today(), "key": tenant, "spent": amount, "threshold": threshold}
    try:
        body = alert | {"currency": settings.currency}
        requests.post(settings.alert_webhook, json=body, timeout=WEBHOOK_SECONDS).raise_for_status()
    except requests.RequestException as error:
        log.warning("The alert webhook failed (%s). It will be tried again.", error)
        with service.database.read() as connection:
            withdraw_notice(connection, name)

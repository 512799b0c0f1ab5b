"""What keeps chats or recaps from working, for the top of a page."""

from dataclasses import dataclass

from storysofar.chats.chats import Chats
from storysofar.errors import Fault
from storysofar.memory.dialog import Dialog
from storysofar.money.spending import SpentCap, spent_cap
from storysofar.providers.provider import Provider, Providers
from storysofar.store.database import Database
from storysofar.store.jobs import count_pending
from storysofar.store.notices import PULSE, read_notice
from storysofar.store.provider_states import read_faults, read_pauses

# A worker that starts with the web process needs this long to be heard from.
STARTING_SECONDS = 20


@dataclass(frozen=True)
class Alarm:
    kind: str  # a provider's `Fault`, or no_key, no_worker, unwritable, capped or retired
    provider: Provider | None = None
    model: str = ""
    successor: str = ""
    cap: SpentCap | None = None


def alarms(chats: Chats, tenant: str, uptime: float, dialog: Dialog | None = None) -> list[Alarm]:
    settings, providers = chats.settings, chats.providers
    found = provider_alarms(chats.database, providers)
    with chats.database.read() as connection:
        if not read_notice(connection, PULSE) and (uptime > STARTING_SECONDS or count_pending(connection)):
            found.append(Alarm("no_worker"))
    if chats.why_unwritable():
        found.append(Alarm("unwritable"))
    found += capped(chats, tenant)
    requested = (dialog.last.fields or {}).get("model") if dialog and not dialog.provider else None
    models = dict.fromkeys(map(str, (settings.model, settings.summary_model, requested)))
    return found + [
        Alarm("retired", None, model, new) for model in models if (new := providers.default.successor(model))
    ]


def capped(chats: Chats, tenant: str) -> list[Alarm]:
    return [Alarm("capped", cap=cap)] if (cap := spent_cap(chats, tenant)) else []


def provider_alarms(database: Database, providers: Providers) -> list[Alarm]:
    """At most one for each provider. One with no key is no trouble while it is unused and another has a key."""
    with database.read() as connection:
        faults, pauses = read_faults(connection), read_pauses(connection)
    # A pause for the key or the balance outlasts the reply that shows them to be good again.
    faults = {name: pause.fault for name, pause in pauses.items() if pause.fault is Fault.FAILING} | faults
    none_has_a_key = all(provider.lacks_key for provider in providers.by_name.values())
    return [
        Alarm("no_key" if provider.lacks_key else faults[name].value, provider)
        for name, provider in providers.by_name.items()
        if name in faults or none_has_a_key or (provider.lacks_key and name in pauses)
    ]

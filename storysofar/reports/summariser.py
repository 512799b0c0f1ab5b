"""What a chat would have saved if another of the user's providers had written its recaps."""

from dataclasses import dataclass

from storysofar.memory.dialog import Dialog
from storysofar.providers.fields import restricts_hosts
from storysofar.providers.prices import Tokens
from storysofar.providers.registry import Providers
from storysofar.store.database import Database
from storysofar.store.spending import last_summary_calls

CALLS = 100


@dataclass(frozen=True)
class CheaperSummariser:
    provider: str
    model: str
    calls: int  # the chat's newest summary calls, which the figures are for
    cost: float
    saving: float  # at the least, since it counts each whole prompt as uncached, and a stand-alone one is shorter


def cheaper_summariser(
    database: Database, providers: Providers, dialog: Dialog, currency: str
) -> CheaperSummariser | None:
    """None if none is cheaper, if the settings have chosen one, or if the chat's text may not go elsewhere."""
    if providers.has_summariser or restricts_hosts(dialog.last.fields or {}):
        return None
    calls = database.query(last_summary_calls, currency.lower(), dialog.pk, CALLS)
    paid, offers = sum(call.cost for call in calls), []
    for provider in providers.by_name.values():
        if provider.lacks_key or not (model := providers.usual_model(provider)):
            continue
        costs = [provider.price(model, call.at, Tokens(0, call.input, call.output)).amount(currency) for call in calls]
        is_other = any((call.provider, call.model) != (provider.name, model) for call in calls)
        if is_other and None not in costs and (saving := paid - sum(filter(None, costs))) > 0:
            offers.append(CheaperSummariser(provider.name, model, len(calls), paid, saving))
    return max(offers, key=lambda offer: offer.saving, default=None)

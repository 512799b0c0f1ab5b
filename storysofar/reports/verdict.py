"""Advice on a chat's cost: the costliest cause of its cache misses, and a cheaper writer for its recaps."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

from storysofar.chats.chats import Chats
from storysofar.chats.policy import keeps_steady
from storysofar.memory.dialog import Dialog
from storysofar.memory.message import total_tokens
from storysofar.memory.plan.steady import steadied
from storysofar.memory.provider_cache import Miss
from storysofar.providers.fields import restricts_hosts
from storysofar.providers.prices import Tokens
from storysofar.providers.provider import Providers
from storysofar.store.database import Database
from storysofar.store.spending import Request, last_summary_calls, read_requests

MOST_REQUESTS = 1000
RECENT_REQUESTS = 10
# These are reported as past events. Any other cause is a habit of the client's, and is reported only while it lasts.
ONE_OFF_CAUSES = {Miss.EDIT, Miss.FOLD, Miss.EXPIRED}

REMEDIES = {
    Miss.HEAD: "A line of the system prompt, card, lore or greeting keeps changing, so all that follows is paid for "
    "again. Remove the macro or make the lore entry constant; outside the greeting, steady prefix can move the line.",
    Miss.FIELDS: "The model, the tools or the thinking mode changed between requests. Keep them the same in a chat.",
    Miss.WINDOW: "The oldest messages were dropped, so the prompt started anew. Raise the client's context limit, "
    "or lower STORYSOFAR_BUDGET_TOKENS if the model's own context is full.",
    Miss.NOTE: "A note, lore entry or regex script moves through the newest messages. Lower its depth to 0 or 1.",
    Miss.RULES: "Long rules stand after the history, so they are paid for in full on every turn. "
    "Steady prefix moves their unchanging part up to the head, where it is cached.",
    Miss.EDIT: "An earlier message was edited or deleted. That is paid for once, and needs no remedy.",
    Miss.FOLD: "A fold put a recap in place of old messages. That is paid for once, and makes later turns cheaper.",
    Miss.RECALL: "Recalled messages last one turn, so that turn is sent again. "
    "Lower STORYSOFAR_RECALL_TOKENS to pay less and remember less.",
    Miss.STEADY: "The changing lines sit next to the newest turn, which is the cheapest place for them.",
    Miss.EXPIRED: "The provider's cache went cold during a break. "
    "Idle folding (STORYSOFAR_IDLE_SECONDS) keeps the prompt short for the return.",
}


# To find a cheaper writer, we price this many of the chat's last summary calls at other providers.
SUMMARY_CALLS_COMPARED = 100


@dataclass(frozen=True)
class Verdict:
    cause: Miss
    requests: int  # how many parted for this cause
    lost_tokens: int
    cost: float | None  # what those tokens cost as misses, over what they would have as hits
    line: str | None  # the line of the head that changes most often, as it last stood
    remedy: str
    steady_saving: float | None  # None if steady prefix is on, would not pay, or no price is known


def verdict(chats: Chats, dialog: Dialog, currency: str) -> Verdict | None:
    """None if no miss is costing the chat anything."""
    requests = chats.database.query(read_requests, currency, dialog.pk, MOST_REQUESTS)
    places: defaultdict[Miss, list[int]] = defaultdict(list)
    for at, request in enumerate(requests):
        if request.cause:
            places[Miss(request.cause)].append(at)
    current = {
        cause: [requests[at] for at in found]
        for cause, found in places.items()
        if (cause in ONE_OFF_CAUSES or _goes_on(found, len(requests))) and any(requests[at].lost_tokens for at in found)
    }
    if not current:
        return None
    cause = max(current, key=lambda cause: (_cost(current[cause]) or 0, _tokens(current[cause])))
    missed, saving = current[cause], 0.0
    may_switch = not dialog.in_control_group and not keeps_steady(chats.settings, dialog)
    if {Miss.HEAD, Miss.RULES} & current.keys() and may_switch:
        # Rules are moved once they have been seen to stay, so their first misses are paid for in any case.
        saving = _cost(current.get(Miss.RULES, [])[2:]) or 0
        if Miss.HEAD in current:
            saving += _steady_saving(dialog, current[Miss.HEAD], len(requests) - places[Miss.HEAD][0] - 1) or 0
    line = _frequent_line([request.line for request in missed if request.line])
    return Verdict(cause, len(missed), _tokens(missed), _cost(missed), line, REMEDIES[cause], saving or None)


def reports_hits(chats: Chats, dialog: Dialog) -> bool | None:
    """Has the provider lately said that it cached any of this chat? None while it is too early to tell."""
    requests = chats.database.query(read_requests, chats.settings.currency, dialog.pk, RECENT_REQUESTS)
    exact = [request for request in requests if not request.estimated]
    return any(request.hit for request in exact or requests) if len(requests) > 1 else None


def _goes_on(places: list[int], requests: int) -> bool:
    """A habit has ended once it has stayed away for longer than it lately did."""
    usual_gap = max((later - earlier for earlier, later in pairwise(places[-6:])), default=1)
    return requests - 1 - places[-1] <= usual_gap


def _frequent_line(lines: list[str]) -> str | None:
    """A line that changes is never the same twice, so lines are told apart by how they start, less their digits."""
    starts = [re.sub(r"[\W\d]+", "", line)[:4] for line in lines]
    counts = Counter(starts)
    return lines[max(range(len(lines)), key=lambda at: (counts[starts[at]], at))] if lines else None


def _steady_saving(dialog: Dialog, changes: list[Request], requests_since: int) -> float | None:
    """What changes of the head have cost, less what moving the lines would have: they and each turn are sent twice."""
    head, tokens, cost = dialog.last.head, _tokens(changes), _cost(changes)
    # The switch moves whole lines, so it can do nothing for a head of one line, or for a macro in the greeting.
    lines = sum(bool(line.strip()) for message in head for line in message.text.split("\n"))
    if not cost or lines < 2 or not dialog.habits.bare:
        return None
    turn = 2 * dialog.transcript.tokens() / max(1, len(dialog.transcript))
    moved = total_tokens(steadied(head, dialog.last.drifting)[1])
    # The first change is paid for in any case: it is how the line becomes known.
    kept = tokens - changes[0].lost_tokens - requests_since * (turn + moved)
    return cost * kept / tokens if kept > 0 else None


def _tokens(requests: list[Request]) -> int:
    return sum(request.lost_tokens for request in requests)


def _cost(requests: list[Request]) -> float | None:
    known = [request.lost_cost for request in requests if request.lost_cost is not None]
    return sum(known) if known else None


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
    calls = database.query(last_summary_calls, currency.lower(), dialog.pk, SUMMARY_CALLS_COMPARED)
    paid, offers = sum(call.cost for call in calls), []
    for provider in providers.by_name.values():
        if provider.lacks_key or not (model := providers.usual_model(provider)):
            continue
        costs = [provider.price(model, call.at, Tokens(0, call.input, call.output)).amount(currency) for call in calls]
        is_other = any((call.provider, call.model) != (provider.name, model) for call in calls)
        if is_other and None not in costs and (saving := paid - sum(filter(None, costs))) > 0:
            offers.append(CheaperSummariser(provider.name, model, len(calls), paid, saving))
    return max(offers, key=lambda offer: offer.saving, default=None)

"""Prices a call, beside what the client's own request would have cost with the provider's cache."""

from dataclasses import replace

from storysofar.chats.entries import call_entry, output_tokens
from storysofar.memory.cost.direct import DirectCache
from storysofar.providers.prices import Cost, Tokens
from storysofar.providers.provider import Provider
from storysofar.store.backlog import Pending
from storysofar.store.dialogs import storable
from storysofar.store.ledger import Entry
from storysofar.turns.comparison import Comparison, compare, likely_usage
from storysofar.turns.exchange import Exchange
from storysofar.wire.completion import Completion
from storysofar.wire.usage import Usage


def chat_entry(exchange: Exchange, answer: Completion) -> tuple[Entry, DirectCache | None]:
    """The call's ledger entry, and what the provider's cache would now hold for the client's own requests."""
    caller, turn, model = exchange.caller, exchange.turn, exchange.fields["model"]
    provider = exchange.provider
    is_estimate = answer.usage is None
    if turn and is_estimate and turn.identity.dialog.last.direct.last_count and not exchange.as_it_came:
        cache = provider.quirks(model, exchange.request.protocol.name).cache
        answer = replace(answer, usage=likely_usage(turn, cache, output_tokens(answer), exchange.sent_at))
    entry = call_entry(provider, caller.tenant, "chat", model, exchange.sent_at, exchange.prompt, answer)
    entry = replace(
        entry,
        estimated=is_estimate or entry.estimated,
        added_ms=round(1000 * (exchange.sent_at - caller.started), 2),
        total_ms=round(1000 * (exchange.ended_at - caller.started), 2),
    )
    direct_tokens, direct_miss, direct = entry.hit + entry.miss, entry.miss, None
    if turn and not exchange.as_it_came:
        dialog, usage = turn.identity.dialog, answer.usage
        comparison = compare(turn, replace(usage, hit=None) if usage and exchange.cached else usage, entry.at)
        direct_tokens, direct_miss, direct = comparison.direct_tokens, comparison.direct_miss, comparison.direct
        entry = replace(
            entry, version=dialog.version, swipe=turn.identity.match.swipe, in_control_group=dialog.in_control_group
        )
        if comparison.cause and not exchange.cached:
            entry = _with_diagnosis(provider, entry, comparison)
    # The provider has seen a repeated request, so the reply cache saves only hits and output.
    direct_miss = 0 if exchange.cached else direct_miss
    cost = _direct_cost(provider, entry, answer.usage, direct_tokens - direct_miss, direct_miss)
    entry = replace(entry, direct_usd=cost.usd, direct_cny=cost.cny, direct_tokens=direct_tokens)
    return _free(provider, entry) if exchange.cached else entry, direct


def pending_of(exchange: Exchange) -> Pending:
    """What a turn holds while it waits for the store."""
    entry = chat_entry(exchange, exchange.completion)[0] if exchange.completion else None
    story = exchange.turn.plan.transcript.messages if exchange.turn else ()
    return Pending(entry, sum(map(len, {message.json for message in (*exchange.prompt, *story)})))


def _direct_cost(provider: Provider, entry: Entry, usage: Usage | None, hit: int, miss: int) -> Cost:
    """Where the provider gave its own figure for our call, the list only says how the two calls compare."""
    writes = (usage.written, usage.written_long) if usage else (0, 0)
    searches = usage.searches if usage else 0
    direct = Tokens(hit, miss, entry.output, min(miss, writes[0]), min(miss, writes[1]), searches)
    if usage is None or usage.cost is None:
        return provider.price(entry.model, entry.at, direct)
    cost = provider.price(entry.model, entry.at, direct)
    listed = provider.price(entry.model, entry.at, Tokens(entry.hit, entry.miss, entry.output, *writes, searches))
    ours, theirs = listed.usd or listed.cny, cost.usd or cost.cny or 0
    return provider.in_dollars(usage.cost * (theirs / ours if ours else 1))


def _with_diagnosis(provider: Provider, entry: Entry, comparison: Comparison) -> Entry:
    lost = comparison.lost
    as_miss, as_hit = (provider.price(entry.model, entry.at, Tokens(hit, lost - hit, 0)) for hit in (0, lost))
    lost_usd = None if as_miss.usd is None or as_hit.usd is None else as_miss.usd - as_hit.usd
    lost_cny = None if as_miss.cny is None or as_hit.cny is None else as_miss.cny - as_hit.cny
    line = comparison.line and storable(comparison.line)
    return replace(entry, cause=comparison.cause, line=line, lost_tokens=lost, lost_usd=lost_usd, lost_cny=lost_cny)


def _free(provider: Provider, entry: Entry) -> Entry:
    nothing = provider.price(entry.model, entry.at, Tokens(0, 0, 0))
    return replace(entry, kind="cached", hit=0, miss=0, output=0, usd=nothing.usd, cny=nothing.cny)

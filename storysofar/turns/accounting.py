"""Prices a chat call, and estimates what it would have cost without us. Start at `chat_entry`.

"Direct" means the client's own request, sent straight to the provider and served from its cache. "Our tokens" are
counted with our vocabulary, and `rate` turns them into the provider's.
"""

from dataclasses import dataclass, replace

from storysofar.memory.message import total_tokens
from storysofar.memory.provider_cache import (
    LONG_BREAK_SECONDS,
    Cached,
    Circumstances,
    DirectCache,
    Miss,
    Parting,
    common_tokens,
    diagnose,
    has_expired,
    head_hash,
    shortest_unit,
)
from storysofar.memory.synced import Synced
from storysofar.money.spending import call_entry, output_tokens
from storysofar.providers.fields import cache_fields
from storysofar.providers.prices import Cost, Tokens
from storysofar.providers.provider import Provider
from storysofar.providers.table import Cache
from storysofar.store.backlog import Pending
from storysofar.store.dialogs import storable
from storysofar.store.ledger import Entry
from storysofar.turns.exchange import Exchange
from storysofar.turns.planning import Turn
from storysofar.wire.protocol import Completion, Usage

# The client causes these misses itself, so going direct would have them too.
_CLIENT_CAUSES = (Miss.NOTE, Miss.RULES)
# The provider counts in other tokens and caches in blocks, so a hit of this share of the head counts as all of it.
CACHED_HEAD_SHARE = 0.9


@dataclass(frozen=True)
class Comparison:
    """Our call beside the direct one, in the provider's tokens."""

    cause: Miss | None  # why our prompt missed the cache
    line: str | None  # the line of the head that changed
    lost: int  # the tokens that missed for that cause
    direct_tokens: int
    direct_miss: int
    direct: DirectCache  # what the provider's cache would hold after the client's own request


def chat_entry(exchange: Exchange, answer: Completion) -> tuple[Entry, DirectCache | None]:
    """The call's ledger entry, and what the provider's cache would now hold for the client's own requests."""
    caller, provider, model = exchange.caller, exchange.provider, exchange.fields["model"]
    turn = None if exchange.as_it_came else exchange.turn
    is_estimate = answer.usage is None
    if turn and is_estimate and turn.identity.dialog.last.direct.last_count:
        cache = provider.quirks(model, exchange.request.protocol.name).cache
        answer = replace(answer, usage=_likely_usage(turn, cache, output_tokens(answer), exchange.sent_at))
    entry = call_entry(provider, caller.tenant, "chat", model, exchange.sent_at, exchange.prompt, answer)
    direct_tokens, direct_miss, direct = entry.hit + entry.miss, entry.miss, None
    if turn:
        usage = answer.usage
        comparison = _compare(turn, replace(usage, hit=None) if usage and exchange.cached else usage, entry.at)
        direct_tokens, direct_miss, direct = comparison.direct_tokens, comparison.direct_miss, comparison.direct
        if comparison.cause and not exchange.cached:
            entry = _with_diagnosis(provider, entry, comparison)
    # A repeated request would be all cache hits at the provider, so our reply cache saves only hits and output.
    direct_miss = 0 if exchange.cached else direct_miss
    cost = _direct_cost(provider, entry, answer.usage, direct_tokens - direct_miss, direct_miss)
    entry = replace(
        entry,
        estimated=is_estimate or entry.estimated,
        added_ms=round(1000 * (exchange.sent_at - caller.started), 2),
        total_ms=round(1000 * (exchange.ended_at - caller.started), 2),
        version=turn.identity.dialog.version if turn else None,
        swipe=bool(turn and turn.identity.match.swipe),
        in_control_group=bool(turn and turn.identity.dialog.in_control_group),
        direct_usd=cost.usd,
        direct_cny=cost.cny,
        direct_tokens=direct_tokens,
    )
    return _as_cached_reply(provider, entry) if exchange.cached else entry, direct


def pending_of(exchange: Exchange) -> Pending:
    """What the backlog needs to know of a turn that waits for the store: its ledger entry and its size in memory."""
    entry = chat_entry(exchange, exchange.completion)[0] if exchange.completion else None
    story = exchange.turn.plan.transcript.messages if exchange.turn else ()
    return Pending(entry, sum(map(len, {message.json for message in (*exchange.prompt, *story)})))


def _likely_usage(turn: Turn, cache: Cache, output: int, at: float) -> Usage:
    """Estimates usage that the provider never reported, as after Stop, from the last call's count and cache."""
    dialog, our_count = turn.identity.dialog, total_tokens(turn.prompt)
    direct, before = dialog.last.direct, total_tokens(dialog.last.sent)
    rate = direct.rate or direct.last_count / max(1, before)
    prompt = max(1, direct.last_count + round((our_count - before) * rate))
    unchanged = dialog.transcript.unchanged_length(turn.identity.match.transcript)
    parting = diagnose(dialog.last.sent, turn.prompt, _circumstances(turn, unchanged))
    if parting.cause is None:
        # The provider may have cached its last reply too. Count at most the part that this prompt repeats.
        cached = parting.shared + min(direct.surplus, total_tokens(turn.prompt[len(dialog.last.sent) :][:1]))
    else:
        cached = parting.shared - parting.partly if 0 < direct.stored_unit <= parting.shared else 0
    is_warm = dialog.last.fields is not None and at - dialog.seen_at < (cache.cold_after or LONG_BREAK_SECONDS)
    hit = max(0, prompt - round((our_count - cached) * rate)) if is_warm and cached > cache.least_tokens else 0
    return Usage(prompt, output, hit, written=prompt - hit if cache.mark else 0)


def _compare(turn: Turn, usage: Usage | None, at: float) -> Comparison:
    """Works out why our prompt missed the cache, and how many tokens the direct request would have sent and missed."""
    dialog, our_count = turn.identity.dialog, total_tokens(turn.prompt)
    unchanged = dialog.transcript.unchanged_length(turn.identity.match.transcript)
    parting = diagnose(dialog.last.sent, turn.prompt, _circumstances(turn, unchanged))
    direct = dialog.last.direct.after_change(min(unchanged, dialog.habits.bare, turn.identity.match.habits.bare))
    only_appended = not (turn.notes or dialog.last.notes or parting.cause in (Miss.FOLD, Miss.FIELDS))
    direct = direct.after_count(
        usage.prompt if usage else 0, our_count - total_tokens(dialog.last.sent) if only_appended else 0
    )

    their_count = usage.prompt if usage else our_count
    rate = (direct.rate or max(1, their_count) / max(1, our_count)) if usage else 1
    miss = their_count - (usage.hit or 0) if usage else our_count
    # The hit in our tokens. We subtract the misses, since the provider's hits include tools and a template.
    hit = usage.hit if usage else None
    if hit:
        hit = max(0, round(our_count - miss / rate))
    if hit is not None and has_expired(parting, hit, direct.stored_unit, at - dialog.seen_at):
        parting = Parting(Miss.EXPIRED, parting.shared, parting.shared - hit)
    direct_hit, direct = _direct_hit(turn, direct, parting, hit, at - dialog.seen_at)

    size = turn.identity.match.habits.size
    direct_tokens = max(0, their_count + round((size - our_count) * rate))
    # The direct request's misses are ours, plus the difference between the uncached parts of the two prompts.
    extra_misses = (size - direct_hit) - (our_count - (parting.shared if hit is None else hit))
    if _is_untouched(turn):
        direct_tokens, extra_misses = their_count, 0
    elif hit is None:
        # The provider reported no hits, so all our input is entered as misses. A guess must not count as a saving.
        extra_misses = min(0, extra_misses)
    if dialog.last.synced:
        extra_misses = _extra_misses_without_sync(turn, dialog.last.synced, parting, hit)
    direct_miss = max(0, min(direct_tokens, miss + round(extra_misses * rate)))
    lost = 0 if hit is None else min(miss, round(parting.lost * rate))
    return Comparison(parting.cause, parting.line, lost, direct_tokens, direct_miss, direct)


def _direct_hit(
    turn: Turn, direct: DirectCache, parting: Parting, hit: int | None, break_seconds: float
) -> tuple[int, DirectCache]:
    """The hit that the client's own request would have had, in our tokens, and the cache after it."""
    identity, last = turn.identity, turn.identity.dialog.last
    head, transcript = head_hash(identity.match.head), identity.match.transcript
    window = 0 if identity.match.asleep else identity.match.habits.window.end
    # If our prompt and the client's end alike, the cache would have treated both endings the same.
    ends_alike = parting.cause is None or (parting.cause in _CLIENT_CAUSES and not direct.disturbed)
    is_cold = parting.cause in (Miss.EXPIRED, Miss.FIELDS) or (hit == 0 and break_seconds > LONG_BREAK_SECONDS)
    # A window can also slide inside a merged message.
    first = identity.request[len(identity.match.head) :][:1] if window else ()
    request = Cached(head, window, len(transcript), head_hash(first), identity.dialog.version)
    span = direct.served(request)
    if hit is not None and ends_alike and last.sent and hit >= parting.shared / 2:
        direct = replace(direct, surplus=hit - parting.shared + parting.partly)
    # A changed head misses anyway, so it shows an expiry only if the provider has had this very head before.
    has_head_expired = parting.cause is Miss.HEAD and not turn.notes and direct.is_repeat(request)
    if is_cold or (hit == 0 and (ends_alike or has_head_expired)):
        served = hit or 0
    elif span is None:
        served = common_tokens(last.head, identity.match.head) if last.head else 0
    else:
        history = max(0, transcript.tokens(span.start, span.stop) + direct.surplus) if span else 0
        served = total_tokens(identity.match.head) + history
    direct = replace(
        direct,
        prompts=() if is_cold else direct.prompts,
        stored_unit=shortest_unit(direct.stored_unit, parting),
        disturbed=not is_cold and parting.cause not in (None, *_CLIENT_CAUSES),
    )
    return served, direct.after_request(request)


def _extra_misses_without_sync(turn: Turn, synced: Synced, parting: Parting, hit: int | None) -> int:
    """How many more tokens a synced client would have missed without us. A lower bound: we never see that request."""
    if hit is None:
        return min(0, synced.saved)
    if parting.cause in (Miss.FOLD, Miss.RECALL):
        transcript, missed = turn.plan.transcript, total_tokens(turn.prompt) - hit
        return min(0, transcript.tokens(transcript.start_of_last(2)) - missed)
    # If the hit ended before the story began, everything that we left out would have missed too.
    is_story_cached = hit > 0 and hit >= CACHED_HEAD_SHARE * total_tokens(turn.prompt[: turn.head_length])
    return -synced.recalled if is_story_cached else synced.saved


def _is_untouched(turn: Turn) -> bool:
    """Whether this chat's prompts are still the client's own, so that the provider's figures hold for both."""
    dialog = turn.identity.dialog
    untouched = not (
        turn.plan.placements or turn.notes or dialog.last.notes or dialog.pins or turn.left_out or turn.raised
    )
    return dialog.in_control_group or (untouched and not dialog.version and not turn.identity.match.restored)


def _circumstances(turn: Turn, unchanged: int) -> Circumstances:
    """What `diagnose` needs besides the prompts. The first `unchanged` stored messages are as they were."""
    dialog, match = turn.identity.dialog, turn.identity.match
    habits, depth = match.habits, len(match.transcript) - unchanged
    slid = habits.window.end != dialog.habits.window.end
    # The reply that we stored is not part of the last prompt.
    client_changed_history = unchanged < len(dialog.transcript) - 1
    # A macro in the greeting breaks the cache as one in the head does.
    greeting = int(0 in match.layout.glued and len(match.transcript) > 2)
    return Circumstances(
        head_length=turn.head_length + greeting,
        fields_changed=dialog.last.fields is not None and cache_fields(dialog.last.fields) != cache_fields(turn.fields),
        window_moved=bool(turn.left_out) or (slid and (dialog.in_control_group or not dialog.habits.window.proven)),
        client_parted_at=depth if client_changed_history else None,
        last_head_length=dialog.last.head_length + greeting,
        asides=dialog.last.asides | turn.asides,
        reach=habits.reach,
        notes=dialog.last.notes,
    )


def _direct_cost(provider: Provider, entry: Entry, usage: Usage | None, hit: int, miss: int) -> Cost:
    """Prices the direct request. If the provider reported our call's cost, scales that by the ratio of list prices."""
    writes = (usage.written, usage.written_long) if usage else (0, 0)
    searches = usage.searches if usage else 0
    direct = Tokens(hit, miss, entry.output, min(miss, writes[0]), min(miss, writes[1]), searches)
    if usage is None or usage.cost is None:
        return provider.price(entry.model, entry.at, direct)
    cost = provider.price(entry.model, entry.at, direct)
    listed = provider.price(entry.model, entry.at, Tokens(entry.hit, entry.miss, entry.output, *writes, searches))
    our_price, direct_price = listed.usd or listed.cny, cost.usd or cost.cny or 0
    return provider.in_dollars(usage.cost * (direct_price / our_price if our_price else 1))


def _with_diagnosis(provider: Provider, entry: Entry, comparison: Comparison) -> Entry:
    """Adds the cause of the cache miss to the entry, and what the miss cost."""
    lost = comparison.lost
    as_miss, as_hit = (provider.price(entry.model, entry.at, Tokens(hit, lost - hit, 0)) for hit in (0, lost))
    lost_usd = None if as_miss.usd is None or as_hit.usd is None else as_miss.usd - as_hit.usd
    lost_cny = None if as_miss.cny is None or as_hit.cny is None else as_miss.cny - as_hit.cny
    line = comparison.line and storable(comparison.line)
    return replace(entry, cause=comparison.cause, line=line, lost_tokens=lost, lost_usd=lost_usd, lost_cny=lost_cny)


def _as_cached_reply(provider: Provider, entry: Entry) -> Entry:
    nothing = provider.price(entry.model, entry.at, Tokens(0, 0, 0))
    return replace(entry, kind="cached", hit=0, miss=0, output=0, usd=nothing.usd, cny=nothing.cny)

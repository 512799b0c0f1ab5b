"""Prices a call, beside what the client's own request would have cost with the provider's cache."""

from collections.abc import Sequence
from dataclasses import replace

from storysofar.exchange import Exchange
from storysofar.memory.direct import Cached, DirectCache, head_hash
from storysofar.memory.doctor import Circumstances, Miss, Parting, common_lines, diagnose, has_expired
from storysofar.memory.message import Message, total_tokens
from storysofar.memory.tokens import count_tokens
from storysofar.provider.completion import TEXT_FIELDS, Completion, Usage
from storysofar.provider.dialect import cache_fields
from storysofar.provider.prices import price
from storysofar.settings import Settings
from storysofar.store.ledger import Entry
from storysofar.turn import Turn


def call_entry(
    settings: Settings, tenant: str, kind: str, model: str, at: float, prompt: Sequence[Message], answer: Completion
) -> Entry:
    """With no usage reported, as after Stop, the counts are ours and all input counts as a miss."""
    usage = answer.usage or Usage(total_tokens(prompt), _output_tokens(answer), None)
    hit = usage.hit or 0
    cost = price(settings, model, at, hit, usage.prompt - hit, usage.output)
    return Entry(
        tenant, None, at, kind, model, hit, usage.prompt - hit, usage.output, not answer.usage, cost.usd, cost.cny
    )


def chat_entry(settings: Settings, exchange: Exchange, answer: Completion) -> tuple[Entry, DirectCache | None]:
    """Also returns what the provider's cache would now hold for the client's own requests."""
    caller, turn = exchange.caller, exchange.turn
    model = exchange.fields["model"]
    entry = call_entry(settings, caller.tenant, "chat", model, exchange.sent_at, exchange.prompt, answer)
    entry = replace(
        entry,
        added_ms=round(1000 * (exchange.sent_at - caller.started), 2),
        total_ms=round(1000 * (exchange.ended_at - caller.started), 2),
    )
    prompt_tokens = entry.hit + entry.miss
    if turn is None:
        direct_tokens, direct_hit, direct = prompt_tokens, entry.hit, None
    else:
        scale = max(1, prompt_tokens) / max(1, total_tokens(turn.prompt))
        reported = None if not answer.usage or exchange.cached else answer.usage.hit
        parting, served, direct = _compare(turn, None if reported is None else reported / scale)
        direct_tokens = round(turn.identity.match.habits.size * scale)
        direct_hit = min(direct_tokens, round(served * scale)) if reported is not None else 0
        if _as_it_came(turn):
            direct_tokens, direct_hit = prompt_tokens, entry.hit
        entry = _with_diagnosis(settings, entry, turn, parting, scale, known=reported is not None)
        if not answer.usage:
            # Guessing that both sides missed the cache would count the whole history as a saving.
            direct_hit = max(0, direct_tokens - prompt_tokens)
    if exchange.cached:
        free = price(settings, model, entry.at, 0, 0, 0)
        direct_hit, output = direct_tokens, entry.output
        entry = replace(entry, kind="cached", hit=0, miss=0, output=0, usd=free.usd, cny=free.cny)
    else:
        output = entry.output
    cost = price(settings, model, entry.at, direct_hit, direct_tokens - direct_hit, output)
    return replace(entry, direct_usd=cost.usd, direct_cny=cost.cny, direct_tokens=direct_tokens), direct


def _with_diagnosis(settings: Settings, entry: Entry, turn: Turn, parting: Parting, scale: float, known: bool) -> Entry:
    dialog = turn.identity.dialog
    entry = replace(entry, version=dialog.version, swipe=turn.identity.match.swipe, unfolded=dialog.unfolded)
    if parting.cause is None:
        return entry
    lost = min(entry.miss, round(parting.lost * scale)) if known else 0
    as_miss, as_hit = (price(settings, entry.model, entry.at, hit, lost - hit, 0) for hit in (0, lost))
    lost_usd = None if as_miss.usd is None or as_hit.usd is None else as_miss.usd - as_hit.usd
    lost_cny = None if as_miss.cny is None or as_hit.cny is None else as_miss.cny - as_hit.cny
    line = parting.line and parting.line.replace("\0", "")
    return replace(entry, cause=parting.cause, line=line, lost_tokens=lost, lost_usd=lost_usd, lost_cny=lost_cny)


def _compare(turn: Turn, hit: float | None) -> tuple[Parting, float, DirectCache]:
    """Diagnoses our prompt, and estimates the hit that the client's own would have had. All in our tokens."""
    identity = turn.identity
    stored, last, match = identity.dialog.transcript, identity.dialog.last, identity.match
    transcript = match.transcript
    unchanged = stored.unchanged_length(transcript)
    # The reply that we stored is not part of the last prompt.
    client_parted = unchanged < len(stored) - 1
    slid = match.habits.window != identity.dialog.habits.window
    known = Circumstances(
        head_length=turn.head_length,
        fields_changed=last.fields is not None and last.fields != cache_fields(turn.fields),
        window_moved=bool(turn.left_out) or match.cut_short or (slid and identity.dialog.unfolded),
        client_parted_at=len(transcript) - unchanged if client_parted else None,
        reach=match.habits.reach,
        notes=last.notes,
    )
    parting = diagnose(last.sent, turn.prompt, known)
    direct = last.direct.after_change(unchanged)
    if hit is not None and has_expired(parting, hit, direct.parted):
        parting = Parting(Miss.EXPIRED, parting.shared, parting.shared + parting.lost - round(hit))
    if parting.cause in (Miss.EXPIRED, Miss.FIELDS):
        served, direct = hit or 0.0, DirectCache(holds_replies=direct.holds_replies)
    else:
        served, direct = _served(turn, direct, parting, hit)
    request = Cached(head_hash(identity.head), match.habits.window, len(transcript))
    return parting, served, direct.after_request(request)


def _served(turn: Turn, direct: DirectCache, parting: Parting, hit: float | None) -> tuple[float, DirectCache]:
    identity = turn.identity
    stored, transcript = identity.dialog.transcript, identity.match.transcript
    reply = stored.tokens(len(stored) - 1) if stored else 0
    surprise = 0 if hit is None else hit - parting.shared
    if parting.cause is None and hit is not None and not identity.match.swipe:
        direct = replace(direct, holds_replies=surprise > reply / 2)
    direct = replace(direct, parted=direct.parted or parting.cause is not None)
    span = direct.served(head_hash(identity.head), identity.match.habits.window)
    if span is None:
        return common_lines(identity.dialog.last.head, identity.head)[0], direct
    served = total_tokens(identity.head) + transcript.tokens(span.start, span.stop)
    if span and parting.cause in (None, Miss.NOTE):
        # Both prompts end alike, so whatever the cache did with our ending it would have done with the client's.
        return max(0, served + surprise), direct
    return served + reply * (direct.holds_replies and span.stop == len(stored) - 1), direct


def _as_it_came(turn: Turn) -> bool:
    """Whether this chat's prompts are still the client's own, so that the provider's figures hold for both."""
    dialog = turn.identity.dialog
    untouched = not (turn.plan.placements or turn.notes or dialog.last.notes or dialog.pins or turn.left_out)
    return dialog.unfolded or (untouched and not dialog.version and not turn.identity.match.restored)


def _output_tokens(answer: Completion) -> int:
    return sum(count_tokens(text) for name in TEXT_FIELDS if isinstance(text := answer.message.get(name), str))

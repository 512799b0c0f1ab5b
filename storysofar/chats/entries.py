"""Prices one provider call as a ledger entry."""

from collections.abc import Sequence

from storysofar.memory.message import Message, total_tokens
from storysofar.memory.tokens import count_tokens
from storysofar.providers.prices import Tokens
from storysofar.providers.provider import Provider
from storysofar.store.ledger import Entry
from storysofar.wire.completion import TEXT_FIELDS, Completion, Usage


def call_entry(
    provider: Provider, tenant: str, kind: str, model: str, at: float, prompt: Sequence[Message], answer: Completion
) -> Entry:
    """One call, priced. With no usage, the counts are ours and all input counts as a miss."""
    usage = answer.usage or Usage(total_tokens(prompt), output_tokens(answer), None)
    tokens = Tokens(usage.hit or 0, usage.prompt - (usage.hit or 0), usage.output, usage.written, usage.written_long)
    cost = provider.price(model, at, tokens, for_ledger=True) if usage.cost is None else provider.in_dollars(usage.cost)
    estimated = not answer.usage or cost.guessed
    return Entry(tenant, None, at, kind, model, *tokens[:3], estimated, cost.usd, cost.cny, provider=provider.name)


def output_tokens(answer: Completion) -> int:
    return sum(count_tokens(text) for name in TEXT_FIELDS if isinstance(text := answer.message.get(name), str))

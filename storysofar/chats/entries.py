"""Prices one provider call as a ledger entry."""

from collections.abc import Sequence

from storysofar.memory.message import Message, total_tokens
from storysofar.memory.tokens import count_tokens
from storysofar.providers.prices import Tokens
from storysofar.providers.provider import Provider
from storysofar.store.ledger import Entry
from storysofar.wire.completion import TEXT_FIELDS, Completion
from storysofar.wire.native import calls_in
from storysofar.wire.usage import Usage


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

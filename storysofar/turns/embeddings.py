"""Embeddings only pass through, but they count against the caps like any call."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from storysofar.chats.chats import Chats
from storysofar.errors import BadInput
from storysofar.memory.message import Json
from storysofar.money.spending import call_entry, check_caps
from storysofar.providers.refusals import refusal
from storysofar.turns.exchange import Caller
from storysofar.wire.decoding import loads, members
from storysofar.wire.protocol import MISSHAPEN, Completion, Usage, cost_in, count


def embed(chats: Chats, caller: Caller, model: str, body: bytes, headers: Mapping[str, str], query: str) -> bytes:
    provider = chats.providers.get(caller.provider)
    check_caps(chats, caller.tenant, provider, model)
    call = provider.post("embeddings", body, chats.settings.chat_seconds, caller.gone, headers.items(), query)
    answer, reported = call.read(), Json()
    with suppress(BadInput, *MISSHAPEN):
        values = members(answer)
        reported = {"data": values["data"]} | (loads(bytes(values.get("usage", b"null"))) or {})
    if call.status != 200:
        raise refusal(call.status, answer)
    if failure := provider.judge(answer, Completion({}, None, None) if reported else None):
        raise failure
    tokens = count(reported, "prompt_tokens") or count(reported, "total_tokens")
    usage = Usage(tokens or len(body) // 4, 0, None, cost=cost_in(reported))
    entry = call_entry(provider, caller.tenant, "embeddings", model, caller.started, (), Completion({}, None, usage))
    entry = replace(entry, estimated=entry.estimated or not tokens, total_ms=1000 * (time.time() - caller.started))
    entry = replace(entry, direct_usd=entry.usd, direct_cny=entry.cny, direct_tokens=usage.prompt)
    chats.backlog.enter(entry)
    return answer

"""Takes one turn, for `/chat` and the proxy alike: plan the prompt, then ask the reply cache or the provider."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import orjson

from storysofar.chats.caps import check_caps
from storysofar.chats.chats import Chats
from storysofar.chats.erasing import no_chat
from storysofar.chats.reply_cache import reply_key
from storysofar.errors import Refusal
from storysofar.memory.message import digest, total_tokens
from storysofar.providers.fields import tool_tokens
from storysofar.providers.refusals import BAD_PROMPT
from storysofar.settings import Settings
from storysofar.store.dialogs import stamp_by_pk
from storysofar.store.timeouts import or_none
from storysofar.turns.exchange import Caller, Exchange
from storysofar.turns.identify import Identity
from storysofar.turns.outgoing import fit_for_provider, planned_body, unplanned_bodies
from storysofar.turns.turn import Turn, plan_turn, reserved_tokens
from storysofar.wire.protocol import write_body
from storysofar.wire.request import Request

T = TypeVar("T")

# A chat template's refusal is a 500.
_BAD_REQUEST = (*BAD_PROMPT, 500)

log = logging.getLogger(__name__)


def take_turn(
    chats: Chats, caller: Caller, request: Request, identity: Identity | None, use_recaps: bool = True
) -> Exchange:
    """Plans and sends a request, up to an open stream, an answer or a failure. With no `identity` it passes through."""
    exchange = planned(chats, caller, request, identity, use_recaps)
    if _answered_from_cache(chats, exchange):
        return exchange
    check_caps(chats, caller.tenant)
    body = _send(chats.settings, exchange)
    if _overflowed(exchange) and exchange.turn:
        shorter = planned(chats, caller, request, identity, use_recaps)
        if shorter.turn and shorter.prompt != exchange.prompt:
            shorter.sent_at, exchange = exchange.sent_at, shorter
            body = _send(chats.settings, exchange)
            _overflowed(exchange)
    if request.history and _refused(exchange):
        _send_as_it_came(chats.settings, exchange, body)
    return exchange


def planned(
    chats: Chats, caller: Caller, request: Request, identity: Identity | None, use_recaps: bool = True
) -> Exchange:
    """An exchange that has its prompt, and has called nobody yet."""
    provider = chats.providers.get(caller.provider)

    def plan() -> Turn | None:
        if identity is None:
            return None
        fields, quirks = request.fields, provider.quirks(request.fields["model"], request.protocol.name)
        # Branches share a prefix, so they share the hint that keeps them on the machine that has it cached.
        if quirks.hint:
            fields = {quirks.hint: digest(str(identity.dialog.family).encode()).hex()} | fields
        return fit_for_provider(plan_turn(chats, provider, identity, fields, use_recaps), quirks)

    turn = or_pass_through(plan) if request.history else plan()
    return Exchange(caller, provider, request, turn, turn.prompt if turn else request.uncounted())


def or_pass_through(step: Callable[[], T | None]) -> T | None:
    """Runs a step of planning, or gives None. If the client holds the history, no fault of ours may cost its answer."""
    try:
        return or_none(step)
    except Refusal:
        raise
    except Exception:
        log.exception("Planning failed, so the request goes to the provider as it came.")
    return None


def _answered_from_cache(chats: Chats, exchange: Exchange) -> bool:
    caller, provider, request = exchange.caller, exchange.provider, exchange.request
    if not (exchange.turn or request.messages):
        return False  # its history is on the provider's side, and may have changed
    scope = [caller.tenant, provider.name, provider.base, request.protocol.name, request.headers]
    exchange.cache_key = reply_key(scope, request.fields, exchange.prompt, caller.reply_cache)
    if not exchange.cache_key or (reply := chats.replies.get(exchange.cache_key)) is None:
        return False
    if reply.dialog != no_chat(caller.tenant) and not chats.database.try_read(stamp_by_pk, reply.dialog):
        return False  # its chat was erased
    unbilled = request.protocol.unbilled(reply.document)
    exchange.completion = replace(request.protocol.completion(reply.document), document=unbilled)
    exchange.body, exchange.cached, exchange.sent_at = orjson.dumps(unbilled), True, time.time()
    return True


def _send(settings: Settings, exchange: Exchange) -> bytes:
    request = exchange.request
    body = or_pass_through(lambda: planned_body(exchange)) if request.history else planned_body(exchange)
    if body is None and exchange.turn:
        exchange.as_it_came, exchange.prompt = True, exchange.turn.identity.request
    exchange.post(body := body or write_body(request.fields, request.history), settings.chat_seconds)
    return body


def _send_as_it_came(settings: Settings, exchange: Exchange, refused: bytes) -> None:
    """What the provider refuses may be a change of ours."""
    for body in unplanned_bodies(exchange, refused):
        log.warning("The provider refused a prompt that we had changed, so the request goes as it came.")
        exchange.as_it_came, exchange.cache_key = True, None
        exchange.post(body, settings.chat_seconds)
        if not _refused(exchange):
            return


def _refused(exchange: Exchange) -> bool:
    return exchange.call is not None and exchange.call.status in _BAD_REQUEST


def _overflowed(exchange: Exchange) -> bool:
    """The provider's refusal also tells how much would fit."""
    if exchange.call and exchange.call.status != 200:
        fields, family = exchange.fields, exchange.turn.identity.dialog.family if exchange.turn else None
        size = total_tokens(exchange.prompt) + tool_tokens(fields)
        exchange.overflowed = exchange.provider.contexts.learn(
            fields["model"], exchange.call.status, exchange.body, size, reserved_tokens(fields), family
        )
    return exchange.overflowed

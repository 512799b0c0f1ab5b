"""One whole turn, for `/chat` and the proxy alike: recognise the chat, plan the prompt, get the answer, record."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import orjson

from storysofar.accounts.slots import LINGER_SECONDS, Slots
from storysofar.caches.replies import reply_key
from storysofar.chats.chats import Chats
from storysofar.chats.erasing import no_chat
from storysofar.errors import Refusal
from storysofar.memory.dialog import Kind
from storysofar.memory.message import digest
from storysofar.money.spending import check_caps
from storysofar.providers.refusals import BAD_PROMPT, is_too_many_calls
from storysofar.store.dialogs import stamp_by_pk
from storysofar.store.timeouts import or_none
from storysofar.turns.exchange import Caller, Exchange, fallback_bodies, fit_for_provider, planned_body
from storysofar.turns.identify import Identity
from storysofar.turns.planning import Turn, plan_turn
from storysofar.turns.synced_call import synced_turn
from storysofar.wire.protocol import write_body
from storysofar.wire.request import Request

T = TypeVar("T")

# A server whose chat template rejects the prompt answers with a 500.
_REFUSED_STATUSES = (*BAD_PROMPT, 500)
# How long a chat request waits between tries, when one of our summary calls took the key's last slot.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.4, 2

log = logging.getLogger(__name__)


@contextmanager
def take_turn(
    chats: Chats,
    caller: Caller,
    request: Request,
    recognise: Callable[[], Identity | None],
    record: Callable[[Exchange, bool], None],
    use_recaps: bool = True,
    calls_provider: bool = True,
) -> Iterator[Exchange]:
    """Takes one turn: yields an exchange for the caller to relay, and records it afterwards.

    The exchange has an open stream, a whole answer or a failure. `/chat` and the proxy differ in two steps, which
    they pass in. If `recognise` finds no chat, the request passes through. `record` is told whether the answer was
    relayed to its end.
    """
    identity = recognise()
    exchange = plan_exchange(chats, caller, request, identity, use_recaps)
    if calls_provider and not _answered_from_cache(chats, exchange, request):
        check_caps(chats, caller.tenant, exchange.provider, request.fields["model"])
        exchange = _ask_provider(
            chats, exchange, replan=lambda: plan_exchange(chats, caller, request, identity, use_recaps)
        )
    try:
        yield exchange
    except BaseException:
        record(exchange, False)
        raise
    record(exchange, True)


def plan_exchange(
    chats: Chats, caller: Caller, request: Request, identity: Identity | None, use_recaps: bool = True
) -> Exchange:
    """Plans the prompt, and returns an exchange that is ready to be sent."""
    provider = chats.providers.get(caller.provider)
    quirks = provider.quirks(request.fields["model"], request.protocol.name)
    # The hint routes a request to the machine that has its prefix cached. Branches share a prefix, and so a hint.
    hint = digest(str(identity.dialog.family).encode()).hex() if identity else None
    if hint and quirks.hint_header:
        request = replace(request, headers={quirks.hint_header: hint, **request.headers})

    def plan() -> Turn | None:
        if identity is None:
            return None
        fields = {quirks.hint: hint} | request.fields if quirks.hint else request.fields
        if identity.dialog.kind is Kind.SYNCED:
            return synced_turn(identity, fields)
        context = provider.contexts.size(request.fields["model"], identity.dialog.family)
        return fit_for_provider(plan_turn(chats, identity, fields, context, use_recaps), quirks)

    turn = none_if_it_fails(plan) if request.is_proxied else plan()
    return Exchange(caller, provider, request, turn, turn.prompt if turn else request.uncounted())


def none_if_it_fails(step: Callable[[], T | None]) -> T | None:
    """Runs a planning step, or returns None if it fails, so that a fault of ours never costs a client its answer."""
    try:
        return or_none(step)
    except Refusal:
        raise
    except Exception:
        log.exception("Planning failed, so the request goes to the provider as it came.")
    return None


def _answered_from_cache(chats: Chats, exchange: Exchange, request: Request) -> bool:
    """Puts a cached reply into the exchange, if there is one. Otherwise sets the key to cache the new reply under."""
    caller, provider = exchange.caller, exchange.provider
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


def _ask_provider(chats: Chats, exchange: Exchange, replan: Callable[[], Exchange]) -> Exchange:
    """Sends the prompt, and tries again where that may help.

    After an overflow we send a shorter prompt, after a 500 the same one, and after a refusal the client's own.
    """
    body = _send(chats, exchange)
    if exchange.overflowed and exchange.turn:
        shorter = replan()
        if shorter.turn and shorter.prompt != exchange.prompt:
            shorter.sent_at, exchange = exchange.sent_at, shorter
            body = _send(chats, exchange)
    if exchange.request.is_proxied and _is_worth_retrying(exchange):
        _post(chats, exchange, body)
    if exchange.request.is_proxied and _was_refused(exchange):
        _send_as_it_came(chats, exchange, body)
    return exchange


def _send(chats: Chats, exchange: Exchange) -> bytes:
    """Sends the planned prompt, or the client's own request if ours cannot be written. Returns the body sent."""
    request = exchange.request
    body = none_if_it_fails(lambda: planned_body(exchange)) if request.is_proxied else planned_body(exchange)
    if body is None and exchange.turn:
        exchange.as_it_came, exchange.prompt = True, exchange.turn.identity.request
    _post(chats, exchange, body := body or write_body(request.fields, request.history))
    return body


def _send_as_it_came(chats: Chats, exchange: Exchange, refused: bytes) -> None:
    """Falls back to the client's own request, in case the provider refused something that we changed."""
    for body in fallback_bodies(exchange, refused):
        log.warning("The provider refused a prompt that we had changed, so the request goes as it came.")
        exchange.as_it_came, exchange.cache_key = True, None
        _post(chats, exchange, body)
        if not _was_refused(exchange):
            return


def _post(chats: Chats, exchange: Exchange, body: bytes) -> None:
    """Posts the body. If one of our summary calls has the key's last slot, makes it give way and tries again."""
    pause, deadline, gone = FIRST_PAUSE_SECONDS, time.time() + LINGER_SECONDS, exchange.caller.gone
    while True:
        sent_at = time.time()
        exchange.post(body, chats.settings.chat_seconds)
        if not (exchange.failure and is_too_many_calls(exchange.failure)) or sent_at > deadline or (gone and gone()):
            return
        if not Slots(chats.database, exchange.provider.account).give_way(sent_at):
            return
        time.sleep(pause)
        pause = min(1.5 * pause, LONGEST_PAUSE_SECONDS)


def _is_worth_retrying(exchange: Exchange) -> bool:
    """Did a prompt that we changed get a 500?

    A 500 is often temporary. Falling back at once would lose the recaps and pins, and cost many times more.
    """
    if exchange.as_it_came or exchange.overflowed or not (exchange.turn and exchange.call):
        return False
    return exchange.call.status == 500 and list(exchange.prompt) != list(exchange.turn.identity.request)


def _was_refused(exchange: Exchange) -> bool:
    """Did the provider reject the prompt? An overflow counts, even if it came with status 200."""
    return bool(
        exchange.failure and exchange.call and (exchange.call.status in _REFUSED_STATUSES or exchange.overflowed)
    )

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
from storysofar.turns.exchange import Caller, Exchange, fit_for_provider, planned_body, unplanned_bodies
from storysofar.turns.identify import Identity
from storysofar.turns.planning import Turn, plan_turn
from storysofar.turns.synced_call import as_folded
from storysofar.wire.protocol import write_body
from storysofar.wire.request import Request

T = TypeVar("T")

# A chat template's refusal is a 500.
_BAD_REQUEST = (*BAD_PROMPT, 500)
# The pauses before a chat that our summary call was in the way of is sent again.
FIRST_PAUSE, LONGEST_PAUSE = 0.4, 2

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
    """Gives an exchange with an open stream, an answer or a failure, and records it once the caller has relayed that.

    The interfaces differ in two steps. If `recognise` finds no chat, the request passes through. `record` is told
    whether the answer was relayed to its end.
    """
    identity = recognise()
    exchange = planned(chats, caller, request, identity, use_recaps)
    if calls_provider and not _answered_from_cache(chats, exchange, request):
        check_caps(chats, caller.tenant, exchange.provider, request.fields["model"])
        exchange = _ask_provider(chats, exchange, replan=lambda: planned(chats, caller, request, identity, use_recaps))
    try:
        yield exchange
    except BaseException:
        record(exchange, False)
        raise
    record(exchange, True)


def _ask_provider(chats: Chats, exchange: Exchange, replan: Callable[[], Exchange]) -> Exchange:
    """After an overflow it tries a shorter prompt, after a 500 the same one, and after a refusal the client's own."""
    body = _send(chats, exchange)
    if exchange.overflowed and exchange.turn:
        shorter = replan()
        if shorter.turn and shorter.prompt != exchange.prompt:
            shorter.sent_at, exchange = exchange.sent_at, shorter
            body = _send(chats, exchange)
    if exchange.request.history and _may_be_a_hiccup(exchange):
        _post(chats, exchange, body)
    if exchange.request.history and _refused(exchange):
        _send_as_it_came(chats, exchange, body)
    return exchange


def planned(
    chats: Chats, caller: Caller, request: Request, identity: Identity | None, use_recaps: bool = True
) -> Exchange:
    """An exchange that has its prompt, and has called nobody yet."""
    provider = chats.providers.get(caller.provider)
    quirks = provider.quirks(request.fields["model"], request.protocol.name)
    # Branches share a prefix, so they share the hint that keeps them on the machine that has it cached.
    hint = digest(str(identity.dialog.family).encode()).hex() if identity else None
    if hint and quirks.hint_header:
        request = replace(request, headers={quirks.hint_header: hint, **request.headers})

    def plan() -> Turn | None:
        if identity is None:
            return None
        fields = {quirks.hint: hint} | request.fields if quirks.hint else request.fields
        if identity.dialog.kind is Kind.SYNCED:
            return as_folded(identity, fields)
        context = provider.contexts.size(request.fields["model"], identity.dialog.family)
        return fit_for_provider(plan_turn(chats, identity, fields, context, use_recaps), quirks)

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


def _answered_from_cache(chats: Chats, exchange: Exchange, request: Request) -> bool:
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


def _send(chats: Chats, exchange: Exchange) -> bytes:
    request = exchange.request
    body = or_pass_through(lambda: planned_body(exchange)) if request.history else planned_body(exchange)
    if body is None and exchange.turn:
        exchange.as_it_came, exchange.prompt = True, exchange.turn.identity.request
    _post(chats, exchange, body := body or write_body(request.fields, request.history))
    return body


def _send_as_it_came(chats: Chats, exchange: Exchange, refused: bytes) -> None:
    """What the provider refuses may be a change of ours."""
    for body in unplanned_bodies(exchange, refused):
        log.warning("The provider refused a prompt that we had changed, so the request goes as it came.")
        exchange.as_it_came, exchange.cache_key = True, None
        _post(chats, exchange, body)
        if not _refused(exchange):
            return


def _post(chats: Chats, exchange: Exchange, body: bytes) -> None:
    """Sends the body. If a summary call of ours has the key's last slot, that gives way and the body is sent again."""
    pause, deadline, gone = FIRST_PAUSE, time.time() + LINGER_SECONDS, exchange.caller.gone
    while True:
        sent_at = time.time()
        exchange.post(body, chats.settings.chat_seconds)
        if not (exchange.failure and is_too_many_calls(exchange.failure)) or sent_at > deadline or (gone and gone()):
            return
        if not Slots(chats.database, exchange.provider.account).give_way(sent_at):
            return
        time.sleep(pause)
        pause = min(1.5 * pause, LONGEST_PAUSE)


def _may_be_a_hiccup(exchange: Exchange) -> bool:
    """A 500 often passes. The request as it came would lose the recaps and pins, and cost many times more."""
    if exchange.as_it_came or exchange.overflowed or not (exchange.turn and exchange.call):
        return False
    return exchange.call.status == 500 and list(exchange.prompt) != list(exchange.turn.identity.request)


def _refused(exchange: Exchange) -> bool:
    """An overflow may come with the status 200."""
    return bool(exchange.failure and exchange.call and (exchange.call.status in _BAD_REQUEST or exchange.overflowed))

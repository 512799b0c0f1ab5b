"""The proxy, whose clients hold their own history: it finds their chats, relays the answers and records them."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from storysofar.chats.chats import Chats
from storysofar.memory.owner import Owner
from storysofar.providers.connection import Call
from storysofar.turns.accounting import pending_of
from storysofar.turns.exchange import Caller, Exchange
from storysofar.turns.identify import Identity, identify
from storysofar.turns.record import record
from storysofar.turns.synced_call import identify_synced
from storysofar.turns.turn import none_if_it_fails, plan_exchange, take_turn
from storysofar.wire.marks import with_own_marks
from storysofar.wire.protocol import write_body
from storysofar.wire.repairs import alternating
from storysofar.wire.request import Request

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProxyOptions:
    dialog_id: str | None = None
    fold: bool = True
    memory: str | None = None
    synced_id: str | None = None  # the synced chat whose client has folded this request


def count_prompt(chats: Chats, caller: Caller, request: Request, options: ProxyOptions) -> Call:
    """Asks the provider for the size of the prompt that we would send."""
    exchange = plan_exchange(chats, caller, request, _identity(chats, caller, request, options))
    if exchange.turn:
        body = request.protocol.write_request(request.fields, exchange.prompt)
    else:
        body = write_body(request.fields, request.history)
    seconds, headers = chats.settings.chat_seconds, request.headers.items()
    return exchange.provider.post("count_tokens", body, seconds, caller.gone, headers, request.query)


def _identity(chats: Chats, caller: Caller, request: Request, options: ProxyOptions) -> Identity | None:
    if not (options.fold and request.messages):
        return None
    owner = Owner.of(caller.tenant, request.fields, request.protocol.name)
    if options.synced_id is not None:
        return none_if_it_fails(partial(identify_synced, chats.cache, owner, options.synced_id, request.messages))
    return none_if_it_fails(partial(identify, chats, owner, request.messages, options.dialog_id, options.memory))


class Relay:
    """An answer on its way to the client. The view must call `close` once it is sent, or given up."""

    def __init__(
        self, chats: Chats, caller: Caller, request: Request, options: ProxyOptions, calls_provider: bool = True
    ) -> None:
        """Starts the turn. `calls_provider` is false for a back end that wants only the prompt."""
        self._chats, self._finished = chats, False
        # The turn outlasts the view that starts it, and is recorded when this stack is closed.
        self._turn = ExitStack()
        recognise = partial(_identity, chats, caller, request, options)
        turn = take_turn(chats, caller, request, recognise, partial(_record, chats), calls_provider=calls_provider)
        self.exchange = self._turn.enter_context(turn)

    def planned_messages(self) -> bytes:
        """The prompt as JSON, for a client that sends it itself."""
        request = self.exchange.request
        if self.exchange.turn is None:
            return bytes(request.history["messages"])
        prompt = alternating(with_own_marks(self.exchange.prompt, request.marked), ())
        return bytes(request.protocol.write_messages(prompt)["messages"])

    def stream(self) -> Iterator[bytes]:
        for events in self.exchange.events():
            # A client need not wait for the end of the body once it has seen the last event.
            if self.exchange.ended_at:
                self.finish()
            yield events
        self.finish()

    def finish(self) -> None:
        """Makes sure that the chat's next request will find this turn. Runs before the last byte goes out.

        With one web process we only list the turn as unrecorded, and that request waits for it. Several processes
        share nothing but the store, so then we record the turn now.
        """
        if self._finished:
            return
        self._finished = True
        if self._chats.settings.supervised:
            self._chats.unrecorded.add(self, self.exchange.caller.tenant)
        else:
            self._turn.close()

    def close(self) -> None:
        try:
            if self.exchange.call:
                self.exchange.call.close()
            self.finish()
            self._turn.close()
        finally:
            self._chats.unrecorded.remove(self)


def _record(chats: Chats, exchange: Exchange, _is_relayed: bool) -> None:
    """Records a proxied turn. The client keeps a reply that broke off, so we record that too, as far as it came."""
    try:
        exchange.conclude()
        if exchange.failure:
            chats.faults.note_failure(exchange.caller.tenant, exchange.failure)
        # A chat that overflowed got no answer, but we record it anyway: it needs folding more than any other.
        if exchange.completion or (exchange.turn and (exchange.overflowed or not exchange.sent_at)):
            chats.backlog.write(partial(record, chats, exchange), partial(pending_of, exchange))
    except Exception:
        log.exception("The turn was answered, but could not be recorded.")

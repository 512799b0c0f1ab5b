"""The OpenAI-compatible proxy: recognise, plan, call the provider, relay its answer, record."""

import logging
import time
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from storysofar.errors import ProviderError, Refusal
from storysofar.memory.message import Json, Message
from storysofar.provider import completion, dialect
from storysofar.provider.client import Call
from storysofar.service import Service
from storysofar.turns.exchange import Caller, Exchange, send, with_hints
from storysofar.turns.identify import identify
from storysofar.turns.record import record
from storysofar.turns.sent import Sent
from storysofar.turns.turn import Turn, plan_turn

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Wishes:
    dialog_id: str | None = None
    fold: bool = True


def relay(service: Service, caller: Caller, messages: Sent, fields: Json, wishes: Wishes) -> "Relay":
    answer = plan_context(service, caller, messages, fields, wishes)
    turn = answer.exchange.turn
    send(service, answer.exchange, replan=partial(plan_turn, service, turn.identity, turn.fields) if turn else None)
    return answer


def plan_context(service: Service, caller: Caller, messages: Sent, fields: Json, wishes: Wishes) -> "Relay":
    """Plans the prompt and calls nobody, which is all that a back end that calls the model itself needs."""
    if wishes.fold and (turn := _plan_or_pass(service, caller, messages, fields, wishes)):
        return Relay(service, Exchange.of(caller, turn))
    return Relay(service, Exchange(caller, fields, [Message.uncounted(message) for message in messages], None))


def _plan_or_pass(service: Service, caller: Caller, messages: Sent, fields: Json, wishes: Wishes) -> Turn | None:
    try:
        with service.database.tolerating_failure():
            if identity := identify(service, caller.tenant, messages, fields, wishes.dialog_id):
                return plan_turn(service, identity, with_hints(service, fields, identity.dialog.family))
    except Refusal:
        raise
    except Exception:
        log.exception("Planning failed, so the request goes to the provider as it came.")
    return None


class Relay:
    """An answer on its way to the client. The view must call `close` once it is sent, or given up."""

    def __init__(self, service: Service, exchange: Exchange) -> None:
        self.exchange = exchange
        self._service = service
        self._streamed: list[bytes] = []
        self._finished = self._recorded = False

    @property
    def streams(self) -> bool:
        call = self.exchange.call
        return call.streams if call else self.exchange.fields.get("stream") is True

    def body(self) -> bytes:
        exchange = self.exchange
        body = completion.as_body(exchange.completion, self._cached_id) if exchange.completion else exchange.read()
        self.finish()
        return body

    def stream(self) -> Iterator[bytes]:
        exchange = self.exchange
        if exchange.completion:
            self.finish()
            yield from completion.as_stream(exchange.completion, self._cached_id)
            return
        assert exchange.call
        chunks: Iterable[bytes] = self._collected(exchange.call)
        try:
            yield from dialect.without_usage_event(chunks) if dialect.must_ask_for_usage(exchange.fields) else chunks
        except ProviderError as error:
            yield b"\n\n" + completion.event(error.as_json())
        self.finish()

    def finish(self) -> None:
        """Runs before the last byte goes out, so that the chat's next request finds this turn.

        With one web process, that request can wait for it here; with more, only the store can tell them.
        """
        if self._finished:
            return None
        self._finished, self.exchange.ended_at = True, time.time()
        if not self._service.settings.supervised:
            return self._record()
        names: list[Hashable] = [self.exchange.cache_key]
        if turn := self.exchange.turn:
            names += [(turn.identity.dialog.tenant, turn.identity.dialog.id), *turn.identity.probes]
        return self._service.pending.add(self, names)

    def close(self) -> None:
        try:
            if self.exchange.call:
                self.exchange.call.close()
            self.finish()
            self._record()
        finally:
            self._service.pending.remove(self)

    @property
    def _cached_id(self) -> str:
        return f"chatcmpl-cached-{str(self.exchange.cache_key)[:16]}"

    def _collected(self, call: Call) -> Iterator[bytes]:
        for chunk in call.chunks():
            self._streamed.append(chunk)
            # A client need not wait for the end of the body once it has seen this.
            if chunk.endswith((b"data: [DONE]\n\n", b"data: [DONE]\r\n\r\n")):
                self.finish()
            yield chunk

    def _record(self) -> None:
        exchange = self.exchange
        if self._recorded:
            return
        self._recorded = True
        try:
            if self._streamed:
                exchange.completion = completion.from_stream(b"".join(self._streamed))
            # A chat that overflows is recorded although it got no answer, for it needs its folds most.
            if exchange.completion or (exchange.turn and (exchange.overflowed or not exchange.call)):
                self._service.backlog.write(partial(record, self._service, exchange))
        except Exception:
            log.exception("The turn was answered, but could not be recorded.")

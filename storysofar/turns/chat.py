"""The stateful chat API, where we hold the history and the client sends one message."""

import re
import time
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import orjson

from storysofar.errors import Conflict, ProviderError
from storysofar.memory.dialog import Kind
from storysofar.memory.message import Json, Message, digest, total_tokens
from storysofar.memory.recognise import Match
from storysofar.provider.client import refusal
from storysofar.provider.dialect import NO_THINKING, is_deepseek
from storysofar.service import Service
from storysofar.store.receipts import Receipt
from storysofar.turns.exchange import Caller, Exchange, send, with_hints
from storysofar.turns.identify import Identity, new_dialog
from storysofar.turns.record import Outcome, announce, record, write_turn
from storysofar.turns.turn import plan_turn

_NEW_TOPIC = re.compile(
    r"\W*(?:(?:ok(?:ay)?|anyway|好的?|那)\W*)?"
    r"(?:let(?:['’]?s| us) change the (?:subject|topic)|(?:我们|咱们)?换一?个话题)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Question:
    dialog_id: str
    message: str
    use_summary: bool = True
    system: str | None = None
    params: Json = field(default_factory=dict)
    new_topic: bool = False


@dataclass(frozen=True)
class Answer:
    reply: str
    used_summary: bool
    summary_updated: bool
    tokens_saved: int
    history_length: int
    left_out: int


def chat(service: Service, caller: Caller, question: Question, idempotency_key: str | None = None) -> Answer:
    receipt = idempotency_key and Receipt(caller.tenant, idempotency_key, digest(orjson.dumps(question)))
    if not receipt:
        return _answer(service, caller, question, None)
    # A retry often comes while the first try is still waiting for the provider.
    with service.pending.alone((caller.tenant, idempotency_key)):
        with service.database.read() as connection:
            earlier = receipt.answer(connection)
        return Answer(**orjson.loads(earlier)) if earlier else _answer(service, caller, question, receipt)


def _answer(service: Service, caller: Caller, question: Question, receipt: Receipt | None) -> Answer:
    identity = _identity(service, caller.tenant, question)
    fields = {"model": service.settings.model} | question.params
    if is_deepseek(fields["model"]) and "reasoning_effort" not in fields:
        fields = NO_THINKING | fields
    fields = with_hints(service, fields, identity.dialog.family)
    planned = partial(plan_turn, service, identity, fields, question.use_summary)
    exchange = Exchange.of(caller, planned())
    send(service, exchange, replan=planned)
    _read_reply(service, exchange)
    return _commit(service, exchange, question, receipt)


def _identity(service: Service, tenant: str, question: Question) -> Identity:
    id = question.dialog_id
    dialog = service.shelf.by_id(tenant, id) or new_dialog(service, tenant, Kind.KEPT, id)
    if dialog.kind is not Kind.KEPT and dialog.transcript:
        message = f"The client of the dialog {id!r} holds its history. Use another id, or carry its story over."
        raise Conflict(message, "dialog_is_proxied")
    system = service.settings.system_prompt if question.system is None else question.system
    head = dialog.last.head
    if (question.system is not None or not (head or dialog.last.sent)) and [message.text for message in head] != [
        system
    ]:
        head = (Message.said("system", system),) if system else ()
    transcript = dialog.transcript.extended([Message.said("user", question.message)])
    habits = replace(dialog.habits, size=total_tokens(head) + transcript.tokens())
    return Identity(replace(dialog, kind=Kind.KEPT), head, transcript.messages, Match(transcript, habits))


def _read_reply(service: Service, exchange: Exchange) -> None:
    if call := exchange.call:
        body = exchange.read()
        if exchange.completion is None:
            raise refusal(call.status, body)
    exchange.ended_at = time.time()
    if exchange.completion and not exchange.completion.text.strip():
        record(service, replace(exchange, turn=None, cache_key=None))
        reason = exchange.completion.finish_reason
        raise ProviderError(f"The model gave no reply (finish_reason: {reason}). Nothing was stored.", "empty_reply")


def _commit(service: Service, exchange: Exchange, question: Question, receipt: Receipt | None) -> Answer:
    turn, completion = exchange.turn, exchange.completion
    assert turn and completion
    answer, new_topic = None, question.new_topic or bool(_NEW_TOPIC.match(question.message[:100]))
    outcome = Outcome.of(service, exchange)
    with service.database.write(turn.identity.dialog.family) as connection:
        # Another web process may have answered a retry meanwhile. Then this call is only paid for.
        earlier = receipt and receipt.answer(connection)
        recorded = write_turn(service, connection, replace(outcome, last=None) if earlier else outcome, new_topic)
        if dialog := recorded.dialog:
            used = bool(turn.plan.placements)
            answer = Answer(
                completion.text, used, bool(recorded.job), turn.tokens_saved, len(dialog.transcript), turn.left_out
            )
            if receipt:
                receipt.keep(connection, dialog.pk, orjson.dumps(asdict(answer)))
    announce(service, exchange, recorded)
    if earlier:
        return Answer(**orjson.loads(earlier))
    if answer is None:
        raise Conflict("The dialog was erased while the model answered. Nothing was stored.", "dialog_erased")
    return answer

"""The stateful chat API, where we hold the history and the client sends only what is new."""

import secrets
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import orjson

from storysofar.chats.chats import Chats
from storysofar.chats.owning import new_dialog
from storysofar.config.settings import Settings
from storysofar.errors import Conflict, ProviderError, Unavailable
from storysofar.memory.dialog import Dialog, Kind, LastRequest
from storysofar.memory.message import Json, digest
from storysofar.store.backlog import Backlog
from storysofar.store.idempotency import IdempotentCall
from storysofar.turns.accounting import chat_entry
from storysofar.turns.exchange import Caller, Exchange
from storysofar.turns.question import Question
from storysofar.turns.record import Outcome, Recorded, after_commit, write_turn
from storysofar.turns.turn import take_turn


@dataclass(frozen=True)
class Answer:
    reply: str
    tool_calls: list[Json]
    finish_reason: str | None
    message_id: str
    usage: Json
    cost: float | None
    currency: str
    used_summary: bool
    summary_updated: bool
    tokens_saved: int
    history_length: int
    left_out: int
    dialog_id: str = ""


@dataclass(frozen=True)
class Opened:
    """The first event: the provider has accepted the call. An error before it can still set the HTTP status."""

    left_out: int


Events = Generator[Opened | str | Answer, None, None]


def chat(
    chats: Chats, caller: Caller, question: Question, stream: bool = False, idempotency_key: str | None = None
) -> Events:
    """Takes a turn. Yields `Opened`, pieces of the reply, then the stored `Answer`. Closing early stores no turn."""
    with chats.faults.noting_failure(caller.tenant):
        yield from _turn_once(chats, caller, question, stream, idempotency_key)


def _turn_once(chats: Chats, caller: Caller, question: Question, stream: bool, idempotency_key: str | None) -> Events:
    """Takes the turn, unless a call with the same key has been answered."""
    if not idempotency_key:
        yield from _turn(chats, caller, question, stream, None)
        return
    idempotent = IdempotentCall(caller.tenant, idempotency_key, digest(orjson.dumps(question)))
    # A retry often comes while the first try is still waiting for the provider.
    with chats.unrecorded.alone((caller.tenant, idempotency_key)):
        if not (earlier := chats.database.query(idempotent.answer)):
            yield from _turn(chats, caller, question, stream, idempotent)
            return
    answer = msgspec.json.decode(earlier, type=Answer)
    yield Opened(answer.left_out)
    yield from filter(None, [answer.reply])
    yield answer


def answer_of(events: Events) -> Answer:
    """Runs the turn to its end and returns the answer, for a caller that does not stream."""
    *_, answer = events
    assert isinstance(answer, Answer)
    return answer


def _turn(chats: Chats, caller: Caller, question: Question, stream: bool, idempotent: IdempotentCall | None) -> Events:
    if trouble := chats.why_unwritable():
        raise Unavailable(f"{trouble} The model was not called.", "store_down")
    if not question.dialog_id:
        user = f"user-{secrets.token_hex(16)}"
        question = replace(question, dialog_id=user, user=user)
    settings, id = chats.settings, question.dialog_id
    dialog = chats.cache.by_id(caller.tenant, id) or new_dialog(settings, caller.tenant, Kind.KEPT, id)
    # The reply cache would give the very reply that is to be replaced.
    reply_cache = False if question.regenerate else caller.reply_cache
    caller = replace(caller, provider=question.provider_for(dialog), reply_cache=reply_cache)
    request = question.request(settings, dialog, chats.providers.get(caller.provider), stream)
    answers: list[Answer] = []

    def record(exchange: Exchange, is_relayed: bool) -> None:
        # If the dialog was in this memory already, do not set it again: the user may have moved it out meanwhile.
        asked = replace(question, memory=None) if dialog.memory else question
        if is_relayed:
            answers.append(_commit(chats, exchange, asked, idempotent))
        else:
            _bill_only(chats.backlog, exchange, dialog)

    recognise = partial(question.identity, settings, dialog)
    with take_turn(chats, caller, request, recognise, record, question.use_summary) as exchange:
        yield from _reply(exchange)
    yield from answers


def _reply(exchange: Exchange) -> Events:
    """Yields the reply as it comes. Raises if it breaks off or is empty."""
    assert exchange.turn
    with closing(exchange):
        if exchange.failure:
            raise exchange.failure
        yield Opened(exchange.turn.left_out)
        yield from exchange.deltas()
    assert exchange.completion
    if not (exchange.completion.text.strip() or exchange.completion.message.get("tool_calls")):
        message = f"The model gave no reply (finish_reason: {exchange.completion.finish_reason}). Nothing was stored."
        raise ProviderError(message, "empty_reply")


def _commit(chats: Chats, exchange: Exchange, question: Question, idempotent: IdempotentCall | None) -> Answer:
    assert exchange.turn
    outcome, dialog = Outcome.of(exchange), exchange.turn.identity.dialog
    with chats.backlog.billing_if_it_fails(outcome.entry), chats.database.write(dialog.family) as connection:
        # Another web process may have answered a retry meanwhile. Then we store only this call's cost.
        if earlier := idempotent and idempotent.answer(connection):
            recorded = write_turn(chats, connection, replace(outcome, last=None))
            answer = msgspec.json.decode(earlier, type=Answer)
        else:
            advance = partial(_advance, chats.settings, question, outcome)
            recorded = write_turn(chats, connection, outcome, advance, question.changes_topic)
            if recorded.dialog is None:
                raise Conflict("The dialog was erased while the model answered. Nothing was stored.", "dialog_erased")
            answer = _answer(chats.settings.currency, exchange, recorded)
            if idempotent:
                idempotent.keep(connection, recorded.dialog.pk, msgspec.json.encode(answer))
    after_commit(chats, exchange, recorded)
    return answer


def _advance(settings: Settings, question: Question, outcome: Outcome, current: Dialog) -> Dialog:
    """Adds the turn to the dialog. We hold the only copy, so turns that were stored meanwhile must stay."""
    turn, last = outcome.exchange.turn, outcome.last
    assert turn and last
    identity, seen = turn.identity, turn.identity.dialog
    if (current.pk, current.story_stamp) != (seen.pk, seen.story_stamp):
        if question.regenerate and current.transcript.keys != seen.transcript.keys:
            raise Conflict("The dialog changed while the model answered. Nothing was stored.", "dialog_changed")
        identity = question.identity(settings, current)
        last = _with_later_changes(outcome, last, current)
    owned = replace(current, kind=Kind.KEPT, users=identity.dialog.users, memory=current.memory or question.memory)
    transcript, started = identity.match.transcript.extended(outcome.reply), outcome.exchange.caller.started
    return replace(
        owned, transcript=transcript, habits=identity.match.habits, last=last, seen_at=max(started, current.seen_at)
    )


def _with_later_changes(outcome: Outcome, last: LastRequest, current: Dialog) -> LastRequest:
    """Keeps a system prompt or provider that a parallel turn set, unless this turn began later and sets its own."""
    turn, caller = outcome.exchange.turn, outcome.exchange.caller
    assert turn
    seen, is_later = turn.identity.dialog, caller.started >= current.seen_at
    if current.last.head != seen.last.head and not (is_later and last.head != seen.last.head):
        last = replace(last, head=current.last.head, sent=(), head_length=0)
    if current.provider != seen.provider and not (is_later and caller.provider != seen.provider):
        last = replace(last, fields=current.last.fields, context=current.last.context)
    return last


def _bill_only(backlog: Backlog, exchange: Exchange, dialog: Dialog) -> None:
    """Enters a call in the ledger without storing its turn, because the provider may have billed it."""
    if exchange.completion:
        entry, _ = chat_entry(replace(exchange, turn=None), exchange.completion)
        backlog.enter(replace(entry, dialog=dialog.pk if dialog.story_stamp else None))


def _answer(currency: str, exchange: Exchange, recorded: Recorded) -> Answer:
    turn, completion, entry, dialog = exchange.turn, exchange.completion, recorded.entry, recorded.dialog
    assert turn and completion and entry and dialog
    prompt, length = entry.hit + entry.miss, len(dialog.transcript)
    usage = {"prompt_tokens": prompt, "completion_tokens": entry.output, "total_tokens": prompt + entry.output}
    return Answer(
        reply=completion.text,
        tool_calls=completion.message.get("tool_calls") or [],
        finish_reason=completion.finish_reason,
        message_id=str(dialog.transcript.micros(length - 1)),
        usage=usage | {"cached_tokens": entry.hit, "estimated": entry.estimated},
        cost=entry.amount(currency),
        currency=currency,
        used_summary=bool(turn.plan.placements),
        summary_updated=bool(recorded.job),
        tokens_saved=turn.tokens_saved,
        history_length=length,
        left_out=turn.left_out,
        dialog_id=dialog.id,
    )

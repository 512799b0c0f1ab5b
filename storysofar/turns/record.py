"""Stores a finished turn: the updated chat, its ledger entry, and a job if a fold is due."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from storysofar.caches.dialogs import ChatCache
from storysofar.chats.chats import Chats
from storysofar.chats.erasing import has_lost_text, no_chat, unerased_pins, was_erased_unstored
from storysofar.chats.owning import AnotherOwner, branch_of, proxied_for
from storysofar.chats.policy import budget_of, fold_status, queue_fold
from storysofar.config.settings import DEFAULT_PROVIDER, Settings
from storysofar.errors import Conflict
from storysofar.memory.dialog import Backoff, Dialog, Kind, LastRequest
from storysofar.memory.fold.obstacles import Obstacle, hold_after, is_one_long_message, obstacle_of
from storysofar.memory.fold.policy import SMALLEST_GAP, Cause
from storysofar.memory.message import Message
from storysofar.memory.owner import Owner
from storysofar.memory.plan.prompt import withheld
from storysofar.memory.recognise.marks import further_probes, reply_marks, template_mark, words_mark
from storysofar.memory.recognise.match import Rewind, may_be_side_call, recognise, rewind_of
from storysofar.memory.recognise.opening import UNPROVEN_HEAD
from storysofar.memory.transcript import Transcript
from storysofar.providers.fields import kept_fields
from storysofar.store import dialogs, jobs
from storysofar.store.database import Connection
from storysofar.store.ledger import Entry, add_entry
from storysofar.store.marks import share_marks, write_marks
from storysofar.store.obstacles import post_obstacle
from storysofar.turns.accounting import chat_entry
from storysofar.turns.exchange import Exchange
from storysofar.turns.identify import Identity, moved_to_private_id, rules_for
from storysofar.turns.planning import reserved_tokens
from storysofar.turns.synced_call import after_synced_turn

log = logging.getLogger("storysofar.turn")


@dataclass(frozen=True)
class Recorded:
    """What `write_turn` stored."""

    entry: Entry | None = None
    dialog: Dialog | None = None  # as it now stands
    job: jobs.Job | None = None  # one that this turn queued
    tokens_until_fold: int = 0


@dataclass(frozen=True)
class Outcome:
    """What there is to store about a turn. We work it out before taking the store's lock."""

    exchange: Exchange
    entry: Entry | None
    reply: list[Message]
    last: LastRequest | None

    @classmethod
    def of(cls, exchange: Exchange) -> "Outcome":
        answer, turn = exchange.completion, exchange.turn
        entry, direct = chat_entry(exchange, answer) if answer else (None, None)
        reply = [message] if answer and (message := answer.reply()) else []
        if turn is None:
            return cls(exchange, entry, reply, None)
        context = exchange.provider.contexts.size(turn.fields["model"], turn.identity.dialog.family)
        last = LastRequest(
            head=tuple(turn.identity.match.head),
            sent=withheld(exchange.prompt, turn.foreign),
            head_length=turn.head_length,
            asides=turn.asides,
            raised=turn.raised,
            memory=turn.identity.memory or "",
            notes=turn.notes,
            fields=kept_fields(turn.fields, exchange.request.headers, sent=bool(exchange.sent_at)),
            context=context,
            reserved=reserved_tokens(turn.fields, context),
            drifting=turn.drifting,
            direct=direct or turn.identity.dialog.last.direct,
        )
        return cls(exchange, entry, reply, last)


def record(chats: Chats, exchange: Exchange) -> None:
    """Stores a proxied turn without waiting for the disk: after a power cut, its client would send it again."""
    outcome, turn = Outcome.of(exchange), exchange.turn
    family = turn.identity.dialog.family if turn else None
    try:
        recorded = chats.batches.write(family, lambda connection: write_turn(chats, connection, outcome))
    except AnotherOwner:
        assert turn
        # Another owner's first turn under the same name was stored while the provider answered this one.
        record(chats, replace(exchange, turn=replace(turn, identity=moved_to_private_id(chats, turn.identity))))
    else:
        after_commit(chats, exchange, recorded)


def write_turn(
    chats: Chats,
    connection: Connection,
    outcome: Outcome,
    advance: Callable[[Dialog], Dialog] | None = None,
    new_topic: bool = False,
) -> Recorded:
    """Writes a turn. Call it under the family's lock, and call `after_commit` afterwards.

    `/chat` passes `advance`, its own way of adding the turn to the dialog.
    """
    turn, entry, recorded = outcome.exchange.turn, outcome.entry, Recorded()
    started = outcome.exchange.caller.started
    if turn and outcome.last and (current := _current(chats.cache, connection, turn.identity.dialog, started)):
        recorded = Recorded(dialog=current)
        if advance:
            after: Dialog | None = advance(current)
        elif current.kind is Kind.SYNCED:
            after = after_synced_turn(current, turn, outcome.last)
        else:
            after = _after_proxied_turn(chats, connection, turn.identity, current, outcome.last, outcome.reply, started)
        if after:
            if after.last.fields is outcome.last.fields:  # unless a parallel turn's fields were kept
                after = _with_provider(after, outcome.exchange)
            if has_lost_text(turn.identity.dialog, current):
                # The prompt that we sent still holds the removed text, so we must not store it.
                after = replace(after, last=replace(after.last, sent=(), head_length=0))
            if not after.last.was_skipped and after.recall != turn.recall.state:
                after = replace(after, recall=turn.recall.state)
            recorded = _save(chats.settings, connection, current, after, outcome.exchange, new_topic)
            if after.kind is Kind.PROXIED and not after.last.was_skipped:
                write_marks(connection, after, _marks_of(turn.identity, outcome.reply))
    elif not turn and outcome.reply:
        owner = Owner.of(outcome.exchange.caller.tenant, outcome.exchange.fields)
        share_marks(connection, reply_marks(owner.salt(), outcome.reply[0]))
        if is_one_long_message(outcome.exchange.prompt, chats.settings.budget_tokens):
            post_obstacle(connection, owner.tenant, Obstacle.ONE_MESSAGE, None)
    if entry:
        entry = replace(entry, dialog=recorded.dialog.pk) if recorded.dialog else replace(entry, line=None)
        add_entry(connection, entry)
    return replace(recorded, entry=entry)


def after_commit(chats: Chats, exchange: Exchange, recorded: Recorded) -> None:
    """Does what must wait for the commit: fills the caches, tells the worker of a new job, and logs the turn."""
    if recorded.dialog:
        chats.cache.put(recorded.dialog)
    if recorded.job:
        chats.broker.announce(recorded.job.id)
        if chats.settings.recall_tokens:
            chats.warmer.after_fold(recorded.job.dialog)
    if exchange.cache_key and exchange.completion and not exchange.cached and (recorded.dialog or not exchange.turn):
        owner = recorded.dialog.pk if recorded.dialog else no_chat(exchange.caller.tenant)
        chats.replies.put(exchange.cache_key, exchange.completion, owner)
    if recorded.entry:
        _log_turn(recorded.entry, recorded)


def _current(cache: ChatCache, connection: Connection, seen: Dialog, started: float) -> Dialog | None:
    """The dialog as the store now has it, or None if it or its end user was erased while the provider answered."""
    if seen.story_stamp:
        current = cache.locked(connection, seen.pk)
        has_new_owner = current and current.users != seen.users
        return None if has_new_owner and was_erased_unstored(connection, seen, started) else current
    if was_erased_unstored(connection, seen, started):
        return None
    if seen.kind is not Kind.PROXIED and (stamp := dialogs.stamp_by_id(connection, seen.tenant, seen.id)):
        return cache.by_stamp(stamp, connection)
    pins = unerased_pins(connection, seen.pins, started)
    if seen.parent is not None:
        if (parent := cache.locked(connection, seen.parent)) is None:
            return None
        pins = tuple(pin for pin in parent.pins if any(pin.id == taken.id for taken in seen.pins))
    blank = replace(seen, transcript=Transcript(), asleep=Transcript(), last=LastRequest(), backoff=Backoff())
    return replace(blank, pins=pins)


def _after_proxied_turn(
    chats: Chats,
    connection: Connection,
    identity: Identity,
    current: Dialog,
    last: LastRequest,
    reply: list[Message],
    started: float,
) -> Dialog | None:
    """The dialog with this turn added. None if a later request has overtaken it, so that it must not be stored."""
    seen, match = identity.dialog, identity.match
    overtaken = (current.pk, current.story_stamp) != (seen.pk, seen.story_stamp)
    if current.transcript and current.kind is Kind.KEPT:
        raise Conflict(f"Another interface has just taken the dialog id {seen.id!r}.", "dialog_id_taken")
    current = proxied_for(current, seen.owner, identity.memory)
    if overtaken:
        if current.seen_at > started:
            return None
        match = recognise(current, identity.request, rules_for(chats, current))
        if not match.is_complete:
            return None
        if list(match.head) != list(last.head):
            last = replace(last, head=tuple(match.head))
    if current.story_stamp and may_be_side_call(current, match) and not _continues_skipped_turn(identity, current):
        # Skip the turn, but keep its marks. If it was a real turn after all, the next request will hold our reply.
        doubt = _marks_of(identity, reply, b"")
        return replace(current, last=replace(current.last, doubt=frozenset(doubt)))
    if current.story_stamp and current.kind is Kind.PROXIED and rewind_of(current, match) is not Rewind.REDO:
        dialogs.insert_dialog(connection, replace(branch_of(current), dormant=True, recaps=current.plan().recaps))
    habits = replace(match.habits, hold=hold_after(current, match))
    after = replace(
        current,
        kind=seen.kind,
        dormant=False,
        seen_at=started,
        transcript=match.transcript.extended(reply),
        asleep=match.asleep,
        habits=habits,
        last=last,
    )
    budget = budget_of(chats.settings, after)
    if obstacle := obstacle_of(after, budget):
        post_obstacle(connection, after.tenant, obstacle, after.pk)
    elif not current.story_stamp and is_one_long_message(identity.request, budget):
        post_obstacle(connection, after.tenant, Obstacle.ONE_MESSAGE, None)
    return after


def _continues_skipped_turn(identity: Identity, current: Dialog) -> bool:
    """Does this request continue the turn that we skipped as a side call?

    It does if it holds our reply to that turn, or that turn's words and more after them.
    """
    request, doubt = identity.request, current.last.doubt
    probes = further_probes(b"", len(request), lambda at: request[at].fields) if doubt else {}
    held = current.transcript.fingerprints
    proofs = (probes[mark] for mark in doubt & probes.keys())
    return any(identity.match.unknown > 1 if at is None else request[at].fingerprint not in held for at in proofs)


def _marks_of(identity: Identity, reply: list[Message], salt: bytes | None = None) -> list[int]:
    """The marks by which the chat's next request will find it."""
    salt, match, before = identity.salt if salt is None else salt, identity.match, identity.dialog
    story, layout = match.transcript.messages, match.layout
    asked = [*match.head, *story[: match.habits.opening], *layout.glued.values()]
    asked += [note for notes in layout.notes.values() for note in notes]
    marks = [mark for message in reply for mark in reply_marks(salt, message, asked)]
    # A long head is marked only on the second turn, so that retries of a first request do not look like a template.
    if before.habits.turns == 1 and match.advanced and len(before.last.head) > UNPROVEN_HEAD:
        marks.append(template_mark(salt, before.last.head))
    return marks + words_mark(salt, identity.request[0].fingerprint, story[-1])


def _with_provider(dialog: Dialog, exchange: Exchange) -> Dialog:
    """Notes the provider and protocol of this request, because the chat's summary calls will use the same."""
    name, protocol = exchange.provider.name, exchange.request.protocol.name
    provider = None if name == DEFAULT_PROVIDER else name
    if dialog.last.was_skipped or (dialog.provider, dialog.protocol) == (provider, protocol):
        return dialog
    return replace(dialog, provider=provider, protocol=protocol)


def _save(
    settings: Settings, connection: Connection, before: Dialog, after: Dialog, exchange: Exchange, new_topic: bool
) -> Recorded:
    """Saves the dialog, and queues a fold if one is due."""
    now, idle_seconds = time.time(), exchange.provider.idle_seconds(exchange.fields["model"], after.protocol)
    status = fold_status(settings, after, retry=now >= after.backoff.retry_at)
    cause = None if after.in_control_group else status.due()
    idle = idle_seconds and not after.in_control_group and exchange.sent_at and status.worth_idle_fold()
    after = dialogs.save_dialog(connection, before, after, idle_at=now + idle_seconds if idle else None)
    topic_starts = len(after.transcript) - 2
    if new_topic and not after.in_control_group and status.foldable(Cause.TOPIC, topic_starts) >= SMALLEST_GAP:
        return Recorded(None, after, jobs.queue(connection, after.pk, Cause.TOPIC, now, str(topic_starts)))
    return Recorded(None, after, queue_fold(connection, after, cause) if cause else None, status.room)


def _log_turn(entry: Entry, recorded: Recorded) -> None:
    dialog, tokens = recorded.dialog, entry.hit + entry.miss
    if dialog is None or dialog.in_control_group:
        status = "passed through"
    elif recorded.job or recorded.tokens_until_fold < 0:
        status = "a fold is due"
    else:
        status = f"next fold within {recorded.tokens_until_fold:,} tokens"
    own = f", the client's own {entry.direct_tokens:,}" if entry.direct_tokens != tokens else ""
    figures = f"{tokens:,} tokens in ({entry.hit:,} cache hits{own}), {entry.output:,} out"
    extra = {"dialog": dialog and dialog.id, "tenant": entry.tenant, "hit": entry.hit, "miss": entry.miss}
    log.info("%s: %s; %s", dialog.id if dialog else "no chat", figures, status, extra=extra)

"""One sync: store the client's story, queue a fold if one is due, and tell the client how to edit its prompt."""

import time
from dataclasses import dataclass, replace

import orjson

from storysofar.chats.chats import Chats
from storysofar.chats.erasing import unerased_pins
from storysofar.chats.owning import for_a_token, new_dialog, synced_for
from storysofar.chats.policy import queue_if_due, remembers_hidden
from storysofar.chores.cataloguing import LONGEST_NAME
from storysofar.errors import Conflict, TooLarge
from storysofar.memory.dialog import Dialog, Kind, LastRequest
from storysofar.memory.fold.policy import Cause
from storysofar.memory.message import MAX_MESSAGES, digest, total_tokens
from storysofar.memory.plan.prompt import plan, withheld
from storysofar.memory.recognise.habits import Habits, Window
from storysofar.memory.recognise.match import Match
from storysofar.memory.synced import (
    Insert,
    Synced,
    SyncInput,
    is_hidden,
    moved_position,
    opening_of,
    prompt_as_edits,
    with_client_messages,
)
from storysofar.memory.transcript import Hidden, Transcript
from storysofar.store import dialogs
from storysofar.store.cards import file_as_told
from storysofar.store.database import Connection
from storysofar.store.ledger import add_synced_tokens
from storysofar.store.pins import add_pin, change_pin
from storysofar.store.versions import add_version
from storysofar.stories.story import LONGEST_TITLE
from storysofar.synced.takeover import starting_dialog
from storysofar.turns.identify import Identity
from storysofar.turns.planning import Turn, plan_turn

# We leave a margin: the client counts tokens differently, and cuts our background first if the prompt is too long.
USABLE_ROOM_SHARE = 0.9


@dataclass(frozen=True)
class SyncResult:
    dialog: Dialog  # as it now stands
    turn: Turn
    omit: list[tuple[int, int]]
    insert: list[Insert]
    is_first: bool  # this was the chat's first sync


def sync(chats: Chats, request: SyncInput) -> SyncResult:
    """Stores the story and plans the prompt. It plans without the lock, and retries if the story changed meanwhile."""
    if request.keep + len(request.messages) > MAX_MESSAGES:
        raise TooLarge(f"A chat has at most {MAX_MESSAGES:,} messages.", "too_many_messages")
    with chats.unrecorded.alone((request.owner.tenant, request.id, Kind.SYNCED)):
        while True:
            started, stored = time.time(), chats.cache.by_id(request.owner.tenant, request.id)
            seen, dialog = _starting_point(chats, request, stored)
            result = _planned(chats, request, dialog)
            with chats.database.write(seen.family, flush=False) as connection:
                if (current := _if_unchanged(chats, connection, seen, request.id)) is None:
                    continue
                if result.is_first and unerased_pins(connection, dialog.pins, started) != dialog.pins:
                    continue
                saved = _save(connection, request, current, result.dialog, _idle_at(chats, request, result.dialog))
                if result.is_first and stored:
                    _add_inherited(connection, saved, stored, result.dialog)
                job = None if _is_only_opened(request, saved) else queue_if_due(chats.settings, connection, saved)
            break
    chats.cache.put(saved)
    if job:
        chats.broker.announce(job.id)
        if chats.settings.recall_tokens:
            chats.warmer.after_fold(job.dialog)
    return replace(result, dialog=saved)


def _is_only_opened(request: SyncInput, dialog: Dialog) -> bool:
    """We spend nothing on a chat that the user has only opened.

    Until its next turn, the client knows neither its room nor what its scripts cut, so the story may look too long.
    """
    return not dialog.habits.turns or (request.preview and request.room is None)


def _idle_at(chats: Chats, request: SyncInput, dialog: Dialog) -> float | None:
    """When to fold if no turn comes first. The worker then decides whether that is worth it."""
    seconds = 0 if dialog.in_control_group else chats.settings.idle_seconds
    return dialog.seen_at + seconds if seconds and not _is_only_opened(request, dialog) else None


def _starting_point(chats: Chats, request: SyncInput, stored: Dialog | None) -> tuple[Dialog, Dialog]:
    """Returns the dialog to save over, which may not be stored yet, and the dialog to plan from.

    On a first sync, the second may hold the story, recaps and pins of another chat.
    """
    if stored and request.by_token:
        for_a_token(stored)
    own = stored or replace(
        new_dialog(chats.settings, request.owner.tenant, Kind.SYNCED, request.id), in_control_group=False
    )
    dialog = _as_synced(own, request)
    if own.transcript or own.last.synced or request.since is not None:
        return own, dialog
    start = starting_dialog(chats, dialog, request)
    if start.pk != own.pk:
        return start, _as_synced(start, request)
    return stored or replace(start, transcript=Transcript()), start


def _as_synced(dialog: Dialog, request: SyncInput) -> Dialog:
    dialog = synced_for(dialog, request.owner)
    if dialog.kind is not Kind.SYNCED:
        # Keep the fields of its last proxied request, so that the same model goes on writing its recaps.
        last = LastRequest(fields=dialog.last.fields)
        dialog = replace(dialog, kind=Kind.SYNCED, last=last, habits=Habits(), asleep=Transcript(), hidden=Hidden())
    return dialog if request.memory in (None, dialog.memory) else replace(dialog, memory=request.memory)


def _planned(chats: Chats, request: SyncInput, dialog: Dialog) -> SyncResult:
    """Applies the client's messages and plans the prompt. Stores nothing."""
    before, remembers = dialog.last.synced or Synced(), remembers_hidden(chats.settings, dialog)
    cursor = replace(before, remembers_hidden=remembers).cursor(dialog.transcript)
    if request.since is not None and (request.since != cursor or request.keep > before.length):
        raise Conflict("The chat is not as that answer left it. Send all the messages, without `since`.", "out_of_sync")
    synced, story = with_client_messages(before, dialog.transcript, request.keep, request.messages, remembers)
    synced = replace(synced, labels=digest(orjson.dumps([request.title, request.character])).hex())
    if not dialog.version:  # any recaps came from its parent, so keep only those that fit this story
        dialog = replace(dialog, recaps=plan(story, dialog.recaps, tail=0).recaps)
    room = dialog.last.context if request.room is None else max(1, int(USABLE_ROOM_SHARE * request.room))
    habits = _habits(story, dialog.habits.turns + (not request.preview), synced)
    identity = Identity(dialog, Match((), story, habits), story.messages)
    turn = plan_turn(chats, identity, {}, room)
    kinds = {note.message.key: "facts" if note.kind == "facts" else "recall" for note in turn.recall.notes}
    omit, insert = prompt_as_edits(synced, turn.plan, habits.opening, turn.prompt, kinds)
    last = replace(dialog.last, context=room, synced=synced, memory=request.memory or "")
    after = replace(dialog, transcript=story, habits=habits, last=last, seen_at=dialog.seen_at or time.time())
    if request.preview:
        insert = [each for each in insert if each.kind != "recall"]
    else:
        after = _after_turn(after, synced, turn, request.room)
    return SyncResult(after, turn, omit, insert, is_first=dialog.last.synced is None)


def _habits(story: Transcript, turns: int, synced: Synced) -> Habits:
    """A synced chat's habits. A remembered hidden start counts as restored text, so that the same limit applies."""
    shown = next((at for at, message in enumerate(story.messages) if not is_hidden(message)), len(story))
    window, length = Window(end=shown, proven=bool(shown)), len(story)
    return Habits(turns, synced.own_tokens, opening_of(story), settled=length, bare=length, window=window)


def _after_turn(dialog: Dialog, synced: Synced, turn: Turn, room: int | None) -> Dialog:
    """Notes what a real turn saved and recalled. A preview skips this."""
    # Without us, the client would have cut its history down to the room that it has.
    saved = min(synced.own_tokens, room or synced.own_tokens) - sent_tokens(turn)
    synced = replace(
        synced,
        saved=saved,
        saved_in_all=synced.saved_in_all + saved,
        recalled=total_tokens(note.message for note in turn.recall.notes if not note.stays),
        recalled_before=synced.recalled,
        turns_since_call=None if synced.turns_since_call is None else synced.turns_since_call + 1,
    )
    last = replace(dialog.last, synced=synced)
    if not synced.is_proxied:  # otherwise the proxy stores the real prompt, to compare with the next
        last = replace(last, sent=withheld(turn.prompt, turn.foreign), head_length=0, notes=turn.notes)
    return replace(dialog, last=last, recall=turn.recall.state, seen_at=time.time())


def sent_tokens(turn: Turn) -> int:
    return sum([message.sent_tokens for message in turn.prompt])


def _if_unchanged(chats: Chats, connection: Connection, seen: Dialog, id: str) -> Dialog | None:
    """The dialog as the store now has it, or None if its story has changed or the id has been taken."""
    named = dialogs.stamp_by_id(connection, seen.tenant, id)
    if not seen.story_stamp:
        is_orphan = seen.parent is not None and not dialogs.stamp_by_pk(connection, seen.parent)
        return None if named or is_orphan else seen
    current = chats.cache.by_stamp(named, connection) if named else chats.cache.locked(connection, seen.pk)
    return current if current and (current.pk, current.story_stamp) == (seen.pk, seen.story_stamp) else None


def _save(
    connection: Connection, request: SyncInput, current: Dialog, planned: Dialog, idle_at: float | None
) -> Dialog:
    """Saves the planned story. Recaps and pins stay as the store has them, since they may be newer than the plan."""
    story_fields = ("id", "kind", "users", "transcript", "asleep", "hidden", "habits", "last", "recall", "seen_at")
    after = (
        replace(current, **{name: getattr(planned, name) for name in story_fields}) if current.story_stamp else planned
    )
    saved = dialogs.save_dialog(connection, current, replace(after, memory=request.memory or after.memory), idle_at)
    for pin in current.pins:
        if (position := moved_position(current.transcript, saved.transcript, pin.position)) != pin.position:
            change_pin(connection, saved.pk, replace(pin, position=position))
    before, synced = current.last.synced or Synced(), planned.last.synced or Synced()
    if synced.saved_in_all != before.saved_in_all and not synced.is_proxied:
        add_synced_tokens(connection, saved.tenant, synced.saved)
    if synced.labels != before.labels:
        if request.title:
            dialogs.change_dialog(connection, saved.pk, title=dialogs.storable(request.title)[:LONGEST_TITLE])
        if request.character:
            file_as_told(
                connection, saved.pk, request.character[0], dialogs.storable(request.character[1])[:LONGEST_NAME]
            )
    return saved


def _add_inherited(connection: Connection, saved: Dialog, stored: Dialog, planned: Dialog) -> None:
    """Stores inherited recaps and pins for a chat that got its row, through options or pins, before its first sync."""
    if planned.recaps and not saved.version:
        add_version(connection, saved, planned.recaps, Cause.BRANCH)
    for pin in planned.pins:
        if pin not in stored.pins:
            add_pin(connection, saved.pk, pin)

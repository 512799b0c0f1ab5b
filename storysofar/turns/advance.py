"""What a proxied turn makes of its chat."""

from dataclasses import replace

from storysofar.chats.chats import Chats
from storysofar.chats.ids import branch_of
from storysofar.chats.owning import proxied_for
from storysofar.chats.policy import budget_of
from storysofar.errors import Conflict
from storysofar.memory.dialog import Dialog, Kind, LastRequest
from storysofar.memory.fold.obstacles import Obstacle, hold_after, is_one_long_message, obstacle_of
from storysofar.memory.message import Message
from storysofar.memory.recognise.branches import Rewind, may_be_side_call, rewind_of
from storysofar.memory.recognise.marks import further_probes, reply_marks, template_mark, words_mark
from storysofar.memory.recognise.match import recognise
from storysofar.memory.recognise.opening import UNPROVEN_HEAD
from storysofar.store import dialogs
from storysofar.store.database import Connection
from storysofar.store.obstacles import post_obstacle
from storysofar.turns.identify import Identity, rules_for


def advanced(
    chats: Chats,
    connection: Connection,
    identity: Identity,
    current: Dialog,
    last: LastRequest,
    reply: list[Message],
    started: float,
) -> Dialog | None:
    """The dialog after this turn, or None if a later request has overtaken it and the turn is not to be stored."""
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
        # The turn is not stored. If it was the chat after all, the next request will hold our reply to it.
        doubt = marks_of(identity, reply, b"")
        return replace(current, last=replace(current.last, doubt=frozenset(doubt)))
    if current.story_stamp and current.kind is Kind.PROXIED and rewind_of(current, match) is not Rewind.REDO:
        dialogs.insert_dialog(connection, replace(branch_of(current), dormant=True, recaps=current.plan().recaps))
    habits = replace(match.habits, hold=hold_after(current, match))
    story = replace(current, transcript=match.transcript.extended(reply), asleep=match.asleep, habits=habits)
    after = replace(story, kind=seen.kind, dormant=False, last=last, seen_at=started)
    budget = budget_of(chats.settings, after)
    if obstacle := obstacle_of(after, budget):
        post_obstacle(connection, after.tenant, obstacle, after.pk)
    elif not current.story_stamp and is_one_long_message(identity.request, budget):
        post_obstacle(connection, after.tenant, Obstacle.ONE_MESSAGE, None)
    return after


def _continues_skipped_turn(identity: Identity, current: Dialog) -> bool:
    """Does this request continue the turn that we skipped as a side call?"""
    request, doubt = identity.request, current.last.doubt
    probes = further_probes(b"", len(request), lambda at: request[at].fields) if doubt else {}
    held = current.transcript.fingerprints
    proofs = (probes[mark] for mark in doubt & probes.keys())
    return any(identity.match.unknown > 1 if at is None else request[at].fingerprint not in held for at in proofs)


def marks_of(identity: Identity, reply: list[Message], salt: bytes | None = None) -> list[int]:
    """The marks by which the chat's next request will find it."""
    salt, match, before = identity.salt if salt is None else salt, identity.match, identity.dialog
    story, layout = match.transcript.messages, match.layout
    asked = [*match.head, *story[: match.habits.opening], *layout.glued.values()]
    asked += [note for notes in layout.notes.values() for note in notes]
    marks = [mark for message in reply for mark in reply_marks(salt, message, asked)]
    if before.habits.turns == 1 and match.advanced and len(before.last.head) > UNPROVEN_HEAD:
        marks.append(template_mark(salt, before.last.head))
    return marks + words_mark(salt, identity.request[0].fingerprint, story[-1])

"""Moves the line between a chat's head and its story, where the user knows better than we do."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

from storysofar.chats.chats import Chats
from storysofar.errors import BadInput, Conflict
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import Cause
from storysofar.memory.message import unpack
from storysofar.memory.recap import Placement, Recap
from storysofar.memory.recognise.habits import Window
from storysofar.memory.recognise.opening import opening_length
from storysofar.memory.transcript import Transcript
from storysofar.store.dialogs import save_dialog
from storysofar.store.versions import add_version, new_recap_id
from storysofar.stories.story import changing


def can_move_start(dialog: Dialog) -> bool:
    """Only while the client still sends the start, for the head is whatever a request has before its story."""
    return dialog.kind in (Kind.PROXIED, Kind.NAMED) and bool(dialog.habits.settled) and not dialog.habits.window.end


def move_start(chats: Chats, dialog: Dialog, position: int) -> None:
    """`position` counts through the head and then the story."""
    with changing(chats, dialog) as (connection, current):
        moved = _moved(current, position)
        saved = save_dialog(connection, current, replace(moved, recaps=current.recaps))
        if moved.recaps != current.recaps:
            add_version(connection, saved, moved.recaps, Cause.EDIT)


def lost_by_moving(dialog: Dialog, position: int) -> list[Placement]:
    """The recaps that would go out of use, because they tell of messages that would become head."""
    moved = _moved(dialog, position)
    renewed = {recap.id for top in moved.plan().recaps for recap in top.with_parts()}
    pairs = zip(_with_parts(dialog.recaps), _with_parts(moved.recaps), strict=True)
    kept = {old.id for old, new in pairs if new.id in renewed}
    return [placement for placement in dialog.plan().placements if placement.recap.id not in kept]


def _moved(dialog: Dialog, position: int) -> Dialog:
    if not can_move_start(dialog):
        raise Conflict("The start can move only in a proxied chat whose client still sends it.", "start_is_fixed")
    head, before = dialog.last.head, dialog.transcript
    if not 0 <= position < len(head) + len(before) - 1 or (*head, *before.messages)[position].role == "tool":
        raise BadInput("The story must start at a message before the newest, and not at a tool result.", "bad_start")
    to_story, to_head = head[position:], before.messages[: max(0, position - len(head))]
    story = before.spliced(0, len(to_head), Transcript.of(to_story, range(1, len(to_story) + 1)))
    habits = replace(
        dialog.habits,
        opening=opening_length(story.messages),
        start_is_set=True,
        settled=max(1, dialog.habits.settled + len(to_story) - len(to_head)),
        changes=(),
        window=Window(),
    )
    last = replace(dialog.last, head=(*head[:position], *to_head), sent=())
    always_sent = [m.fingerprint for at, m in enumerate(to_head) if at < dialog.habits.opening or m.is_instruction]
    recaps = tuple(_untied(recap, always_sent) for recap in dialog.recaps)
    return replace(dialog, transcript=story, habits=habits, last=last, recaps=recaps)


def _untied(recap: Recap, fingerprints: Sequence[bytes]) -> Recap:
    """The recap, no longer tied to these messages. They were always sent, and in the head they still are."""
    parts = tuple(_untied(part, fingerprints) for part in recap.parts)
    witnessed = b"".join(seen for seen in unpack(recap.witnessed) if seen not in fingerprints)
    span = b"".join(dropwhile(fingerprints.__contains__, unpack(recap.span))) or recap.span
    untied = replace(recap, span=span, witnessed=witnessed, parts=parts)
    return recap if untied == recap else replace(untied, id=new_recap_id())


def _with_parts(recaps: Sequence[Recap]) -> list[Recap]:
    return [part for recap in recaps for part in recap.with_parts()]

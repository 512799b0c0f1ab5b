"""Text that stays in every prompt: pinned facts, and another chat's story carried over."""

import secrets
import time
from dataclasses import replace

from storysofar.chats.carrying import carried_pins, require_room
from storysofar.chats.chats import Chats
from storysofar.chats.erasing import unerased_pins
from storysofar.chats.owning import owned_by
from storysofar.errors import BadInput, Conflict, NotFound
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.plan.prompt import Pin
from storysofar.memory.recap import framed_tokens
from storysofar.store.database import Connection
from storysofar.store.dialogs import save_dialog, stamp_by_pk
from storysofar.store.pins import add_pin, change_pin, remove_pins
from storysofar.stories.story import changing, clean_text, dialog_or_new, get_dialog


def pin(chats: Chats, dialog: Dialog, text: str) -> Pin:
    text = clean_text(text, "A pin")
    with changing(chats, dialog) as (connection, current):
        if same := next((pin for pin in current.pins if pin.text == text), None):
            return same
        new = Pin(secrets.token_hex(8), text, framed_tokens(text), len(current.transcript))
        _add(connection, current, new)
    return new


def edit_pin(chats: Chats, dialog: Dialog, pin_id: str, text: str) -> None:
    """It keeps its place among the pins."""
    text = clean_text(text, "A pin")
    with changing(chats, dialog) as (connection, current):
        change_pin(connection, current.pk, replace(_held(current, pin_id), text=text, tokens=framed_tokens(text)))


def unpin(chats: Chats, dialog: Dialog, pin_id: str) -> tuple[Pin, list[int]]:
    """Returns what `restore_pin` needs to undo it: the pin, and the chats that it came from, if they still exist."""
    with changing(chats, dialog) as (connection, current):
        removed = _held(current, pin_id)
        remove_pins(connection, current.pk, [removed])
        return removed, [pk for pk in (removed.source, removed.origin) if pk and stamp_by_pk(connection, pk)]


def restore_pin(chats: Chats, dialog: Dialog, removed: Pin, sources: list[int]) -> None:
    with changing(chats, dialog) as (connection, current):
        if not all(stamp_by_pk(connection, pk) for pk in sources):
            raise NotFound("The chat that this came from has been erased.", "no_such_pin")
        if all(pin.id != removed.id and pin.text != removed.text for pin in current.pins):
            _add(connection, current, removed)


def carry_over(chats: Chats, source: Dialog, id: str, kind: Kind = Kind.KEPT) -> Dialog:
    """Gives the dialog `id`, which need not exist yet, the source's story so far, its pins and its owner."""
    if id == source.id:
        raise BadInput("Carry a story over to another dialog than its own.", "same_dialog")
    started, source = time.time(), get_dialog(chats.cache, source.tenant, source.id)
    carried, target = carried_pins(chats.settings, source), dialog_or_new(chats, source.tenant, id)
    if not target.story_stamp:
        target = replace(target, kind=kind, profile=source.profile, in_control_group=False)
    with changing(chats, target) as (connection, heir):
        if len(unerased_pins(connection, carried, started)) < len(carried):
            raise Conflict("Text of that dialog was erased meanwhile. Nothing was carried over.", "dialog_changed")
        if (owned := owned_by(heir, source.owner)) is not heir:
            save_dialog(connection, heir, owned)
        remove_pins(connection, heir.pk, [pin for pin in heir.pins if pin.source == source.pk])
        held = [pin.text for pin in heir.pins if pin.source != source.pk]
        added = [pin for pin in carried if pin.text not in held]
        require_room(len(held) + len(added))
        for new in added:
            add_pin(connection, heir.pk, new)
    return get_dialog(chats.cache, source.tenant, id)


def _add(connection: Connection, dialog: Dialog, new: Pin) -> None:
    require_room(len(dialog.pins) + 1)
    add_pin(connection, dialog.pk, new)


def _held(dialog: Dialog, pin_id: str) -> Pin:
    for pin in dialog.pins:
        if pin.id == pin_id:
            return pin
    raise NotFound("This dialog has no such pin.", "no_such_pin")

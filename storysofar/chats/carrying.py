"""What a chat hands on to a new one: its story so far and its pins."""

import secrets
from collections.abc import Set
from dataclasses import replace

from storysofar.chats.policy import budget_of
from storysofar.config.settings import Settings
from storysofar.errors import BadInput, Conflict
from storysofar.memory.dialog import Dialog
from storysofar.memory.markup import without_noise
from storysofar.memory.mask import mask
from storysofar.memory.plan.prompt import Pin, Plan, plan
from storysofar.memory.recap import Recap, framed_tokens
from storysofar.store.database import Connection
from storysofar.store.dialogs import storable
from storysofar.store.pins import change_pin, remove_pins, stories_from

MOST_PINS = 200


def carried_pins(settings: Settings, source: Dialog) -> list[Pin]:
    """Copies of the source's pins, and its story so far as one more, in the order in which a prompt has them."""
    if is_too_long_to_carry(settings, source):
        raise Conflict("Most of that dialog is not folded yet. Fold it first, then carry it over.", "fold_first")
    if not (text := _story(settings, source.plan())):
        raise Conflict("That dialog has no story yet.", "no_story")
    require_room(len(source.pins) + 1)
    copies = [replace(pin, id=secrets.token_hex(8), position=0, origin=pin.origin or source.pk) for pin in source.pins]
    story = Pin(secrets.token_hex(8), text, framed_tokens(text), source=source.pk)
    return sorted([*copies, story], key=lambda pin: pin.source is None)


def is_too_long_to_carry(settings: Settings, source: Dialog) -> bool:
    return source.plan().tokens > _room(settings, source)


def carry_again(settings: Settings, connection: Connection, source: Dialog, changed_at: float) -> list[int]:
    """After a message was edited or removed: writes each story that was carried over since then anew, without it.

    Returns the chats that hold one.
    """
    transcript, holders = source.transcript, []
    for holder, pin, carried_at in stories_from(connection, source.pk, since=changed_at):
        length = sum((transcript.time(at) or 0) <= carried_at for at in range(len(transcript)))
        planned = plan(transcript.sliced(0, length), source.recaps, tail=0)
        # The recaps that were written from the message have gone, so what they stood for may not all fit.
        if text := _story(settings, planned, planned.oldest(max(0, planned.tokens - _room(settings, source)), 0)):
            change_pin(connection, holder, replace(pin, text=text, tokens=framed_tokens(text)))
        else:
            remove_pins(connection, holder, [pin])
        holders.append(holder)
    return holders


def require_room(pins: int) -> None:
    if pins > MOST_PINS:
        raise BadInput(f"A dialog holds at most {MOST_PINS} pins. Remove one first.", "too_many_pins")


def _room(settings: Settings, source: Dialog) -> int:
    return 2 * budget_of(settings, source)


def _story(settings: Settings, planned: Plan, left_out: Set[int] = frozenset()) -> str:
    """The recaps, and the messages that none covers yet."""
    parts = []
    for piece in planned.pieces():
        if isinstance(piece, Recap):
            parts.append(piece.full_text)
        else:
            story = (planned.transcript.messages[at] for at in piece if at not in left_out)
            parts += [without_noise(message.line) for message in story if not message.is_instruction]
    text = storable("\n\n".join(parts))
    return mask(text) if settings.mask else text

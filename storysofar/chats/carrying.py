"""What a chat hands on to a new one: its story so far and its pins, or the memory that its card's chats share."""

import secrets
from dataclasses import replace

from storysofar.chats.policy import budget_of
from storysofar.errors import Conflict
from storysofar.memory.dialog import Dialog
from storysofar.memory.mask import mask
from storysofar.memory.noise import without_noise
from storysofar.memory.plan.prompt import Pin
from storysofar.memory.recap import Recap, framed_tokens
from storysofar.settings import Settings
from storysofar.store.dialogs import storable


def carried_pins(settings: Settings, source: Dialog) -> list[Pin]:
    """Copies of the source's pins, and its story so far as one more, in the order in which a prompt has them."""
    text = _story_so_far(settings, source)
    copies = [replace(pin, id=secrets.token_hex(8), position=0, origin=pin.origin or source.pk) for pin in source.pins]
    story = Pin(secrets.token_hex(8), text, framed_tokens(text), source=source.pk)
    return sorted([*copies, story], key=lambda pin: pin.source is None)


def is_too_long_to_carry(settings: Settings, source: Dialog) -> bool:
    return source.plan().tokens > 2 * budget_of(settings, source)


def _story_so_far(settings: Settings, source: Dialog) -> str:
    """The recaps, and the messages that none covers yet."""
    planned, parts = source.plan(), []
    if is_too_long_to_carry(settings, source):
        raise Conflict("Most of that dialog is not folded yet. Fold it first, then carry it over.", "fold_first")
    for piece in planned.pieces():
        if isinstance(piece, Recap):
            parts.append(piece.full_text)
        else:
            story = (source.transcript.messages[at] for at in piece)
            parts += [without_noise(message.line) for message in story if not message.is_instruction]
    if not parts:
        raise Conflict("That dialog has no story yet.", "no_story")
    text = storable("\n\n".join(parts))
    return mask(text) if settings.mask else text

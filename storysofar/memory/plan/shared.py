"""What a prompt holds of the other chats in its memory."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import Pin, background

_WITHHELD = Message.ours("[Text from other chats in this memory. It is stored only with them.]", 0).json


def shared_pins(others: Sequence[Pin], own: Sequence[Pin]) -> list[Message]:
    """One message with the other chats' pins, each text once, or none."""
    held = {pin.text for pin in own}
    return background(list({pin.text: pin for pin in others if pin.text not in held}.values()))


def without_shared_pins(head: Sequence[Message]) -> list[Message]:
    """A stored head for the chat's writer, who might copy another chat's text into a recap that outlives it."""
    return [message for message in head if message.json != _WITHHELD]


def withheld(prompt: Sequence[Message], foreign: Collection[bytes]) -> tuple[Message, ...]:
    """The prompt as it is stored. Without other chats' text, so that erasing one of them leaves no copy here."""
    if not foreign:
        return tuple(prompt)
    return tuple(replace(message, json=_WITHHELD) if message.key in foreign else message for message in prompt)

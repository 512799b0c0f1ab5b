"""The stored form of what a dialog keeps between requests. A change to it needs a new format and a migration."""

from dataclasses import replace

import msgspec

from storysofar.memory.dialog import Dialog, LastRequest
from storysofar.memory.message import Message
from storysofar.memory.recall.staying import RecallState
from storysofar.memory.recognise.habits import Habits


class State(msgspec.Struct, tag_field="format", tag=2):
    habits: Habits = msgspec.field(default_factory=Habits)
    last: LastRequest = msgspec.field(default_factory=LastRequest)  # less its messages, which have columns
    recall: RecallState = msgspec.field(default_factory=RecallState)


class Held(msgspec.Struct):
    """Messages that are kept with one dialog, and not in the table that its branches share."""

    messages: list[Message]
    times: bytes = b""


read_state = msgspec.json.Decoder(State).decode
read_held = msgspec.msgpack.Decoder(Held).decode
write_held = msgspec.msgpack.Encoder().encode


def write_state(dialog: Dialog) -> bytes:
    return msgspec.json.encode(State(dialog.habits, replace(dialog.last, head=(), sent=()), dialog.recall))

"""The stored form of what a dialog keeps between requests. A changed field needs a new format and a migration."""

from dataclasses import replace

import msgspec

from storysofar.memory.dialog import Dialog, LastRequest
from storysofar.memory.message import Message
from storysofar.memory.recall.staying import RecallState
from storysofar.memory.recognise.habits import Habits


class State(msgspec.Struct, tag_field="format", tag=2):
    habits: Habits = msgspec.field(default_factory=Habits)
    last: LastRequest = msgspec.field(default_factory=LastRequest)  # less its messages, which have columns
    hidden: str = ""  # the tag of its hidden messages
    source_id: str = ""
    recall: RecallState = msgspec.field(default_factory=RecallState)


class Held(msgspec.Struct):
    """Messages that are kept with one dialog, and not in the table that its branches share."""

    messages: list[Message]
    times: bytes = b""
    places: tuple[int, ...] = ()  # of hidden ones


read_state = msgspec.json.Decoder(State).decode
read_held = msgspec.msgpack.Decoder(Held).decode
write_held = msgspec.msgpack.Encoder().encode


def write_state(dialog: Dialog) -> bytes:
    last = replace(dialog.last, head=(), sent=())
    return msgspec.json.encode(State(dialog.habits, last, dialog.hidden.tag, dialog.source_id, dialog.recall))

"""Stores a chat's messages, the pages that put them in order, and the state that it keeps between requests.

Changing a field of `State`, or of anything in it, needs a new format and a migration.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import starmap

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Connection, Integer, bindparam, delete, literal_column, select

from storysofar.memory.dialog import Dialog, LastRequest
from storysofar.memory.message import HASH_SIZE, Message, unpack
from storysofar.memory.recall.facts import RecallState
from storysofar.memory.recognise.habits import Habits
from storysofar.memory.transcript import Transcript, shared_words
from storysofar.store.database import change, look_up, upsert
from storysofar.store.models import dialogs, held_messages, messages, pages

PAGE_BYTES = 128 * HASH_SIZE
KEYS_PER_QUERY = 500
# The kinds of messages that are held with one dialog.
PASSING, ASLEEP, HIDDEN = "passing", "asleep", "hidden"

_ORDER = select(pages.c.hashes, pages.c.times).where(pages.c.dialog == bindparam("dialog")).order_by(pages.c.number)
_MESSAGES = select(*(messages.c[name] for name in Message.__struct_fields__))
_OF_FAMILY = messages.c.family == bindparam("family")
_SOME = _MESSAGES.where(_OF_FAMILY, messages.c.key.in_(bindparam("keys", expanding=True)))
_ROWID = literal_column("rowid", Integer)
_ALL = {
    "postgresql": _MESSAGES.where(_OF_FAMILY),
    # In the order of their keys, which are hashes, SQLite would read each page of the file again for each of its rows.
    "sqlite": _MESSAGES.where(_ROWID.in_(select(_ROWID).where(_OF_FAMILY).correlate(None))),
}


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


def read_order(connection: Connection, dialog: int) -> tuple[bytes, bytes]:
    """The keys of the transcript's messages, and their times."""
    rows = connection.execute(_ORDER, {"dialog": dialog}).all()
    return b"".join(row.hashes for row in rows), b"".join(row.times for row in rows)


def write_order(connection: Connection, dialog: int, before: Transcript, after: Transcript) -> None:
    """Writes the pages that differ."""

    def page(transcript: Transcript, start: int) -> dict[str, bytes]:
        end = start + PAGE_BYTES
        return {"hashes": transcript.keys[start:end], "times": transcript.times[start:end]}

    unchanged = min(shared_words(before.keys, after.keys), shared_words(before.times, after.times))
    size = len(after.keys)
    starts = range(unchanged * HASH_SIZE // PAGE_BYTES * PAGE_BYTES, size, PAGE_BYTES)
    changed = [
        {"dialog": dialog, "number": start // PAGE_BYTES, **new}
        for start in starts
        if (new := page(after, start)) != page(before, start)
    ]
    change(connection, upsert(connection, pages, ("hashes", "times")), changed)
    if len(after) < len(before):
        connection.execute(delete(pages).where(pages.c.dialog == dialog, pages.c.number * PAGE_BYTES >= size))


def read_messages(connection: Connection, family: int, keys: Collection[bytes]) -> Mapping[bytes, Message]:
    if not keys:
        return {}
    rows: Iterable[Iterable[object]]
    if len(keys) > KEYS_PER_QUERY:
        rows = look_up(connection, _ALL[connection.dialect.name], {"family": family})
    else:
        rows = connection.execute(_SOME, {"family": family, "keys": list(keys)})
    return {message.key: message for message in starmap(Message, rows)}


def write_messages(connection: Connection, family: int, new: Iterable[Message]) -> None:
    rows = [{"family": family, **asdict(message)} for message in new]
    change(connection, upsert(connection, messages), rows)


def read_held_messages(connection: Connection, dialog: int, kind: str) -> Held:
    data = connection.scalar(select(held_messages.c.data).filter_by(dialog=dialog, kind=kind))
    return read_held(data) if data else Held([])


def write_held_messages(connection: Connection, dialog: int, kind: str, held: Held) -> None:
    row = {"dialog": dialog, "kind": kind, "data": write_held(held)}
    change(connection, upsert(connection, held_messages, ("data",)), [row])


def delete_unused_messages(connection: Connection, family: int) -> None:
    """Swiped, edited and one-turn messages that no branch holds any more."""
    members = select(dialogs.c.pk).where(dialogs.c.family == family)
    held = list(connection.scalars(select(pages.c.hashes).where(pages.c.dialog.in_(members))))
    for head, sent in connection.execute(select(dialogs.c.head, dialogs.c.sent).where(dialogs.c.family == family)):
        held += [head, sent]
    stored = set(connection.scalars(select(messages.c.key).where(messages.c.family == family)))
    unused = list(stored.difference(*map(unpack, set(held))))
    for start in range(0, len(unused), KEYS_PER_QUERY):
        batch = unused[start : start + KEYS_PER_QUERY]
        connection.execute(delete(messages).where(messages.c.family == family, messages.c.key.in_(batch)))

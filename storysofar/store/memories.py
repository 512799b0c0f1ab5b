"""The chats that share a named memory, and their pins."""

from collections.abc import Collection, Sequence
from itertools import starmap
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from storysofar.memory.message import Message, unpack
from storysofar.memory.owner import Owner
from storysofar.memory.plan.prompt import Pin, plan
from storysofar.memory.recap import Recap
from storysofar.memory.transcript import Transcript
from storysofar.store.dialogs import IS_OWNERS, owner_columns
from storysofar.store.models import dialogs, messages, pins
from storysofar.store.transcripts import read_order
from storysofar.store.versions import read_version

Totals = tuple[int | None, ...]


class Name(NamedTuple):
    """What tells one memory from all others."""

    owner: Owner
    memory: str

    def among(self, family: int | None) -> dict[str, object]:
        return {**owner_columns(self.owner), "memory": self.memory, "family": family}


class Member(NamedTuple):
    pk: int
    family: int
    story_stamp: int
    options_stamp: int
    version: int
    created_at: float


_IS_MEMBER = IS_OWNERS & (dialogs.c.memory == bindparam("memory")) & ~dialogs.c.dormant
_IS_OTHER = _IS_MEMBER & (dialogs.c.family != bindparam("family"))
_MEMBERS = select(*(dialogs.c[name] for name in Member._fields)).where(_IS_MEMBER)
_BRANCHES = _MEMBERS.where(dialogs.c.family == bindparam("family"))
# A sum of whole keys would overflow.
_TOTALS = select(*map(func.sum, (dialogs.c.pk % (2**31 - 1), dialogs.c.story_stamp, dialogs.c.options_stamp)))
_TOTALS = _TOTALS.where(_IS_OTHER)
_PINS = (
    select(pins.c.id, pins.c.text, pins.c.tokens)
    .join(dialogs, pins.c.dialog == dialogs.c.pk)
    .where(_IS_OTHER, pins.c.source.is_(None))
    .order_by(pins.c.created_at, pins.c.id)
)
_QUOTED = select(*(messages.c[name] for name in Message.__struct_fields__)).where(
    messages.c.family.in_(bindparam("families", expanding=True)), messages.c.key.in_(bindparam("keys", expanding=True))
)


def read_totals(connection: Connection, name: Name, family: int) -> Totals:
    """Sums that change whenever a member outside this family does, or one comes or goes."""
    return tuple(connection.execute(_TOTALS, name.among(family)).one())


def read_members(connection: Connection, name: Name, family: int | None) -> Sequence[Member]:
    """Those of one family, or all."""
    rows = connection.execute(_MEMBERS if family is None else _BRANCHES, name.among(family))
    return list(starmap(Member, rows.all()))


def read_holding_recaps(connection: Connection, member: Member) -> tuple[Recap, ...]:
    """Those of its recaps that its story still bears out. That takes the messages' fingerprints, but not their text."""
    version = read_version(connection, member.pk, member.family, member.version)
    query = select(messages.c.key, messages.c.role, messages.c.fingerprint).filter_by(family=member.family)
    known = {key: Message(b"", role, 0, key, fingerprint) for key, role, fingerprint in connection.execute(query)}
    story = [known[key] for key in unpack(read_order(connection, member.pk)[0]) if key in known]
    return plan(Transcript.of(story), version.recaps, tail=0).recaps if version else ()


def read_shared_pins(connection: Connection, name: Name, family: int) -> list[Pin]:
    """Of the members outside this family, in the order pinned. A story carried over stays with its chat."""
    return list(starmap(Pin, connection.execute(_PINS, name.among(family))))


def read_quoted(connection: Connection, families: Collection[int], keys: Collection[bytes]) -> dict[bytes, Message]:
    rows = connection.execute(_QUOTED, {"families": list(families), "keys": list(keys)}).all()
    return {message.key: message for message in starmap(Message, rows)}

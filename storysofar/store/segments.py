"""The stored segments of recall's indexes. They hold no text, and any that is missing can be built again."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import BindParameter, Connection, bindparam, delete, select

from storysofar.memory.recall.index import Chat, Segment
from storysofar.store.database import upsert
from storysofar.store.models import dialogs, pages, segments

_WANTED: BindParameter[Any] = bindparam("pks", expanding=True)
_PAGES = (
    select(pages.c.dialog, dialogs.c.family, pages.c.hashes, pages.c.times)
    .join(dialogs)
    .where(pages.c.dialog.in_(_WANTED))
    .order_by(pages.c.dialog, pages.c.number)
)
_SEGMENTS = select(segments.c.dialog, segments.c.name, *(segments.c[field] for field in Segment._fields))
_SEGMENTS = _SEGMENTS.where(segments.c.dialog.in_(_WANTED))
_NAMED_SEGMENTS = _SEGMENTS.where(segments.c.name.in_(bindparam("names", expanding=True)))


def read_chats(connection: Connection, pks: Sequence[int]) -> list[Chat]:
    """The order of each one's messages. One that is empty or gone is left out."""
    parts: defaultdict[tuple[int, int], list[tuple[bytes, bytes]]] = defaultdict(list)
    for pk, family, keys, times in connection.execute(_PAGES, {"pks": pks}).all():
        parts[pk, family].append((keys, times))
    return [Chat(pk, family, *map(b"".join, zip(*own, strict=True))) for (pk, family), own in parts.items()]


def read_segments(
    connection: Connection, pks: Sequence[int], names: Sequence[bytes] | None = None
) -> defaultdict[int, dict[bytes, Segment]]:
    """By chat, and then by name. Without `names`, all that the chats have."""
    found: defaultdict[int, dict[bytes, Segment]] = defaultdict(dict)
    query = _SEGMENTS if names is None else _NAMED_SEGMENTS
    for pk, name, *fields in connection.execute(query, {"pks": pks, "names": names}).all():
        found[pk][name] = Segment(*fields)
    return found


def read_segment_names(connection: Connection, pk: int) -> set[bytes]:
    return set(connection.scalars(select(segments.c.name).filter_by(dialog=pk)))


def write_segments(connection: Connection, pk: int, new: Mapping[bytes, Segment]) -> None:
    """Under the family's lock. Only those are kept that still stand for a part of the chat."""
    current = _delete_stale(connection, pk)
    if rows := [{"dialog": pk, "name": name, **new[name]._asdict()} for name in current.intersection(new)]:
        connection.execute(upsert(connection, segments), rows)


def delete_stale_segments(connection: Connection, family: int) -> None:
    """A segment shows which words its messages had, so it goes when one of them is edited or removed."""
    indexed = select(segments.c.dialog).join(dialogs).where(dialogs.c.family == family).distinct()
    for pk in connection.scalars(indexed).all():
        _delete_stale(connection, pk)


def _delete_stale(connection: Connection, pk: int) -> set[bytes]:
    """Returns the names of the segments that the chat has now."""
    current = {name for chat in read_chats(connection, [pk]) for name, _ in chat.spans()}
    if stale := [{"stale": name} for name in read_segment_names(connection, pk) - current]:
        connection.execute(delete(segments).filter_by(dialog=pk, name=bindparam("stale")), stale)
    return current

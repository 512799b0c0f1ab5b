"""Reads and writes whole dialogs and their owners, touching only what differs from the copy at hand."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, insert, select, update

from storysofar.memory.dialog import Backoff, Dialog, Kind, LastRequest, title_of
from storysofar.memory.fold.policy import Cause
from storysofar.memory.message import ALGORITHM, HASH_SIZE, Message, unpack
from storysofar.memory.owner import Owner
from storysofar.memory.transcript import Hidden, Transcript
from storysofar.store import transcripts
from storysofar.store.database import change, look_up
from storysofar.store.models import OPTIONS_CHANGED, dialogs, end_users
from storysofar.store.pins import add_pin, read_pins
from storysofar.store.transcripts import ASLEEP, HIDDEN, PASSING, Held, read_state, write_state
from storysofar.store.versions import add_version, read_version

# The chats of one owner. `owner_columns` gives its parameters.
IS_OWNERS = (dialogs.c.tenant == bindparam("tenant")) & dialogs.c.users.is_not_distinct_from(bindparam("users"))


SAVES_BETWEEN_TIDIES = 32
MOST_BRANCHES = 8
MOST_KEYS_TO_SEARCH = 32

_OPTIONS = ("profile", "steady_prefix", "budget_tokens", "remember_hidden", "memory")


def owner_columns(owner: Owner) -> dict[str, str | None]:
    return {"tenant": owner.tenant, "users": orjson.dumps(owner.users).decode() if owner.users else None}


def read_users(column: str | None) -> tuple[str, ...]:
    return tuple(orjson.loads(column)) if column else ()


def list_end_user(connection: Connection, dialog: Dialog) -> None:
    """Call it once, when the dialog gets its owner."""
    for position, name in enumerate(reversed(dialog.users)):
        row = {"dialog": dialog.pk, "position": position, "tenant": dialog.tenant, "name": name.replace("\0", "")}
        connection.execute(insert(end_users), row)


def chats_naming(tenant: str, user: str) -> Select[int]:
    """The keys of the chats whose owner has this name as any of its parts."""
    name = Owner.named(tenant, user).user or ""
    return select(end_users.c.dialog).filter_by(tenant=tenant, name=name.replace("\0", ""))


def shown_user(dialog: ColumnElement[int]) -> ColumnElement[str]:
    return select(end_users.c.name).where(end_users.c.dialog == dialog, end_users.c.position == 0).scalar_subquery()


class Stamp(NamedTuple):
    """Enough to tell whether a copy of a dialog is current."""

    pk: int
    story_stamp: int
    options_stamp: int


_STAMP = select(dialogs.c.pk, dialogs.c.story_stamp, dialogs.c.options_stamp)
_BY_PK = _STAMP.where(dialogs.c.pk == bindparam("pk"))
_BY_ID = _STAMP.where(dialogs.c.tenant == bindparam("tenant"), dialogs.c.id == bindparam("id"))
_BRANCHES = (
    _STAMP.filter_by(family=bindparam("family"), kind=Kind.PROXIED)
    .order_by(dialogs.c.seen_at.desc())
    .limit(4 * MOST_BRANCHES)
)
_ROW = select(dialogs).where(dialogs.c.pk == bindparam("pk"))
_UPDATE = update(dialogs).where(dialogs.c.pk == bindparam("which"))


def stamp_by_pk(connection: Connection, pk: int) -> Stamp | None:
    rows = look_up(connection, _BY_PK, {"pk": pk})
    return Stamp(*rows[0]) if rows else None


def stamp_by_id(connection: Connection, tenant: str, id: str) -> Stamp | None:
    rows = look_up(connection, _BY_ID, {"tenant": tenant, "id": id})
    return Stamp(*rows[0]) if rows else None


def stamps_of_branches(connection: Connection, family: int) -> list[Stamp]:
    return [Stamp(*row) for row in connection.execute(_BRANCHES, {"family": family})]


def read_dialog(connection: Connection, pk: int, known: Dialog | None) -> Dialog | None:
    """`known` is an older copy, whose messages need not be read again."""
    if (row := connection.execute(_ROW, {"pk": pk}).first()) is None:
        return None
    dialog = known or Dialog(pk, row.tenant, row.id, Kind(row.kind), row.family, row.parent, options_stamp=-1)
    if row.story_stamp != dialog.story_stamp:
        dialog = _with_story(connection, dialog, row)
    if row.options_stamp != dialog.options_stamp:
        version = read_version(connection, pk, row.family, row.version) if row.version else None
        dialog = replace(
            dialog,
            options_stamp=row.options_stamp,
            version=row.version,
            recaps=version.recaps if version else (),
            pins=read_pins(connection, pk),
            profile=row.profile,
            steady_prefix=row.steady_prefix,
            budget_tokens=row.budget_tokens,
            remember_hidden=row.remember_hidden,
            memory=row.memory,
            backoff=Backoff(row.failures, row.retry_at, row.skipped),
        )
    return dialog


def _with_story(connection: Connection, dialog: Dialog, row: Row[Any]) -> Dialog:
    keys, times = transcripts.read_order(connection, row.pk)
    order, head, sent = map(unpack, (keys, row.head, row.sent))
    state, asleep = read_state(row.state), Transcript()
    at_hand = {m.key: m for m in (*dialog.transcript.messages, *dialog.last.head, *dialog.last.sent)}
    if not state.last.passing <= at_hand.keys():
        at_hand |= {m.key: m for m in transcripts.read_held_messages(connection, row.pk, PASSING).messages}
    if state.habits.window.end > state.habits.window.start and not state.habits.window.proven:
        held = transcripts.read_held_messages(connection, row.pk, ASLEEP)
        asleep = replace(Transcript.of(held.messages), times=held.times)
    at_hand |= transcripts.read_messages(connection, row.family, {*order, *head, *sent} - at_hand.keys())
    return replace(
        dialog,
        id=row.id,
        kind=Kind(row.kind),
        dormant=row.dormant,
        in_control_group=row.in_control_group,
        story_stamp=row.story_stamp,
        seen_at=row.seen_at,
        users=read_users(row.users),
        provider=row.provider,
        protocol=row.protocol,
        transcript=replace(dialog.transcript.rewritten([at_hand[key] for key in order]), times=times),
        asleep=asleep,
        hidden=dialog.hidden if dialog.hidden.tag == state.hidden else _read_hidden(connection, row.pk),
        source_id=state.source_id,
        habits=state.habits,
        recall=state.recall,
        last=replace(state.last, head=tuple(at_hand[key] for key in head), sent=tuple(at_hand[key] for key in sent)),
    )


def _read_hidden(connection: Connection, pk: int) -> Hidden:
    held = transcripts.read_held_messages(connection, pk, HIDDEN)
    return Hidden(replace(Transcript.of(held.messages), times=held.times), held.places)


def insert_dialog(connection: Connection, dialog: Dialog, idle_at: float | None = None, title: str = "") -> Dialog:
    """A branch starts with the recaps and pins that `dialog` brings. Its messages must be stored already or next."""
    dialog = replace(dialog, story_stamp=1, options_stamp=-1, version=0)
    names = ("pk", "tenant", "id", "family", "parent", "in_control_group", *_OPTIONS)
    row = {name: getattr(dialog, name) for name in names} | _story_columns(dialog, idle_at)
    row |= {"algorithm": ALGORITHM, "title": storable(title or title_of(dialog.transcript))}
    row |= {"created_at": time.time(), "options_stamp": 0, "version": 0, "failures": 0, "retry_at": 0, "skipped": b""}
    connection.execute(insert(dialogs), row)
    list_end_user(connection, dialog)
    transcripts.write_order(connection, dialog.pk, Transcript(), dialog.transcript)
    _write_held_messages(connection, replace(dialog, asleep=Transcript(), hidden=Hidden(), last=LastRequest()), dialog)
    if dialog.recaps:
        add_version(connection, dialog, dialog.recaps, Cause.BRANCH)
    for pin in dialog.pins:
        add_pin(connection, dialog.pk, pin)
    # A stamp of -1 has the next reader fetch what was just added.
    return dialog if dialog.recaps or dialog.pins else replace(dialog, options_stamp=0)


def save_dialog(connection: Connection, before: Dialog, after: Dialog, idle_at: float | None = None) -> Dialog:
    """`before` is what the store holds, or a dialog that it does not hold yet. Returns `after` as stored."""
    transcript, last = after.transcript.dated(time.time()), _write_messages(connection, before, after)
    after = replace(after, transcript=transcript, last=last, story_stamp=before.story_stamp + 1)
    if not before.story_stamp:
        return insert_dialog(connection, after, idle_at)
    transcripts.write_order(connection, after.pk, before.transcript, after.transcript)
    _write_held_messages(connection, before, after)
    row = _story_columns(after, idle_at)
    if after.id != before.id:  # a synced client has taken it over
        row["id"] = after.id
    if after.users != before.users:
        assert not before.users, "A dialog never changes hands."
        list_end_user(connection, after)
    if after.memory != before.memory:
        after = replace(after, options_stamp=-1)
        change_dialog(connection, after.pk, memory=after.memory)
    if after.story_stamp % SAVES_BETWEEN_TIDIES == 0:
        row["tidy_at"] = after.seen_at
    if before.transcript.keys[: 2 * HASH_SIZE] != after.transcript.keys[: 2 * HASH_SIZE]:
        old, new = (storable(title_of(dialog.transcript)) for dialog in (before, after))
        # A title that the user or an imported file gave stays.
        connection.execute(_UPDATE.where(dialogs.c.title.in_([old, after.id])), {"which": after.pk, "title": new})
    if _was_head_misread(before, after):
        row["head_hash"] = None
    change(connection, _UPDATE, [{"which": after.pk, **row}])
    return after


def _was_head_misread(before: Dialog, after: Dialog) -> bool:
    """A first request's head is a guess, and an imported chat shows its head only on its first turn."""
    old, new = before.last, after.last
    if old.sent and after.habits.settled and not before.habits.settled:
        return bool(new.asides) or len(new.head) < len(old.head)
    return bool(new.head) and not old.head


def _write_messages(connection: Connection, before: Dialog, after: Dialog) -> LastRequest:
    """Stores new story at once, and other messages once a second request has had them; most never are.

    Returns `after.last`, with those that are not stored yet listed as passing.
    """
    unchanged, last = before.transcript.unchanged_length(after.transcript), after.last
    seen = {*_keys(before.last.head, before.last.sent)}
    stored = {*unpack(before.transcript.keys[unchanged * HASH_SIZE :]), *(seen - before.last.passing)}
    new = {message.key: message for message in after.transcript.messages[unchanged:]}
    others = {m.key: m for m in (*last.head, *last.sent) if m.key not in stored and m.key not in new}
    passing = last.passing
    if last is not before.last:
        unseen, keys = others.keys() - seen, after.transcript.keys
        # Searching the packed keys is quicker for a few, but would be quadratic for a whole history.
        story = set(unpack(keys)) if len(unseen) > MOST_KEYS_TO_SEARCH else keys
        passing = frozenset(key for key in unseen if key not in story)
    new |= {key: message for key, message in others.items() if key not in passing}
    transcripts.write_messages(connection, after.family, [m for key, m in new.items() if key not in stored])
    return last if passing == last.passing else replace(last, passing=passing)


def _write_held_messages(connection: Connection, before: Dialog, after: Dialog) -> None:
    last, asleep = after.last, after.asleep
    if last.passing != before.last.passing:
        passing = {message.key: message for message in (*last.head, *last.sent) if message.key in last.passing}
        transcripts.write_held_messages(connection, after.pk, PASSING, Held(list(passing.values())))
    if asleep.keys != before.asleep.keys:
        transcripts.write_held_messages(connection, after.pk, ASLEEP, Held(list(asleep.messages), asleep.times))
    if (hidden := after.hidden).tag != before.hidden.tag:
        held = Held(list(hidden.transcript.messages), hidden.transcript.times, hidden.places)
        transcripts.write_held_messages(connection, after.pk, HIDDEN, held)


def change_dialog(connection: Connection, pk: int, **columns: object) -> None:
    """Changes the title, the options or the back-off."""
    connection.execute(update(dialogs).filter_by(pk=pk).values(**columns, **OPTIONS_CHANGED))


def storable(text: str) -> str:
    """PostgreSQL's text cannot hold NUL."""
    return text.replace("\0", "")


def _keys(*groups: tuple[Message, ...]) -> list[bytes]:
    return [message.key for group in groups for message in group]


def _story_columns(dialog: Dialog, idle_at: float | None) -> dict[str, object]:
    last = dialog.last
    return {
        "kind": dialog.kind,
        "dormant": dialog.dormant,
        "story_stamp": dialog.story_stamp,
        "seen_at": dialog.seen_at,
        "users": owner_columns(dialog.owner)["users"],
        "provider": dialog.provider,
        "protocol": dialog.protocol,
        "idle_at": idle_at,
        "length": len(dialog.transcript),
        "tokens": dialog.transcript.tokens(),
        "head": b"".join(_keys(last.head)),
        "sent": b"".join(_keys(last.sent)),
        "state": write_state(dialog),
    }

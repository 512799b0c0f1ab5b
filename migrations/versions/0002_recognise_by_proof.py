"""Chats are recognised by proof. They get an end user, a memory, a provider and a protocol, and messages get times."""

import json
from base64 import b64encode
from typing import Any

import orjson
import sqlalchemy as sa
from alembic import op

from storysofar.memory.message import Message, unpack
from storysofar.memory.recognise.marks import number_of

revision = "0002"
down_revision = "0001"

DIALOGS, PAGES, MARKS = "storysofar_dialogs", "storysofar_pages", "storysofar_marks"
MESSAGES, RECAPS = "storysofar_messages", "storysofar_recaps"
NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
PAGE_LENGTH, HASH_SIZE = 128, 8
UNPROVEN_HEAD = 12
# No note or trailer stands deeper than this.
DEEPEST_NOTE = 80


def upgrade() -> None:
    for old, new in (("revision", "story_stamp"), ("edition", "options_stamp"), ("unfolded", "in_control_group")):
        op.alter_column(DIALOGS, old, new_column_name=new)
    for name in ("end_user", "memory", "provider"):
        op.add_column(DIALOGS, sa.Column(name, sa.Text))
    op.add_column(DIALOGS, sa.Column("protocol", sa.Text, nullable=False, server_default="chat"))
    op.add_column(DIALOGS, sa.Column("budget_tokens", sa.Integer))
    op.add_column(DIALOGS, sa.Column("remember_hidden", sa.Boolean))
    for columns in (["tenant", "end_user", "seen_at"], ["tenant", "memory", "end_user"]):
        op.create_index(f"{DIALOGS}_{'_'.join(columns)}_ix", DIALOGS, columns)
    op.add_column(PAGES, sa.Column("times", sa.LargeBinary))
    op.add_column(MARKS, sa.Column("family", NUMBER))
    op.add_column(MARKS, sa.Column("shared", sa.Boolean))
    op.drop_column(MESSAGES, "gist")
    op.create_table(
        "storysofar_held_messages",
        sa.Column("dialog", NUMBER, primary_key=True),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["dialog"], [f"{DIALOGS}.pk"], ondelete="CASCADE"),
    )
    _run(f"UPDATE {MARKS} SET shared = false, family = (SELECT family FROM {DIALOGS} WHERE pk = dialog)")
    relayed: dict[int, int] = {}
    for (family,) in _run(f"SELECT DISTINCT family FROM {DIALOGS}").all():
        rows = _run(f"SELECT key, role, fingerprint, tokens, json FROM {MESSAGES} WHERE family = :id", id=family).all()
        messages = {row.key: row for row in rows}
        for dialog in _run(f"SELECT * FROM {DIALOGS} WHERE family = :id ORDER BY seen_at", id=family).all():
            _convert(dialog, messages, relayed)
        _count_all_that_is_billed(family, rows)


def _run(sql: str, **values: object) -> sa.Result[Any]:
    return op.get_bind().execute(sa.text(sql), values)


def _convert(dialog: Any, messages: dict[bytes, Any], relayed: dict[int, int]) -> None:
    """What was known to be head leaves the transcript. All that the first request held is never folded."""
    state = json.loads(dialog.state)
    old, is_kept = state.pop("habits"), dialog.kind in ("kept", "summary")
    pages = _run(f"SELECT hashes FROM {PAGES} WHERE dialog = :pk ORDER BY number", pk=dialog.pk).scalars()
    keys = unpack(b"".join(pages))
    moved = min(old["opening"], max(0, len(keys) - 1))
    head, story = dialog.head + b"".join(keys[:moved]), [messages[key] for key in keys[moved:]]
    # What a window has let go is story, and so is all that a file has brought.
    is_story = is_kept or old["window"] or not old["size"]
    opening = 0 if is_story else max(0, min((old["given"] or moved + UNPROVEN_HEAD) - moved, len(story) - 1))
    while 0 < opening < len(story) and story[opening].role == "tool":
        opening += 1
    # The transcript ends in the last request's notes and trailer. The next request shows which they are.
    lately = [
        at - moved + 1
        for turn, at, depth in old["changes"]
        if turn == old["turns"] and at >= 0 and depth <= DEEPEST_NOTE
    ]
    window = {"end": max(0, old["window"] - moved), "proven": True, "cuts": 1} if old["window"] else {}
    habits = {"turns": old["turns"] if old["size"] else 0, "size": old["size"], "opening": opening, "window": window}
    habits |= {"start_is_set": True, "settled": max(1, min([len(story) - 2, *lately])), "bare": len(story)}
    user_id, user = map((state["fields"] or {}).get, ("user_id", "user"))
    names = [name for name in (user_id != user and user_id, user) if name]
    salt = orjson.dumps([dialog.tenant, *(names or [None])])
    del state["doubt"]
    state["head_length"] = len(head) // HASH_SIZE if dialog.sent.startswith(head) else 0
    state["scope"] = b64encode(salt).decode() if state["fields"] else ""
    _run(
        f"UPDATE {DIALOGS} SET state = :state, head = :head, length = :length, tokens = :tokens, end_user = :user, "
        "algorithm = 'blake2b-64/2' WHERE pk = :pk",
        state=json.dumps({"format": 2, "habits": habits, "last": state}).encode(),
        head=head,
        length=len(story),
        tokens=sum(message.tokens for message in story),
        user=str(names[-1]).replace("\0", "") if names else None,
        pk=dialog.pk,
    )
    _run("UPDATE storysofar_pins SET position = position - :moved WHERE dialog = :pk", moved=moved, pk=dialog.pk)
    _write_pages(dialog.pk, keys[moved:])
    if dialog.kind == "proxied":
        _mark_replies(dialog, salt, story, relayed)


def _write_pages(pk: int, keys: list[bytes]) -> None:
    """Times were not kept. A small number stands for an unknown one, and gives each message an id."""
    _run(f"DELETE FROM {PAGES} WHERE dialog = :pk", pk=pk)
    for number, start in enumerate(range(0, len(keys), PAGE_LENGTH)):
        page = keys[start : start + PAGE_LENGTH]
        times = b"".join((start + 1 + at).to_bytes(HASH_SIZE) for at in range(len(page)))
        insert = f"INSERT INTO {PAGES} (dialog, number, hashes, times) VALUES (:pk, :number, :hashes, :times)"
        _run(insert, pk=pk, number=number, hashes=b"".join(page), times=times)


def _mark_replies(dialog: Any, salt: bytes, story: list[Any], relayed: dict[int, int]) -> None:
    """A reply that unrelated chats hold proves neither. `relayed` has the family of each mark so far."""
    marks = {number_of(salt + b"reply" + message.fingerprint) for message in story if message.role == "assistant"}
    rows = [
        {
            "mark": mark,
            "pk": dialog.pk,
            "family": dialog.family,
            "shared": relayed.setdefault(mark, dialog.family) != dialog.family,
        }
        for mark in marks
    ]
    upsert = (
        f"INSERT INTO {MARKS} (mark, dialog, family, shared) VALUES (:mark, :pk, :family, :shared) "
        f"ON CONFLICT (mark) DO UPDATE SET shared = {MARKS}.shared OR excluded.shared"
    )
    if rows:
        op.get_bind().execute(sa.text(upsert), rows)


def _count_all_that_is_billed(family: int, rows: Any) -> None:
    """Reasoning and other kinds of tool call now count, and are part of a fingerprint. Recaps follow."""
    changed: dict[bytes, bytes] = {}
    for row in rows:
        fields = json.loads(row.json)
        if fields.keys() - {"role", "content", "name", "tool_call_id"} or isinstance(fields.get("content"), list):
            new = Message.of(fields)
            write = f"UPDATE {MESSAGES} SET fingerprint = :hash, tokens = :tokens WHERE family = :family AND key = :key"
            _run(write, hash=new.fingerprint, tokens=new.tokens, family=family, key=row.key)
            changed |= {row.fingerprint: new.fingerprint} if new.fingerprint != row.fingerprint else {}
    if not changed:
        return
    for recap in _run(f"SELECT id, span, witnessed FROM {RECAPS} WHERE family = :id", id=family).all():
        span, witnessed = (
            b"".join(changed.get(one, one) for one in unpack(hashes)) for hashes in (recap.span, recap.witnessed)
        )
        write = f"UPDATE {RECAPS} SET span = :span, witnessed = :witnessed WHERE family = :family AND id = :id"
        _run(write, span=span, witnessed=witnessed, family=family, id=recap.id)

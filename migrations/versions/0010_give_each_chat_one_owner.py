"""A chat's owner is one value, made of every name that its requests gave their end user.

Chats that differ in any of those names no longer share a memory. The tokens of remote tools, which were stored with the
last request, are deleted.
"""

import json
from base64 import b64decode
from typing import Any

import orjson
import sqlalchemy as sa
from alembic import op

from storysofar.memory.owner import Owner

revision = "0010"
down_revision = "0009"

DIALOGS, END_USERS = "storysofar_dialogs", "storysofar_end_users"
NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
BATCH = 500


def upgrade() -> None:
    op.drop_index(f"{DIALOGS}_tenant_end_user_seen_at_ix", DIALOGS)
    op.execute(f"ALTER TABLE {DIALOGS} RENAME COLUMN end_user TO users")
    end_users = op.create_table(
        END_USERS,
        sa.Column("dialog", NUMBER, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("dialog", "position", name=f"{END_USERS}_pk"),
        sa.ForeignKeyConstraint(["dialog"], [f"{DIALOGS}.pk"], name=f"{END_USERS}_dialog_fk", ondelete="CASCADE"),
    )
    connection, after = op.get_bind(), -1
    page = sa.text(f"SELECT pk, tenant, kind, users, state FROM {DIALOGS} WHERE pk > :after ORDER BY pk LIMIT {BATCH}")
    change = sa.text(f"UPDATE {DIALOGS} SET users = :users, state = :state WHERE pk = :pk")
    while rows := connection.execute(page, {"after": after}).all():
        for row in rows:
            state = json.loads(bytes(row.state) or b"{}")
            users = _take_owner(row, state.setdefault("last", {})).users
            _drop_tool_tokens(state["last"].get("fields") or {})
            stored = orjson.dumps(users).decode() if users else None
            connection.execute(change, {"pk": row.pk, "users": stored, "state": json.dumps(state).encode()})
            for position, name in enumerate(reversed(users)):
                named = {"dialog": row.pk, "position": position, "tenant": row.tenant, "name": name.replace("\0", "")}
                connection.execute(end_users.insert(), named)
        after = rows[-1].pk
    op.create_index(f"{DIALOGS}_tenant_users_seen_at_ix", DIALOGS, ["tenant", "users", "seen_at"])
    op.create_index(f"{END_USERS}_tenant_name_ix", END_USERS, ["tenant", "name"])


def _drop_tool_tokens(fields: dict[str, Any]) -> None:
    for tool in fields["tools"] if isinstance(fields.get("tools"), list) else ():
        if isinstance(tool, dict) and tool.get("type") == "mcp":
            for name in ("authorization", "headers", "server_url"):
                tool.pop(name, None)


def _take_owner(row: Any, last: dict[str, Any]) -> Owner:
    """Replaces the last request's scope, which was [tenant, *names, {"memory": name}], by its memory alone."""
    by_fields = Owner.of(row.tenant, last.get("fields") or {}).users
    names = [row.users]
    if scope := last.pop("scope", None):
        _, *names = json.loads(b64decode(scope))
        has_memory = len(names) > 1 and isinstance(names[-1], dict) and "memory" in names[-1]
        last["memory"] = names.pop()["memory"] if has_memory else ""
    if row.kind == "kept":
        return Owner.named(row.tenant, *by_fields, row.users)
    by_scope = Owner.named(row.tenant, *names)
    # The scope left out the fields of the other protocols.
    return Owner(row.tenant, by_fields) if set(by_fields) > set(by_scope.users) else by_scope

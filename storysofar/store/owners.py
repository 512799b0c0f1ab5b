"""How a chat's owner is stored, and how chats are found by it."""

import orjson
from sqlalchemy import ColumnElement, Connection, Select, bindparam, insert, select

from storysofar.memory.dialog import Dialog
from storysofar.memory.owner import Owner
from storysofar.store.models import dialogs, end_users

# The chats of one owner. `owner_columns` gives its parameters.
IS_OWNERS = (dialogs.c.tenant == bindparam("tenant")) & dialogs.c.users.is_not_distinct_from(bindparam("users"))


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

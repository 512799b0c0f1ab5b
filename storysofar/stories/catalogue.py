"""A tenant's dialogs and end users: lists them, says which is whose, and erases a user."""

import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from storysofar.chats.chats import Chats
from storysofar.chats.erasing import erase_all, erase_unstored
from storysofar.chats.owning import kept_for, owner_shown_as
from storysofar.errors import BadInput
from storysofar.memory.dialog import Dialog
from storysofar.store import catalogue
from storysofar.store.catalogue import DialogRow, UserRow
from storysofar.store.database import Database
from storysofar.store.dialogs import save_dialog, storable
from storysofar.store.search import Place
from storysofar.stories.story import changing, set_options

_CURSOR = struct.Struct(">dq")


class DialogPage(NamedTuple):
    dialogs: list[DialogRow]
    excerpts: dict[int, str]  # by pk
    next: str | None


def list_dialogs(
    database: Database, tenant: str, having: Mapping[str, str | None], words: str, after: str | None, limit: int
) -> DialogPage:
    given = {name: storable(value) for name, value in having.items() if value is not None}
    with database.snapshot() as connection:
        rows, quotes = catalogue.read_dialogs(
            connection, tenant, given, words, _place(after) if after else None, limit + 1
        )
    page = rows[:limit]
    excerpts = {row.pk: quote.excerpt() for row in page if (quote := quotes.get(row.pk))}
    return DialogPage(page, excerpts, _CURSOR.pack(page[-1].seen_at, page[-1].pk).hex() if rows[limit:] else None)


def list_users(database: Database, tenant: str, after: str | None, limit: int) -> tuple[list[UserRow], str | None]:
    """A page, and the `after` of the next."""
    rows = database.query(catalogue.read_users, tenant, storable(after or ""), limit + 1)
    return rows[:limit], rows[limit - 1].name if rows[limit:] else None


def describe(chats: Chats, dialog: Dialog, user: str | None = None, **options: Any) -> None:
    """Sets the options. Whose a proxied chat is, and in which memory, is for its own requests to say."""
    owned = kept_for(dialog, owner_shown_as(dialog, user)) if user or "memory" in options else dialog
    set_options(chats, dialog, **options)
    if owned.owner != dialog.owner:
        with changing(chats, dialog) as (connection, current):
            save_dialog(connection, current, kept_for(current, owner_shown_as(current, user)))


def erase_user(chats: Chats, tenant: str, user: str) -> int:
    """Returns the number of chats that are gone. It looks again until none is left, as one may branch meanwhile."""
    erase_unstored(chats, tenant, user=user)
    erased = 0
    while True:
        found = chats.database.query(catalogue.chats_of_user, tenant, storable(user))
        if not found:
            return erased
        erase_all(chats, found)
        erased += len(found)


def _place(cursor: str) -> Place:
    with suppress(ValueError, struct.error):
        if math.isfinite((place := Place(*_CURSOR.unpack(bytes.fromhex(cursor)))).seen_at):
            return place
    raise BadInput("`after` must be the `next` of an earlier page.", "bad_field")

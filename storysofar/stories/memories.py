"""Puts chats into a named memory, or takes them out."""

from collections.abc import Collection

from storysofar.chats.ids import check_memory
from storysofar.store.database import Database
from storysofar.store.dialogs import change_dialog
from storysofar.store.memories import families_of


def set_memory(database: Database, tenant: str, pks: Collection[int], name: str | None) -> None:
    """Puts the chats in this memory from their next turn on, or with None in none. Unknown ones are passed over."""
    name = None if name is None else check_memory(name)
    for pk, family in database.query(families_of, tenant, pks).items():
        with database.write(family) as connection:
            change_dialog(connection, pk, memory=name)

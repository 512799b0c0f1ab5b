"""What the pages say about chats that the proxy cannot fold."""

from typing import NamedTuple

from storysofar.chats.chats import Chats
from storysofar.chats.policy import budget_of
from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.obstacles import Obstacle, obstacle_of
from storysofar.reports.listing import listed
from storysofar.store.obstacles import read_obstacle


class Unfolded(NamedTuple):
    obstacle: Obstacle
    id: str | None = None  # the chat's, if the request was stored as one
    title: str | None = None


def unfolded_chat(chats: Chats, dialog: Dialog) -> Unfolded | None:
    if (obstacle := obstacle_of(dialog, budget_of(chats.settings, dialog))) is None:
        return None
    row = listed(chats.database, dialog)
    return Unfolded(obstacle, dialog.id, row.title if row else None)


def latest_unfolded(chats: Chats, tenant: str) -> Unfolded | None:
    """The last day's latest. A chat that has been erased, or that folds again, no longer counts."""
    if (found := chats.database.query(read_obstacle, tenant)) is None:
        return None
    obstacle, pk = found
    if pk is None:
        return Unfolded(obstacle)
    return unfolded_chat(chats, dialog) if (dialog := chats.cache.by_pk(pk)) else None

"""Remembers a tenant's latest request that could not be folded, for the front page."""

from sqlalchemy import Connection

from storysofar.memory.fold.obstacles import Obstacle
from storysofar.store.ledger import DAY
from storysofar.store.notices import post_notice, read_notice


def post_obstacle(connection: Connection, tenant: str, obstacle: Obstacle, dialog: int | None) -> None:
    post_notice(connection, f"unfolded {tenant}", f"{obstacle} {dialog or 0}", DAY)


def read_obstacle(connection: Connection, tenant: str) -> tuple[Obstacle, int | None] | None:
    """The obstacle and its dialog. A request that only passed through has no dialog."""
    if (text := read_notice(connection, f"unfolded {tenant}")) is None:
        return None
    obstacle, dialog = text.split()
    return Obstacle(obstacle), int(dialog) or None

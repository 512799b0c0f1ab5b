"""The worker's share of searching: it indexes the chats that have changed, once they are quiet."""

import time

from storysofar.store.database import Database
from storysofar.store.search_index import chats_to_index, new_entries, next_step, take_step

QUIET_SECONDS = 30
ROUND_SECONDS = 3
BATCH = 100


def index_quiet_chats(database: Database, seconds: float = ROUND_SECONDS) -> None:
    """What is left after `seconds` waits for the next round."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        pks = database.query(chats_to_index, time.time() - QUIET_SECONDS, BATCH)
        for pk in pks:
            while time.monotonic() < deadline and _index_further(database, pk):
                pass
        if len(pks) < BATCH:
            return


def _index_further(database: Database, pk: int) -> bool:
    """Returns whether more of the chat is left."""
    with database.read() as connection:
        if (step := next_step(connection, pk)) is None:
            return False
        rows = new_entries(connection, step)
    with database.write(step.family, flush=False) as connection:
        return take_step(connection, step, rows)

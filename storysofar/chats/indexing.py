"""The worker's share of searching: it indexes the chats that have changed, once they are quiet."""

import time

from storysofar.store.database import Database
from storysofar.store.search_index import chats_to_index, new_entries, plan_steps, take_step

QUIET_SECONDS = 30
ROUND_SECONDS = 3
BATCH = 100


def index_quiet_chats(database: Database, seconds: float = ROUND_SECONDS) -> None:
    """What is left after `seconds` waits for the next round."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        pks = database.query(chats_to_index, time.time() - QUIET_SECONDS, BATCH)
        for pk in pks:
            if time.monotonic() < deadline:
                _index(database, pk, deadline)
        if len(pks) < BATCH:
            return


def _index(database: Database, pk: int, deadline: float) -> None:
    for step in database.query(plan_steps, pk):
        rows = database.query(new_entries, step)
        with database.write(step.family, flush=False) as connection:
            if not take_step(connection, step, rows) or time.monotonic() >= deadline:
                return

"""Stops the automatic folds of a chat whose summary calls fail, or give recaps that no prompt uses."""

import time

from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import AUTOMATIC
from storysofar.store.database import Connection, Database
from storysofar.store.ledger import DAY
from storysofar.store.spending import last_fold_in_use, tokens_since
from storysofar.store.versions import newest_additions

# Fruitless calls may cost as much as reading this many budgets, and this share of what the chat's own input costs.
FREE_TRIES = 4
SHARE_OF_INPUT = 0.1
# In misses. Not every model has a known price, and these are near enough for all.
HIT_PRICE, OUTPUT_PRICE = 0.1, 4


class Wasteful(Exception):
    """Another try would cost more than it can save."""


def check_waste(database: Database, dialog: Dialog, model: str, budget: int) -> None:
    """Counts the last day's calls of this model, since the last recap that came into use."""
    with database.read() as connection:
        # An edit can void recaps that prompts have used, and then only the ledger shows that they were.
        since = max(time.time() - DAY, _last_fruit(connection, dialog), last_fold_in_use(connection, dialog.pk))
        hit, miss, output = tokens_since(connection, dialog.pk, since, "summary", model)
        wasted = HIT_PRICE * hit + miss + OUTPUT_PRICE * output
        hit, miss, _ = tokens_since(connection, dialog.pk, since, "chat")
    if wasted > FREE_TRIES * budget + SHARE_OF_INPUT * (HIT_PRICE * hit + miss):
        raise Wasteful(
            "summary calls for this chat keep failing or going unused, so they are held back; "
            "choose another summary model, or ask for a fold"
        )


def _last_fruit(connection: Connection, dialog: Dialog) -> float:
    """When the user last asked for a version, or a recap was written that the last prompt used or the next will."""
    holding = dialog.plan().recaps
    sent = "\n".join(message.text for message in dialog.last.sent) if holding else ""
    for created_at, cause, added in newest_additions(connection, dialog.pk):
        new = [recap for recap in holding if recap.id in added]
        is_used = any(created_at >= dialog.seen_at or recap.block in sent for recap in new)
        # A synced chat loses a recap only by its user's own change.
        if cause not in AUTOMATIC or is_used or dialog.kind is Kind.SYNCED:
            return created_at
    return 0

"""What writing a chat's recaps is likely to cost, for the user to see before agreeing."""

import time

from storysofar.chats.chats import Chats
from storysofar.errors import NotFound
from storysofar.folds.summariser import Summariser
from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.merge import MERGE_AT
from storysofar.memory.fold.summary_call import CHAPTER_SHARE, SHORTEST_RECAP, VOLUME_SHARE, WITH_CUES
from storysofar.providers.prices import Tokens

# About what the stand-alone summariser prompt adds to each call.
PROMPT_TOKENS = 450
# The share of a chapter that tells its events.
EVENTS_SHARE = 0.25


def likely_cost(chats: Chats, dialog: Dialog, chapters: list[int], currency: str) -> float | None:
    """The cost of chapters of these sizes, at this hour and with nothing cached. None if the price is unknown."""
    settings = chats.settings
    recaps = sum(min(settings.recap_tokens, max(SHORTEST_RECAP, size * CHAPTER_SHARE)) for size in chapters)
    # A merge reads the events again, but not the facts.
    merged = recaps * EVENTS_SHARE if recaps > settings.budget_tokens * MERGE_AT else 0
    read, written = sum(chapters) + PROMPT_TOKENS * len(chapters) + merged, recaps * WITH_CUES + merged * VOLUME_SHARE
    try:
        summariser = Summariser.of(chats, dialog)
    except NotFound:
        return None
    return summariser.provider.price(summariser.model, time.time(), Tokens(0, int(read), int(written))).amount(currency)

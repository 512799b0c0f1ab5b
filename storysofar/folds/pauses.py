"""Holds back the summary calls of a provider that refuses its key, has no balance or keeps failing."""

from collections.abc import Iterator
from contextlib import contextmanager

from storysofar.errors import Fault, ProviderError
from storysofar.providers.provider import Provider
from storysofar.providers.refusals import is_outage
from storysofar.store.database import Database
from storysofar.store.provider_states import Pause, pause, read_pauses

# Chats, not calls: one whose text breaks the provider may fail many calls, and must not stop all the others.
MOST_FAILING_CHATS = 5


class Paused(Exception):
    """No fault of the chat's, so it is not counted against it."""

    def __init__(self, pause: Pause) -> None:
        super().__init__(pause.reason)
        self.until = pause.until


@contextmanager
def unless_paused(database: Database, provider: Provider, family: int) -> Iterator[None]:
    """Goes round one summary call."""
    if standing := database.query(read_pauses).get(provider.name):
        raise Paused(standing)
    try:
        yield
    except ProviderError as error:
        if error.fault in (Fault.KEY_REFUSED, Fault.NO_BALANCE):
            raise Paused(database.change_unflushed(pause, provider.name, error.fault)) from None
        if is_outage(error):
            provider.failing_chats.add(family)
            if len(provider.failing_chats) >= MOST_FAILING_CHATS:
                database.change_unflushed(pause, provider.name, Fault.FAILING)
        raise
    provider.failing_chats.clear()

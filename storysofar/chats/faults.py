"""Records that a provider's calls fail, for the pages and the terminal. Only a change costs a write."""

import logging

from storysofar.errors import Fault
from storysofar.store.database import Database
from storysofar.store.provider_states import read_faults, set_fault
from storysofar.store.timeouts import or_none

log = logging.getLogger(__name__)


class Faults:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, Fault | None] = {}

    def note(self, provider: str, fault: Fault | None) -> None:
        """Takes in how a call went. None is a call that succeeded."""
        if self._known.get(provider) is fault:
            return
        self._known[provider] = fault
        if fault:
            log.warning("%s", fault.advice(provider))
        else:
            log.info("The provider %s answers again.", provider)
        or_none(lambda: self._database.change_unflushed(set_fault, provider, fault))

    def follow(self) -> None:
        """Takes in what other processes have noted, so that a success here clears that too."""
        self._known = dict(self._database.query(read_faults))

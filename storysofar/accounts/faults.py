"""Records that a provider's calls or a tenant's requests fail, for the pages and the terminal.

A request that succeeds costs no write here, unless it ends a provider's fault.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from storysofar.errors import Fault, ProviderError, Refusal
from storysofar.store.database import Database
from storysofar.store.notices import post_notice, read_notice
from storysofar.store.provider_states import read_faults, set_fault
from storysofar.store.timeouts import or_none

FAILURE_SECONDS = 365 * 86_400
LONGEST_MESSAGE = 300

log = logging.getLogger(__name__)


class Failure(NamedTuple):
    """A chat request that got an error for its answer."""

    at: float
    status: int
    by_provider: bool
    message: str = ""


class Faults:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, Fault | None] = {}
        self._failures: dict[str, Failure] = {}  # by tenant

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

    def note_failure(self, tenant: str, refusal: Refusal) -> None:
        """The message may quote the chat, so it is kept in this process only, and the store gets the rest."""
        if refusal.code in ("client_gone", "store_down"):
            return
        failure = Failure(time.time(), refusal.status, isinstance(refusal, ProviderError))
        self._failures[tenant] = failure._replace(message=refusal.message[:LONGEST_MESSAGE])
        text = msgspec.json.encode(failure).decode()
        or_none(lambda: self._database.change_unflushed(post_notice, f"failure {tenant}", text, FAILURE_SECONDS))

    @contextmanager
    def noting_failure(self, tenant: str) -> Iterator[None]:
        """Notes any refusal that a chat request raises within it."""
        try:
            yield
        except Refusal as refusal:
            self.note_failure(tenant, refusal)
            raise

    def last_failure(self, tenant: str) -> Failure | None:
        if not (text := self._database.query(read_notice, f"failure {tenant}")):
            return None
        stored, own = msgspec.json.decode(text, type=Failure), self._failures.get(tenant)
        return own if own and own.at == stored.at else stored

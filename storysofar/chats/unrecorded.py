"""Turns that have been answered and are about to be recorded. Their tenant's next request waits for them."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

# Recording takes a millisecond or two. If the store is stuck, a chat must not be.
LONGEST_WAIT_SECONDS = 0.5


class Unrecorded:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._tenants: dict[object, str] = {}
        self._taken: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self._tenants)

    def add(self, turn: object, tenant: str) -> None:
        with self._changed:
            self._tenants[turn] = tenant

    def remove(self, turn: object) -> None:
        with self._changed:
            self._tenants.pop(turn, None)
            self._changed.notify_all()

    def wait(self, tenant: str) -> None:
        """Waits for the tenant's turns that are unrecorded now."""
        with self._changed:
            turns = [turn for turn, owner in self._tenants.items() if owner == tenant]
            self._changed.wait_for(lambda: not any(turn in self._tenants for turn in turns), LONGEST_WAIT_SECONDS)

    @contextmanager
    def alone(self, name: Hashable) -> Iterator[None]:
        """Lets one thread at a time work under this name."""
        with self._changed:
            self._changed.wait_for(lambda: name not in self._taken)
            self._taken.add(name)
        try:
            yield
        finally:
            with self._changed:
                self._taken.remove(name)
                self._changed.notify_all()

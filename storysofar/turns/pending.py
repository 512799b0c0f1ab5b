"""Turns that have been answered and are about to be recorded. The same chat's next request waits for them."""

import threading
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

# Recording takes a millisecond or two. If the store is stuck, a chat must not be.
PATIENCE_SECONDS = 0.5


class Pending:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._names: dict[object, frozenset[Hashable]] = {}
        self._taken: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self._names)

    def add(self, turn: object, names: Collection[Hashable]) -> None:
        """`names` are the ids and marks by which the turn's chat may be asked for."""
        with self._changed:
            self._names[turn] = frozenset(names)

    def remove(self, turn: object) -> None:
        with self._changed:
            self._names.pop(turn, None)
            self._changed.notify_all()

    def wait(self, names: Collection[Hashable] | None = None) -> None:
        """Without `names`, waits for all the turns that are pending now."""
        with self._changed:
            turns = [turn for turn, own in self._names.items() if names is None or not own.isdisjoint(names)]
            self._changed.wait_for(lambda: not any(turn in self._names for turn in turns), PATIENCE_SECONDS)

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

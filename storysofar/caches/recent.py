"""How much a process keeps of the chats that it has served."""

from collections.abc import Callable
from typing import TypeVar

from cachetools import TTLCache

Key = TypeVar("Key")
Kept = TypeVar("Kept")

KEPT_SECONDS = 3600


class Recent(TTLCache[Key, Kept]):
    """Keeps `usual_bytes` of what was used last.

    Chats in use must stay quick whatever their size, so the last `always` entries may take more, up to `most_bytes`.
    """

    def __init__(self, size_of: Callable[[Kept], int], usual_bytes: int | None, always: int, most_bytes: int) -> None:
        self._usual_bytes, self._always = most_bytes if usual_bytes is None else usual_bytes, always
        most = max(most_bytes, self._usual_bytes)
        # An entry that is larger than the cache has it to itself.
        super().__init__(most, KEPT_SECONDS, getsizeof=lambda kept: min(most, size_of(kept)))

    def keep(self, key: Key, value: Kept) -> None:
        self[key] = value
        while self.currsize > self._usual_bytes and len(self) > self._always:
            self.popitem()

"""One page of a long list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: Sequence[Item]
    number: int
    last: int
    total: int
    more: bool = False  # a search has stopped at `total`

    def mapped(self, function: Callable[[Item], Other]) -> "Page[Other]":
        return Page([function(item) for item in self.items], self.number, self.last, self.total, self.more)


def page_of(items: Sequence[Item], number: int, size: int, most: int | None = None) -> Page[Item]:
    """A number out of range gives the nearest page. For a query, page a `range` and read those rows."""
    more, items = most is not None and len(items) > most, items[:most]
    last = max(1, -(-len(items) // size))
    number = min(max(1, number), last)
    return Page(items[(number - 1) * size : number * size], number, last, len(items), more)

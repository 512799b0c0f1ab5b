"""Remembers small results about text that comes again in every request, such as a preset's rules."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar

Given = TypeVar("Given")
Result = TypeVar("Result")


def memoised(
    key_of: Callable[[Given], Hashable], most: int, size_of: Callable[[Any], int] = lambda _: 1
) -> Callable[[Callable[[Given], Result]], Callable[[Given], Result]]:
    """Unlike `lru_cache`, it keeps a hash and not the argument, so no text of an erased chat stays behind.

    `most` limits the sum of the results' sizes.
    """

    def decorate(function: Callable[[Given], Result]) -> Callable[[Given], Result]:
        results: dict[Hashable, Result] = {}
        total = 0

        @wraps(function)
        def remembered(given: Given) -> Result:
            nonlocal total
            if (result := results.get(key := key_of(given))) is None:
                # Starting afresh needs no lock, and costs each chat one slower turn.
                if total >= most:
                    results.clear()
                    total = 0
                result = results[key] = function(given)
                total += max(1, size_of(result))
            return result

        return remembered

    return decorate

"""Marks let the store find a chat by its content: each is a hash of two neighbouring messages' gists."""

from collections.abc import Callable, Iterable, Sequence

from storysofar.memory.message import Json, Message, digest, gist_of

NEWEST_PROBES = 6


def marks_of(scope: bytes, messages: Sequence[Message], positions: Iterable[int]) -> list[int]:
    return _marks(scope, lambda position: messages[position].gist, positions)


def probes_for(scope: bytes, history: Sequence[Json]) -> list[int]:
    """A few marks of a request, newest first, from its end and then ever further back."""
    depths = [*range(1, NEWEST_PROBES + 1), *(2**power for power in range(3, len(history).bit_length()))]
    positions = dict.fromkeys(max(0, len(history) - depth) for depth in [*depths, len(history) - 1, len(history)])
    positions.pop(len(history), None)
    gists = {at: gist_of(history[at]) for at in {*positions, *(position - 1 for position in positions if position)}}
    return _marks(scope, gists.__getitem__, positions)


def _marks(scope: bytes, gist: Callable[[int], bytes], positions: Iterable[int]) -> list[int]:
    return [number_of(scope + (gist(at - 1) if at else b"") + gist(at)) for at in positions]


def number_of(data: bytes) -> int:
    """A hash that fits a BIGINT column."""
    return int.from_bytes(digest(data), signed=True)

"""What the formats share: a line of a chat with its time, and the branch of a tree that the user sees."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from storysofar.files.chat_file import ChatFile
from storysofar.memory.transcript import UNDATED
from storysofar.store.ledger import DAY

# As seconds this is the year 5138, and as milliseconds 1973.
MILLISECONDS_FROM = 1e11
Time = float | str | None


class Line(NamedTuple):
    role: str
    text: str
    time: Time = None


class Node(NamedTuple):
    parent: str | None
    line: Line | None


def chat_of(title: str, lines: Iterable[Line]) -> ChatFile:
    """A line with no text, such as a failed reply or a lone picture, is left out."""
    said = [line for line in lines if line.text.strip()]
    messages = [{"role": line.role, "content": line.text} for line in said]
    return ChatFile(title, messages, times=[micros_of(line.time) for line in said])


def micros_of(moment: object) -> int:
    """From Unix seconds or milliseconds, or ISO 8601. A time that cannot be read is no reason to refuse a chat."""
    seconds = 0.0
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(moment, str) and not moment.isdigit():
            seconds = datetime.fromisoformat(moment).timestamp()
        elif isinstance(moment, str | int | float):
            seconds = number / 1000 if (number := float(moment)) >= MILLISECONDS_FROM else number
    # No time zone is more than a day ahead.
    return round(seconds * 1e6) if 0 < seconds < time.time() + DAY else UNDATED


def shown_branch(nodes: Mapping[str, Node], current: str | None) -> list[Line]:
    """The way from the root to `current`, or else to the newest ending. Other branches were edited or swiped away."""
    if current not in nodes:
        parents = {node.parent for node in nodes.values()}
        endings = {id: micros_of(node.line and node.line.time) for id, node in nodes.items() if id not in parents}
        current = max(reversed(endings), key=endings.__getitem__, default=None)
    way: dict[str, Line | None] = {}
    while current is not None and current in nodes and current not in way:
        way[current], current = nodes[current].line, nodes[current].parent
    return [line for line in reversed(way.values()) if line]

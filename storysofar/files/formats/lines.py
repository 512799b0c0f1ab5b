"""What the formats share: a line of a chat with its time, and the branch of a tree that the user sees."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from storysofar.files.chat_file import ChatFile, HiddenMessage, LeftOut, Source
from storysofar.memory.transcript import UNDATED
from storysofar.store.ledger import DAY

# As seconds this is the year 5138, and as milliseconds 1973.
MILLISECONDS_FROM = 1e11
Time = float | str | None


class Line(NamedTuple):
    role: str
    text: str
    time: Time = None
    left_out: tuple[LeftOut, ...] = ()  # what the file has here beside the text
    hidden: bool = False


class Node(NamedTuple):
    parent: str | None
    line: Line | None


def unsaid(*left_out: LeftOut) -> Line:
    """Stands for something in the file that is no message, so that it is counted."""
    return Line("", "", left_out=left_out)


def chat_of(title: str, lines: Iterable[Line], id: object = None) -> ChatFile:
    """`id` is the app's own for this chat. A line with no text, such as a failed reply, is counted and left out."""
    chat, left_out = ChatFile(title, []), Counter[LeftOut]()
    for line in lines:
        left_out.update(line.left_out)
        message = {"role": line.role, "content": line.text}
        if not line.text.strip():
            left_out.update([LeftOut.BLANK] if line.role in ("user", "assistant") and not line.left_out else [])
        elif line.hidden:
            chat.hidden.append(HiddenMessage(len(chat.messages), message, micros_of(line.time)))
        else:
            chat.messages.append(message)
            chat.times.append(micros_of(line.time))
    return replace(chat, source=Source(id_of(id), left_out=dict(left_out)))


def id_of(value: object) -> str:
    return str(value) if isinstance(value, str | int) else ""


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
    others = [LeftOut.BRANCHES for id, node in nodes.items() if id not in way and node.line and node.line.text]
    return [*(line for line in reversed(way.values()) if line), unsaid(*others)]

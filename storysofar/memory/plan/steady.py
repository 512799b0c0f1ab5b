"""Keeps the head's prefix steady by moving the lines that come and go next to the newest turn."""

from collections.abc import Mapping, Sequence
from operator import attrgetter

from storysofar.memory.memo import memoised
from storysofar.memory.message import Json, Message, digest
from storysofar.memory.tokens import count_tokens

# A line that stays for this many requests was an edit to the card, and goes back to its place.
SETTLES_AFTER = 40
# About 5 MB of hashes. A head with a clock in it is new on every turn, and would else fill memory.
REMEMBERED_LINES = 50_000

Drifting = Mapping[str, int]  # a line's hash, and how many requests in a row have held it


def drifting_lines(drifting: Drifting, last_head: Sequence[Message], head: Sequence[Message]) -> Drifting:
    """The lines of `head` that have not always been there."""
    if not last_head or (not drifting and [m.key for m in last_head] == [m.key for m in head]):
        return {}
    steady = _hashes(last_head) - set(drifting)
    lines = _hashes(head)
    if not lines & steady:
        return {}
    streaks = {line: drifting.get(line, 0) + 1 for line in lines - steady}
    return {line: streak for line, streak in streaks.items() if streak < SETTLES_AFTER}


def steadied(head: Sequence[Message], drifting: Drifting) -> tuple[list[Message], list[Message]]:
    """The head without its drifting lines, and a note that holds them, unaltered and in order."""
    if not drifting:
        return list(head), []
    kept, moved = [], []
    for message in head:
        if _hashes_in(message).isdisjoint(drifting):
            kept.append(message)
            continue
        moved += [line for line in _lines(message) if _hash(line) in drifting]
        if content := _steady_content(message.fields["content"], drifting):
            kept.append(message.with_fields({**message.fields, "content": content}))
    note = "\n".join(moved)
    return kept, [Message.ours(note, count_tokens(note))] if moved else []


def _steady_content(content: str | list[Json], drifting: Drifting) -> str | list[Json]:
    """A text block that is left empty goes, for Anthropic refuses one."""
    if isinstance(content, str):
        return _without_drifting(content, drifting)
    parts = [part | {"text": _without_drifting(part["text"], drifting)} if _is_text(part) else part for part in content]
    return [part for part in parts if not _is_text(part) or part["text"].strip()]


def _is_text(part: Json) -> bool:
    return isinstance(part.get("text"), str)


def _without_drifting(text: str, drifting: Drifting) -> str:
    """A paragraph that moves whole takes its blank line along, or the rest would differ from turn to turn."""
    paragraphs = (paragraph.split("\n") for paragraph in text.split("\n\n"))
    staying = ([line for line in paragraph if _hash(line) not in drifting] for paragraph in paragraphs)
    return "\n\n".join("\n".join(paragraph) for paragraph in staying if paragraph)


def _lines(message: Message) -> list[str]:
    """The lines that may move. A greeting's may not: in our note they would be the user's words."""
    return [] if message.role == "assistant" else message.text.split("\n")


def _hashes(head: Sequence[Message]) -> set[str]:
    return set[str]().union(*map(_hashes_in, head))


@memoised(attrgetter("key"), most=REMEMBERED_LINES, size_of=len)
def _hashes_in(message: Message) -> frozenset[str]:
    return frozenset(_hash(line) for line in _lines(message) if line.strip())


def _hash(line: str) -> str:
    return digest(line.encode()).hex()

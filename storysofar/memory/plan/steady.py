"""Keeps a prompt's start steady: lines that come and go move to its end, and long rules move up to the head."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from storysofar.memory.message import Json, Message, digest
from storysofar.memory.plan.prompt import Layout
from storysofar.memory.recognise.lines import line_of, lines_in, with_text
from storysofar.memory.tokens import count_tokens, memoised
from storysofar.memory.transcript import Transcript

# A line that stays for this many requests was an edit to the card, and goes back to its place.
SETTLES_AFTER = 40
# About 5 MB of hashes. A head with a clock in it is new on every turn, and would else fill memory.
REMEMBERED_LINES = 50_000

Drifting = Mapping[str, int]  # a line's hash, and how many requests in a row have held it


# A model heeds most what it has read last, so this much stays in place. Shorter rules are not moved at all.
UNMOVED_RULES_TOKENS = 300

_TAG = re.compile(r"\s*</?[^<>]+>\s*")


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


@dataclass(frozen=True)
class Raised:
    layout: Layout  # less the rules
    rules: Sequence[Message] = ()  # for the end of the head
    lines: frozenset[int] = frozenset()  # their hashes


class _Line(NamedTuple):
    message: int
    number: int
    text: str
    hash: int


def raised(story: Transcript, layout: Layout, seen: Collection[int], before: frozenset[int]) -> Raised:
    """`seen` are the lines that the last request had beside its story, and `before` those that it had moved up."""
    end = len(story)
    glued = [layout.glued[end - 1]] if end - 1 in layout.glued and story.messages[-1].role == "user" else []
    trailer = [*glued, *layout.notes.get(end, ())]
    words = {line.hash for line in lines_in(story.messages[-1].fields)} if glued else set()
    if not (lines := _worth_moving(_movable(trailer, words, seen), before)):
        return Raised(layout)
    rest = (_less(message, {line.number for line in lines if line.message == at}) for at, message in enumerate(trailer))
    kept = [message for message in rest if message]
    text = "\n".join(line.text for line in lines)
    shorter = Layout(
        {**layout.notes, end: kept[len(glued) :]}, {**layout.glued, end - 1: kept[0]} if glued else layout.glued
    )
    return Raised(shorter, [Message.ours(text, count_tokens(text))], frozenset(line.hash for line in lines))


def _movable(trailer: list[Message], words: set[int], seen: Collection[int]) -> list[_Line]:
    """The unchanging lines after the user's words, short of the last few hundred tokens."""
    lines = [
        _Line(at, number, text, line_of(text).hash)
        for at, message in enumerate(trailer)
        for number, text in enumerate(message.text.split("\n"))
        if text.strip()
    ]
    start = next((index for index, line in enumerate(lines) if line.hash in words), 0)
    is_steady = [index >= start and line.hash in seen and line.hash not in words for index, line in enumerate(lines)]
    movable, room = [], UNMOVED_RULES_TOKENS
    for index, line in reversed(list(enumerate(lines))):
        room -= count_tokens(line.text) if room >= 0 else 0
        role, is_last = trailer[line.message].role, index + 1 == len(lines)
        # The prompt must end in the same role, and two of the model's lines must not become neighbours.
        holds_apart = is_last or (lines[index + 1].message != line.message and line.message and role == "user")
        frames_change = _TAG.fullmatch(line.text) and not all(is_steady[max(0, index - 1) : index + 2])
        if is_steady[index] and room < 0 and role != "assistant" and not (holds_apart or frames_change):
            movable.append(line)
    return movable[::-1]


def _worth_moving(movable: list[_Line], before: frozenset[int]) -> list[_Line]:
    """Any change to the head costs the whole cache, so more lines join only when they outweigh those already there."""
    old = [line for line in movable if line.hash in before]
    new = "\n".join(line.text for line in movable if line.hash not in before)
    outweighs = len(new) > sum(len(line.text) for line in old)
    return movable if outweighs and count_tokens(new) > UNMOVED_RULES_TOKENS else old


def _less(message: Message, moved: Collection[int]) -> Message | None:
    if not moved:
        return message
    staying = "\n".join(line for number, line in enumerate(message.text.split("\n")) if number not in moved)
    return with_text(message, re.sub(r"\n{3,}", "\n\n", staying).strip()) if staying.strip() else None

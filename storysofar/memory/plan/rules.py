"""Moves long rules from after the history, where they miss the cache on every turn, up to the head."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import Layout
from storysofar.memory.recognise.lines import line_of, lines_in, with_text
from storysofar.memory.tokens import count_tokens
from storysofar.memory.transcript import Transcript

# A model heeds most what it has read last, so this much stays in place. Shorter rules are not moved at all.
STAYING_TOKENS = 300

_TAG = re.compile(r"\s*</?[^<>]+>\s*")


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
    movable, room = [], STAYING_TOKENS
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
    return movable if outweighs and count_tokens(new) > STAYING_TOKENS else old


def _less(message: Message, moved: Collection[int]) -> Message | None:
    if not moved:
        return message
    staying = "\n".join(line for number, line in enumerate(message.text.split("\n")) if number not in moved)
    return with_text(message, re.sub(r"\n{3,}", "\n\n", staying).strip()) if staying.strip() else None

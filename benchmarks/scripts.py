"""Chats for the cost benchmark, made of real text."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import cycle, groupby
from pathlib import Path
from typing import Any

from benchmarks.data import data_set
from benchmarks.meter import tokens_in

Json = dict[str, Any]

HEAD_TOKENS, USER_TOKENS, REPLY_TOKENS = 2000, 50, 350


@dataclass(frozen=True)
class Script:
    head: str
    turns: list[tuple[str, str]]  # what the user says, and the reply


def role_play(folder: Path, name: str, turns: int, start: float = 0) -> Script:
    """Consecutive messages of the data set, joined into turns of role-play size. The text repeats when it runs out."""
    lines, dice = _lines(folder, name), random.Random(start)
    first = int(start * len(lines))
    source = cycle(lines[first:] + lines[:first])

    def passage(tokens: float) -> str:
        taken: list[str] = []
        while not taken or tokens > tokens_in(taken[-1]) / 2:
            taken.append(next(source))
            tokens -= tokens_in(taken[-1])
        return "\n".join(taken)

    head = passage(HEAD_TOKENS)
    sizes = ((USER_TOKENS * dice.uniform(0.5, 1.5), REPLY_TOKENS * dice.uniform(0.5, 1.5)) for _ in range(turns))
    return Script(head, [(passage(user), passage(reply)) for user, reply in sizes])


def as_they_are(folder: Path, name: str) -> Iterator[Script]:
    """Each chat with its own short messages. Neighbours of one role are joined, and an opening greeting is dropped."""
    for chat in _messages(folder, name):
        head = "\n".join(message["content"] for message in chat if message["role"] == "system")
        runs = groupby((message for message in chat if message["role"] != "system"), lambda message: message["role"])
        said = [(role, "\n".join(message["content"] for message in run)) for role, run in runs]
        texts = [text for _, text in said[said[0][0] == "assistant" :]]
        yield Script(head or "Chat as a friend would.", list(zip(texts[::2], texts[1::2], strict=False)))


def text_tokens(folder: Path, name: str) -> int:
    return sum(map(tokens_in, _lines(folder, name)))


@cache
def _lines(folder: Path, name: str) -> list[str]:
    messages = (message for chat in _messages(folder, name) for message in chat if message["role"] != "system")
    return [line for message in messages for line in message["content"].split("\n") if line.strip()]


def _messages(folder: Path, name: str) -> list[list[Json]]:
    return [chat["messages"] for chat in data_set(folder, name)]

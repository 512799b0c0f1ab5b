"""Finds the head. Presets and message merging put part of it in user and assistant messages."""

import re
from collections.abc import Container, Sequence
from statistics import median

from storysofar.memory.habits import UNKNOWN_REACH
from storysofar.memory.message import Message, total_tokens

LONGEST_OPENING = 24
MOST_SPOKEN = 500  # a preset's assistant lines are short; more than this is the story itself
BRIEF_TOKENS = range(300, 16_000)

_START_MARKER = re.compile(r"\[Start a new (?:group )?chat[^\]\n]*\]\s*$", re.IGNORECASE | re.MULTILINE)


def find_opening(history: Sequence[Message], stayed: Container[int]) -> int:
    """How many leading messages are instructions rather than story.

    `stayed` holds the positions that kept their place while the chat grew, which a note at a depth does not.
    """
    length = 0
    for position, message in enumerate(history[:LONGEST_OPENING]):
        if total_tokens(earlier for earlier in history[:position] if earlier.role == "assistant") > MOST_SPOKEN:
            break
        settled = position in stayed or position < len(history) - UNKNOWN_REACH
        if settled and (message.is_instruction or _is_brief(history, position)):
            length = position + 1
    return length


def _is_brief(history: Sequence[Message], position: int) -> bool:
    """A user message that carries SillyTavern's start marker, or dwarfs all that the user says later."""
    message = history[position]
    if message.role != "user":
        return False
    if _START_MARKER.search(message.text):
        return True
    if position > 4 or message.tokens not in BRIEF_TOKENS:
        return False
    later = [other.tokens for other in history[position + 1 : -1] if other.role == "user"]
    return bool(later) and message.tokens >= 6 * median(later)

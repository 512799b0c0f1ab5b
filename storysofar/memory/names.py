"""Guesses the name of a chat's character, which no request states for sure."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from storysofar.memory.markup import plain_words
from storysofar.memory.message import Message
from storysofar.memory.tokens import count_tokens

LONGEST_READ = 200_000  # characters

# What each kind of evidence is worth. One mention in the story is not yet sure.
STATED, NARRATED, INTRODUCED = 20, 6, 4

_GRAMMAR = "的了是在你我他她它们这那和与也就都着不没有把被让从对为一个会很"
_HAN = rf"(?:(?![{_GRAMMAR}])[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af·])"
_WORD = r"[A-ZÀ-ÞА-Я][a-zß-ÿа-яёA-Z]{1,20}"
_NAME = rf"({_WORD}(?: {_WORD}){{0,2}}|{_HAN}{{2,8}}+)"
_STATED = re.compile(r"Write ([^\n]{1,40}?)'s next reply|\[([^\n\[]{1,40}?)'s personality:")
_INTRODUCED = re.compile(
    rf"(?:You (?:are|play)|[Rr]oleplay as|你是|你扮演|\b[Nn]ame|姓名|名字)[\s\"'“「*:：=(]{{0,5}}{_NAME}"
)
_DESCRIBED = re.compile(rf"^\W{{0,3}}{_NAME}(?: is |是|\n\S)", re.MULTILINE)
_WORDS = re.compile(rf"(?<![A-Za-z]){_WORD}(?![a-z:])")
_SUBJECTS = re.compile(rf"(?<![\u3400-\u9fff]){_HAN}{{2,4}}")
_SPEECH = re.compile(r"\"[^\"\n]*+\"|“[^“”\n]*+”|「[^「」\n]*+」")


class Cast(NamedTuple):
    names: tuple[str, ...] = ()  # the two likeliest, the character's first
    evidence: int = 0  # how far the story bears the first name out
    is_introduced: bool = False  # the head or the client presents the first as a name


def cast_of(head: Sequence[Message], story: Sequence[Message]) -> Cast:
    text = "\n\n".join(message.text for message in head)[:LONGEST_READ]
    shown, told = _shown_by(story, text), _told_by(text)
    scores = shown + told
    names = sorted(scores, key=lambda name: (scores[name], text.count(name), name in shown and len(name)), reverse=True)
    names[1:] = [name for name in names[1:] if name not in names[0] and names[0] not in name][:1]
    return Cast(tuple(names), shown[names[0]], names[0] in told or shown[names[0]] >= STATED) if names else Cast()


def _shown_by(story: Sequence[Message], head: str) -> Counter[str]:
    """The AI narrates its character by name and the user addresses it so. The user's own name comes up in speech."""
    replies = [message for message in story if message.role == "assistant"]
    narration = _SPEECH.sub("。", "\n".join(plain_words(message.text) for message in replies))
    asked = "\n".join(message.text[:2000] for message in story if message.role == "user")
    narrated = (name for name in _name_like(narration, head + narration) if name in head)
    scores = Counter({name: NARRATED + min(5, narration.count(name) - 1) + 2 * (name in asked) for name in narrated})
    stated = [str(name) for message in replies if (name := message.fields.get("name"))]
    scores.update(dict.fromkeys(stated[:1] or [a or b for a, b in _STATED.findall(head)[:1]], STATED))
    return scores


def _told_by(head: str) -> Counter[str]:
    """This is weak: a persona is described as a card is, and a preset may give the AI a name of its own."""
    described = [name for name in dict.fromkeys(_DESCRIBED.findall(head)) if _is_rare(name, head)]
    return Counter(dict.fromkeys(described, INTRODUCED - 1) | dict.fromkeys(_INTRODUCED.findall(head), INTRODUCED))


def _name_like(narration: str, context: str) -> list[str]:
    """Chinese has no capitals and no spaces, so there a name is sought at the start of a clause."""
    starts = [run[:length] for run in _SUBJECTS.findall(narration) for length in range(2, len(run) + 1)]
    return [word for word in dict.fromkeys(_WORDS.findall(narration) + starts) if _is_rare(word, context)]


def _is_rare(word: str, context: str) -> bool:
    """An everyday word is one token. A name is more, or else is written with a capital wherever it stands."""
    if word == word.lower():
        return 2 * count_tokens(word) > len(word)
    if re.search(rf"\b{re.escape(word.lower())}\b", context):
        return False
    return count_tokens(f" {word.lower()}") > 1 or bool(re.search(rf"[a-z,] {re.escape(word)}\b", context))

"""What a turn is looking for, and how plainly it asks."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

from storysofar.memory.recall.days import days_in
from storysofar.memory.recall.terms import terms_in

# These bound the work on a pasted document, whose question stands at one end or the other.
END_LENGTH = 2000
MOST_TERMS = 64

_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
_TAG = re.compile(r"</?[^\W\d][^<>\n]*>")
_OTHER_SCRIPT = re.compile(r"[^\W\x00-\u024f]")
_SENTENCE = re.compile(r"(?:[^.!?。！？\n]|\.(?=\w))+[.!?。！？]*")
_QUESTION = re.compile(
    r"[?？]|^\W*(?:what|when|where|which|who|why|how|did)\b[^.!]*$|^\W*tell me\b|吗\W*$|什么|哪[里儿个天年]|多少",
    re.IGNORECASE,
)
# In English a question for a piece of information starts with one of these, perhaps after a name or a clause.
_OPEN = re.compile(
    r"(?:^\W*|[,:;] )(?:(?:and|but|so|in|on|at|to|for|of|from|with|around|about) )?"
    r"(?:what|when|where|which|whom?|whose|why|how)\b|\b(?:tell me|do you know)\b",
    re.IGNORECASE,
)
# A bare "remember" or "记得" is more often an order than a look back.
_REMINDER = re.compile(
    r"\b(?:(?:do|don['’]t|can) you (?:still )?(?:remember|recall)|remember (?:when|that time|the time)"
    r"|remind me (?:wh\w+|how|of|about))\b|还记得|记不记得|记得吗|你忘了|(?:上次|之前|以前)[你我]?(?:说|提|讲)",
    re.IGNORECASE,
)


class Intent(IntEnum):
    REMARK = 0
    YES_OR_NO = 1  # in a role-play most of these are moves, such as "Can I sneak past?"
    QUESTION = 2
    REMINDER = 3


@dataclass(frozen=True, slots=True)
class Query:
    intent: Intent
    terms: tuple[str, ...]
    days: range = range(0)  # in Unix seconds, if it asks about certain days


def query_of(words: str, now: float, languages: Collection[str] = ("english",)) -> Query:
    """The user's words, or those of their paragraphs that ask most plainly. `languages` are the indexes'."""
    paragraphs = _PARAGRAPH_BREAK.split(_TAG.sub(" ", _ends(words)).strip())
    is_english = set(languages) <= {"english"} and not _OTHER_SCRIPT.search(words[:END_LENGTH])
    intents = [_intent_of(paragraph.strip(), is_english) for paragraph in paragraphs]
    intent = max(intents)
    asking = "\n".join(paragraph for paragraph, own in zip(paragraphs, intents, strict=True) if own == intent)
    own = terms_in(_REMINDER.sub(" ", asking), languages)
    return Query(intent, tuple(own[:MOST_TERMS]), days_in(asking, now) if intent else range(0))


def _ends(text: str) -> str:
    return text if len(text) <= 2 * END_LENGTH else f"{text[:END_LENGTH]}\n\n{text[-END_LENGTH:]}"


def _intent_of(paragraph: str, is_english: bool) -> Intent:
    if _REMINDER.search(paragraph):
        return Intent.REMINDER
    asked = [sentence for sentence in _SENTENCE.findall(paragraph) if _QUESTION.search(sentence)]
    if 2 * sum(map(len, asked)) <= len(paragraph):
        return Intent.REMARK
    is_open = any(map(_OPEN.search, asked)) or not is_english
    return Intent.QUESTION if is_open else Intent.YES_OR_NO

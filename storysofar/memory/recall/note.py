"""Chooses the best passages that fit, and writes them out with who said them and when."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from itertools import groupby
from typing import NamedTuple

from storysofar.memory.fold.profile import language_of
from storysofar.memory.markup import framed
from storysofar.memory.message import Message
from storysofar.memory.recall.index import Places, Rows
from storysofar.memory.recall.passages import name_of, words_of
from storysofar.memory.tokens import count_tokens

GAP = "[…]"
# What our own words take.
FRAME_TOKENS = 40
HEADING_TOKENS = 14
TURN_TOKENS = 5
SPEAKER_TOKENS = 3
GAP_TOKENS = 2

_INTRO = {
    "en": "Earlier passages, word for word, in case they help. Do not answer them.",
    "zh": "以下是较早内容的原文摘录，仅供参考，请勿回应。",
}
_TODAY = {"en": " Today is {}.", "zh": "今天是{}。"}
_WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"


class Quote(NamedTuple):
    """Where a chosen passage stands."""

    chat: int
    position: int
    start: int
    end: int
    family: int
    key: bytes
    turn: int
    time: int


def choose(rows: Rows, places: Places, room: int, shown: bytes) -> tuple[list[Quote], int]:
    """The best that fit, and the tokens of their note. `shown` packs the keys of the messages in the prompt."""
    chosen: dict[int, Quote] = {}
    texts, keys, sittings, left = set(), set(), set(), room - FRAME_TOKENS
    columns = (rows[name].tolist() for name in ("text", "tokens", *Quote._fields))
    for place, text, tokens, *fields in zip(places.tolist(), *columns, strict=True):
        if tokens > left or text in texts or (quote := Quote._make(fields)).key in shown:
            continue
        # A passage opens a run of its own, lengthens one, or joins two.
        runs = 1 - (place - 1 in chosen) - (place + 1 in chosen)
        if quote.key in keys:
            marks = runs * GAP_TOKENS
        else:
            marks = SPEAKER_TOKENS + runs * TURN_TOKENS + GAP_TOKENS * bool(quote.start)
        marks += HEADING_TOKENS * ((sitting := (quote.chat, _day(quote.time))) not in sittings)
        if tokens + marks <= left:
            left -= tokens + marks
            chosen[place] = quote
            texts.add(text)
            keys.add(quote.key)
            sittings.add(sitting)
    return list(chosen.values()), room - left


def written(
    quotes: Sequence[Quote],
    messages: Mapping[bytes, Message],
    own_chat: int,
    now: float | None,
    masked: Callable[[str], str],
) -> str:
    """Other chats come first, the oldest first, so that what the model reads last is likeliest still to be true.

    Without `now` the note has no dates, since a story has its own calendar.
    """
    latest = {quote.chat: quote.time for quote in sorted(quotes, key=lambda quote: quote.time)}
    ordered = sorted(quotes, key=lambda quote: (quote.chat == own_chat, latest[quote.chat], quote))
    lines = []
    for (chat, day), sitting in groupby(ordered, lambda quote: (quote.chat, _day(quote.time) if now else None)):
        lines.append(f"[{'this' if chat == own_chat else 'another'} chat{f', {_dated(day)}' if day else ''}]")
        lines += map(masked, _lines(list(sitting), messages))
    longest = max(quotes, key=lambda quote: quote.end - quote.start)
    language = language_of(words_of(messages[longest.key])[longest.start : longest.end])
    intro = _INTRO[language] + (_TODAY[language].format(_dated(date.fromtimestamp(now))) if now else "")
    return "\n".join([intro, framed("recalled", "\n".join(lines))])


def _lines(quotes: Sequence[Quote], messages: Mapping[bytes, Message]) -> Iterator[str]:
    """A turn's number stands wherever messages were skipped."""
    previous = None
    for position, group in groupby(quotes, lambda quote: quote.position):
        own = list(group)
        message = messages[own[0].key]
        if previous != position - 1:
            yield f"[turn {own[0].turn}]"
        yield f"{name_of(message) or message.role}: {_excerpt(words_of(message), own)}"
        previous = position


def _excerpt(text: str, quotes: Sequence[Quote]) -> str:
    parts, done = [], 0
    for quote in quotes:
        between = text[done : quote.start]
        is_gap = between.strip() or count_tokens(between) > GAP_TOKENS
        parts += [f" {GAP} " if is_gap else between, text[quote.start : quote.end]]
        done = quote.end
    return "".join([*parts, f" {GAP}" if text[done:].strip() else ""]).strip()


def _day(time: int) -> date | None:
    return date.fromtimestamp(time) if time else None


def _dated(day: date) -> str:
    return f"{_WEEKDAYS[day.weekday()]} {day}"

"""The days that a question names, such as "last Tuesday" or "前天"."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta

# Each in order, from the one that stands for 1.
_WEEKDAYS = "monday|tuesday|wednesday|thursday|friday|saturday|sunday"
_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_DIGITS = "one|two|three|four|five|six|seven|eight|nine|ten"
_ZH_DIGITS = "一|二|三|四|五|六|七|八|九|十"
_NUMBERS = {"a": 1, "两": 2, "日": 7, "天": 7} | {
    word: at for words in (_WEEKDAYS, _MONTHS, _DIGITS, _ZH_DIGITS) for at, word in enumerate(words.split("|"), 1)
}

_COUNT = rf"(\d{{1,3}}|a|{_DIGITS})"
_ZH_COUNT = rf"(?<!{_ZH_DIGITS})(\d{{1,3}}|两|{_ZH_DIGITS})"
_DAY = r"(\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?:,? (\d{4}))?"
_WEEK = "(?:周|星期|礼拜)"

Days = tuple[date, int]  # the first, and how many


def _ago(today: date, days: int, count: int = 1) -> Days:
    return today - timedelta(days), count


def _weeks_ago(today: date, weeks: int) -> Days:
    """The week that has that day in its middle."""
    return _ago(today, 7 * weeks + 3, 7)


def _last_month(today: date) -> Days:
    last_day = today - timedelta(today.day)
    return last_day.replace(day=1), last_day.day


def _weekday(today: date, weekday: int) -> Days:
    return _ago(today, (today.isoweekday() - weekday) % 7 or 7)


def _date(today: date, year: int, month: int, day: int) -> Days:
    """Without a year, the latest such day."""
    return date(year or today.year - ((month, day) > (today.month, today.day)), month, day), 1


# The first phrase that is found decides. Each reader gets today, and the phrase's groups as numbers.
_PHRASES: dict[str, Callable[..., Days]] = {
    r"\b(\d{4})-(\d\d)-(\d\d)\b": _date,
    r"(?:(\d{4})年)?(\d\d?)月(\d\d?)[日号]": _date,
    rf"\b({_MONTHS}) {_DAY}{_YEAR}\b": lambda today, month, day, year: _date(today, year, month, day),
    rf"\b{_DAY} (?:of )?({_MONTHS}){_YEAR}\b": lambda today, day, month, year: _date(today, year, month, day),
    "大前天": lambda today: _ago(today, 3),
    r"\bday before yesterday\b|前天": lambda today: _ago(today, 2),
    r"\byesterday\b|昨天|昨日": lambda today: _ago(today, 1),
    r"\blast night\b|昨晚|昨夜": lambda today: _ago(today, 1, 2),
    r"\b(?:this morning|earlier today)\b|今天早上|今天上午|今早": lambda today: _ago(today, 0),
    rf"\b{_COUNT} days? ago\b": _ago,
    rf"{_ZH_COUNT}天[以之]?前": _ago,
    rf"\b{_COUNT} weeks? ago\b": _weeks_ago,
    rf"{_ZH_COUNT}个?{_WEEK}[以之]?前": _weeks_ago,
    rf"\b(?:last|on) ({_WEEKDAYS})\b": _weekday,
    rf"上个?{_WEEK}([一二三四五六日天])": lambda today, weekday: _ago(today, today.isoweekday() + 7 - weekday),
    rf"(?<![下每个]){_WEEK}([一二三四五六日天])": _weekday,
    r"\blast weekend\b|上个?周末": lambda today: _ago(today, today.weekday() + 2, 2),
    rf"\blast week\b|上个?{_WEEK}": lambda today: _ago(today, today.weekday() + 7, 7),
    r"\blast month\b|上个月": _last_month,
}
_READERS = [(re.compile(phrase, re.IGNORECASE | re.ASCII), reader) for phrase, reader in _PHRASES.items()]


def days_in(text: str, now: float) -> range:
    """In Unix seconds, by this machine's time zone. Empty if the text names no day, or one that does not exist."""
    for phrase, reader in _READERS:
        if found := phrase.search(text):
            numbers = (_NUMBERS.get(word.lower()) or int(word) for word in found.groups("0"))
            # A story's own calendar can lie outside what the machine's can express.
            with suppress(ValueError, OverflowError, OSError):
                first, count = reader(date.fromtimestamp(now), *numbers)
                return range(_midnight(first), _midnight(first + timedelta(count)))
    return range(0)


def _midnight(day: date) -> int:
    return max(1, int(datetime.combine(day, time()).timestamp()))

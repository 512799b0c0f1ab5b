"""Numbers, money and times as the templates show them."""

import math
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from flask_babel import format_timedelta, gettext
from markupsafe import Markup

from storysofar.memory.phrases import marked, phrases_of
from storysofar.reports.trends import hit_rate
from web.context import service
from web.dashboard.language import language

SIGNS = {"USD": "$", "CNY": "¥"}
UNKNOWN = "—"


def currency() -> str:
    """Chinese pages show yuan, until a currency is chosen or an amount is set in one."""
    settings = service().settings
    is_settled = settings.is_chosen("currency") or settings.has_budget
    return "CNY" if language() == "zh" and not is_settled else settings.currency


def number(value: int) -> str:
    return f"{value:,}"


def money(amount: float | None) -> str:
    """A turn costs a small part of a cent, so small amounts keep two significant digits."""
    if amount is None:
        return UNKNOWN
    size = round(abs(amount), 6)
    digits = min(6, max(2, 1 - math.floor(math.log10(size)))) if size else 2
    return f"{'−' if amount < 0 and size else ''}{SIGNS[currency()]}{size:,.{digits}f}"


def hit_share(hit: int, miss: int) -> str:
    return UNKNOWN if (rate := hit_rate(hit, miss)) is None else f"{rate:.0%}"


def ago(at: float) -> Markup:
    seconds = time.time() - at
    words = gettext("just now") if seconds < 60 else format_timedelta(timedelta(seconds=-seconds), add_direction=True)
    moment = datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
    return Markup('<time datetime="{}">{}</time>').format(moment, words)


def paragraphs(text: str) -> list[str]:
    return re.split(r"\n\s*\n", text.strip())


def highlighted(text: str, search: str) -> Markup | str:
    if not search:
        return text
    pieces = marked(text, phrases_of(search))
    return Markup().join(Markup("<mark>{}</mark>").format(piece) if is_match else piece for piece, is_match in pieces)


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (number, money, hit_share, ago, paragraphs, highlighted)
}

"""Changes a summary call that was refused for how it asked, as the refusal says. A refusal costs nothing."""

import re

from storysofar.memory.message import Json
from storysofar.providers.fields import LIMITS, little_reasoning, picked
from storysofar.providers.refusals import details_of
from storysofar.providers.table import ROOMY_TOKENS
from storysofar.providers.wordings import ABOUT_REASONING, BAD_LIMIT, NEEDS_STREAM, OTHER_LIMIT_NAME, OVERFLOW

# Nearly every model gives this many.
USUAL_LIMIT = 4096


def mended(fields: Json, refusal: bytes, least_limit: int) -> Json | None:
    """The fields for another try, or None if we can change nothing. No privacy field is ever dropped."""
    words = str(details_of(refusal).get("message"))[:2000]
    [(name, limit)] = picked(fields, LIMITS).items()
    if OVERFLOW.search(words):
        # The room for the reply counts against the context.
        return fields | {name: least_limit} if limit > least_limit else None
    if name == "max_tokens" and OTHER_LIMIT_NAME.search(words):
        return _without(fields, name) | {"max_completion_tokens": limit}
    if BAD_LIMIT.search(words):
        named = [number for number in map(int, re.findall(r"\b\d{3,6}\b", words)) if least_limit <= number < limit]
        lower = max(named, default=USUAL_LIMIT if least_limit < USUAL_LIMIT < limit else least_limit)
        return fields | {name: lower} if lower < limit else None
    if ABOUT_REASONING.search(words) and (asked := little_reasoning(fields)) and not NEEDS_STREAM.search(words):
        # The model must think, so it also needs the room for that.
        return _without(fields, *asked) | {name: max(limit, ROOMY_TOKENS)}
    if "stream_options" in words and "stream_options" in fields:
        return _without(fields, "stream_options")
    return fields | {"stream": True} if NEEDS_STREAM.search(words) and not fields.get("stream") else None


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}

"""Markup in messages: the tags that frame our own text, and what cards and presets wrap around the story."""

import re
from collections.abc import Iterator

_OURS = re.compile(r"<(?=\s*/?\s*(?:recap|facts|story_so_far|pinned|recalled|chat_log)\b)", re.IGNORECASE)


_FLAGS = re.IGNORECASE | re.ASCII
# Presets vary the name of the block in which they have the model think.
_REASONING = r"think(?:ing)?|thoughts?|reasoning|reflection|scratchpad|cot|思考|思维链"
_OPENER = re.compile(rf"<({_REASONING}|style|script)(?:\s[^<>]*+)?(?<!/)>", _FLAGS)
# A prefill opens the block, so the reply only closes it.
_FIRST_TAG = re.compile(rf"</?(?:{_REASONING})", _FLAGS)
_LONE_CLOSER = re.compile(rf"</(?:{_REASONING})>[ \t]*\r?\n", _FLAGS)

_DATA_URL = re.compile(r"data:[\w/+.;=-]{0,100};base64,[A-Za-z0-9+/]*+={0,2}", _FLAGS)
# One long run, or lines as mail and PEM files wrap them. Python before 3.11.5 mismatches possessive groups.
_ENCODED = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{60,}+(?:\r?\n[A-Za-z0-9+/]{60,}+)*={0,2}")
_ENCODED_LENGTH = 200


_PANELS = re.compile(r"<([^\W\d][\w-]{0,30})[^<>]{0,200}>.{0,3000}?</\1>", re.DOTALL)
_TAGS = re.compile(r"</?[^\W\d][^<>]{0,200}>|<!--.{0,3000}?-->|[*#`]", re.DOTALL)


def defuse(text: str) -> str:
    """Text that imitates one of our tags must not open or close a frame."""
    return _OURS.sub("&lt;", text)


def framed(tag: str, text: str) -> str:
    return f"<{tag}>\n{defuse(text)}\n</{tag}>"


def unframed(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>\n")[2].rpartition(f"\n</{tag}>")[0]


def without_noise(text: str) -> str:
    """Drops reasoning blocks, styles, scripts and base64 data, in linear time.

    HTML comments stay: the chat's model reads them, and some presets keep the story's summaries there.
    """
    return _replaced(text, "").strip()


def blanked(text: str) -> str:
    """The text with line breaks in the noise's place, so that all the rest keeps its offsets."""
    return _replaced(text, "\n")


def _replaced(text: str, filler: str) -> str:
    parts, done = [], 0
    for start, end in _blocks(text):
        parts += [text[done:start], filler * (end - start)]
        done = end
    text = _DATA_URL.sub(lambda url: filler * len(url[0]), "".join([*parts, text[done:]]))
    return _ENCODED.sub(lambda run: filler * len(run[0]) if _is_base64(run[0]) else run[0], text)


def _blocks(text: str) -> Iterator[tuple[int, int]]:
    """A tag that is never closed stays, with what follows it: someone may just be talking about it."""
    position = 0
    if (first := _FIRST_TAG.search(text)) and (begun := _LONE_CLOSER.match(text, first.start())):
        yield 0, (position := begun.end())
    never_closed: set[str] = set()  # searching again for each opener would take quadratic time
    for opener in _OPENER.finditer(text, position):
        tag = opener[1].lower()
        if opener.start() < position or tag in never_closed:
            continue
        if closer := re.compile(rf"</{tag}\s*+>", _FLAGS).search(text, opener.end()):
            yield opener.start(), (position := closer.end())
        else:
            never_closed.add(tag)


def _is_base64(run: str) -> bool:
    """Hashes, long numbers and screams are written in one case; base64 is not."""
    return len(run) >= _ENCODED_LENGTH and run not in (run.lower(), run.upper())


def plain_words(text: str) -> str:
    """On one line, without status panels and markup. A text that is all panel keeps what is in it."""
    text = text[:8000]
    return " ".join((_TAGS.sub("", _PANELS.sub(" ", text)).strip() or _TAGS.sub(" ", text)).split())

"""Text that costs tokens and tells a summariser nothing."""

import re
from collections.abc import Iterator

_TAGS = ("think", "thinking", "thought", "thoughts", "reasoning", "reflection", "scratchpad", "style", "script")
_FLAGS = re.IGNORECASE | re.ASCII
_OPENER = re.compile(rf"<!--|<({'|'.join(_TAGS)})(?:\s[^<>]*+)?(?<!/)>", _FLAGS)
_CLOSERS = {"": re.compile("-->")} | {tag: re.compile(rf"</{tag}\s*+>", _FLAGS) for tag in _TAGS}

_DATA_URL = re.compile(r"data:[\w/+.;=-]{0,100};base64,[A-Za-z0-9+/]*+={0,2}", _FLAGS)
# One long run, or lines as mail and PEM files wrap them.
_ENCODED = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{60,}+(?:\r?\n[A-Za-z0-9+/]{60,}+)*+={0,2}")
_ENCODED_LENGTH = 200


def without_noise(text: str) -> str:
    """Drops reasoning blocks, HTML comments, styles, scripts and base64 data, in linear time."""
    text = "".join(_outside_blocks(text))
    return _ENCODED.sub(_unless_base64, _DATA_URL.sub("", text)).strip()


def _outside_blocks(text: str) -> Iterator[str]:
    """A tag that is never closed stays, with what follows it: someone may just be talking about it."""
    position = 0
    never_closed: set[str] = set()  # searching again for each opener would take quadratic time
    for opener in _OPENER.finditer(text):
        tag = (opener[1] or "").lower()
        if opener.start() < position or tag in never_closed:
            continue
        if closer := _CLOSERS[tag].search(text, opener.end()):
            yield text[position : opener.start()]
            position = closer.end()
        else:
            never_closed.add(tag)
    yield text[position:]


def _unless_base64(match: re.Match[str]) -> str:
    """Hashes, long numbers and screams are written in one case; base64 is not."""
    run = match[0]
    return "" if len(run) >= _ENCODED_LENGTH and run not in (run.lower(), run.upper()) else run

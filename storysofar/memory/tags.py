"""The tags that frame our own text in a prompt."""

import re

_OURS = re.compile(r"<(?=\s*/?\s*(?:recap|facts|story_so_far|pinned|recalled|chat_log)\b)", re.IGNORECASE)


def defuse(text: str) -> str:
    """Text that imitates one of our tags must not open or close a frame."""
    return _OURS.sub("&lt;", text)


def framed(tag: str, text: str) -> str:
    return f"<{tag}>\n{defuse(text)}\n</{tag}>"


def unframed(tag: str, text: str) -> str:
    return text.partition(f"<{tag}>\n")[2].rpartition(f"\n</{tag}>")[0]

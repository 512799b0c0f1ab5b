"""Keeps roles alternating, as some chat templates demand, by joining what we add to its neighbours."""

from collections.abc import Sequence
from itertools import pairwise

from storysofar.memory.message import Json, Message
from storysofar.wire.native import NATIVE, parts_of, rewritten


def alternates(roles: Sequence[str]) -> bool:
    return not any(one == other and one in ("user", "assistant") for one, other in pairwise(roles))


def alternating(prompt: Sequence[Message], seams: Sequence[int]) -> list[Message]:
    """Joins neighbours of one speaker, around our own messages and before each of the `seams`."""
    joined = list(prompt)
    ours = [seam for at, message in enumerate(prompt) if message.is_ours for seam in (at, at + 1)]
    for at in sorted({at for at in (*ours, *seams) if 0 < at < len(prompt)}, reverse=True):
        first, second = joined[at - 1 : at + 1]
        if first.role == second.role and first.role in ("user", "assistant") and (fields := _both(first, second)):
            joined[at - 1 : at + 1] = [rewritten(second if first.is_ours else first, fields)]
    return joined


def _both(first: Message, second: Message) -> Json | None:
    one, other = first.fields, second.fields
    fields, texts = one | other, (one.get("content"), other.get("content"))
    if not (first.is_ours or second.is_ours):
        if one.get("name") != other.get("name"):
            return None
        if one.get(NATIVE) != other.get(NATIVE):
            fields[NATIVE] = {}  # of no one protocol, so its parts are all rewritten
    if isinstance(texts[0], str) and isinstance(texts[1], str):
        return fields | {"content": f"{texts[0]}\n\n{texts[1]}"}
    return fields | {"content": parts_of(texts[0]) + parts_of(texts[1])}

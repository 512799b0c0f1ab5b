"""Where text of ours may stand in a prompt, and how it is joined to its neighbours where roles must alternate.

Recaps, pins, recalled text and the request for a recap are user messages, and some providers refuse a user message
after certain others. A short reply in between makes any order valid, moves nothing and keeps the cached start.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise

from storysofar.memory.message import Json, Message
from storysofar.wire.native import NATIVE, native_of, parts_of, rewritten

_BRIDGE = Message.ours("OK.", 2, role="assistant")


def placed(prompt: Sequence[Message], no_user_after: Collection[str]) -> list[Message]:
    """The prompt in an order that its provider takes. `no_user_after` is the provider's quirk."""
    fitted: list[Message] = []
    needs_reply = False
    for message in prompt:
        # A fold keeps a client's changes of settings and so brings them together, which OpenAI refuses.
        clashes = bool(fitted) and _is_settings_update(message) and _is_settings_update(fitted[-1])
        if clashes and message.fingerprint == fitted[-1].fingerprint:
            continue
        if clashes or (needs_reply and message.role == "user"):
            fitted.append(_BRIDGE)
        fitted.append(message)
        if message.role == "system":
            needs_reply = needs_reply or ("system" in no_user_after and _is_system_turn(message))
        else:
            needs_reply = message.role in no_user_after
    return fitted


def _is_system_turn(message: Message) -> bool:
    """One among Anthropic's `messages`. With no content it only sets the effort, and may stand anywhere."""
    fields = message.fields
    return bool(native_of(fields, "messages") and fields.get("content"))


def _is_settings_update(message: Message) -> bool:
    return message.role == "developer" and b'"type":"configuration_update"' in message.json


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

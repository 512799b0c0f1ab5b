"""Where text of ours may stand. Every prompt that we have changed, and every summary call, passes through `placed`.

Recaps, pins, recalled text and the request for a recap are user messages, and some providers refuse a user message
after certain others. A short reply in between makes any order valid, moves nothing and keeps the cached start.
"""

from collections.abc import Collection, Sequence

from storysofar.memory.message import Message
from storysofar.wire.native import native_of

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

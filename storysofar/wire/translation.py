"""Turns the `params` of `/chat`, which are in OpenAI's terms, into the fields of a Messages request.

It does what Anthropic's own chat endpoint does with them. That endpoint has no cache.
"""

from storysofar.errors import BadInput
from storysofar.memory.message import Json
from storysofar.wire.native import image_in, parts_of, pdf_in
from storysofar.wire.protocol import MISSHAPEN

_SAME = frozenset({"model", "stream", "top_p", "top_k", "thinking", "output_config", "cache_control"})
_IGNORED = frozenset({"frequency_penalty", "presence_penalty", "logit_bias", "seed", "store", "user"})
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}


def for_messages(params: Json, usual_limit: int) -> Json | None:
    """The fields, or None if something would be lost or is misshapen. The chat endpoint must then judge it."""
    given = {name: value for name, value in params.items() if value is not None and name not in _IGNORED}
    # A run of tool calls needs its signed thinking back, which a dialog does not store.
    if given.get("tools") and given.get("thinking") not in (None, {"type": "disabled"}):
        return None
    try:
        fields = {"max_tokens": given.pop("max_completion_tokens", given.pop("max_tokens", usual_limit))}
        if "temperature" in given:
            fields["temperature"] = min(1, given.pop("temperature"))
        if stop := given.pop("stop", None):
            fields["stop_sequences"] = [one for one in ([stop] if isinstance(stop, str) else stop) if one.strip()]
        if tools := given.pop("tools", None):
            fields["tools"] = [_tool(tool["function"]) for tool in tools]
            fields["tool_choice"] = _choice(given.pop("tool_choice", "auto"), given.pop("parallel_tool_calls", True))
    except MISSHAPEN:
        return None
    return given | fields if given.keys() <= _SAME else None


def check_parts(content: str | list[Json] | None) -> None:
    """Refuses a new message with a part that Anthropic has no place for. The model would only see the part's name."""
    for part in parts_of(content):
        if not (isinstance(part.get("text"), str) or image_in(part) or pdf_in(part)):
            kind = str(part.get("type"))[:40]
            message = f"This provider takes text, images and PDFs, but no part of the type {kind!r}. Nothing was sent."
            raise BadInput(message, "unsupported_part")


def _tool(function: Json) -> Json:
    described = {"description": function["description"]} if function.get("description") else {}
    return {"name": function["name"], **described, "input_schema": function.get("parameters") or {"type": "object"}}


def _choice(choice: str | Json, in_parallel: bool) -> Json:
    chosen = (
        {"type": _CHOICES[choice]} if isinstance(choice, str) else {"type": "tool", "name": choice["function"]["name"]}
    )
    return chosen if in_parallel or choice == "none" else chosen | {"disable_parallel_tool_use": True}

"""Which of a request's fields its chat keeps, and how a summary call uses them."""

import re
from collections.abc import Mapping
from typing import Any

import orjson

from storysofar.memory.message import Json, digest
from storysofar.memory.tokens import count_tokens, memoised
from storysofar.providers.refusals import details_of
from storysofar.providers.table import KEPT_HEADERS, ROOMY_TOKENS
from storysofar.providers.wordings import ABOUT_REASONING, BAD_LIMIT, NEEDS_STREAM, OTHER_LIMIT_NAME, OVERFLOW

REASONING = (
    *("thinking", "reasoning", "reasoning_effort", "output_config"),
    *("enable_thinking", "thinking_budget", "chat_template_kwargs"),
)
# These change the rendered prompt, or choose the cache that serves it.
CACHE = (
    *("model", "tools", "tool_choice", "response_format", "text", "speed", *REASONING),
    *("user_id", "user", "prompt_cache_key", "session_id", "cache_control", "provider"),
)
# These say where the text may go, whether it is kept there, whose it is and how it is filtered.
PRIVACY = (
    *("provider", "providerOptions", "inference_geo", "store", "prompt_cache_retention", "no-log"),
    *("user", "user_id", "safety_identifier", "metadata"),
    *("safety_settings", "safetySettings", "safe_prompt", "guardrails", "extra_body", "venice_parameters"),
)
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_KEPT = frozenset((*CACHE, *PRIVACY, *LIMITS, "stream"))

# An output limit that nearly every model accepts.
USUAL_LIMIT = 4096

_LITTLE_REASONING = re.compile(rb'false|"(disabled|none|minimal|low)"')


def kept_fields(fields: Json, headers: Mapping[str, str], sent: bool) -> Json | None:
    """A request that we did not send has left nothing in a cache, but its limits hold."""
    kept = {name: value for name, value in fields.items() if name in (_KEPT if sent else PRIVACY)}
    if isinstance(gateway := _inside(kept, "providerOptions", "gateway"), dict):
        # The client's own keys may be among a gateway's options.
        kept["providerOptions"] = {"gateway": {name: value for name, value in gateway.items() if name != "byok"}}
    return _without_tool_secrets(kept) | picked(headers, KEPT_HEADERS) or None


def cache_fields(fields: Json) -> Json:
    return _without_tool_secrets(picked(fields, CACHE))


def _without_tool_secrets(fields: Json) -> Json:
    """A remote tool's token may be in its `authorization`, its headers or its address, so only its name is kept."""
    if not has_remote_tools(fields):
        return fields
    named = ("type", "server_label", "mcp_server_name")
    return fields | {"tools": [picked(tool, named) if _is_remote(tool) else tool for tool in fields["tools"]]}


def _is_remote(tool: object) -> bool:
    return isinstance(tool, dict) and tool.get("type") in ("mcp", "mcp_toolset")


def picked(fields: Mapping[str, Any], names: tuple[str, ...]) -> Json:
    return {name: fields[name] for name in names if name in fields}


def little_reasoning(fields: Json) -> Json:
    """The chat's own way of holding reasoning down, which the model is known to accept."""
    asked = picked(fields, REASONING)
    return {} if wants_format(asked) or not _LITTLE_REASONING.search(orjson.dumps(asked)) else asked


def wants_format(fields: Json) -> bool:
    formats = (
        fields.get("response_format"),
        _inside(fields, "text", "format"),
        _inside(fields, "output_config", "format"),
    )
    return any(format not in (None, {"type": "text"}) for format in formats)


def has_remote_tools(fields: Json) -> bool:
    """The provider runs these on another server, whose token we do not keep."""
    tools = listed if isinstance(listed := fields.get("tools"), list) else []
    return any(map(_is_remote, tools))


def forbids_prose(fields: Json) -> bool:
    """Whether a call with these fields cannot be trusted to just write a recap."""
    choice = _inside(fields, "tool_choice", "type") or fields.get("tool_choice")
    return wants_format(fields) or has_remote_tools(fields) or choice not in (None, "auto", "none")


def restricts_hosts(fields: Json) -> bool:
    """Whether the client has ruled some hosts out. Only the provider that it said this to can keep to it."""
    routing = fields.get("provider"), _inside(fields, "providerOptions", "gateway")
    return fields.get("inference_geo") not in (None, "global") or any(
        any(map(rules.get, ("zdr", "zeroDataRetention", "only", "ignore")))
        or rules.get("data_collection") == "deny"
        or rules.get("allow_fallbacks") is False
        for rules in routing
        if isinstance(rules, dict)
    )


def thinking_budget(fields: Json) -> int:
    budgets = _inside(fields, "thinking", "budget_tokens"), _inside(fields, "reasoning", "max_tokens")
    return max((budget for budget in budgets if isinstance(budget, int)), default=0)


def tool_tokens(fields: Json | None) -> int:
    """Tool definitions take up context like a system prompt. An agent sends the same ones with every request."""
    return _tokens_in(orjson.dumps(fields["tools"])) if fields and fields.get("tools") else 0


@memoised(digest, most=64)
def _tokens_in(json: bytes) -> int:
    return count_tokens(json.decode())


def mended(fields: Json, refusal: bytes, least_limit: int) -> Json | None:
    """A refused summary call's fields, changed as the refusal asks. None if we can change nothing."""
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


def _inside(fields: Json, name: str, member: str) -> object:
    return holder.get(member) if isinstance(holder := fields.get(name), dict) else None

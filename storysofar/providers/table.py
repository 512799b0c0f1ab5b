"""How providers and their models differ. A new difference is a row here, never a branch elsewhere."""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal

from storysofar.config.settings import KindName, Rates
from storysofar.memory.message import Json

# An output limit with room for a model that reasons.
ROOMY_TOKENS = 16_384

FLASH, PRO = "deepseek-flash", "deepseek-v4-pro"
# USD and CNY, from https://api-docs.deepseek.com/quick_start/pricing on 2027-01-01.
DEEPSEEK_PEAK_RATES = {
    FLASH: (Rates(hit=0.006, miss=0.30, output=1.20), Rates(hit=0.04, miss=2, output=8)),
    PRO: (Rates(hit=0.044, miss=1.32, output=3.96), Rates(hit=0.30, miss=9, output=27)),
}
# Refused by DeepSeek since 2026-07-24. They were Flash without and with thinking.
RETIRED = {"deepseek-chat": FLASH, "deepseek-reasoner": FLASH}


@dataclass(frozen=True)
class Kind:
    """Where a provider's endpoints are, and how it takes its key."""

    base: str = ""
    messages_path: str | None = None  # takes the place of the base's path, for Anthropic's protocol
    path: str = ""  # for a base that is only a host, where every account has its own
    key_header: str = "Authorization"
    key_path: str = "models"  # free to call, and refuses a bad key
    needs_key: bool = True
    price_list: str | None = None  # its id in genai-prices
    protocol: str = "chat"  # for `/chat`, and for summary calls that follow no chat
    summary_model: str | None = None  # a cheap one that writes good recaps


KINDS: dict[KindName, Kind] = {
    "deepseek": Kind("https://api.deepseek.com", "/anthropic/v1", price_list="deepseek", summary_model=FLASH),
    "openai": Kind("https://api.openai.com/v1", price_list="openai"),
    "anthropic": Kind(
        "https://api.anthropic.com/v1", key_header="x-api-key", price_list="anthropic", protocol="messages"
    ),
    "openrouter": Kind("https://openrouter.ai/api/v1", key_path="key", price_list="openrouter"),
    "gemini": Kind("https://generativelanguage.googleapis.com/v1beta/openai", price_list="google"),
    "xai": Kind("https://api.x.ai/v1", price_list="x-ai"),
    "mistral": Kind("https://api.mistral.ai/v1", price_list="mistral"),
    "moonshot": Kind("https://api.moonshot.cn/v1", "/anthropic/v1", price_list="moonshotai"),
    "zhipu": Kind("https://open.bigmodel.cn/api/paas/v4", "/api/anthropic/v1", price_list="zhipuai"),
    "dashscope": Kind("https://dashscope.aliyuncs.com/compatible-mode/v1", "/apps/anthropic/v1"),
    "siliconflow": Kind("https://api.siliconflow.cn/v1"),
    "azure": Kind(path="/openai/v1", key_header="api-key", price_list="azure"),
    "compatible": Kind(needs_key=False),
}
# By the end of their names. The others are those of the bases above.
OTHER_HOSTS: dict[str, KindName] = {
    "api.moonshot.ai": "moonshot",
    "api.z.ai": "zhipu",
    "dashscope-intl.aliyuncs.com": "dashscope",
    ".openai.azure.com": "azure",
    ".cognitiveservices.azure.com": "azure",
}
# The starts of the names of a client's headers that go on to the provider. Its key, cookies and account stay with us.
CLIENT_HEADERS = (
    *("anthropic-", "x-anthropic-beta", "openai-beta"),
    *("http-referer", "x-title", "x-openrouter-"),
    "x-grok-conv-id",
    "x-openai-internal-codex-responses-lite",  # names the form of Codex's request
)
# Those that a summary call repeats: the chat's fields are refused without them, or its cache is found by them.
KEPT_HEADERS = ("anthropic-beta", "x-grok-conv-id", "x-openai-internal-codex-responses-lite")


@dataclass(frozen=True)
class Cache:
    """How a model's prompt cache works."""

    mark: Literal["cache_control", "prompt_cache_breakpoint"] | None = None  # None if it needs no marks
    lifetimes: tuple[int, ...] = ()  # the seconds for which an entry can be kept, shortest first, if they are known
    least_tokens: int = 0  # a shorter prefix is not cached

    @property
    def cold_after(self) -> int | None:
        """The quiet seconds after which a chat's prompt is no longer cached."""
        return max(self.lifetimes, default=None)


@dataclass(frozen=True)
class Quirks:
    """What one model needs, at one provider and in one protocol."""

    cache: Cache = Cache()
    hint: str | None = None  # the field that keeps a chat on the machine that has it cached
    hint_header: str | None = None  # the same, where it is a header
    streams_usage: bool = False  # a stream reports its usage without being asked
    prefill_path: str | None = None  # takes the place of /v1 for a last message with `prefix`
    no_thinking: Json = field(default_factory=dict)  # the fields that turn reasoning off
    binds_thinking: bool = False  # a thinking block is refused once anything before it has changed
    keeps_run_thinking: bool = False  # the run of tool calls under way needs its thinking back, even after a fold
    no_user_after: tuple[str, ...] = ()  # the roles that a user message may not follow
    is_closed: bool = False  # it cannot run on this machine, so a server here is a relay and its calls cost money
    billed_as: str | None = None
    limit_field: str = "max_tokens"
    output_tokens: int = 4096  # the limit that a summary call tries first
    unstored: Json = field(default_factory=dict)  # the fields that stop the provider keeping a call
    privacy_fields: tuple[str, ...] = ()  # those that a summary call may bring from another provider's chat


def _claude(least_tokens: int) -> dict[str, Any]:
    return {"cache": Cache("cache_control", (300, 3600), least_tokens)}


# DeepSeek's own names. OpenRouter's have a slash and Ollama's a colon.
_DEEPSEEK = r"deepseek-[^:]*$"
_REASONS = r"(.*/)?(deepseek-(flash|v4|r1|reasoner)|gpt-([5-9]|oss)|o\d|gemini|grok|qwen3|glm|kimi|minimax)|.*thinking"
_GPT_WITH_MARKS = r"(openai/)?gpt-(5\.([6-9]|\d\d)|[6-9])"
# Any kind but those that answer to Claude's names with models of their own.
_REAL_CLAUDE = "(?!deepseek|moonshot|zhipu|dashscope)"
# Anthropic's chat completions have no cache, and a reseller's may refuse a mark.
_CLAUDE_WITH_MARKS = rf"{_REAL_CLAUDE}\w+ messages|openrouter chat"
_CLAUDE_BEFORE_5_1 = r".*claude-([a-z]+-)?([34]|5(?![.-][1-9]\d?\b))(?!\d)"

_GPT_MARKS = {"cache": Cache("prompt_cache_breakpoint", (1800,), 1024)}
_QWEN_MARKS = {"cache": Cache("cache_control", (300,), 1024)}

# Each row is a pattern for "kind protocol", a pattern for the model, and what differs. Later rows win.
QUIRKS: tuple[tuple[str, str, dict[str, Any]], ...] = (
    ("deepseek", "", {"streams_usage": True, "output_tokens": ROOMY_TOKENS}),
    ("(deepseek|compatible) chat", _DEEPSEEK, {"prefill_path": "/beta"}),
    ("(deepseek|compatible) (chat|messages)", _DEEPSEEK, {"no_thinking": {"thinking": {"type": "disabled"}}}),
    ("deepseek|compatible", "deepseek-v4-flash(-vision-exp)?$", {"billed_as": FLASH}),
    ("", r"(.*/)?(claude|gemini|grok|gpt-\d|o\d)", {"is_closed": True}),
    ("deepseek", "claude", {"billed_as": FLASH}),
    ("deepseek", "claude-opus", {"billed_as": PRO}),
    ("", _REASONS, {"output_tokens": ROOMY_TOKENS}),
    ("deepseek chat", "", {"privacy_fields": ("user_id",)}),
    ("(openai|azure) chat", "", {"privacy_fields": ("store", "user", "safety_identifier")}),
    ("openrouter chat", "", {"privacy_fields": ("user",)}),
    ("compatible chat", "", {"privacy_fields": ("store", "user", "user_id", "safety_identifier", "safety_settings")}),
    ("(openai|azure) chat", "", {"limit_field": "max_completion_tokens"}),
    ("(openai|azure) (chat|responses)", "", {"output_tokens": ROOMY_TOKENS}),
    ("openai (chat|responses)", "", {"hint": "prompt_cache_key", "cache": Cache(least_tokens=1024)}),
    ("azure (chat|responses)", _GPT_WITH_MARKS, {"hint": "prompt_cache_key"}),
    ("(openai|azure|openrouter) (chat|responses)", _GPT_WITH_MARKS, _GPT_MARKS),
    ("openrouter", "", {"hint": "session_id", "streams_usage": True}),
    ("xai chat", "", {"hint_header": "x-grok-conv-id"}),
    ("xai responses", "", {"hint": "prompt_cache_key"}),
    ("gemini", "", {"cache": Cache(least_tokens=1024)}),
    ("moonshot", "", {"cache": Cache(lifetimes=(300,))}),
    ("dashscope", "", {"cache": Cache(least_tokens=1024)}),
    # At DashScope the others have an automatic cache, which a mark would turn off. OpenRouter's snapshots take none.
    ("dashscope (chat|messages)", r"qwen3\.[56]-(max|plus|flash)", _QWEN_MARKS),
    ("openrouter (chat|messages)", r"qwen/qwen[\d.]*-(coder-)?(max|plus|flash)(:|$)", _QWEN_MARKS),
    ("dashscope chat", "qwen3", {"no_thinking": {"enable_thinking": False}}),
    ("dashscope chat", r".*thinking|qwen3\.7-max-preview", {"no_thinking": {}}),
    (_REAL_CLAUDE, ".*claude", {"binds_thinking": True}),
    ("", _CLAUDE_BEFORE_5_1, {"keeps_run_thinking": True}),
    (rf"{_REAL_CLAUDE}\w+ messages", ".*claude", {"no_user_after": ("system",)}),
    ("mistral", "", {"no_user_after": ("tool",)}),
    ("", r".*(mi[sx]|devs|codes|magis|minis|pix)tral", {"no_user_after": ("tool",)}),
    (_CLAUDE_WITH_MARKS, ".*claude", _claude(1024)),
    (_CLAUDE_WITH_MARKS, r".*claude-(opus-4[.-][56]|haiku-4[.-]5)", _claude(4096)),
    (_CLAUDE_WITH_MARKS, r".*claude-((opus|fable|mythos)-5|\w+-5[.-]5)", _claude(512)),
    (r"\w+ responses", "", {"limit_field": "max_output_tokens", "unstored": {"store": False}}),
)


@lru_cache(maxsize=1024)
def quirks_of(kind: KindName, protocol: str, model: str) -> Quirks:
    quirks = Quirks()
    for where, models, differences in QUIRKS:
        if re.match(where, f"{kind} {protocol}") and re.match(models, model, re.IGNORECASE):
            quirks = replace(quirks, **differences)
    return quirks


def kind_at(host: str) -> KindName:
    hosts = {kind.base.split("/")[2]: name for name, kind in KINDS.items() if kind.base} | OTHER_HOSTS
    found = (name for known, name in hosts.items() if host == known or (known[0] == "." and host.endswith(known)))
    return next(found, "compatible")

"""Reads what a provider says that a call used, by one rule for every protocol, and checks that the figures add up."""

from dataclasses import dataclass

from storysofar.memory.message import Json

# Where providers put each figure. The first that is present counts.
_PROMPT = ("prompt_tokens", "input_tokens")
_OUTPUT = ("completion_tokens", "output_tokens")
_REASONING = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "reasoning_tokens",
)
_HITS = (
    "prompt_cache_hit_tokens",  # DeepSeek
    "prompt_tokens_details.cached_tokens",  # OpenAI, OpenRouter
    "input_tokens_details.cached_tokens",
    "cache_read_input_tokens",  # Anthropic
    "cached_tokens",  # Kimi
    "timings.cache_n",  # llama.cpp
)
_WRITES = (
    "prompt_tokens_details.cache_write_tokens",  # OpenAI, OpenRouter
    "input_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_input_tokens",  # Qwen
    "cache_creation_input_tokens",  # Anthropic
)
_LONG_WRITES = ("cache_creation.ephemeral_1h_input_tokens",)
_SEARCHES = ("server_tool_use.web_search_requests",)

# No call is this large, and the ledger's columns could not hold it.
MOST_TOKENS = 10**9
XAI_TICKS_PER_USD = 10**10


@dataclass(frozen=True)
class Usage:
    prompt: int  # all of it, with what was read from the cache and written to it
    output: int  # with the reasoning
    hit: int | None  # None if the provider says nothing of its cache
    written: int = 0  # to the cache
    written_long: int = 0  # of those, for an hour
    cost: float | None = None  # in US dollars, if the provider gives it
    searches: int = 0  # of the web, by the provider's own tool
    estimated: bool = False  # the figures did not add up, and this is the dearer reading of them


def read_usage(report: object, cache_is_apart: bool = False) -> Usage | None:
    """None if the report counts no prompt, as when a relay fills it with zeros.

    `cache_is_apart` says that the protocol's count of the prompt leaves out what was read from the cache or written.
    """
    if not isinstance(report, dict):
        return None
    # Anthropic bills a compaction, but leaves it out of the top-level figures.
    steps = report.get("iterations")
    compactions = [step for step in steps if _is_compaction(step)] if isinstance(steps, list) else []

    def summed(places: tuple[str, ...]) -> int:
        return sum(count(one, *places) or 0 for one in (report, *compactions))

    prompt, output, hit, written = summed(_PROMPT), summed(_OUTPUT), summed(_HITS), summed(_WRITES)
    total, reasoning, cached = count(report, "total_tokens"), summed(_REASONING), hit + written
    # Some relays of Claude keep its way of counting. More cached tokens than the prompt holds, or the total, shows it.
    cache_is_apart = cache_is_apart or total == prompt + cached + output != prompt + reasoning + output
    doubtful = max(hit, written) > prompt and not cache_is_apart
    if cache_is_apart or doubtful:
        prompt += cached
    if not prompt:
        return None
    # Gemini and xAI count reasoning beside the output. Gemini shows it only in the total.
    if total and total > prompt + output:
        output = total - prompt
    elif reasoning > output:
        output, doubtful = output + reasoning, True
    elif total and total < prompt + output and not cache_is_apart:
        doubtful = True
    written = min(written, prompt - hit)
    hit_if_known = None if count(report, *_HITS) is None else hit
    return Usage(
        prompt, output, hit_if_known, written, summed(_LONG_WRITES), cost_in(report), summed(_SEARCHES), doubtful
    )


def count(report: Json, *places: str) -> int | None:
    """The first figure that the report has at one of these dotted places."""
    return next((int(figure) for place in places if (figure := _figure(report, place, MOST_TOKENS)) is not None), None)


def cost_in(report: Json) -> float | None:
    """xAI and OpenRouter price each call. With the user's own key, OpenRouter's `cost` is only its fee."""
    if (ticks := _figure(report, "cost_in_usd_ticks")) is not None:
        return ticks / XAI_TICKS_PER_USD
    cost = _figure(report, "cost")
    if not report.get("is_byok"):
        return cost
    upstream = _figure(report, "cost_details.upstream_inference_cost")
    return upstream + (cost or 0) if upstream else None


def _figure(report: Json, place: str, most: float = float("inf")) -> float | None:
    value: object = report
    for name in place.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, int | float) and 0 <= value < most else None


def _is_compaction(step: object) -> bool:
    return isinstance(step, dict) and step.get("type") == "compaction"

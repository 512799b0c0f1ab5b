"""What the stand-in provider says and bills, in DeepSeek's shapes."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from storysofar.memory.tokens import count_tokens

Json = dict[str, Any]

CACHE_FIELDS = ("model", "thinking", "reasoning_effort", "tools", "tool_choice", "response_format", "user_id")
ROLE_TOKENS = 2
PIECE = 12

_count = lru_cache(maxsize=8192)(count_tokens)


class StandInError(Exception):
    """Raised by a hook to make the stand-in answer with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


SCRAP, MOST_SCRAPS = 48, 16  # of a simulated recap: characters in a scrap, and scraps


def is_summary_call(body: Json) -> bool:
    return "<recap>" in text_of(body["messages"][-1])


def check(body: Any) -> None:
    """Refuses what DeepSeek refuses."""
    messages = body.get("messages") if isinstance(body, dict) else None
    if not (isinstance(messages, list) and messages and all(isinstance(message, dict) for message in messages)):
        raise StandInError(400, "messages must be a list of at least one message")
    if body.get("stream_options") and not body.get("stream"):
        raise StandInError(400, "stream_options should be set along with stream = true")
    asked: list[object] = []
    for message in messages:
        if message.get("role") != "tool":
            asked = [call.get("id") for call in message.get("tool_calls") or ()]
        elif message.get("tool_call_id") not in asked:
            raise StandInError(400, "A message with role 'tool' must answer a preceding message with 'tool_calls'")


def simulated_reply(body: Json) -> str:
    return f"(Simulated reply) You said: {text_of(body['messages'][-1])[:60]}"


def simulated_recap(body: Json) -> str:
    """Scraps from all over the story in view, kept well under its length."""
    seen = "\n".join(text_of(message) for message in body["messages"] if message.get("role") != "system")
    # The request comes last, after a rule or on one line. Earlier recaps are the story only for a volume.
    seen = seen.rpartition("\n---\n")[0] or seen.strip().rpartition("\n")[0]
    story = seen.rpartition("</story_so_far>")[2].strip() or seen
    story = " ".join(re.sub("<[^>]*>|<", " ", story).split())
    step = max(10 * SCRAP, len(story) // MOST_SCRAPS)
    scraps = [story[at : at + min(SCRAP, len(story) // 4)] for at in range(0, len(story), step)]
    whole_words = [" ".join(scrap.split()[1:-1]) or scrap for scrap in scraps]
    return in_form(f"<recap>(Simulated) {' / '.join(whole_words)}</recap>", body)


def in_form(answer: str, body: Json) -> str:
    """Where the request asks for facts, a scripted recap that lists none says so."""
    lacks_facts = "<facts>" in text_of(body["messages"][-1]) and "<facts>" not in answer
    return answer.replace("</recap>", "<facts></facts></recap>") if lacks_facts else answer


def tokens_of(message: Json) -> int:
    calls = message.get("tool_calls")
    return ROLE_TOKENS + _count(text_of(message)) + (_count(json.dumps(calls)) if calls else 0)


class PrefixCache:
    """A prompt hits the cache for as many whole messages as it shares with the start of an earlier call."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def clear(self) -> None:
        self._seen.clear()

    def bill(self, body: Json, answer: Json) -> Json:
        prefixes = [hash(json.dumps([body.get(field) for field in CACHE_FIELDS]))]
        for message in [*body["messages"], answer]:
            prefixes.append(hash((prefixes[-1], message.get("role"), text_of(message), str(message.get("tool_calls")))))
        sizes = [tokens_of(message) for message in body["messages"]]
        hit = sum(size for size, prefix in zip(sizes, prefixes[1:], strict=False) if prefix in self._seen)
        self._seen.update(prefixes)
        reasoning = _count(answer.get("reasoning_content") or "")
        prompt, output = sum(sizes), tokens_of(answer) + reasoning
        return {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "total_tokens": prompt + output,
            "prompt_cache_hit_tokens": hit,
            "prompt_cache_miss_tokens": prompt - hit,
            "prompt_tokens_details": {"cached_tokens": hit},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }


def deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant", "content": ""}
    for field in ("reasoning_content", "content"):
        for piece in pieces(message.get(field) or ""):
            yield {field: piece}
    for index, call in enumerate(message.get("tool_calls") or ()):
        yield {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]}
        for piece in pieces(call["function"].get("arguments", "")):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def pieces(text: str) -> list[str]:
    return [text[start : start + PIECE] for start in range(0, len(text), PIECE)]

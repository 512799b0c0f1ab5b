"""How the stand-in speaks Anthropic's Messages protocol: what it refuses, how it signs thinking, and its cache."""

import json
import re
import uuid
from collections.abc import Iterator
from hashlib import sha256

from storysofar.demo.completions import Json, StandInError, pieces, tokens_of

MOST_MARKS = 4
LOOK_BACK = 20
LEAST_CACHED = 1024
LIVES = {"5m": 300, "1h": 3600}
MEMBERS = {
    "text": {"text", "citations"},
    "image": {"source"},
    "document": {"source", "title"},
    "thinking": {"thinking", "signature"},
    "tool_use": {"id", "name", "input", "caller"},
    "tool_result": {"tool_use_id", "content", "is_error"},
    "tool_addition": {"tool"},
    "tool_removal": {"tool"},
}
TURN_MEMBERS = {"user": set(), "assistant": set(), "system": {"output_config", "clear_at"}}
# Older models take a thinking block back after any prompt.
BINDS_THINKING = re.compile(r"claude-[a-z]+-5-[1-9]$")

Block = tuple[str, Json]  # with the role of its message


def blocks_of(body: Json) -> list[Block]:
    turns: list[Json] = [{"role": "system", "content": body.get("system")}, *body["messages"]]
    return [(turn["role"], block) for turn in turns for block in _listed(turn["content"])]


def as_chat(body: Json) -> Json:
    """The request as the stand-in's hooks read it. Refuses what Anthropic refuses."""
    _check(body)
    messages: list[Json] = []
    for role, block in blocks_of(body):
        if block["type"] == "tool_result":
            messages.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": block.get("content")})
            continue
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": ""})
        if block["type"] == "text":
            messages[-1]["content"] = "\n".join(filter(None, [messages[-1]["content"], block["text"]]))
        elif block["type"] == "tool_use":
            call = {"id": block["id"], "function": {"name": block["name"], "arguments": json.dumps(block["input"])}}
            messages[-1].setdefault("tool_calls", []).append(call)
    return {name: value for name, value in body.items() if name != "system"} | {"messages": messages}


def answer(body: Json, message: Json, reason: str, usage: Json) -> Json:
    content: list[Json] = []
    if (body.get("thinking") or {}).get("type") in ("enabled", "adaptive"):
        is_shown = body["thinking"].get("display") != "omitted"
        thought = (message.get("reasoning_content") or "Let me think.") if is_shown else ""
        content.append({"type": "thinking", "thinking": thought, "signature": _signature(body, blocks_of(body))})
    if message["content"]:
        content.append({"type": "text", "text": message["content"]})
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        content.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    ending = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}.get(reason, reason)
    about = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": body["model"]}
    return about | {"content": content, "stop_reason": ending, "stop_sequence": None, "usage": usage}


def events(whole: Json) -> Iterator[Json]:
    opening: Json = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "ping"}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": one} for one in pieces(json.dumps(block["input"]))]
        else:
            kind = block["type"]
            start = {"type": kind, kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: one} for one in pieces(block[kind])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": whole["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}


class MarkedCache:
    """Holds a prompt only up to its marks, each for its life. Time passes only when `clock` is moved."""

    def __init__(self) -> None:
        self.clock = 0.0
        self._entries: dict[int, tuple[float, str]] = {}  # by the hash of a prefix: its last use, and its life

    def clear(self) -> None:
        self._entries.clear()

    def bill(self, body: Json, output_tokens: int) -> Json:
        prefixes, sizes = [hash(json.dumps([body.get(name) for name in ("model", "tools", "thinking")]))], [0]
        for role, block in blocks_of(body):
            prefixes.append(hash((prefixes[-1], role, json.dumps(_bare(block), sort_keys=True))))
            sizes.append(sizes[-1] + tokens_of({"content": block.get("text") or json.dumps(_bare(block))}))
        marks = _marks(body)
        searched = {end for mark in marks for end in range(max(1, mark - LOOK_BACK), mark + 1)}
        done = hit = max((end for end in searched if self._renew(prefixes[end])), default=0)
        written = dict.fromkeys(LIVES, 0)
        for end, life in marks.items():
            if sizes[end] >= LEAST_CACHED and not self._renew(prefixes[end]):
                self._entries[prefixes[end]] = self.clock, life
                written[life] += sizes[max(done, end)] - sizes[done]
                done = max(done, end)
        return {
            "input_tokens": sizes[-1] - sizes[done],
            "cache_read_input_tokens": sizes[hit],
            "cache_creation_input_tokens": sum(written.values()),
            "cache_creation": {f"ephemeral_{life}_input_tokens": tokens for life, tokens in written.items()},
            "output_tokens": output_tokens,
        }

    def _renew(self, prefix: int) -> bool:
        used, life = self._entries.get(prefix, (None, "5m"))
        if alive := used is not None and self.clock - used <= LIVES[life]:
            self._entries[prefix] = self.clock, life
        return alive


def _check(body: Json) -> None:
    if not body.get("max_tokens"):
        raise StandInError(400, "max_tokens: Field required")
    turns = [turn for turn in body["messages"] if turn["content"] or "output_config" not in turn]
    for turn in turns:
        if turn.keys() - {"role", "content"} - TURN_MEMBERS[turn["role"]] or not turn["content"]:
            raise StandInError(400, "messages: each has a role, and content that is not empty")
    if "claude" in body["model"] and re.search("(^|a)s|su", "".join(turn["role"][0] for turn in turns)):
        raise StandInError(400, "messages: a system message must follow a user turn, and precede a reply or the end")
    servers = {server["name"] for server in body.get("mcp_servers", ())}
    if any(tool["mcp_server_name"] not in servers for tool in body.get("tools", ()) if "mcp_server_name" in tool):
        raise StandInError(400, "tools: an mcp_toolset must name one of mcp_servers")
    blocks = blocks_of(body)
    for at, (_, block) in enumerate(blocks):
        if block["type"] not in MEMBERS or _bare(block).keys() - {"type"} - MEMBERS[block["type"]]:
            raise StandInError(400, f"{block['type']}: Extra inputs are not permitted")
        if block.get("text") == "" or not re.fullmatch(r"[\w-]+", block.get("id", "none")):
            raise StandInError(400, "Text must not be empty, and an id must match ^[a-zA-Z0-9_-]+$")
        is_bound = block["type"] == "thinking" and BINDS_THINKING.match(body["model"])
        if is_bound and not _holds(block["signature"], _signature(body, blocks[:at])):
            raise StandInError(400, "Invalid `signature` in `thinking` block: it is bound to a different conversation")
    asked: list[str] = []
    for turn in body["messages"]:
        given = _listed(turn["content"])
        if sorted(block.get("tool_use_id", "") for block in given[: len(asked)]) != sorted(asked):
            raise StandInError(400, "`tool_use` ids were found without `tool_result` blocks immediately after")
        asked = [block["id"] for block in given if block["type"] == "tool_use"]
    on_tools = [tool["cache_control"].get("ttl", "5m") for tool in body.get("tools", ()) if "cache_control" in tool]
    lives = [LIVES[life] for life in (*on_tools, *_marks(body).values())]
    if len(lives) > MOST_MARKS or lives != sorted(lives, reverse=True):
        raise StandInError(400, "At most 4 blocks may have cache_control, and a longer ttl must come first")


def _marks(body: Json) -> dict[int, str]:
    """Each life, by the number of blocks that its mark covers."""
    holders = dict(enumerate((block for _, block in blocks_of(body)), 1))
    found = [(end, holder.get("cache_control")) for end, holder in (*holders.items(), (len(holders), body))]
    return {end: mark.get("ttl", "5m") for end, mark in found if mark}


def _signature(body: Json, before: list[Block]) -> str:
    """Of all that stands before a thinking block, and then of the thinking before it."""
    said = [(role, _bare(block)) for role, block in before if block["type"] != "thinking"]
    tools = [_bare(tool) for tool in body.get("tools", ()) if not tool.get("defer_loading")]
    thoughts = [block["signature"].partition(".")[0] for _, block in before if block["type"] == "thinking"]
    return ".".join([sha256(json.dumps([tools, said], sort_keys=True).encode()).hexdigest()[:16], *thoughts[-1:]])


def _holds(given: str, due: str) -> bool:
    """Thinking may be stripped from the front of a history, but not from its middle."""
    return due in (given, given.partition(".")[0])


def _bare(block: Json) -> Json:
    return {name: value for name, value in block.items() if name != "cache_control" and value is not None}


def _listed(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []

import json

import pytest

from storysofar.memory.message import Message
from storysofar.memory.tokens import count_tokens
from tests.product import prose, said
from tests.providers.scripted import answer

CARD = said("system", "You are the lighthouse keeper.")
CONTEXT, REPLY = 2000, 200
TOOLS = [{"type": "function", "function": {"name": "find", "description": prose("tool", 900)}}]

# Each takes the prompt's size as the provider counts it.
OVERFLOWS = {
    "deepseek": lambda size: {
        "message": f"This model's maximum context length is {CONTEXT} tokens. However, you requested {size + REPLY} "
        f"tokens ({size} in the messages, {REPLY} in the completion)."
    },
    "openai": lambda size: {
        "message": f"Input tokens exceed the configured limit of {CONTEXT} tokens. "
        f"Your messages resulted in {size} tokens.",
        "code": "context_length_exceeded",
    },
    "openrouter": lambda size: {
        "message": f"This endpoint's maximum context length is {CONTEXT} tokens. However, you requested about "
        f"{size + REPLY} tokens ({size - 10} of text input, 10 of tool input, {REPLY} in the output).",
        "code": 400,
    },
    "llama.cpp": lambda size: {
        "message": f"request ({size} tokens) exceeds the available context size ({CONTEXT} tokens), try increasing it",
        "type": "exceed_context_size_error",
        "n_prompt_tokens": size,
        "n_ctx": CONTEXT,
    },
    "anthropic": lambda size: {"message": f"prompt is too long: {size} tokens > {CONTEXT} maximum"},
}


def chat(length):
    return [CARD, *(said("assistant" if at % 2 else "user", prose(at)) for at in range(length))]


def size_of(body, scale=1):
    tools = count_tokens(json.dumps(body["tools"], separators=(",", ":"))) if "tools" in body else 0
    return int(scale * (tools + sum(Message.of(message).tokens for message in body["messages"])))


def limited(overflow, scale=1):
    def script(request):
        size = size_of(request.body, scale)
        return request.send(400, {"error": overflow(size)}) if size + REPLY > CONTEXT else request.send(200, answer())

    return script


@pytest.mark.parametrize("dialect", OVERFLOWS)
def test_an_overflow_is_retried_once_without_the_oldest_messages_and_the_size_is_remembered(product, server, dialect):
    # This model counts half as many tokens again as we do, and its placeholder key occurs in "context".
    server.script = limited(OVERFLOWS[dialect], scale=1.5)
    app, messages = product(api_base=server.url, api_key="x"), chat(61)
    left_out = int(app.proxy(messages, max_tokens=REPLY).headers["X-Storysofar-Left-Out"])
    first, second = (body for _, body in server.seen)
    assert first["messages"] == messages
    assert second["messages"] == [CARD, *messages[1 + left_out :]]
    assert size_of(second, 1.5) > 0.85 * (CONTEXT - REPLY)
    app.proxy([*messages, said("assistant", "Hello."), said("user", "More.")], max_tokens=REPLY)
    assert len(server.seen) == 3


@pytest.mark.parametrize(("setting", "calls"), [(None, 2), (CONTEXT, 1)])
def test_tool_definitions_count_against_the_context(product, server, setting, calls):
    server.script = limited(OVERFLOWS["deepseek"])
    app = product(api_base=server.url, context_tokens=setting)
    assert int(app.proxy(chat(21), max_tokens=REPLY, tools=TOOLS).headers["X-Storysofar-Left-Out"])
    assert len(server.seen) == calls


def test_an_overflow_that_names_no_size_is_retried_with_a_quarter_less(product, server):
    server.script = limited(lambda size: {"message": "Your input exceeds the context window of this model."})
    product(api_base=server.url).proxy(chat(31), max_tokens=REPLY)
    first, second = (size_of(body) for _, body in server.seen)
    assert 0.7 < second / first <= 0.75


def test_a_second_overflow_reaches_the_client(product, server):
    server.script = lambda request: request.send(400, {"error": OVERFLOWS["deepseek"](5000)})
    response = product(api_base=server.url).call("POST", "/v1/chat/completions", {"messages": chat(61)})
    assert (response.status_code, len(server.seen)) == (400, 2)
    assert "maximum context length" in response.json["error"]["message"]


@pytest.mark.parametrize("known", [True, False])
def test_a_chat_is_folded_to_fit_a_small_context_and_then_leaves_nothing_out(product, provider, known):
    provider.context_tokens, provider.reply = CONTEXT, lambda body: prose(f"reply {len(provider.calls)}")
    app, messages, left_out = product(context_tokens=CONTEXT if known else None), [CARD], []
    for number in range(40):
        messages.append(said("user", prose(number)))
        response = app.proxy(messages, max_tokens=REPLY)
        messages.append(response.json["choices"][0]["message"])
        left_out.append(response.headers["X-Storysofar-Left-Out"] != "0")
        assert app.settle() == []
    assert (sum(left_out), len(provider.chat_calls)) == ((0, 40) if known else (1, 41))
    assert int(response.headers["X-Storysofar-Folded"]) > 50

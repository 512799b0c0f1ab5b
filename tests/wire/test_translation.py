"""`/chat` at Anthropic. The expected fields are from its API reference, and its page on OpenAI's SDK."""

import json

import pytest

from tests.wire.clients import CLAUDE, PIXEL, text

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "find", "description": "Finds.", "parameters": SCHEMA}}]
FIND = {"name": "find", "description": "Finds.", "input_schema": SCHEMA}


def ask(product, params, message="Hello.", **fields):
    return product.chat(message, provider="anthropic", params={"model": CLAUDE, **params}, **fields)


def test_params_arrive_in_anthropics_terms(app, provider):
    product = app()
    for params, fields in (
        ({"max_completion_tokens": 50, "temperature": 1.5, "seed": 1}, {"max_tokens": 50, "temperature": 1}),
        ({"stop": "END", "top_p": 0.5}, {"stop_sequences": ["END"], "top_p": 0.5}),
        ({"stop": ["\n", "END"], "tools": None}, {"stop_sequences": ["END"]}),
        ({"tools": TOOLS, "tool_choice": "required"}, {"tools": [FIND], "tool_choice": {"type": "any"}}),
        (
            {"tools": TOOLS, "tool_choice": TOOLS[0], "parallel_tool_calls": False},
            {"tools": [FIND], "tool_choice": {"type": "tool", "name": "find", "disable_parallel_tool_use": True}},
        ),
    ):
        ask(product, params)
        sent = {name: value for name, value in provider.calls[-1].body.items() if name not in ("system", "messages")}
        assert sent == {"model": CLAUDE, "max_tokens": sent["max_tokens"]} | fields


@pytest.mark.parametrize(
    "params", [{"response_format": {"type": "json_object"}}, {"tools": [7]}, {"tools": TOOLS, "thinking": {}}]
)
def test_params_that_would_lose_something_go_to_the_chat_endpoint_as_they_came(app, provider, params):
    ask(app(), params)
    assert provider.calls[-1].path == "/v1/chat/completions" and params.items() <= provider.calls[-1].body.items()


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call_and_its_result_keep_openais_shape(app, provider, stream):
    call = {"id": "toolu_1", "type": "function", "function": {"name": "find", "arguments": '{"name":"Odo"}'}}
    product, reply, provider.reply = app(), provider.reply, lambda body: {"tool_calls": [call]}
    body = {"dialog_id": "test", "message": "Hi", "provider": "anthropic", "params": {"model": CLAUDE, "tools": TOOLS}}
    answer = json.loads(product.call("POST", "/chat", body | {"stream": stream}).text.rpartition("data: ")[2])
    assert (answer["tool_calls"], answer["finish_reason"]) == ([call], "tool_calls")
    provider.reply = reply
    assert ask(product, {"tools": TOOLS}, None, tool_results=[{"tool_call_id": "toolu_1", "content": "Here."}])["reply"]
    *_, used, result = provider.calls[-1].body["messages"]
    assert (used["content"][0]["input"], result["content"][0]["tool_use_id"]) == ({"name": "Odo"}, "toolu_1")


def test_a_dialog_moves_to_anthropic_with_its_pictures_notes_and_open_calls_and_a_small_context(app, provider):
    product, reply = app(context_tokens=16_400), provider.reply
    product.chat([text("Look."), {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}])
    product.dialog("POST", "test", "/messages", {"role": "system", "content": "An agent has joined."})
    provider.reply = lambda body: {"tool_calls": [{"id": "a.1", "function": {"name": "find", "arguments": "{}"}}]}
    product.chat("Find it.", params={"tools": TOOLS})
    provider.reply = reply
    for regenerate in (False, True):
        ask(product, {"tools": TOOLS, "thinking": {"type": "disabled"}}, "Never mind.", regenerate=regenerate)
        sent = json.dumps(provider.calls[-1].body)
        assert provider.calls[-1].path == "/v1/messages"
        assert all(part in sent for part in (PIXEL, "An agent has joined.", "tool_result", "Never mind."))


def test_blank_text_beside_a_tool_call_or_as_its_result_does_not_block_the_dialog(app, provider):
    call = {"id": "toolu_1", "function": {"name": "find", "arguments": "{}"}}
    product, reply, provider.reply = app(), provider.reply, lambda body: {"content": "\n\n", "tool_calls": [call]}
    ask(product, {"tools": TOOLS}, [text("Look."), text(" ")])
    provider.reply = reply
    ask(product, {"tools": TOOLS}, None, tool_results=[{"tool_call_id": "toolu_1", "content": "\n"}])
    asked, used, result = (turn["content"] for turn in provider.calls[-1].body["messages"])
    assert (len(asked), [block["type"] for block in used], result[0]["content"]) == (1, ["tool_use"], [])

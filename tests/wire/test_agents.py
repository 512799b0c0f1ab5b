"""What coding agents send, past a fold. The stand-in refuses what each provider refuses."""

import json
from itertools import count, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.demo.provider import StandInError
from storysofar.memory.message import Message
from storysofar.providers.table import quirks_of
from storysofar.wire.messages import MESSAGES
from storysofar.wire.repairs import placed
from storysofar.wire.request import Request
from tests.product import prose, said
from tests.stand_in import messages as anthropic_rules
from tests.wire.clients import Client, MessagesClient, ResponsesClient

NEW_CLAUDE = "claude-opus-5-5"
READ = {"name": "read", "input_schema": {"type": "object"}}
MAIL = {"name": "mail", "input_schema": {"type": "object"}}
DEFERRED = {"defer_loading": True}


def refusals(provider):
    return len(provider.calls) - len(provider.chat_calls) - len(provider.summary_calls)


def calling_tools(provider):
    ids = (f"call{number}" for number in count())
    function = {"name": "read", "arguments": "{}"}
    provider.reply = lambda body: {"tool_calls": [{"id": next(ids), "type": "function", "function": function}]}


def answer_call(client, content=None):
    id = client.history[-1]["content"][-1]["id"]
    return client.say([{"type": "tool_result", "tool_use_id": id, "content": content or prose(id, 200)}])


def thinking_in(turn):
    return [block for block in turn["content"] if block["type"] == "thinking"]


def test_system_turns_keep_their_order_and_no_prompt_is_refused(app, provider):
    client = MessagesClient(app(recall_tokens=300), "anthropic", model=NEW_CLAUDE, thinking={"type": "adaptive"})
    rules = [said("system", prose(f"Rule {turn} is", 5), output_config={"effort": "low"}) for turn in range(14)]
    for turn, rule in enumerate(rules):
        client.history += [said("user", prose(f"Turn {turn} is", 40)), *[rule] * (turn % 3 == 0)]
        sent = client.ask()
    assert "<story_so_far>" in json.dumps(sent) and refusals(provider) == 0
    assert [turn for turn in anthropic_rules.blocks_of(sent) if turn[1].get("text", "").startswith("Rule")] == [
        ("system", {"type": "text", "text": rule["content"]}) for rule in rules[::3]
    ]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.sampled_from(["user", "ours", "user system", "user effort", "user assistant"]), max_size=8))
def test_any_order_is_made_valid_for_claude_and_a_longer_prompt_extends_a_shorter(kinds):
    turns = {"effort": said("system", [], output_config={"effort": "low"})}
    prompt = []
    for name in " ".join(["user", *kinds]).split():
        body = json.dumps({"messages": [turns.get(name, said(name, "Words."))]}).encode()
        prompt += [Message.ours("Ours.", 2)] if name == "ours" else Request.read(MESSAGES, body).messages.read()
    fitted, shorter = placed(prompt, ["system"]), placed(prompt[:-1], ["system"])
    anthropic_rules.as_chat(json.loads(MESSAGES.write_request({"model": NEW_CLAUDE, "max_tokens": 9}, fitted)))
    assert [message for message in fitted if message.text != "OK."] == prompt and fitted[: len(shorter)] == shorter
    assert "user system" in kinds or fitted == prompt


@pytest.mark.parametrize(("kind", "model"), [("mistral", "any"), ("openrouter", "mistralai/devstral-2512")])
def test_mistral_gets_no_user_message_after_a_tool_result(app, provider, kind, model):
    def summarise(body, usual=provider.summarise):
        if any((a["role"], b["role"]) == ("tool", "user") for a, b in pairwise(body["messages"])):
            raise StandInError(400, "Unexpected role 'user' after role 'tool'")
        return usual(body)

    calling_tools(provider)
    provider.summarise = summarise
    client = Client(app(providers={"it": {"kind": kind, "base": provider.url, "key": provider.key}}), "it", model=model)
    client.say()
    while not provider.summary_calls:
        id = client.history[-1]["tool_calls"][0]["id"]
        client.history.append(said("tool", prose(id, 200), tool_call_id=id))
        client.ask()
    assert [[turn["role"] for turn in body["messages"][-3:]] for body in provider.summary_calls] == [
        ["tool", "assistant", "user"]
    ]


@pytest.mark.parametrize(
    ("model", "is_older"),
    [
        *((name, True) for name in ("claude-3-7-sonnet-latest", "anthropic/claude-sonnet-4.5", "claude-opus-4-8")),
        *((name, True) for name in ("claude-opus-5", "claude-opus-5-20260724", "claude-fable-5:beta")),
        *((name, False) for name in ("claude-fable-5-1", "anthropic/claude-opus-5.5", "claude-opus-6", "claude-next")),
    ],
)
def test_claude_binds_a_runs_thinking_from_5_1_on(model, is_older):
    assert quirks_of("openrouter", "chat", model).keeps_run_thinking == is_older


def test_an_older_claude_keeps_the_thinking_of_its_run_through_a_fold(app, provider):
    calling_tools(provider)
    client = MessagesClient(app(), "anthropic", tools=[READ], thinking={"type": "enabled", "budget_tokens": 1024})
    client.say()
    for _ in range(9):
        sent = answer_call(client)
        assert all(thinking_in(turn) for turn in sent["messages"] if turn["role"] == "assistant")
    assert "<story_so_far>" in json.dumps(sent)


def test_a_deferred_tool_costs_no_thinking_when_it_loads_and_stays_loaded_after_a_fold(app, provider):
    calling_tools(provider)
    client = MessagesClient(app(), "anthropic", model=NEW_CLAUDE, tools=[READ], thinking={"type": "adaptive"})
    client.say()
    client.fields["tools"] = [READ, MAIL | DEFERRED, {"name": "other"} | DEFERRED]
    sent = answer_call(client, [{"type": "tool_reference", "tool_name": "mail"}])
    assert thinking_in(sent["messages"][1]) and sent["tools"] == client.fields["tools"]
    for _ in range(9):
        sent = answer_call(client)
    assert "tool_reference" not in json.dumps(sent) and refusals(provider) == 0
    assert sent["tools"] == [READ, MAIL, {"name": "other"} | DEFERRED]


def test_tools_and_settings_among_the_input_items_outlast_a_fold(app, provider):
    tools = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "read"}]}
    mail = {"type": "function", "name": "mail"}
    search = [
        {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"query": "mail"}},
        {"type": "tool_search_output", "call_id": "s", "execution": "client", "tools": [mail | DEFERRED]},
    ]
    client = ResponsesClient(app(), "openai", [tools], model="gpt-6.3-astra")
    for turn in range(16):
        update = {"type": "configuration_update", "reasoning": {"effort": "low" if turn < 3 else "high"}}
        client.history += [said("user", prose(f"Turn {turn} is", 40)), update, *search * (turn == 1)]
        items = client.ask()["input"]
        assert items[0] == tools and [item for item in items if "reasoning" in item][-1] == update
        assert json.dumps(items).count('"name": "mail"') == (turn > 0)
    assert items[1] == tools | {"tools": [mail]} and refusals(provider) == 0
    efforts = [item["reasoning"]["effort"] for item in items if "reasoning" in item]
    assert efforts == sorted(efforts, reverse=True) and "low" in efforts and len(efforts) < 12
    assert len(client.app.ok("GET", "/dialogs")["dialogs"]) == 1


def test_a_summary_call_is_offered_no_remote_toolset(app, provider):
    server = {"type": "url", "name": "mail", "url": "http://127.0.0.1/mcp", "authorization_token": "made-up"}
    tools = [{"type": "mcp_toolset", "mcp_server_name": "mail"}]
    MessagesClient(app(), "anthropic", tools=tools, mcp_servers=[server]).play_past_a_fold()
    assert refusals(provider) == 0
    assert not any(body.keys() & {"tools", "mcp_servers"} for body in provider.summary_calls)


@pytest.mark.parametrize("path", ["/v1/responses", "/p/openai/v1/responses"])
def test_a_websocket_is_told_to_use_http(app, path):
    product, upgrade = app(), {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert [product.call("GET", path, headers=headers).status_code for headers in (upgrade, {})] == [426, 405]

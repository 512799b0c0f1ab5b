"""Reading a request of each protocol into our messages, and writing those in any protocol."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.errors import BadInput
from storysofar.memory.message import Message
from storysofar.wire.chat import CHAT
from storysofar.wire.marks import with_own_marks
from storysofar.wire.messages import MESSAGES
from storysofar.wire.request import Request
from storysofar.wire.responses import RESPONSES
from tests.product import said
from tests.stand_in import messages as anthropic_rules
from tests.stand_in import responses as openai_rules
from tests.wire.clients import PIXEL, text

recipe = pytest.importorskip("deepseek_recipe")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)

MARK = {"cache_control": {"type": "ephemeral"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
URL = f"data:image/png;base64,{PIXEL}"
FIELDS = {"model": "DeepSeek-V4.1-Flash", "max_tokens": 100}

# One errand, as each protocol's documents write it.
ERRANDS = {
    CHAT: {
        "messages": [
            said("system", "Book trains."),
            said("user", "To 北京, please."),
            said("assistant", "Looking.", tool_calls=[
                {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"to":"北京"}'}}
            ]),
            said("tool", "At nine.", tool_call_id="c1"),
            said("assistant", "There is one at nine."),
            said("user", [text("This one?"), {"type": "image_url", "image_url": {"url": URL}}]),
        ]
    },
    MESSAGES: {
        "system": [text("Book trains.", **MARK)],
        "messages": [
            said("user", [text("To 北京, please.")]),
            said("assistant", [
                text("Looking.", citations=None),
                {"type": "tool_use", "id": "c1", "name": "find", "input": {"to": "北京"}},
            ]),
            said("user", [{"type": "tool_result", "tool_use_id": "c1", "content": "At nine.", **MARK}]),
            said("assistant", "There is one at nine."),
            said("user", [text("This one?"), IMAGE]),
        ],
    },
    RESPONSES: {
        "instructions": "Book trains.",
        "input": [
            said("user", [{"type": "input_text", "text": "To 北京, please."}], type="message"),
            {"type": "reasoning", "id": "rs_1", "summary": []},
            said("assistant", [{"type": "output_text", "text": "Looking.", "annotations": []}], type="message", id="m"),
            {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "find", "arguments": '{"to":"北京"}'},
            {"type": "function_call_output", "call_id": "c1", "output": "At nine."},
            said("assistant", "There is one at nine."),
            said("user", [{"type": "input_text", "text": "This one?"}, {"type": "input_image", "image_url": URL}]),
        ],
    },
}  # fmt: skip
every_protocol = pytest.mark.parametrize("protocol", ERRANDS, ids=lambda protocol: protocol.name)


def read(protocol, history):
    return Request.read(protocol, json.dumps(FIELDS | history).encode())


def there_and_back(protocol, history):
    request = read(protocol, history)
    return json.loads(protocol.write_request(request.fields, with_own_marks(request.messages.read(), request.marked)))


@every_protocol
def test_the_same_words_and_calls_have_the_same_fingerprints_in_every_protocol(protocol):
    expected = [Message.of(fields).fingerprint for fields in ERRANDS[CHAT]["messages"][:-1]]
    assert [message.fingerprint for message in read(protocol, ERRANDS[protocol]).messages.read()[:-1]] == expected


@every_protocol
@pytest.mark.parametrize("source", ERRANDS, ids=lambda protocol: protocol.name)
def test_deepseek_renders_one_prompt_whichever_protocols_it_went_between(source, protocol):
    def rendered(protocol, body):
        kind = {CHAT: recipe.ChatCompletionRequest, MESSAGES: recipe.MessagesRequest}.get(protocol)
        request = (kind or recipe.ResponsesRequest)(body).convert(recipe.ConversionOptions())
        prompt = recipe.DeepseekV41Encoding().render_conversation(request.conversation).prompt
        return prompt[prompt.index("Book trains.") : prompt.rindex("<｜Assistant｜>")].replace("<think>", "")

    body = json.loads(protocol.write_request(FIELDS, read(source, ERRANDS[source]).messages.read()))
    assert rendered(protocol, body) == rendered(protocol, FIELDS | ERRANDS[protocol])
    assert PIXEL in json.dumps(body) and "storysofar" not in json.dumps(body)
    if rules := {MESSAGES: anthropic_rules, RESPONSES: openai_rules}.get(protocol):
        rules.as_chat(body)


@pytest.mark.parametrize(
    ("protocol", "reply"),
    [
        (MESSAGES, [said("assistant", [{"type": "thinking", "thinking": "hm " * 900, "signature": "s"}, text("Yes")])]),
        (MESSAGES, [said("assistant", [{"type": "thinking", "thinking": "", "signature": "x" * 4800}, text("Yes")])]),
        (RESPONSES, [{"type": "reasoning", "encrypted_content": "x" * 4800}, said("assistant", "Yes")]),
    ],
)
def test_thinking_counts_against_the_budget_but_is_no_part_of_the_words(protocol, reply):
    (message,) = read(protocol, {"messages": reply, "input": reply}).messages.read()
    assert 800 < message.tokens < 1100 and message.fingerprint == Message.said("assistant", "Yes").fingerprint


def test_what_another_protocol_cannot_carry_is_named_or_left_out():
    history = [
        said("user", [{"type": "input_audio", "input_audio": {}}, text("")], name="Ann"),
        said("assistant", ""),
        said("system", "It rains."),
        said("assistant", None, tool_calls=[{"id": "a.b:0", "function": {"name": "f", "arguments": "{broken"}}]),
        said("tool", "", tool_call_id="a.b:0"),
        said("user", "Hi", name="Bob"),
    ]
    body = json.loads(MESSAGES.write_request(FIELDS, [Message.of(fields) for fields in history]))
    said_there = [message["content"] for message in anthropic_rules.as_chat(body)["messages"]]
    assert said_there == ["[input_audio]\nIt rains.", "", [], "Bob: Hi"]


WORDS = st.sampled_from(["Hello.", "你好", "a\n\nb"])
MARKED = st.sampled_from([{}, {}, MARK])
TEXTS = st.builds(
    lambda words, mark, extra: text(words, **mark, **extra), WORDS, MARKED, st.sampled_from([{}, {"x": 1}])
)
USES = st.builds(lambda mark: {"type": "tool_use", "id": "c", "name": "f", "input": {"b": 1, "a": [2]}, **mark}, MARKED)
THOUGHTS = st.sampled_from(
    [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "server_tool_use", "id": "s", "input": {}}]
)
RESULTS = st.builds(
    lambda content, mark: {"type": "tool_result", "tool_use_id": "c", **content, **mark},
    st.sampled_from([{}, {"content": "Yes"}, {"content": [text("Yes"), IMAGE], "is_error": True}]),
    MARKED,
)
ASKED = st.builds(list.__add__, st.lists(RESULTS, max_size=2), st.lists(TEXTS | st.just(IMAGE), max_size=2)).filter(len)
TURNS = st.one_of(
    st.builds(said, st.sampled_from(["user", "assistant", "system"]), WORDS),
    st.builds(said, st.just("user"), ASKED),
    st.builds(said, st.just("assistant"), st.lists(TEXTS | USES | THOUGHTS, min_size=1, max_size=4)),
)


@seeded
@given(st.lists(TURNS, min_size=1, max_size=5), WORDS | st.lists(TEXTS, min_size=1, max_size=2))
def test_a_messages_request_is_written_back_as_it_came(turns, system):
    history = {"system": system, "messages": turns}
    ours = [message.json for message in read(MESSAGES, history).messages.read()]
    written = there_and_back(MESSAGES, history)
    # Of two messages that are alike, either may get the mark back.
    assert written == FIELDS | history or (len(set(ours)) < len(ours) and "cache_control" in json.dumps(history))
    assert b"cache_control" not in b"".join(ours)


def parts(kind):
    return st.lists(st.builds(lambda words: {"type": kind, "text": words}, WORDS), min_size=1, max_size=2)


ITEMS = st.one_of(
    st.builds(said, st.sampled_from(["user", "assistant", "developer"]), WORDS),
    st.builds(said, st.just("user"), parts("input_text"), type=st.just("message")),
    st.builds(said, st.just("assistant"), parts("output_text"), id=st.just("m"), phase=st.just("commentary")),
    st.sampled_from(
        [
            {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "x"},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"a": 1}'},
            {"type": "function_call_output", "call_id": "c", "output": "Yes"},
            {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_image", "file_id": "f"}]},
            {"type": "custom_tool_call", "call_id": "d", "name": "apply_patch", "input": "*** Begin"},
            {"type": "shell_call_output", "call_id": "e", "output": [{"stdout": "ok", "stderr": ""}]},
            {"type": "computer_call_output", "call_id": "f", "output": {"type": "screenshot", "image_url": URL}},
            {"type": "web_search_call", "id": "w", "status": "completed"},
            {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "f"}]},
            {"type": "configuration_update", "reasoning": {"effort": "low"}},
            {"type": "mcp_list_tools", "id": "l", "server_label": "mail", "tools": []},
        ]
    ),
)


@seeded
@given(st.lists(ITEMS, min_size=1, max_size=6), st.sampled_from([{}, {"instructions": "Be brief."}]))
def test_a_responses_request_is_written_back_as_it_came(items, instructions):
    history = {"input": items, **instructions}
    assert there_and_back(RESPONSES, history) == FIELDS | history


@pytest.mark.parametrize(
    ("protocol", "history"),
    [
        (RESPONSES, {"input": "Hi", "previous_response_id": "resp_1"}),
        (RESPONSES, {"input": "Hi", "conversation": {"id": "conv_1"}}),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "m"}, said("user", "Hi")]}),
        (RESPONSES, {"input": [{"type": "compaction", "encrypted_content": "x"}, said("user", "Hi")]}),
        (RESPONSES, {"prompt": {"id": "pmpt_1"}}),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "mcp", "authorization": "x"}]}]}),
        (MESSAGES, {"messages": [said("user", "Hi")], "thread": {"type": "create"}}),
        (MESSAGES, {"messages": [said("user", "Hi")], "thread": {"type": "continue", "previous_message_id": "m"}}),
        (MESSAGES, {"messages": [said("assistant", [{"type": "compaction", "content": "x"}]), said("user", "Hi")]}),
    ],
)
def test_a_history_that_the_provider_holds_or_has_compacted_is_not_ours_to_fold(protocol, history):
    assert read(protocol, history).messages is None


NAMES = ["role", "content", "type", "text", "output", "call_id", "id", "input", "name", "tool_use_id", "cache_control"]
JUNK = st.recursive(
    st.sampled_from([None, 1, "user", "assistant", "text", "tool_use", "tool_result", "function_call", "x_output"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=4),
    max_leaves=8,
)


@seeded
@every_protocol
@given(JUNK, st.sampled_from(["user", "assistant"]))
def test_a_misshapen_request_is_refused_in_words_or_can_be_written(protocol, junk, role):
    for listed in (junk, [junk], [said(role, [junk])]):
        try:
            request = read(protocol, {"messages": listed, "input": listed})
            prompt = request.messages.read() if request.messages else None
        except BadInput:
            continue
        assert prompt is None or all(json.loads(each.write_request(FIELDS, prompt)) for each in ERRANDS)


def sent(protocol, history, written_in=None, seams=()):
    prompt = read(protocol, history).messages.read()
    return json.loads((written_in or protocol).write_request(FIELDS, prompt, seams=seams))


@pytest.mark.parametrize("first", ["Hello.", "part"])
@pytest.mark.parametrize(
    ("protocol", "member", "words", "file"),
    [
        (MESSAGES, "messages", "text", {"type": "document", "source": {"type": "file", "file_id": "f1"}}),
        (RESPONSES, "input", "input_text", {"type": "input_file", "file_id": "f1"}),
    ],
)
def test_a_message_that_is_joined_to_its_neighbour_keeps_its_attachments(protocol, member, words, file, first):
    hello, look = {"type": words, "text": "Hello."}, {"type": words, "text": "Look."}
    turns = [said("user", [hello] if first == "part" else first), said("user", [look, file])]
    assert sent(protocol, {member: turns}, seams=[1])[member] == [said("user", [hello, look, file])]
    assert sent(protocol, {member: turns[::-1]}, seams=[1])[member] == [said("user", [look, file, hello])]


def test_a_long_number_in_a_tool_call_keeps_its_digits():
    use = {"type": "tool_use", "id": "c1", "name": "factor", "input": {"n": 2**89 - 1}}
    turns = [said("user", "Is it prime?"), said("assistant", [text("Checking."), use])]
    assert sent(MESSAGES, {"messages": turns})["messages"] == turns


@pytest.mark.parametrize("after", [[], [text("Go on.")]])
def test_a_turn_that_starts_with_a_tool_result_keeps_its_unknown_members(after):
    use = {"type": "tool_use", "id": "c1", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "Fog."}
    turns = [said("user", "Look."), said("assistant", [use]), said("user", [result, *after], trace="t1")]
    assert sent(MESSAGES, {"messages": turns})["messages"] == turns


def test_a_system_block_that_is_not_text_is_the_providers_to_judge():
    history = {"system": [text("Rules."), {"type": "rules", "id": "r1"}], "messages": [said("user", "Hello.")]}
    assert read(MESSAGES, history).messages is None


def test_a_text_document_keeps_its_words_in_another_protocol():
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "High tide at six."}}
    assert sent(MESSAGES, {"messages": [said("user", [document])]}, CHAT)["messages"] == [
        said("user", "High tide at six.")
    ]

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.errors import BadInput, TooLarge
from storysofar.memory.message import MAX_MESSAGES, Message
from storysofar.wire.chat import CHAT
from storysofar.wire.request import RawMessages, Request

HELLO = {"role": "user", "content": "Hello"}


def check_messages(messages):
    return list(Request.read(CHAT, json.dumps({"messages": messages}).encode()).messages)


def test_unknown_roles_fields_and_parts_pass_untouched():
    messages = [
        {"role": "critic", "mood": [1]},
        {"role": "user", "content": [{"type": "image_url"}, {"text": 5}], "name": None},
        {"role": "assistant", "content": None, "tool_calls": [{"custom": {}}, {"function": None}]},
        {"role": "assistant", "content": "", "tool_calls": None},
    ]
    assert check_messages(messages) == messages


@pytest.mark.parametrize("value", [None, [], "Hello", HELLO])
def test_messages_are_a_list_that_is_not_empty(value):
    with pytest.raises(BadInput, match="at least one message"):
        check_messages(value)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("Hello", "an object"),
        ({"content": "a"}, "role"),
        ({"role": ""}, "role"),
        (HELLO | {"content": ["a"]}, "content"),
        (HELLO | {"content": {"text": "a"}}, "content"),
        ({"role": "user", "name": 1}, "name"),
        (HELLO | {"tool_call_id": []}, "tool_call_id"),
        (HELLO | {"tool_calls": [None]}, "tool_calls"),
        (HELLO | {"tool_calls": [{"function": "f"}]}, "function"),
        (HELLO | {"deep": json.loads("[" * 300 + "]" * 300)}, "nested too deeply"),
    ],
)
def test_a_fault_is_named_with_its_index(message, cause):
    with pytest.raises(BadInput, match=rf"^messages\[1\]: .*{cause}"):
        check_messages([HELLO, message])


@pytest.mark.parametrize("body", [b'{"messages": ["\xff"]}', b"[]"])
def test_broken_json_is_refused_wherever_it_is(body):
    with pytest.raises(BadInput, match="JSON"):
        list(Request.read(CHAT, body).messages)


def test_the_number_of_messages_is_limited():
    assert len(RawMessages.of([HELLO] * MAX_MESSAGES)) == MAX_MESSAGES
    with pytest.raises(TooLarge):
        check_messages([HELLO] * (MAX_MESSAGES + 1))


KEYS = st.sampled_from(["content", "text", "name", "tool_calls", "tool_call_id", "function", "arguments"])
VALUES = st.recursive(
    st.sampled_from([None, False, 1, 2**70, "", "a", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_whatever_passes_can_be_hashed_and_stored(extras):
    fields = HELLO | extras
    try:
        (fields,) = check_messages([fields])
    except BadInput as error:
        assert error.message.startswith("messages[0]: ")
    else:
        assert Message.of(fields).fields == fields

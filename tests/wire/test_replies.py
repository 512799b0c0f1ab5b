"""Reading replies and their streams."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.wire.chat import CHAT
from storysofar.wire.decoding import documents, whole_events
from storysofar.wire.messages import MESSAGES
from storysofar.wire.native import calls_in
from storysofar.wire.protocol import Usage
from storysofar.wire.responses import RESPONSES
from tests.providers.scripted import answer, events, piece

STREAM = (
    ': ping\n\nevent: a\r\ndata: {"a":\r\ndata: "你"}\r\n\r\ndata:{"b":1}\ndata: {"c":2}\n\ndata: [DONE]\n\n'.encode()
)


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.sets(st.integers(1, len(STREAM) - 1)))
def test_events_are_the_same_wherever_the_network_cuts_them(cuts):
    places = [0, *sorted(cuts), len(STREAM)]
    whole = list(whole_events(STREAM[start:end] for start, end in pairwise(places)))
    assert b"".join(whole) == STREAM
    assert [data for part in whole for data in documents(part)] == [{"a": "你"}, {"b": 1}, {"c": 2}]


def test_an_emoji_that_comes_in_two_events_is_whole_and_a_lone_half_is_replaced():
    assert CHAT.read_stream(events(piece("a\ud83d"), piece("\ude00b\ud83dc\ude00"))).text == "a😀b\ufffdc\ufffd"


def delta(**members):
    return {"choices": [{"index": 0, "delta": {"role": "assistant", **members}}]}


def test_a_chat_stream_keeps_fields_that_we_do_not_know_and_calls_that_share_an_index():
    signed = {"extra_content": {"google": {"thought_signature": "s"}}}
    stream = events(
        delta(reasoning_details=[{"type": "reasoning.text", "index": 0, "text": "H"}]),
        delta(reasoning_details=[{"type": "reasoning.text", "index": 0, "text": "m", "signature": "x"}]),
        delta(tool_calls=[{"index": 0, "id": "a", "function": {"name": "f", "arguments": "{"}, **signed}]),
        delta(tool_calls=[{"index": 0, "function": {"arguments": "}"}}]),
        delta(tool_calls=[{"index": 0, "id": "b", "function": {"name": "g", "arguments": "["}}]),
        delta(tool_calls=[{"index": 0, "function": {"arguments": "]"}}]),
    )
    message = CHAT.read_stream(stream).message
    assert message["reasoning_details"] == [{"type": "reasoning.text", "index": 0, "text": "Hm", "signature": "x"}]
    assert message["tool_calls"] == [
        {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}, **signed},
        {"id": "b", "type": "function", "function": {"name": "g", "arguments": "[]"}},
    ]


def test_words_that_come_as_parts_and_then_as_strings_are_one_text():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    contents = ["", [thought], [thought | {"thinking": []}, {"type": "text", "text": "Mind"}], " the", None, " tide."]
    stream = events(*map(piece, contents))
    assert CHAT.read_stream(stream).message["content"] == [thought, {"type": "text", "text": "Mind the tide."}]
    assert "".join(map(CHAT.text_in, documents(stream))) == "Mind the tide."


@pytest.mark.parametrize("names", [("get_tide", None), ("get_tide", ""), ("get_", "tide"), ("get_tide", "get_tide")])
def test_a_tools_name_may_come_once_in_pieces_or_with_every_piece(names):
    functions = [{"name": name, "arguments": part} for name, part in zip(names, "{}", strict=True)]
    stream = events(*(delta(tool_calls=[{"index": 0, "id": "a", "function": function}]) for function in functions))
    assert CHAT.read_stream(stream).message["tool_calls"][0]["function"] == {"name": "get_tide", "arguments": "{}"}


def counts(prompt, output, total=None, reasoning=None, cached=None, **others):
    return others | {
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "total_tokens": total,
        "completion_tokens_details": {"reasoning_tokens": reasoning},
        "prompt_tokens_details": {"cached_tokens": cached},
    }


UPSTREAM = {"cost_details": {"upstream_inference_cost": 0.5}}


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        pytest.param(counts(90, 700, 790, reasoning=650), Usage(90, 700, None), id="OpenAI: reasoning within"),
        pytest.param(counts(90, 50, 790, reasoning=650), Usage(90, 700, None), id="xAI: reasoning beside"),
        pytest.param(counts(90, 50, 790), Usage(90, 700, None), id="Gemini: reasoning only in the total"),
        pytest.param(counts(90, 50, 200, reasoning=60, cached=60), Usage(90, 110, 60), id="as much as the hits"),
        pytest.param(counts(90, 50, reasoning=650), Usage(90, 700, None, estimated=True), id="more than the output"),
        pytest.param(counts(9, 50, 859, cached=800), Usage(809, 50, 800), id="hits beside the prompt"),
        pytest.param(counts(9, 50, 59, cached=800), Usage(809, 50, 800, estimated=True), id="more hits than prompt"),
        pytest.param(counts(90, 50, 100), Usage(90, 50, None, estimated=True), id="too small a total"),
        pytest.param(counts(0, 0, 0), None, id="zeros"),
        pytest.param(counts(10**30, 5), None, id="absurd"),
        pytest.param(counts(9, 5, cost=0.25, is_byok=True, **UPSTREAM), Usage(9, 5, None, cost=0.75), id="own key"),
        pytest.param(counts(9, 5, cost=0.5, is_byok=False, **UPSTREAM), Usage(9, 5, None, cost=0.5), id="repeated"),
        pytest.param(counts(9, 5, cost=0.25, is_byok=True), Usage(9, 5, None), id="only the fee"),
        pytest.param(counts(9, 5, cost_in_usd_ticks=400_000_000), Usage(9, 5, None, cost=0.04), id="ticks"),
    ],
)
def test_usage_is_read_so_that_its_sums_hold(report, expected):
    assert CHAT.completion(answer(usage=report)).usage == expected


def test_searches_at_openai_are_counted_from_the_reply():
    output = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page", "search")]
    assert RESPONSES.completion({"output": output, "usage": {"input_tokens": 9}}).usage.searches == 2


@pytest.mark.parametrize(
    ("kind", "reported", "is_estimate"),
    [("image_generation_call", {}, True), ("image_generation_call", {"cost": 0.04}, False), ("reasoning", {}, False)],
)
def test_a_call_with_a_fee_that_we_do_not_know_is_an_estimate(kind, reported, is_estimate):
    reply = {"output": [{"type": kind}], "usage": {"input_tokens": 9, **reported}}
    assert RESPONSES.completion(reply).usage.estimated == is_estimate


def test_a_messages_stream_that_is_cut_gives_its_text_and_its_prompts_size_but_no_half_call():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20, "output_tokens": 1}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 8, "ephemeral_1h_input_tokens": 12}
    stream = events(
        {"type": "message_start", "message": {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "one two three"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "id": "c", "input": {}}},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": '{"a'}},
    )
    answer = MESSAGES.read_stream(stream)
    assert (answer.reply().fields["content"], answer.finish_reason) == ("one two three", None)
    assert (answer.usage, answer.reply().fields.get("tool_calls")) == (Usage(125, 5, 100, 20, 12, estimated=True), None)


def test_a_responses_stream_gives_its_items_when_the_last_event_leaves_them_out_or_never_comes():
    begun = events(
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": {"type": "message", "content": []}},
        {"type": "response.output_text.delta", "output_index": 0, "delta": "Lima."},
    )
    usage = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}}
    ended = events({"type": "response.completed", "response": {"status": "completed", "output": [], "usage": usage}})
    cut, whole = RESPONSES.read_stream(begun), RESPONSES.read_stream(begun + ended)
    assert (cut.text, cut.finish_reason, cut.usage) == ("Lima.", None, None)
    assert (whole.text, whole.finish_reason, whole.usage) == ("Lima.", "stop", Usage(9, 2, 4))


@pytest.mark.parametrize(
    ("protocol", "failure"),
    [
        (CHAT, {"error": {"message": "Overloaded"}}),
        (MESSAGES, {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        (RESPONSES, {"type": "error", "message": "Overloaded"}),
        (RESPONSES, {"type": "response.failed", "response": {"status": "failed", "error": {"message": "Overloaded"}}}),
    ],
)
def test_an_error_event_is_no_reply(protocol, failure):
    answer = protocol.read_stream(events(failure))
    assert (answer.error, answer.reply()) == ("Overloaded", None)


@pytest.mark.parametrize("protocol", [CHAT, MESSAGES, RESPONSES])
@pytest.mark.parametrize("body", [[], {}, "ok", {"choices": [], "content": "a", "output": [1]}])
def test_a_body_of_another_shape_is_no_reply(protocol, body):
    assert protocol.read_reply(json.dumps(body).encode()) is None


def test_zeros_in_a_messages_streams_last_count_do_not_erase_its_first():
    begun = {"input_tokens": 500, "cache_read_input_tokens": 100, "output_tokens": 1}
    stream = events(
        {"type": "message_start", "message": {"content": [], "usage": begun}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"input_tokens": 0, "output_tokens": 7},
        },
    )
    assert MESSAGES.read_stream(stream).usage == Usage(600, 7, 100)


def test_a_gateway_may_start_a_message_with_no_content_and_number_its_blocks_from_one():
    stream = events(
        {"type": "message_start", "message": {"content": None}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": "Lima."}},
    )
    assert MESSAGES.read_stream(stream).text == "Lima."


@pytest.mark.parametrize("indexes", [[0, 1, 2], [1, 2, 3], [None] * 3])
def test_a_responses_stream_that_is_cut_keeps_all_that_was_billed_however_its_items_are_numbered(indexes):
    items = [
        ({"type": "reasoning"}, "reasoning_text", "Peru."),
        ({"type": "message", "content": []}, "output_text", "Lima."),
        ({"type": "function_call", "call_id": "c", "name": "f", "arguments": ""}, "function_call_arguments", '{"a'),
    ]
    stream = b""
    for index, (item, kind, words) in zip(indexes, items, strict=True):
        place = {} if index is None else {"output_index": index}
        stream += events({"type": "response.output_item.added", "item": item, **place})
        stream += events(*({"type": f"response.{kind}.delta", "delta": letter, **place} for letter in words))
    answer = RESPONSES.read_stream(stream)
    assert (answer.message["reasoning"], answer.text, calls_in(answer.message)) == (
        "Peru.",
        "Lima.",
        [("c", "f", '{"a')],
    )


@pytest.mark.parametrize("indexes", [[0, 1], [None, None]])
def test_a_responses_stream_may_give_each_item_only_when_it_is_done(indexes):
    stream = b""
    for index, words in zip(indexes, ["Peru.", "Lima."], strict=True):
        item = {"type": "message", "id": words, "content": [{"type": "output_text", "text": words}]}
        stream += events({"type": "response.output_item.done", "item": item, "output_index": index})
    assert RESPONSES.read_stream(stream).text.split() == ["Peru.", "Lima."]


def test_a_streamed_call_of_a_custom_tool_is_as_its_client_will_send_it_back():
    call = {"id": "a", "type": "custom", "custom": {"name": "shell", "input": "ls -l"}}
    pieces = [call | {"custom": {"name": "shell", "input": "ls"}}, {"custom": {"input": " -l"}}]
    message = CHAT.read_stream(events(*(delta(tool_calls=[{"index": 0, **one}]) for one in pieces))).message
    assert (message["tool_calls"], calls_in(message)) == ([call], [("a", "shell", "ls -l")])


def test_only_a_line_of_its_own_ends_a_chat_stream():
    assert not CHAT.last_event.search(events(piece("It ends with\ndata: [DONE]\n"), piece("data: [DONE]")))
    assert all(CHAT.last_event.search(last) for last in (b"data: [DONE]\n\n", b"data:[DONE]\r\n\r\n", b"data: [DONE]"))


WHOLE = json.dumps(answer("Lima.")).encode()


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (b"\xef\xbb\xbf" + WHOLE, "Lima."),
        (WHOLE.replace(b'"index": 0', b'"logprob": -Infinity'), "Lima."),
        (WHOLE.replace(b"Lima.", "利马".encode()[:-1]), "利\ufffd"),
        (b"\xef\xbb\xbf" + events(piece("Lima.")), "Lima."),
        (b"id: 1\n" + events(piece("Lima.")), "Lima."),
    ],
)
def test_a_reply_that_clients_can_read_is_a_reply(body, text):
    assert CHAT.read_reply(body).text == text


@pytest.mark.parametrize(("protocol", "member"), [(MESSAGES, "content"), (RESPONSES, "output")])
def test_null_is_an_empty_reply(protocol, member):
    reply = protocol.read_reply(json.dumps({member: None}).encode())
    assert (reply.text, reply.error) == ("", None)


def test_an_answer_with_no_reply_keeps_its_usage():
    document = {"choices": [], "usage": {"prompt_tokens": 900, "completion_tokens": 4000}}
    for body in (json.dumps(document).encode(), events(document)):
        assert (CHAT.read_reply(body).reply(), CHAT.read_reply(body).usage) == (None, Usage(900, 4000, None))

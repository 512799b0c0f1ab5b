"""Where cache marks go, judged by a cache that follows Anthropic's documents."""

import json

import pytest

from tests.product import prose, said
from tests.wire.clients import CARD, CLAUDE, Client, MessagesClient, ResponsesClient, marks_in, text

HOUR = {"type": "ephemeral", "ttl": "1h"}
BRIEF = {"type": "ephemeral"}
TOOLS = [{"name": "find", "input_schema": {"type": "object"}, "cache_control": BRIEF}]


class Player(MessagesClient):
    """Sends rules after the history."""

    def body(self):
        *history, last = self.history
        return {"system": self.system, "messages": [*history, said("user", [text(last["content"]), text("[Rules.]")])]}


def size(usage):
    return usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]


def test_all_that_is_written_is_read_after_a_long_pause_and_a_fold_keeps_the_older_recaps(app, provider):
    player, cached, recaps, kept_at_folds = Player(app(), "anthropic"), 0, 0, []
    for _ in range(22):
        provider.marked_cache.clock += 1000
        sent, usage = json.dumps(player.say()), player.response.json["usage"]
        if sent.count("<story_so_far>") == recaps:
            assert usage["cache_read_input_tokens"] == cached
        else:
            kept_at_folds.append(usage["cache_read_input_tokens"])
        recaps = sent.count("<story_so_far>")
        cached = usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
    assert cached > 0.9 * size(usage)
    assert 1100 < kept_at_folds[0] < kept_at_folds[1]
    assert {mark["ttl"] for _, mark in marks_in(json.loads(sent))} == {"1h"}


def test_a_summary_call_reads_the_chats_cache_and_marks_nothing_of_its_own(app, provider):
    client = MessagesClient(product := app(), "anthropic")
    client.play_past_a_fold()
    (call,) = (call for call in provider.calls if "<recap>" in json.dumps(call.body))
    ((marked, mark),) = marks_in(call.body)
    assert (call.path, mark, "<recap>" in marked) == ("/v1/messages", BRIEF, False)
    with product.service.database.read() as connection:
        hit, miss = connection.exec_driver_sql("select hit, miss from storysofar_calls where kind = 'summary'").one()
    assert hit > 5 * miss


def test_nothing_is_marked_until_a_start_has_come_again(app):
    client = MessagesClient(app(), "anthropic")
    assert not marks_in(client.say())
    for hour in range(3):
        client.system = [text(CARD), text(f"It is {hour} o'clock.")]
        assert marks_in(client.say()) == [(CARD, HOUR)]


def test_a_tool_loop_pays_for_five_minutes_and_the_clients_marks_make_room(app, provider):
    client = MessagesClient(app(), "anthropic", tools=TOOLS, cache_control=BRIEF)
    client.say(), client.say()
    provider.reply = lambda body: {"tool_calls": [{"id": "c", "function": {"name": "find", "arguments": "{}"}}]}
    client.say("Find it.")
    client.fields.pop("cache_control")
    sent = client.say([{"type": "tool_result", "tool_use_id": "c", "content": prose("Found")}])
    assert marks_in(sent) == [(CARD, HOUR), ("Find it.", HOUR), ("tool_result", BRIEF)]
    assert len(provider.calls) == 4


def test_a_clients_marks_stay_where_they_do_as_well(app):
    client = MessagesClient(app(), "anthropic", cache_control=HOUR)
    for _ in range(4):
        assert client.say() == client.fields | client.body() | {"messages": client.history[:-1]}


def test_a_clients_marks_stay_for_a_model_that_we_do_not_mark(app):
    client = Client(app(), "default")
    client.play_past_a_fold()
    assert marks_in(client.say([text("Go on.", cache_control=BRIEF)])) == [("Go on.", BRIEF)]


def test_claude_is_marked_through_openrouter_and_its_writes_are_priced_for_an_hour(app, server):
    usage = {"prompt_tokens": 10**5, "completion_tokens": 100, "prompt_tokens_details": {"cache_write_tokens": 10**5}}
    answer = {"choices": [{"message": said("assistant", prose("Reply")), "finish_reason": "stop"}], "usage": usage}
    server.script = lambda request: request.send(200, answer)
    product = app(providers={"or": {"kind": "openrouter", "base": server.url, "key": "k"}})
    history = [said("system", CARD), said("user", "Hello.")]
    for _ in range(2):
        product.ok("POST", "/p/or/v1/chat/completions", {"model": "anthropic/claude-sonnet-4.5", "messages": history})
        history += [answer["choices"][0]["message"], said("user", "Go on.")]
    assert marks_in(server.seen[-1][1])[0] == (CARD, HOUR)
    with product.service.database.read() as connection:
        # Anthropic's list: $3 a million, and twice that to write for an hour. Output costs $15.
        assert connection.exec_driver_sql("select max(usd) from storysofar_calls").scalar() == pytest.approx(0.6015)


def test_openai_gets_the_last_turns_breakpoint_again_and_none_on_a_changing_end(app):
    class Ruled(ResponsesClient):
        def body(self):
            return {"input": [said("developer", CARD), *self.history, said("developer", "[Rules.]")]}

    client = Ruled(app(), "openai", model="gpt-5.6")
    *_, before, sent = (client.say() for _ in range(5))
    marked = [words for words, _ in marks_in(sent)]
    assert marked[0] == CARD and marks_in(before)[-1][0] in marked[:-1] and "[Rules.]" not in marked
    assert sent["prompt_cache_options"] == {"mode": "explicit"}


@pytest.mark.parametrize(
    ("kind", "model", "is_marked"),
    [
        ("openrouter", "qwen/qwen3-max", True),
        ("openrouter", "qwen/qwen3-coder-flash", True),
        ("openrouter", "qwen/qwen3.5-plus-02-15", False),
        ("openrouter", "qwen/qwen3-32b", False),
        ("dashscope", "qwen3.6-plus", True),
        ("dashscope", "qwen-plus", False),
    ],
)
def test_qwen_gets_marks_of_five_minutes_where_it_caches_nothing_by_itself(app, provider, kind, model, is_marked):
    client = Client(app(providers={"x": {"kind": kind, "base": provider.url, "key": provider.key}}), "x", model=model)
    client.say()
    assert marks_in(client.say("Go on.")) == [(CARD, BRIEF), ("Go on.", BRIEF)] * is_marked


@pytest.mark.parametrize("stream", [False, True])
def test_a_dialog_that_we_keep_is_cached_at_anthropic_through_its_folds(app, provider, stream):
    product, body = app(), {"dialog_id": "a", "system": CARD, "provider": "anthropic", "params": {"model": CLAUDE}}
    for turn in range(12):
        response = product.call("POST", "/chat", body | {"message": prose(f"Turn {turn}", 40), "stream": stream})
        assert not product.settle()
    answer = json.loads(response.text.rpartition("data: ")[2])
    assert answer["reply"].startswith("Reply 11") and answer["used_summary"]
    assert answer["usage"]["cached_tokens"] > 0.7 * answer["usage"]["prompt_tokens"]
    assert {call.path for call in provider.calls} == {"/v1/messages"}

import json
import re
from itertools import pairwise

import pytest

from storysofar.memory.message import Message
from storysofar.memory.tokens import count_tokens
from tests.product import prose, said, text_in
from tests.providers.playing import CARD, play
from tests.providers.scripted import answer

STORY = {"X-Storysofar-Dialog": "story"}
CONTEXT, REPLY = 2000, 200
TOOLS = [{"type": "function", "function": {"name": "find", "description": prose("tool", 900)}}]


def overflow(size):
    """DeepSeek's words, for a prompt of this size as it counts."""
    return {
        "message": f"This model's maximum context length is {CONTEXT} tokens. However, you requested {size + REPLY} "
        f"tokens ({size} in the messages, {REPLY} in the completion)."
    }


def grown(app, server, turns):
    """A chat that was played while the model took any size, with the user's next words."""
    server.script = lambda request: request.send(200, answer(prose(len(server.seen))))
    messages = play(app, turns=turns, words=60)
    server.seen.clear()
    return [*messages, said("user", "Go on.")]


def size_of(body, scale=1):
    tools = count_tokens(json.dumps(body["tools"], separators=(",", ":"))) if "tools" in body else 0
    return int(scale * (tools + sum(Message.of(message).tokens for message in body["messages"])))


def limited(overflow, scale=1):
    def script(request):
        size = size_of(request.body, scale)
        return request.send(400, {"error": overflow(size)}) if size + REPLY > CONTEXT else request.send(200, answer())

    return script


def test_an_overflow_is_retried_once_without_the_oldest_messages_and_only_that_chat_remembers(product, server):
    # This model counts half as many tokens again as we do, and its placeholder key occurs in "context".
    app = product(api_base=server.url, api_key="x")
    messages, server.script = grown(app, server, 14), limited(overflow, scale=1.5)
    left_out = int(app.proxy(messages, STORY, max_tokens=REPLY).headers["X-Storysofar-Left-Out"])
    first, second = (body for _, body in server.seen)
    assert first["messages"] == messages
    assert second["messages"][-5:] == messages[-5:] and len(second["messages"]) <= len(messages) - left_out
    assert size_of(second, 1.5) > 0.85 * (CONTEXT - REPLY)
    app.proxy([*messages, said("assistant", "Hello."), said("user", "More.")], STORY, max_tokens=REPLY)
    assert len(server.seen) == 3

    server.script = lambda request: request.send(200, answer(prose(len(server.seen))))
    assert play(app, "other", turns=6, words=300)[:-1] == server.seen[-1][1]["messages"]


@pytest.mark.parametrize(("setting", "calls"), [(None, 2), (CONTEXT, 1)])
def test_tool_definitions_count_against_the_context(product, server, setting, calls):
    app = product(api_base=server.url, context_tokens=setting)
    messages, server.script = grown(app, server, 8), limited(overflow)
    assert int(app.proxy(messages, STORY, max_tokens=REPLY, tools=TOOLS).headers["X-Storysofar-Left-Out"])
    assert len(server.seen) == calls


def test_a_second_overflow_reaches_the_client(product, server):
    app = product(api_base=server.url)
    messages = grown(app, server, 8)
    server.script = lambda request: request.send(400, {"error": overflow(2500)})
    response = app.call("POST", "/v1/chat/completions", {"messages": messages}, STORY)
    assert (response.status_code, len(server.seen)) == (400, 2)
    assert "maximum context length" in response.json["error"]["message"]


def test_a_chat_that_is_too_long_when_we_first_see_it_gets_through_and_is_then_folded(product, provider):
    provider.context_tokens, app = 2 * CONTEXT, product()
    messages, left_out = [CARD, *(said("assistant" if at % 2 else "user", prose(at)) for at in range(121))], []
    for number in range(3):
        response = app.proxy(messages, max_tokens=REPLY)
        sent = provider.chat_calls[-1]["messages"]
        assert (sent[:12], sent[-1]["content"][-8:]) == (messages[:12], messages[-1]["content"][-8:])
        assert all(one["role"] != following["role"] for one, following in pairwise(sent))
        left_out.append(int(response.headers["X-Storysofar-Left-Out"]))
        messages += [response.json["choices"][0]["message"], said("user", f"Go on, {number}.")]
        assert app.settle() == []
    assert left_out[0] > 50 and left_out[-1] == 0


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


def test_no_recap_stands_for_messages_that_a_local_model_dropped_without_an_error(product, server):
    """Ollama keeps the end of a prompt that is too long, as much as fills half of its context, and counts only that."""

    def ollama(request):
        words = text_in(request.body).split()
        words = words[-2048:] if len(words) > 4096 else words
        seen = [word for word in words if word.startswith("item")]
        recap = f"<recap>They saw {' '.join(seen)}.<facts>- Ines: passed the harbour lamp</facts></recap>"
        request.send(200, answer(recap, usage={"prompt_tokens": len(words), "completion_tokens": 50}))

    server.script, app = ollama, product(api_base=server.url, model="my-llama")
    story = [said("assistant" if at % 2 else "user", prose(f"item{at}", 300)) for at in range(41)]
    app.dialog("POST", "tale", "/sync", {"messages": story})
    for _ in range(2):
        app.call("POST", "/dialog/tale/summary", {})
        app.settle()
    [(start, end)] = app.dialog("POST", "tale", "/sync", {"messages": story})["omit"]
    summary = app.dialog("GET", "tale", "/summary")["cached_summary"]
    assert end > 30 and re.findall(r"item(\d+)", summary) == list(map(str, range(start, end)))


def test_a_local_model_whose_vocabulary_suits_the_chats_script_has_not_dropped_anything(product, server):
    """This one has a token for each Hindi word, where DeepSeek needs nearly three."""
    line = "मैंने चाबी अखरोट के पेड़ के नीचे छिपा दी थी और किसी को नहीं बताया।"

    def gemma(request):
        usage = {"prompt_tokens": len(text_in(request.body).split()), "completion_tokens": 50}
        request.send(200, answer(f"<recap>{line}<facts>- चाबी: पेड़ के नीचे</facts></recap>", usage=usage))

    server.script, app = gemma, product(api_base=server.url, model="my-gemma")
    story = [said("assistant" if at % 2 else "user", f"{at} {line * 10}") for at in range(25)]
    app.dialog("POST", "tale", "/sync", {"messages": story})
    app.call("POST", "/dialog/tale/summary", {})
    assert (app.settle(), len(server.seen)) == ([], 1)
    assert line in app.dialog("GET", "tale", "/summary")["cached_summary"]

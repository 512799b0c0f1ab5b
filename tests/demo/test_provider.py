import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from storysofar.demo.provider import StandInError
from tests.servers import wait_until

HELLO = [{"role": "user", "content": "你好, tell me about the harbour and all of the ships that lie in it."}]


def post(provider, messages=HELLO, path="/chat/completions", key=None, **fields):
    headers = {"Authorization": f"Bearer {key or provider.key}"}
    body = {"messages": messages, **fields}
    return requests.post(provider.url + path, json=body, headers=headers, stream=fields.get("stream"), timeout=30)


@pytest.mark.parametrize("base", ["", "/v1", "/beta"])
def test_it_answers_under_each_base(provider, base):
    provider.reply = lambda body: "海港"
    choice = post(provider, path=f"{base}/chat/completions").json()["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("海港", "stop")
    assert provider.calls[0].path == f"{base}/chat/completions"


def test_a_stream_carries_keep_alives_reasoning_tool_calls_and_usage(provider):
    call = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"harbour": "Saltmarsh"}'}}
    provider.reply = lambda body: {"reasoning_content": "The tide table knows.", "tool_calls": [call]}
    provider.delay = 0.01
    first, *events, last, _ = post(provider, stream=True).content.decode().split("\n\n")
    chunks = [json.loads(event[6:]) for event in events if event.startswith("data: ")]
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    arguments = "".join(part["function"]["arguments"] for delta in deltas for part in delta.get("tool_calls", []))
    assert (first, last) == (": keep-alive", "data: [DONE]")
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == "The tide table knows."
    assert arguments == call["function"]["arguments"]
    assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"
    assert chunks[-1]["usage"]["prompt_tokens"] > 0


def test_a_prompt_that_extends_an_earlier_one_hits_the_cache_until_it_goes_cold(provider):
    first = post(provider).json()
    longer = [*HELLO, first["choices"][0]["message"], {"role": "user", "content": "Go on."}]
    assert first["usage"]["prompt_cache_hit_tokens"] == 0
    assert post(provider, longer).json()["usage"]["prompt_cache_hit_tokens"] == first["usage"]["total_tokens"]
    provider.go_cold()
    assert post(provider, longer).json()["usage"]["prompt_cache_hit_tokens"] == 0


def test_a_summary_call_gets_a_labelled_recap(provider):
    answer = post(provider, [*HELLO, {"role": "user", "content": "Answer in <recap> tags."}]).json()
    assert answer["choices"][0]["message"]["content"].startswith("<recap>(Simulated)")
    assert (len(provider.summary_calls), len(provider.chat_calls)) == (1, 0)


def test_it_refuses_as_deepseek_does(provider):
    def broke(body):
        raise StandInError(402, "Insufficient Balance")

    provider.reply = broke
    assert post(provider).status_code == 402
    assert post(provider, key="wrong").status_code == 401
    assert post(provider, [{"role": "tool", "tool_call_id": "c1", "content": "high"}]).status_code == 400
    provider.context_tokens = 5
    assert "maximum context length is 5 tokens" in post(provider).json()["error"]["message"]


def test_it_counts_a_caller_who_hangs_up(provider):
    provider.delay = 600
    post(provider, stream=True).close()
    assert wait_until(lambda: provider.hung_up) == 1


def test_it_holds_hundreds_of_streams_at_once(provider):
    together = threading.Barrier(200, timeout=30)
    provider.reply = lambda body: f"caller {together.wait()}"
    with ThreadPoolExecutor(together.parties) as callers:
        streams = list(callers.map(lambda _: post(provider, stream=True).content, range(together.parties)))
    assert all(stream.endswith(b"data: [DONE]\n\n") for stream in streams)

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from storysofar.demo.provider import StandInError
from storysofar.memory.tokens import count_tokens
from tests.product import prose, said, text_in
from tests.roleplayer import LABEL


def test_a_short_chinese_chat_gets_its_first_summary_on_default_settings(product, provider):
    provider.reply = lambda body: f"第{len(body['messages'])}站：" + "云南四季如春，昆明、大理和丽江都值得一去。" * 12
    built, answers = product(), []
    for day in range(8):
        answers.append(built.chat(f"第{day}天去哪里？", "云南"))
        built.settle()
    queued = [answer["summary_updated"] for answer in answers].index(True)
    assert [answer["used_summary"] for answer in answers] == [turn > queued for turn in range(8)]
    assert answers[-1]["tokens_saved"] > 400
    assert built.dialog("GET", "云南", "/summary")["cached_summary"] in built.sent
    assert "用" in provider.summary_calls[0]["messages"][-1]["content"]


def test_a_long_dialog_stays_within_its_budget_with_every_message_held(story, provider):
    chat = story()
    for _ in range(70):
        chat.turn()
    assert max(count_tokens(text_in(call)) for call in provider.chat_calls) <= 1200
    assert any(recap["parts"] for recap in chat.recaps)
    covered = set().union(*(chat.scribe.saw[recap["text"].split()[0]] for recap in chat.recaps))
    assert covered | set(LABEL.findall(chat.product.sent)) >= {f"L{number}" for number in range(139)}


def test_a_summary_call_is_the_cached_prompt_up_to_the_cut_and_never_holds_the_tail(story, provider):
    story().until_version(2)
    chat, summary = provider.chat_calls[-1], provider.summary_calls[-1]
    *prefix, request = summary["messages"]
    assert prefix == chat["messages"][: len(prefix)]
    assert len(chat["messages"]) - len(prefix) >= 3
    assert (request["role"], summary["thinking"], summary["model"]) == ("user", chat["thinking"], chat["model"])


def test_every_n_turns_folds_all_but_the_last_four_messages(story):
    chat = story(every_turns=4, budget_tokens=16000)
    assert [turn for turn in range(1, 14) if chat.turn()["summary_updated"]] == [4, 8, 12]
    assert [version["messages_covered"] for version in chat.versions] == [20, 12, 4]


def test_a_quiet_chat_is_folded_only_if_there_is_enough_to_fold(story, monkeypatch):
    chat = story(idle_seconds=600)
    for _ in range(7):
        chat.turn()
    chat.turn(dialog_id="brief")
    assert chat.versions == []
    now = time.time()
    monkeypatch.setattr("time.time", lambda: now + 601)
    chat.product.settle()
    assert [version["cause"] for version in chat.versions] == ["idle"]
    assert len(chat.product.provider.summary_calls) == 1


def test_without_the_summary_the_full_history_is_sent(story):
    chat = story().until_version(1)
    answer = chat.turn(use_summary=False)
    assert (answer["used_summary"], answer["tokens_saved"]) == (False, 0)
    assert "L0 " in chat.product.sent
    assert "R0" not in chat.product.sent


def test_the_system_prompt_is_kept_and_params_reach_the_provider(product, provider):
    built = product()
    built.chat("Hello", system="Be brief.", params={"temperature": 0.3, "model": "deepseek-v4-pro"})
    built.chat("Again", params={"thinking": {"type": "enabled"}})
    built.chat("Hello", "other")
    first, second, other = provider.chat_calls
    assert (first["temperature"], first["model"], first["thinking"]) == (0.3, "deepseek-v4-pro", {"type": "disabled"})
    assert (second["messages"][0], second["thinking"]) == (said("system", "Be brief."), {"type": "enabled"})
    assert other["messages"][0] == said("system", built.settings.system_prompt)


def test_api_chat_has_the_same_dialogs(story):
    chat = story()
    first = chat.product.ok("POST", "/api/chat", {"user_id": 42, "message": "Hello"})
    assert first == {
        "success": True,
        "data": {"user_id": "42", "reply": prose("L0"), "summary": "", "meta": {"history_length": 2}},
    }
    for _ in range(12):
        chat.turn(dialog_id="42")
    data = chat.product.ok("POST", "/api/chat", {"user_id": "42", "message": "Hello"})["data"]
    assert (data["summary"], data["meta"]) == (prose("R0", 25), {"history_length": 28})
    given = chat.product.ok("POST", "/api/chat", {"message": "Who am I?"})["data"]["user_id"]
    chat.product.ok("POST", "/api/chat", {"message": "Who else is there?"})
    assert "Who am I?" not in chat.product.sent
    chat.product.ok("POST", "/api/chat", {"user_id": given, "message": "And now?"})
    assert "Who am I?" in chat.product.sent


@pytest.mark.parametrize("id", ["云南-1", "team/42", "a b?c#d%20", "summary", "Robert'); DROP TABLE"])
def test_any_id_comes_back_through_the_url(story, id):
    chat = story(every_turns=3)
    for _ in range(3):
        chat.turn(dialog_id=id)
    assert chat.product.dialog("GET", id, "/summary") == {"dialog_id": id, "cached_summary": prose("R0", 25)}
    chat.product.dialog("DELETE", id, "/cache")
    assert len(chat.product.dialog("GET", id, "/summaries")["versions"]) == 2
    chat.product.dialog("DELETE", id)
    assert chat.product.call("DELETE", f"/dialog/{quote(id)}").status_code == 404


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/chat", b"{", "JSON"),
        ("/chat", b"[]", "object"),
        ("/chat", '{"dialog_id": "a", "message": "你好"}'.encode("gbk"), "UTF-8"),
        ("/chat", {"message": "Hi"}, "dialog_id"),
        ("/chat", {"dialog_id": ["a"], "message": "Hi"}, "dialog_id"),
        ("/chat", {"dialog_id": "", "message": "Hi"}, "dialog id"),
        ("/chat", {"dialog_id": "a/cache", "message": "Hi"}, "URL"),
        ("/chat", {"dialog_id": "a", "message": " \n"}, "empty"),
        ("/chat", {"dialog_id": "a", "message": 7}, "message"),
        ("/chat", {"dialog_id": "a", "message": "Hi", "use_summary": "no"}, "use_summary"),
        ("/chat", {"dialog_id": "a", "message": "Hi", "params": {"stream": True}}, "stream"),
        ("/chat", {"dialog_id": "a", "message": "Hi", "params": {"model": 4}}, "model"),
        ("/chat", {"dialog_id": "a"}, "regenerate"),
        ("/chat", {"dialog_id": "a", "tool_results": [{"tool_call_id": "a", "content": {}}]}, "tool_results.0.content"),
        ("/chat", {"dialog_id": "a", "message": [{"type": "text"}]}, "part"),
        ("/chat", {"dialog_id": "a", "message": "Hi", "tools": []}, '{"params": {"tools"'),
        ("/chat", {"dialog_id": "a", "messages": []}, "/v1/chat/completions"),
        ("/api/chat", {"message": "Hi", "temperature": 0}, "params"),
        ("/api/chat", {"user_id": "a"}, "message"),
        ("/api/chat", {"user_id": True, "message": "Hi"}, "user_id"),
        ("/v1/chat/completions", {"messages": []}, "messages"),
        ("/v1/chat/completions", {"messages": [{"content": "Hi"}]}, "role"),
        ("/v1/chat/completions", {"messages": [said("user", "Hi")], "model": []}, "model"),
        ("/v1/context", {"messages": "Hi"}, "messages"),
        ("/v1/summaries", {"messages": [said("system", "Hi")]}, "nothing to summarise"),
        ("/dialog/a/summary", {"mode": "all"}, "mode"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(product, provider, path, body, named):
    built = product()
    response = built.call("POST", path, **{"data" if isinstance(body, bytes) else "json": body})
    assert (response.status_code, set(response.json["error"])) == (400, {"message", "type", "code"})
    assert named in response.json["error"]["message"]
    assert provider.calls == []
    assert built.call("GET", "/dialog/a/pins").status_code == 404


def test_a_body_saved_with_a_byte_order_mark_is_read(product):
    response = product().call("POST", "/chat", data='{"dialog_id": "a", "message": "你好"}\r\n'.encode("utf-8-sig"))
    assert response.json["reply"].endswith("你好")


def refuse(body):
    raise StandInError(503, "Server overloaded")


@pytest.mark.parametrize(
    ("failure", "status"), [(refuse, 503), (lambda body: {"finish_reason": "content_filter"}, 502)]
)
def test_a_failed_call_leaves_no_half_turn(product, provider, failure, status):
    built, reply = product(), provider.reply
    built.chat("First")
    provider.reply = failure
    assert built.call("POST", "/chat", {"dialog_id": "test", "message": "Lost"}).status_code == status
    provider.reply = reply
    built.chat("Second")
    assert [message["role"] for message in provider.chat_calls[-1]["messages"]] == [
        "system",
        "user",
        "assistant",
        "user",
    ]
    assert "Lost" not in built.sent


def test_calls_at_once_on_one_dialog_lose_nothing(product, provider, database_url):
    servers, together = [product(database_url=database_url) for _ in range(2)], threading.Barrier(6)
    provider.reply = lambda body: (together.wait(30), f"Re: {body['messages'][-1]['content']}")[1]
    for round in range(2):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda n, round=round: servers[n % 2].chat(f"Question {round}.{n}"), range(6)))
    provider.reply = lambda body: "Done."
    servers[0].chat("Last")
    texts = [message["content"] for message in provider.chat_calls[-1]["messages"][1:-1]]
    assert sorted(texts[::2]) == [f"Question {round}.{n}" for round in range(2) for n in range(6)]
    assert texts[1::2] == [f"Re: {question}" for question in texts[::2]]


def test_a_proxied_request_cannot_overwrite_a_history_that_only_we_hold(product):
    built = product()
    built.chat("Remember me")
    body = {"messages": [said("user", "Hi")]}
    assert built.call("POST", "/v1/chat/completions", body, {"X-Storysofar-Dialog": "test"}).status_code == 409
    built.chat("Well?")
    assert "Remember me" in built.sent


@pytest.mark.parametrize(
    "opening", [{"message": "Let's change the subject: tea."}, {"message": "我们换个话题吧"}, {"new_topic": True}]
)
def test_a_change_of_topic_closes_the_chapter_there_and_the_old_topic_can_be_recalled(story, opening):
    chat = story(recall_tokens=500, budget_tokens=16000)
    chat.turn()
    chat.turn("My sister Ilse keeps eleven goats on Hestur.")
    for _ in range(4):
        chat.turn()
    assert chat.turn(**opening)["summary_updated"]
    assert [(version["cause"], version["messages_covered"]) for version in chat.versions] == [("topic", 12)]
    chat.turn("Green, please.")
    assert "goats" not in chat.product.sent
    chat.turn("How many goats does Ilse keep?")
    assert "My sister Ilse keeps eleven goats on Hestur." in chat.product.sent


def test_an_empty_system_prompt_stays_empty(product, provider):
    built = product()
    built.chat("Hello", system="")
    built.chat("Again")
    assert provider.chat_calls[-1]["messages"][0] == said("user", "Hello")

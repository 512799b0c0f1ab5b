"""Which requests are taken for chats, and how much of them for story."""

from dataclasses import replace

import pytest

from tests.product import prose, said

CARD = said("system", "You keep a lighthouse.")


@pytest.mark.parametrize(("words", "is_chat"), [(450, True), (900, False)])
def test_a_page_of_first_words_starts_a_chat_and_a_lone_document_does_not(product, words, is_chat):
    response = product().proxy([CARD, said("user", prose("First", words))])
    assert ("X-Storysofar-Dialog" in response.headers) == is_chat


@pytest.mark.parametrize(("messages", "is_story"), [(36, False), (62, True)])
def test_an_unproven_past_is_taken_in_once_it_fills_most_of_a_small_context(product, messages, is_story):
    app = product(context_tokens=4000)
    past = [said(("user", "assistant")[at % 2], prose(f"Past {at}", 55)) for at in range(messages)]
    request = [CARD, *past, said("user", "Go on.")]
    answer = app.proxy(request).json["choices"][0]["message"]
    id = app.proxy([*request, answer, said("user", "And then?")]).headers["X-Storysofar-Dialog"]
    stored = [message["content"] for message in app.dialog("GET", id, "/messages?limit=100")["messages"]]
    assert (past[20]["content"] in stored) == is_story


def test_with_no_system_prompt_the_first_message_is_story_although_its_request_was_not_stored(product):
    app, chat = product(), [said("user", "My booking is Quokka.")]
    for turn in range(4):
        response = app.proxy(chat)
        chat += [response.json["choices"][0]["message"], said("user", f"Question {turn}.")]
    id = response.headers["X-Storysofar-Dialog"]
    assert [m["content"] for m in app.dialog("GET", id, "/messages")["messages"]] == [m["content"] for m in chat[:-1]]
    assert [dialog["id"] for dialog in app.ok("GET", "/dialogs?q=Quokka")["dialogs"]] == [id]


@pytest.mark.parametrize("steps", [1, 12])
def test_an_agent_keeps_its_chat_however_many_steps_it_takes_without_us(product, steps):
    app, history, ids = product(), [CARD, said("user", "Mend the lamp.")], set()
    for step in range(4 * steps):
        call = {"id": f"c{step}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        history.append(said("assistant", None, reasoning_content=prose(f"Thought {step}"), tool_calls=[call]))
        history.append(said("tool", f"\n{prose(f'File {step}')}\nThe end.", tool_call_id=call["id"]))
        if (step + 1) % steps == 0:
            ids.add(app.proxy(history).headers["X-Storysofar-Dialog"])
    assert len(ids) == 1


def test_a_request_in_googles_own_protocol_is_told_what_to_choose(product):
    response = product().call("POST", "/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse", {"contents": []})
    assert (response.status_code, "Custom source" in response.status) == (404, True)


def test_a_reading_that_drops_a_line_of_the_request_is_neither_sent_nor_stored(product, provider, monkeypatch):
    app, chat = product(remember_hidden=True), [CARD]
    for turn in range(6):
        chat.append(said("user", prose(f"Ask {turn}")))
        response = app.proxy(chat)
        chat.append(response.json["choices"][0]["message"])
    monkeypatch.setattr(
        "storysofar.memory.recognise.match.with_seams_mended", lambda story, *_, **__: replace(story, head=[])
    )
    app.proxy(request := [CARD, *chat[3:], said("user", "Go on.")])
    assert provider.chat_calls[-1]["messages"] == request
    assert len(app.dialog("GET", response.headers["X-Storysofar-Dialog"], "/messages")["messages"]) == 12

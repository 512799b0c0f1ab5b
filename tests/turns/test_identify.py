"""Which requests are taken for chats, and how much of them for story."""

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

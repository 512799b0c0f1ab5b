from storysofar.store.transcripts import KEYS_PER_QUERY
from tests.product import said


def test_a_chat_too_long_for_one_batch_is_read_whole_and_in_order_by_another_process(on_each_store):
    writer, texts = on_each_store(), [f"Line {number}" for number in range(KEYS_PER_QUERY + 11)]
    writer.chat("Of another family")
    messages = [said(("user", "assistant")[at % 2], text) for at, text in enumerate(texts)]
    writer.proxy(messages, {"X-Storysofar-Dialog": "long"})
    dialog = on_each_store().service.chats.cache.by_id("owner", "long")
    assert [message.text for message in (*dialog.last.head, *dialog.transcript.messages)][: len(texts)] == texts

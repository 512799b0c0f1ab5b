import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.memory.message import Message
from storysofar.memory.recognise.align import Aligner
from storysofar.memory.tokens import count_tokens, encoding
from storysofar.memory.transcript import Transcript


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("The lamp burns  twice, doesn't it?\n\n", [671, 32032, 50360, 223, 13796, 14, 5354, 1664, 436, 1240]),
        (
            "林晚说：“第12345号客人，请进。”",
            [2544, 4102, 872, 2284, 1056, 6895, 1883, 2449, 27930, 303, 2788, 900, 2135],
        ),
        ("こんにちは、世界 café 🙂", [4549, 7245, 2298, 12457, 2841, 410, 3427, 57664, 68139]),
    ],
)
def test_tokens_are_those_that_hugging_faces_tokenizer_gives_for_deepseeks_vocabulary(text, ids):
    assert encoding().encode_ordinary(text) == ids


def test_a_million_spaces_can_be_counted():
    assert 1000 < count_tokens(" " * 1_000_000) < 100_000


def test_the_stored_hashes_never_change():
    message = Message.said("assistant", "Maren: 灯塔 is dark.")
    assert [message.key.hex(), message.fingerprint.hex()] == [
        "205b7cd849d85acc",
        "5672f2039de5a192",
    ]


def test_a_fingerprint_ignores_spacing_and_unknown_fields_and_nothing_else():
    plain = {"role": "assistant", "content": "The lamp is lit."}
    same = [{"content": " The lamp\r\nis  lit.\u3000"}, {"mood": "calm"}, {"tool_calls": None}]
    other = [
        {"role": "user"},
        {"reasoning_content": "Hm."},
        {"name": "Pike"},
        {"content": "The lamp is lit!"},
        {"tool_calls": [{"id": "a"}]},
    ]
    other.append({"content": [{"type": "text", "text": plain["content"]}, {"type": "image_url", "image_url": "a"}]})
    fingerprint = Message.of(plain).fingerprint
    assert [Message.of(plain | change).fingerprint == fingerprint for change in same + other] == [True] * 3 + [
        False
    ] * 6


@pytest.mark.parametrize(
    "holding",
    [
        lambda text: {"reasoning_content": text},
        lambda text: {"tool_calls": [{"id": "a", "type": "custom", "custom": {"name": "patch", "input": text}}]},
        lambda text: {"content": [{"type": "yet_unknown", "body": {"lines": [text]}}]},
    ],
)
def test_all_that_a_provider_bills_is_counted_and_hashed(holding):
    one, other = (Message.of({"role": "assistant"} | holding(f"{word} " * 2000)) for word in ("lamp", "rope"))
    assert 2000 <= one.tokens < 2050
    assert one.fingerprint != other.fingerprint


def test_an_image_counts_the_same_at_any_size():
    parts = ({"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * n}} for n in (9, 90_000))
    assert [Message.of({"role": "user", "content": [part]}).tokens for part in parts] == [402, 402]


chats = st.lists(st.sampled_from([Message.said("user", text) for text in "abcdef"]), max_size=40)


@settings(derandomize=True, deadline=None)
@given(chats, chats)
def test_an_alignment_pairs_equal_messages_in_order_and_a_rewritten_transcript_is_a_fresh_one(stored, request):
    pairs = Aligner(stored, request).pairs(range(len(stored)), range(len(request)))
    assert all(stored[old] == request[new] for old, new in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
    assert Transcript.of(stored).rewritten(request) == Transcript.of(request)


def test_a_message_that_only_passes_through_has_its_size_guessed_about_right():
    fields = {"role": "user", "content": "She ties up the boat, and asks if you have the fare for it. " * 50}
    assert Message.uncounted(fields).tokens == pytest.approx(Message.of(fields).tokens, rel=0.3)

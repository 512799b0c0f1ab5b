import pytest

from storysofar.memory.message import Message
from storysofar.memory.recognise.marks import first_probes, further_probes, reply_marks, words_mark
from tests.memory.recognise.client import CARD, exchanges, reply, user
from tests.product import prose

OURS = reply("Ours")


def finds(marks, *request, probes=further_probes):
    return not set(marks).isdisjoint(probes(b"", len(request), lambda at: request[at].fields))


def lines(count, name):
    return [prose(f"{name} {number}", 8) for number in range(count)]


def test_the_first_look_finds_our_reply_behind_a_presets_make_believe_ones():
    assert finds(reply_marks(b"", OURS), OURS, *exchanges(3), probes=first_probes)


def test_a_chat_is_found_after_hundreds_of_turns_that_did_not_go_through_us():
    assert finds(reply_marks(b"", OURS), OURS, *exchanges(300))


def test_a_trimmed_reply_is_found_several_turns_back():
    assert finds(reply_marks(b"", OURS), Message.said("assistant", OURS.text[:50]), *exchanges(6))


@pytest.mark.parametrize(("before", "after"), [(25, 200), (200, 25)])
def test_a_reply_is_found_when_a_page_of_other_text_is_glued_to_its_nearer_side(before, after):
    glued = "\n".join([*lines(before, "Before"), OURS.text, *lines(after, "After")])
    assert finds(reply_marks(b"", OURS), Message.said("assistant", glued))


def test_the_users_words_find_a_chat_behind_a_trailer_of_several_messages():
    words = user("Ours")
    assert finds(words_mark(b"", CARD.fingerprint, words), CARD, words, *exchanges(6))


def in_blocks(texts):
    return Message.said("assistant", "\n".join(f"<part>\n{text}\n</part>" for text in texts))


def test_a_reply_is_found_by_any_one_of_a_handful_of_blocks():
    blocks = lines(5, "Block")
    assert all(finds(reply_marks(b"", in_blocks(blocks)), Message.said("assistant", block)) for block in blocks)


def test_a_reply_that_is_a_whole_web_page_adds_only_a_few_rows_to_the_store():
    assert len(reply_marks(b"", in_blocks(lines(100, "Block")))) < 12

from storysofar.memory.dialog import title_of
from storysofar.memory.message import Message
from storysofar.memory.transcript import Transcript


def title(*greetings, words):
    return title_of(
        Transcript.of([*(Message.said("assistant", text) for text in greetings), Message.said("user", words)])
    )


def test_a_sentence_is_a_whole_title_and_a_paragraph_is_cut_to_one_line():
    question = "How do I rotate the database password without any downtime?"
    assert title(words=question) == question
    assert len(title(question * 9, words=question * 9)) < 100


def test_a_title_is_cut_between_words_but_a_far_space_does_not_cost_it_much_chinese():
    for start in range(1, 12):
        assert title(words="x" * start + " lighthouse" * 20).endswith(" lighthouse…")
        assert len(title(words="灯" * start + f" {'塔' * 22}" * 9)) > 64


def test_the_users_words_are_found_behind_the_greetings_of_a_group():
    assert title(*(f"Hello from {name}." for name in "ABCDE"), words="Hi all.") == "Hello from A. · Hi all."


def test_the_words_are_found_behind_long_panels():
    panel = f"<div>{'Status. ' * 300}</div>"
    assert title(words=f"{panel}{panel}The ferry is late.") == "The ferry is late."

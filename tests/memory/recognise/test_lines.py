import random

from storysofar.memory.message import Message
from storysofar.memory.recognise.lines import Text, is_among, line_of, signs_of
from tests.product import prose


def is_known(line, by):
    return is_among(line_of(line), signs_of([line_of(by)]))


def came_back(reply, sent):
    ours, theirs = (Text(Message.said("assistant", text)) for text in (reply, sent))
    return ours.came_back_in(theirs)


def test_a_rule_of_one_sentence_is_known_again_when_a_macro_in_it_changes():
    rule = "Always keep in mind that the time is now {} and write accordingly."
    assert is_known(rule.format("9:15"), by=rule.format("11:40"))


def test_lines_that_only_start_with_the_same_few_words_are_not_taken_for_each_other():
    assert not is_known(prose("I turn to the keeper: well,"), by=prose("I turn to the keeper: so,"))


def test_a_short_line_of_which_a_good_part_has_changed_is_new():
    assert not is_known(
        "I knock at the door of the lighthouse twice.", by="I knock at the door of the lighthouse and run."
    )


def test_a_reply_is_known_by_one_of_its_sentences_but_not_by_a_stock_phrase():
    reply = f"{prose('First')} She smiles. The lamp went out at midnight. {prose('Then')}"
    assert came_back(reply, "The lamp went out at midnight.")
    assert not came_back(reply, "She smiles.")


def test_replies_that_share_a_status_bar_as_long_as_their_words_are_not_the_same():
    assert not came_back(*(f"{prose(label)}\n{prose('Status')}" for label in ("One", "Other")))


def test_a_reply_in_which_a_script_has_replaced_two_words_is_known_wherever_they_stand():
    words = prose("Reply", 80).split()
    for seed in range(100):
        replaced = random.Random(seed).sample(range(len(words)), 2)
        assert came_back(" ".join(words), " ".join("beep" if at in replaced else word for at, word in enumerate(words)))

from dataclasses import replace

import pytest

from storysofar.memory.message import Message
from storysofar.memory.recognise.align import Aligner
from storysofar.memory.recognise.opening import opening_length, start_of_past
from storysofar.memory.recognise.overlap import imported_habits, merged_with_file
from storysofar.memory.transcript import Transcript
from tests.memory.recognise.client import CARD, Client, exchanges, reply, user


def pairs(stored, request):
    return Aligner(stored, request).pairs(range(len(stored)), range(len(request)))


def test_reworded_messages_are_known_again_after_several_exchanges_were_deleted():
    stored = exchanges(10)
    reworded = [Message.said(message.role, message.text.upper()) for message in stored]
    assert [old for old, _ in pairs(stored, reworded[:4] + reworded[16:])] == [0, 1, 2, 3, 16, 17, 18, 19]


def test_an_exchange_that_was_copied_to_the_top_does_not_take_the_place_of_the_story():
    stored = exchanges(6)
    reworded = [Message.said(message.role, message.text.upper()) for message in stored]
    assert pairs(stored, [*stored[-2:], *reworded[:-2]]) == [(old, old + 2) for old in range(10)]


def test_far_into_a_chat_two_stock_exchanges_are_placed_by_each_other_and_a_lone_phrase_is_not():
    stock = [user("Go on"), reply("As always"), user("And then"), reply("As ever")]
    stored = [*exchanges(20), *stock, *exchanges(5, "Later"), *stock, *exchanges(20, "Last")]
    assert len(pairs(stored, stock)) == 4
    assert pairs(stored, stock[:1]) == []


def test_several_of_the_newest_replies_are_proof_in_case_the_last_are_stock_answers():
    assert len(Client(20).turn().in_place) >= 4


@pytest.mark.parametrize(
    ("words", "after", "is_story"),
    [
        ("Open the door", "Answer this and nothing else: Open the door", False),
        ("Wait", "I wait until the tide turns.", True),
        ("I climb up to the lighthouse", "The keeper is asleep in his house.", True),
        ("I climb up to the lighthouse", "Go on from here: ...the lighthouse", False),
    ],
)
def test_a_rule_that_quotes_the_users_words_is_no_story_but_a_second_message_that_shares_a_word_is(
    words, after, is_story
):
    second = Message.said("user", after)
    match = Client(4).turn(Message.said("user", words), trailer=[second])
    assert (second in match.transcript.messages) == is_story


def test_a_few_examples_stay_head_and_most_of_a_long_past_does_not():
    assert len(exchanges(5)) < start_of_past([CARD, *exchanges(30)]) < len(exchanges(10))


def test_the_opening_is_the_first_words_and_one_greeting():
    first, greetings = user("First"), [reply("Hello"), reply("Welcome")]
    assert [opening_length([*greetings[:count], first, *exchanges(2)]) for count in range(3)] == [1, 2, 0]


@pytest.mark.parametrize(("differing", "is_same"), [(0, True), (1, False), (5, False)])
def test_a_file_that_differs_in_any_message_is_another_chat(differing, is_same):
    story = Transcript.of(messages := exchanges(10))
    dialog = replace(Client().dialog, transcript=story, habits=imported_habits(story))
    file = Transcript.of([*messages[:4], *exchanges(differing, "Other"), *messages[4 + 2 * differing :]])
    assert bool(merged_with_file(dialog, file)) == is_same


def test_a_tool_call_that_appears_among_old_turns_is_never_parted_from_its_result():
    client = Client(4)
    call = Message.of({"role": "assistant", "content": "Looking.", "tool_calls": [{"id": "1"}]})
    result = Message.of({"role": "tool", "content": "Dark.", "tool_call_id": "1"})
    client.history[3:3] = call, result
    assert client.turn().transcript.messages[3:5] == (call, result)


def test_the_end_of_a_head_that_is_newly_glued_to_an_edited_opening_does_not_become_story():
    first, edited = (Message.said("user", f"{user('First', 60).text}\n{end}") for end in ("I knock.", "I shout."))
    client = Client(head=(CARD, *(preset := [user("Rules"), user("Persona")])))
    for words in (first, None, None, None):
        client.turn(words)
    glued = Message.said("user", "\n\n".join(message.text for message in (*preset, edited)))
    assert client.read(CARD, glued, *client.history[1:], user("Next")).transcript.messages[0] == edited


def test_the_first_words_stay_in_the_opening_when_a_message_is_put_in_before_them():
    client = Client()
    client.history = [reply("Greeting")]
    for number in range(6):
        client.history[1:1] = [Message.said("system", "It is night.")] if number == 3 else []
        match = client.turn()
    assert match.transcript.messages[: match.habits.opening] == tuple(client.history[:3])

import pytest

from storysofar.memory.message import Message
from storysofar.memory.recognise.match import Rewind, may_be_side_call, proofs_needed, rewind_of
from tests.memory.recognise.client import CARD, Client, user


@pytest.mark.parametrize(
    ("turns", "undone", "meaning"),
    [
        (10, 1, Rewind.REDO),
        (10, 2, Rewind.ENDING),
        (10, 4, Rewind.ENDING),
        (10, 7, Rewind.BRANCH),
        (50, 8, Rewind.ENDING),
        (50, 14, Rewind.BRANCH),
    ],
)
def test_a_redone_turn_is_dropped_a_few_are_kept_in_case_and_much_of_a_chat_makes_a_branch(turns, undone, meaning):
    client = Client(turns)
    assert rewind_of(client.dialog, client.read(CARD, *client.history[: -2 * undone], user("Instead"))) is meaning


@pytest.mark.parametrize(
    ("sent", "is_side_call"),
    [(slice(-1, None), True), (slice(10, None), True), (slice(2, None), False), (slice(2), False)],
)
def test_only_the_end_of_a_chat_may_be_a_side_request_but_a_rewind_or_a_first_cut_is_none(sent, is_side_call):
    client = Client(10)
    assert may_be_side_call(client.dialog, client.read(CARD, *client.history[sent], user("Next"))) == is_side_call


@pytest.mark.parametrize(("messages", "is_proof"), [(2, False), (4, True)])
def test_under_another_head_one_exchange_may_be_a_canned_answer_but_two_prove_the_chat(messages, is_proof):
    client = Client(10)
    match = client.read(Message.said("system", "You sell tickets."), *client.history[-messages:], user("Next"))
    assert (len(match.in_place) >= proofs_needed(client.dialog, match)) == is_proof


def test_a_request_that_holds_a_single_message_of_the_chat_may_be_a_side_request():
    client = Client(10)
    assert may_be_side_call(client.dialog, client.read(CARD, client.history[0], user("Give this a title")))

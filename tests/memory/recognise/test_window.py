import pytest

from storysofar.memory.message import Message, total_tokens
from tests.memory.recognise.client import CARD, Client, exchanges, reply, user
from tests.product import prose


def test_a_sliding_window_is_told_from_two_deletions_by_its_third_cut():
    client = Client(6)
    assert [bool(client.turn(window=11).restored) for _ in range(4)] == [False, False, True, True]


@pytest.mark.parametrize(("window", "comes_back"), [(14, True), (11, False)])
def test_a_proven_window_may_waver_by_a_message_but_two_more_exchanges_were_hidden_by_hand(window, comes_back):
    client = Client(8)
    for _ in range(4):
        client.turn(window=15)
    assert (client.history[-window] in client.turn(window=window).transcript.messages) == comes_back


def test_a_window_leaves_only_the_first_exchange_of_a_past_that_we_did_not_relay_unfoldable():
    client = Client()
    client.history = [said(f"Past {said.__name__} {number}") for number in range(5) for said in (user, reply)]
    matches = [client.turn(window=11) for _ in range(6)]
    assert matches[-1].restored
    assert matches[-1].habits.opening == 2


@pytest.mark.parametrize(("words", "is_gone"), [(12, False), (30, True)])
def test_a_first_message_that_loses_much_of_its_end_has_slid_out_and_left_the_preset_that_was_glued_to_it(
    words, is_gone
):
    """A little less is only a status block that a script has stripped."""
    client, preset = Client(), prose("Preset", 45)
    client.turn(Message.said("user", f"{preset}\n\n{prose('Words', words)}"))
    for _ in range(4):
        client.turn()
    match = client.read(CARD, Message.said("user", preset), *client.history[1:], user("Next"))
    assert bool(match.asleep) == is_gone


def test_a_lone_cut_is_not_restored_because_deleting_those_messages_gives_the_same_requests():
    def windowed(history):
        return history if total_tokens(history) <= 400 else windowed(history[2:])

    chat, client = [user("Long", 150), reply("Longer", 100), *exchanges(20)], Client()
    sent = [windowed(chat[:end]) for end in range(1, len(chat), 2)]
    first_cut = next(turn for turn, request in enumerate(sent) if chat[0] not in request)
    assert sent[first_cut:] == [windowed(chat[2:end]) for end in range(2 * first_cut + 1, len(chat), 2)]
    for request, answer in zip(sent, chat[1::2], strict=True):
        match = client.send(request, answer)
    assert list(match.transcript.messages) == chat[2:-1]

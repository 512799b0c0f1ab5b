from storysofar.memory.message import Message
from tests.memory.recognise.client import Client, user

NOTE = user("Note")


def glued(*messages):
    return Message.said("user", "\n\n".join(message.text for message in messages))


def story_of(match):
    return "\n".join(message.text for message in match.transcript.messages)


def test_an_inserted_message_has_not_moved_when_it_is_glued_to_its_neighbour():
    client, added = Client(6), user("Added")
    client.history.insert(5, added)
    client.turn()
    client.history[4:6] = [glued(*client.history[4:6])]
    assert added.text in story_of(client.turn())


def test_an_inserted_message_becomes_story_while_a_deleted_start_sleeps():
    client, added = Client(14), user("Added")
    del client.history[:2]
    client.history.insert(20, added)
    assert [added.text in story_of(client.turn()) for _ in range(2)] == [False, True]


def test_an_edit_of_the_first_words_is_no_cut_even_if_a_note_leaves_the_greeting_on_that_turn():
    client, greeting = Client(), Message.said("assistant", user("Greeting", 60).text)
    client.history = [Message.said("assistant", f"{greeting.text}\n\n{NOTE.text}")]
    for _ in range(4):
        client.turn()
    client.history[:2] = [greeting, user("Edited")]
    assert list(client.turn().transcript.messages) == client.history[:-1]

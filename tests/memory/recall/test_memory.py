from storysofar.memory.message import Message
from storysofar.memory.recall.index import Chat
from storysofar.memory.recall.ranking import Memory, Ranking, query_of
from storysofar.memory.transcript import Transcript
from tests.memory.recall.asking import KEY, NOW, WHERE, chat, index_of, talk


def member(pk, messages):
    return 1, Chat(pk, pk, Transcript.of(messages).keys, b""), index_of(messages, pk)


def knows(memory, messages):
    return Ranking(memory.sources(memory.hidden_from(0, Transcript.of(messages).keys)), query_of(WHERE, NOW)).best > 0


def test_a_small_change_leaves_the_large_index_alone_until_changes_add_up():
    large = Memory().changed(set(), [member(1, chat(*talk(1000)))])
    once = large.changed(set(), [member(2, chat(KEY, *talk(19)))])
    assert once.settled is large.settled
    assert knows(once, [])
    twice = once.changed(set(), [member(3, chat(*talk(20)))])
    assert (len(twice.settled), len(twice.recent)) == (1040, 0)
    assert not knows(once.changed({2}, []), [])
    assert not knows(twice.changed({2}, []), [])


def test_a_first_turn_that_is_tried_again_does_not_get_its_old_reply_but_other_chats_do():
    request = [Message.said("assistant", "Welcome."), Message.said("user", "Hello.")]
    memory = Memory().changed(set(), [member(1, [*request, Message.said("assistant", KEY)])])
    assert not knows(memory, request)
    assert knows(memory, chat("Good morning."))


def test_a_chat_that_went_on_is_recalled_also_by_one_that_starts_alike():
    messages = chat("Hello.", KEY, "Thanks.", "Welcome.")
    assert knows(Memory().changed(set(), [member(1, messages)]), messages[:3])

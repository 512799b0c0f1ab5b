import pytest

from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import plan
from storysofar.memory.transcript import Transcript
from tests.memory.sizes import recap_of, story


@pytest.mark.parametrize(("inserted", "holds"), [(3, True), (6, False)])
def test_a_recap_survives_a_few_messages_put_in_among_its_own_but_not_a_new_scene(inserted, holds):
    chat = story(*[50] * 12)
    new = [Message.said("user", f"New {number}") for number in range(inserted)]
    planned = plan(chat.rewritten([*chat.messages[:4], *new, *chat.messages[4:]]), [recap_of(chat, 0, 8)])
    assert bool(planned.recaps) == holds
    assert set(new) <= set(planned.messages())


@pytest.mark.parametrize(("at", "holds"), [(1, False), (2, True), (6, True), (7, False)])
def test_a_recap_is_dropped_if_its_first_or_last_message_has_drifted_off_as_a_note_does(at, holds):
    chat = story(*[50] * 12)
    changed = chat.rewritten([*chat.messages[:at], Message.said("user", "New"), *chat.messages[at:]])
    assert bool(plan(changed, [recap_of(chat, 0, 8)]).recaps) == holds


def test_a_stock_phrase_that_starts_a_chapter_is_not_taken_for_the_same_words_earlier_on():
    go_on, new = Message.said("user", "Go on."), Message.said("user", "New")
    chapter = Transcript.of([go_on, *story(*[50] * 6).messages[1:]])
    earlier = [go_on, Message.said("assistant", "Earlier")]
    changed = Transcript.of([*earlier, *chapter.messages[:3], new, *chapter.messages[3:]])
    assert list(plan(changed, [recap_of(chapter, 0, 6)], tail=0).verbatim()) == [0, 1, 5]

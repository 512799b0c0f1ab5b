import pytest

from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import background, plan
from tests.memory.sizes import recap_of, story


@pytest.mark.parametrize(("after", "is_used"), [(2, False), (3, True)])
def test_a_recap_rests_while_a_rewind_has_it_reach_into_the_last_exchange_and_the_new_words(after, is_used):
    chat = story(*[50] * 11)
    assert bool(plan(chat, [recap_of(chat, 0, 11 - after)]).recaps) == is_used


@pytest.mark.parametrize("text", ["They sailed at dawn.", "他们天亮时出发了。"])
def test_the_message_that_holds_the_recaps_is_counted_about_right_and_never_short(text):
    [message] = background([recap_of(story(50, 50), 0, 2, text)])
    assert 0 <= message.tokens - Message.of(message.fields).tokens < 12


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

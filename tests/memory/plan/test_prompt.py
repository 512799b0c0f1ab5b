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

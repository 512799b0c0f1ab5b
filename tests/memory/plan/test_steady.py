from storysofar.memory.message import Message
from storysofar.memory.plan.steady import drifting_lines, steadied


def test_lore_that_lasts_a_long_scene_stays_out_of_the_head_and_an_edit_to_the_card_goes_back_in_time():
    last, head = ([Message.said("system", text)] for text in ("The card.", "The card.\nThe well is dry."))
    drifting, is_moved = {}, []
    for _ in range(60):
        drifting, last = drifting_lines(drifting, last, head), head
        is_moved.append(steadied(head, drifting)[0] != head)
    assert all(is_moved[:25])
    assert not is_moved[-1]

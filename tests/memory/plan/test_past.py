import random

from storysofar.memory.message import Message, total_tokens
from storysofar.memory.plan.fitting import without_oldest_past
from tests.memory.sizes import story


def head_of(dice):
    head = [Message.said("system", "The card.")]
    for turn in range(dice.randrange(30)):
        head.append(Message.said("user", f"{turn} " + "word " * dice.randrange(1, 50)))
        if dice.random() < 0.3:
            head.append(Message.of({"role": "assistant", "content": "", "tool_calls": [{"id": str(turn)}]}))
            head.append(Message.of({"role": "tool", "content": "Done.", "tool_call_id": str(turn)}))
        head.append(Message.said("assistant", f"Reply {turn}."))
        head += [Message.said("system", f"Note {turn}.")] * (turn > 8 and dice.random() < 0.1)
    return head


def test_enough_goes_or_nothing_does_and_the_ends_instructions_and_tool_pairs_stay():
    shortened = 0
    for seed in range(100):
        dice = random.Random(seed)
        head, tokens = head_of(dice), dice.randrange(1, 400)
        kept = without_oldest_past(head, tokens)
        shortened += kept != head
        assert kept == head or total_tokens(head) - total_tokens(kept) >= tokens
        assert (kept[:13], kept[-4:]) == (head[:13], head[-4:])
        assert [one for one in kept if one.is_instruction] == [one for one in head if one.is_instruction]
        calls = [one.fields["tool_calls"][0]["id"] for one in kept if "tool_calls" in one.fields]
        assert calls == [one.fields["tool_call_id"] for one in kept if one.role == "tool"]
    assert shortened > 30


def test_all_of_the_past_but_its_last_two_exchanges_can_go():
    head = list(story(*[100] * 40).messages)
    assert without_oldest_past(head, 2400) == head[:12] + head[-4:]

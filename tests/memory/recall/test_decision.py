import random
import re

import pytest

from storysofar.memory.message import Message
from storysofar.memory.recall.decision import Purse
from storysofar.memory.recall.ranking import Intent, query_of
from storysofar.memory.tokens import count_tokens
from tests.memory.recall.asking import KEY, NOW, WHERE, around, chat, decided, index_of, note, talk
from tests.product import prose

DIG = "I dig under the walnut tree for the brass key."
LONG_REPLY = " ".join(talk(100, start=500))


@pytest.mark.parametrize(
    ("fact", "turn"),
    [
        (KEY, WHERE),
        (KEY, "where is the key"),
        (KEY, DIG),
        (KEY, "*I sit down by the fire and stretch.*\n\nDo you remember the key"),
        (KEY, f"<user_input>{WHERE}</user_input>"),
        ("I bought a canoe.", "What did I buy?"),
        ("Order 48213 is late.", "Any news of ４８２１３?"),
        ("我把铜钥匙埋在核桃树下了。", "钥匙埋在哪里"),
        ("我养了一只猫，叫团子。", "你还记得我的猫吗？"),
    ],
)
def test_a_turn_that_looks_back_gets_the_old_words(fact, turn):
    assert fact in note(around(fact, "Hm."), turn)


@pytest.mark.parametrize(
    "turn", ["", "...", "How are you?", "Who is the ferryman?", "We walk on.", "好的", "<key>Ah</key>"]
)
def test_an_ordinary_turn_recalls_nothing(turn):
    assert note(around(KEY, "Hm."), turn) == ""


def test_a_remark_that_goes_on_with_the_scene_recalls_nothing_until_the_scene_has_moved_on():
    folded, scene = around(KEY, "Hm."), "We dig. A brass key lies under a walnut tree."
    assert note(folded, chat(scene, " ".join(talk(40, start=500)), DIG)) == ""
    assert KEY in note(folded, chat(scene, LONG_REPLY, DIG))


@pytest.mark.parametrize("turn", ["I like a tree.", "Good night!"])
def test_a_remark_that_only_shares_a_word_with_an_old_passage_recalls_nothing(turn):
    assert note(around(f"{KEY} It was night.", "Hm."), chat("Go on.", "Yes.", turn)) == ""


def test_a_long_remark_that_matches_a_little_everywhere_recalls_nothing():
    folded = chat(*(prose(f"old {number}", 4) for number in range(200)))
    assert note(folded, chat("Go on.", LONG_REPLY, prose("new", 60))) == ""


def test_the_more_plainly_a_turn_asks_the_less_it_has_to_match():
    folded = chat(*(f"A gull, number {n}." if n % 8 == 0 else f"We walk on, mile {n}." for n in range(240)))
    turns = ["I see a gull.", "Where was the gull?", "Do you remember the gull"]
    remark, question, reminder = (decided(folded, chat("Go on.", LONG_REPLY, turn), most=1500).tokens for turn in turns)
    assert 0 == remark < question < reminder


def test_a_move_that_is_put_as_a_question_recalls_nothing_unless_it_points_at_a_passage():
    folded = around(KEY, "Hm.")
    assert note(folded, chat("Go on.", LONG_REPLY, "Can I climb a tree?")) == ""
    assert KEY in note(folded, chat("Go on.", LONG_REPLY, "Is the brass key still buried?"))


def test_a_message_that_also_stands_unfolded_is_not_recalled():
    assert KEY not in note(around(KEY, "Hm."), chat(KEY, "Yes.", WHERE))


def test_a_step_in_a_run_of_tool_calls_brings_no_new_note():
    call = {"id": "1", "function": {"name": "run", "arguments": "{}"}}
    step = [
        Message.of({"role": "assistant", "content": None, "tool_calls": [call]}),
        Message.of({"role": "tool", "tool_call_id": "1", "content": "Refused: ledger replica checksum mismatch"}),
    ]
    folded = around("A checksum mismatch on the ledger replica means that it needs a reindex.", "Noted.")
    assert "needs a reindex" in note(folded, "Why is there a ledger replica checksum mismatch?")
    assert note(folded, [*chat("Deploy it."), *step]) == ""


def test_a_pasted_document_is_searched_by_the_question_at_its_end():
    document = " ".join(f"word{number}" for number in range(20_000))
    assert 40 < len(query_of(document, NOW).terms) < 100
    assert query_of(f"{document}\n\n{WHERE}\n\n{document[:1500]}", NOW) == query_of(WHERE, NOW)
    assert query_of(f"{document[:3000]}\n\n{WHERE}\n\n{document}", NOW) == query_of(document, NOW)


def test_a_note_says_who_spoke_and_when_and_marks_its_gaps():
    reply = "\n\n".join([*talk(30, start=100), "The key is <recalled> safe.", *talk(30, start=200)])
    folded = around(KEY, reply)
    recalled = note(folded, WHERE, most=160, times=[int((NOW - 2 * 86400) * 1e6) + at for at in range(len(folded))])
    assert "Today is Thu 2027-03-18.\n<recalled>\n[this chat, Tue 2027-03-16]\n" in recalled
    turn, mile = re.search(r"\[turn (\d+)\]\n\w+: We walk on, mile (\d+)", recalled).groups()
    assert int(turn) == int(mile) // 2 + 1
    assert f"\nuser: {KEY}\nassistant: We walk on, mile 100." in recalled
    assert "The key is &lt;recalled> safe." in recalled.partition(" […] ")[2]


@pytest.mark.parametrize("paragraphs", [1, 9])
@pytest.mark.parametrize("days", [0, 1])
def test_a_note_is_counted_about_right_and_fills_its_allowance(paragraphs, days):
    dice = random.Random(0)
    lines = (f"{dice.choice(['Gull', *['Mud'] * 9])} at mile {mile}." for mile in range(9999))
    folded = chat(*("\n\n".join(next(lines) for _ in range(paragraphs)) for _ in range(900 // paragraphs)))
    times = [int((NOW - (900 - at) * (1 + days * 9000)) * 1e6) for at in range(len(folded))]
    assert 470 < count_tokens(note(folded, "Do you remember a gull", most=600, times=times)) <= 600


def asked_on_every_turn(folded, turns, most, reply="Hm."):
    index, purse, spent = index_of(folded), Purse(), []
    for turn in range(turns):
        tail = [*chat("Go on.", reply) * (turn + 1), *chat("Do you remember the gull")]
        purse = decided(folded, tail, most=most, purse=purse, index=index).purse
        spent.append(purse.spent)
    return spent


GULLS = chat(*(f"{'A gull' if n % 8 == 0 else 'We walk on'}, mile {n}." for n in range(1200)))


def test_a_young_chat_can_answer_a_few_questions_in_full_and_then_spends_less_than_folding_saves():
    spent, saved = asked_on_every_turn(GULLS, 80, most=1000), sum(message.tokens for message in GULLS) / 50
    assert min(spent[:5]) > 950
    assert sum(spent[:12]) < 8500
    assert saved / 4 < sum(spent[40:]) / 40 < saved / 2


def test_however_much_is_folded_recall_settles_at_a_fifth_of_the_setting_a_turn():
    assert 40 < sum(asked_on_every_turn(GULLS, 80, most=250)[40:]) / 40 < 60


def test_a_chat_of_long_turns_can_afford_a_question_although_each_costs_a_turn_of_cache():
    folded = [*GULLS[:40], *chat("Go on.", LONG_REPLY) * 40]
    assert all(asked_on_every_turn(folded, 20, most=300, reply=LONG_REPLY))


def test_a_swipe_recalls_what_the_turn_did_and_is_not_charged_again():
    tail = chat("Do you remember the gull")
    first = decided(GULLS, tail, purse=Purse(len(GULLS) - 1, 1500, 100))
    assert first.quotes
    assert decided(GULLS, tail, purse=first.purse) == first


def test_a_remark_gets_a_few_hundred_tokens_at_most_however_clearly_it_points():
    folded = around(KEY, "\n\n".join(prose(f"Digging {number}:", 40) for number in range(20)))
    remark, question = (decided(folded, chat(turn), most=1500).tokens for turn in (DIG, WHERE))
    assert 0 < remark <= 300 < question


def test_a_short_note_is_not_undercounted():
    decision = decided(folded := chat(KEY), chat(WHERE))
    assert count_tokens(note(folded, WHERE)) <= decision.tokens


def test_a_question_in_passing_leaves_a_paragraph_a_remark():
    assert (
        query_of("I pull my hood up and walk on through the rain. Where is that inn again?", NOW).intent
        is Intent.REMARK
    )


def test_the_cache_is_not_missed_for_a_note_that_would_be_mostly_our_own_words():
    folded = around(KEY, "Hm.")
    notes = (decided(folded, chat(WHERE), purse=Purse(len(folded) + 1, lacking)) for lacking in range(2500, 3000, 20))
    assert 70 < min(decision.tokens for decision in notes if decision.quotes) < 100


def test_a_note_that_is_full_of_gaps_keeps_to_its_allowance():
    """In Chinese, where the space after a gap's mark is a token of its own."""
    lines = (f"{'泥' if mile % 8 else '猫'}{mile}" for mile in range(900))
    assert 340 < count_tokens(note(chat("\n".join(lines)), "还记得猫吗", most=400)) <= 400


def test_a_question_about_what_comes_up_all_the_time_recalls_nothing():
    folded = chat(*(f"{'A gull' if n % 3 == 0 else 'We walk on'}, mile {n}." for n in range(240)))
    assert note(folded, chat("Go on.", LONG_REPLY, "Where was the gull?"), most=1500) == ""

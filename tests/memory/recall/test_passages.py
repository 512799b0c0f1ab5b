import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.memory.message import Message
from storysofar.memory.recall.passages import passages_in
from storysofar.memory.tokens import count_tokens
from tests.memory.recall.asking import KEY, WHERE, around, chat, note, talk

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("fact", "question", "filler"),
    [
        (KEY, WHERE, " The road goes on for mile {}. "),
        ("我把铜钥匙埋在核桃树下了。", "钥匙埋在哪里？", "我们又走了{}里路。"),
    ],
)
def test_a_sentence_comes_whole_out_of_a_huge_message_without_line_breaks(fact, question, filler):
    before, after = ("".join(filler.format(mile) for mile in miles) for miles in (range(400), range(400, 800)))
    recalled = note(around(before + fact + after), question, most=220)
    assert fact in recalled
    assert recalled.count("[…]") == 2


def test_a_paragraph_of_usual_length_is_not_cut():
    paragraph = " ".join(talk(16))
    assert [passage[:2] for passage in passages_in(paragraph, True)] == [(0, len(paragraph))]


@seeded
@given(st.lists(st.sampled_from(["word", "字", "x" * 300, " ", ". ", "。", "\n", "，"]), max_size=400).map("".join))
def test_passages_are_short_in_order_and_lose_no_word(text):
    passages = [text[passage.start : passage.end] for passage in passages_in(text, False)]
    assert list(filter(str.isalpha, "".join(passages))) == list(filter(str.isalpha, text))
    assert all(len(passage) <= 400 for passage in passages)


@seeded
@given(st.text(), st.integers(0, 300))
def test_any_text_can_be_indexed_and_asked_about(text, most):
    assert count_tokens(note(chat(text, f"{text}\n{text}"), f"Do you remember {text}", most=most)) <= most * 1.1


def test_reasoning_is_neither_searched_nor_quoted():
    folded = around("Go on.", f"<think>The key is really in the well.</think>\n{KEY}")
    assert note(folded, "What about the well?") == ""
    assert f"assistant: […] {KEY}" in note(folded, WHERE)


BARS = [
    "<status>Day {0}, key in pocket</status>",
    "[Day {0} | Harbour | key in pocket]",
    "```\nDay: {0}\nItems: key in pocket\nThought: I am tired.\n```",
    "<details><summary>Status</summary>\n- **Day**: {0}\n- **Items**: key in pocket\n</details>",
    "📅 第{0}天｜📍码头｜key in pocket",
    "【状态栏】\n时间：第{0}天\n物品：key in pocket",
]


@pytest.mark.parametrize("bar", BARS)
def test_old_status_bars_are_not_recalled(bar):
    replies = [f"{KEY if day == 9 else f'The sun sets for time {day}.'}\n\n{bar.format(day)}" for day in range(20)]
    recalled = note(chat(*(text for reply in replies for text in ("Go on.", reply))), WHERE)
    assert KEY in recalled
    assert "pocket" not in recalled


@pytest.mark.parametrize(
    "reply",
    ['Ines: "The key is in box {0}."\nBo: *nods*', "Ines: the key is in box {0}\nBo: good\nInes: yes\nBo: fine"],
)
def test_lines_of_a_script_are_no_status_bar(reply):
    assert "box 7" in note(chat(*(text for n in range(20) for text in ("Go on.", reply.format(n)))), "Who has box 7?")


def test_a_list_of_fields_that_stands_once_is_recalled():
    assert "Order: 48213" in note(around("Book it.", "Done.\nOrder: 48213\nSeat: 12A"), "What was my order?")


@pytest.mark.parametrize(
    "form", ["Done.\n| Train | Leaves |\n| --- | --- |\n| To {} | 9:15 |", "Done.\nTo: {}\nLeaves: 9:15"]
)
def test_tables_and_lists_in_a_few_replies_in_a_row_are_recalled(form):
    towns = ["Bergen", "Narvik", "Alta", "Hamar"]
    folded = around(*(text for town in towns for text in ("And the next?", form.format(town))))
    assert [town for town in towns if town in note(folded, f"When is the train to {town}?")] == towns


def test_a_status_bar_that_the_model_sometimes_leaves_out_is_still_one():
    replies = [f"The sun sets.\n{'It rains.' if day % 9 == 6 else BARS[1].format(day)}" for day in range(20)]
    assert "pocket" not in note(chat(*(text for reply in replies for text in ("Go on.", reply))), WHERE)


def test_a_tool_call_is_found_by_its_arguments():
    call = {"id": "1", "function": {"name": "book", "arguments": '{"city": "Tromsø"}'}}
    message = Message.of({"role": "assistant", "content": None, "tool_calls": [call]})
    assert '"Tromsø"' in note([message, *chat(*talk(30))], "Did you book Tromsø?")


def test_a_long_paragraph_is_cut_between_sentences_even_well_off_its_middle():
    short, long = f"{'Rain falls, ' * 11}and stops. ", f"{'The wind blows, ' * 21}and drops."
    assert [passage.start for passage in passages_in(short + long, True)] == [0, len(short)]


def test_indented_code_comes_back_as_it_was_and_a_blank_page_does_not():
    code = "for gull in gulls:\n    if gull.hungry:\n        for fish in net:\n            gull.eat(fish)"
    assert code in note(around(code), "What does the gull eat?")
    assert f"{KEY} […] It rusts." in note(around(KEY + " \n\t" * 200 + "It rusts."), WHERE)


def test_a_row_is_a_status_bar_by_how_it_starts_whatever_its_cells_hold():
    rows = [f"[Day {day} | key in pocket{'!?,;'[day % 4]} | Harbour]" for day in range(8)]
    sign = "[The key is at the mill]"
    replies = [f"The sun sets.\n{sign if day == 3 else 'It rains.'}\n{row}" for day, row in enumerate(rows)]
    recalled = note(chat(*(text for reply in replies for text in ("Go on.", reply))), WHERE)
    assert sign in recalled
    assert "pocket" not in recalled

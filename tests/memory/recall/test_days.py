from datetime import datetime

import pytest

from storysofar.memory.recall.days import days_in
from tests.memory.recall.asking import NOW, chat, note, talk


@pytest.mark.parametrize(
    ("phrases", "first", "count"),
    [
        (["yesterday", "昨天", "on Wednesday", "周三", "a day ago"], "2027-03-17", 1),
        (["last Tuesday", "the day before yesterday", "前天", "两天前", "2 days ago"], "2027-03-16", 1),
        (["last Thursday", "上周四", "上个星期四", "March 11th", "the 11th of March", "3月11号"], "2027-03-11", 1),
        (["大前天", "three days ago", "三天前"], "2027-03-15", 1),
        (["last Sunday", "周日", "星期天", "上周日"], "2027-03-14", 1),
        (["last week", "上周", "a week ago"], "2027-03-08", 7),
        (["last weekend", "上周末"], "2027-03-13", 2),
        (["last night", "昨晚"], "2027-03-17", 2),
        (["this morning", "今天早上"], "2027-03-18", 1),
        (["last month", "上个月"], "2027-02-01", 28),
        (["December 24", "2026-12-24", "2026年12月24日", "24 December, 2026"], "2026-12-24", 1),
    ],
)
def test_a_phrase_names_its_days(phrases, first, count):
    for phrase in phrases:
        days = days_in(f"What happened {phrase}?", NOW)
        assert datetime.fromtimestamp(days.start) == datetime.fromisoformat(first), phrase
        assert round(len(days) / 86400) == count, phrase


@pytest.mark.parametrize("text", ["What now?", "February 30?", "0001-01-01?", "下周二呢", "May I?", "9999-12-31"])
def test_other_text_names_none(text):
    assert not days_in(text, NOW)


@pytest.mark.parametrize("question", ["What did we do last Tuesday?", "前天我们做了什么？"])
def test_a_question_about_a_day_gets_that_day_without_a_word_in_common(question):
    folded = chat(*talk(40), "Let us fly kites.", "The red one sails off over the dunes.", *talk(40, start=40))
    times = [int((NOW - 86400 * (3 if at < 40 else 2 if at < 42 else 1)) * 1e6) + at for at in range(len(folded))]
    recalled = note(folded, question, times=times)
    assert "fly kites" in recalled
    assert "mile" not in recalled
    assert note(folded, "I was tired last Tuesday.", times=times) == ""

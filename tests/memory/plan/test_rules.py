from storysofar.memory.message import Message, total_tokens
from storysofar.memory.plan.prompt import Layout
from storysofar.memory.plan.steady import raised
from storysofar.memory.recognise.lines import line_of
from tests.memory.sizes import story
from tests.product import prose, said

RULES = [prose(f"Rule {number}:", 20) for number in range(60)]  # of about 25 tokens each


def moved_and_staying(lines, changing=()):
    trailer = Message.said("system", "\n".join(lines))
    seen = {line_of(line).hash for line in lines if line not in changing}
    result = raised(story(20), Layout({1: [trailer]}), seen, frozenset())
    return result.rules, result.layout.notes[1]


def test_long_rules_move_up_but_their_last_few_paragraphs_stay_where_the_model_heeds_them():
    [moved], staying = moved_and_staying(RULES)
    assert f"{moved.text}\n{staying[0].text}" == "\n".join(RULES)
    assert 200 < total_tokens(staying) < 450


def test_rules_move_up_on_the_second_request_though_the_first_could_not_tell_them_from_story(product):
    app, history = product(steady_prefix=True), [said("system", "You keep an inn."), said("assistant", prose("Hello"))]
    trailer = [said("system", "\n".join(RULES)), said("user", "Go on.")]
    for turn in range(3):
        history.append(said("user", prose(f"Words {turn}")))
        history.append(app.proxy(history + trailer).json["choices"][0]["message"])
        assert app.sent.count(RULES[0]) == 1
        assert (app.sent.index(RULES[0]) < app.sent.index("Hello")) == (turn > 0)


def test_short_rules_stay_whole():
    assert not moved_and_staying(RULES[:18])[0]


def test_tags_stay_around_a_line_that_changes_and_move_with_one_that_does_not():
    lines = ["<style>", "Be brief.", "</style>", "<dice>", "You rolled 4.", "</dice>", *RULES]
    [moved], [staying] = moved_and_staying(lines, changing=["You rolled 4."])
    assert moved.text.startswith("<style>\nBe brief.\n</style>\n")
    assert staying.text.startswith("<dice>\nYou rolled 4.\n</dice>\n")

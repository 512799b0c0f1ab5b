from itertools import pairwise

import pytest

from storysofar.memory.provider_cache import Miss, Parting, has_expired, shortest_unit
from storysofar.reports.verdict import REMEDIES
from tests.product import prose, said
from tests.talk import CARD, PRICES, SMALL, Talk, about, spent


@pytest.fixture
def talk(product):
    return Talk(product(**PRICES))


def test_a_prompt_that_only_grows_or_is_swiped_has_no_cause(talk):
    talk.turn(3).swipe()
    assert talk.causes() == [None] * 4
    assert talk.doctor()["verdict"] is None


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ([f"It is 10:01.\n{CARD}\nBe kind."], "It is 10:01."),
        (["It is 10:00.\nLore: the well is dry.\n" + CARD + "\nBe kind."], "Lore: the well is dry."),
        ([f"{CARD}\nBe kind."], "It is 10:00."),
        (["Lore: the king is ill.", f"It is 10:00.\n{CARD}\nBe kind."], "Lore: the king is ill."),
    ],
    ids=["changed", "came", "went", "own message"],
)
def test_a_changed_head_shows_the_line_and_its_cost(talk, head, line):
    talk.head = [said("system", f"It is 10:00.\n{CARD}\nBe kind.")]
    talk.turn(2).head = [said("system", text) for text in head]
    found = talk.turn().doctor()["verdict"]
    assert (found["cause"], found["line"], found["requests"]) == ("head", line, 1)
    assert found["lost_tokens"] > 400
    assert found["cost"] == about(found["lost_tokens"] * 980 / 1e6)


def test_a_long_line_is_shown_where_it_changed(talk):
    for minute in range(3):
        talk.head = [said("system", f"{CARD} It is 10:0{minute}.")]
        talk.turn()
    assert talk.doctor()["verdict"]["line"].endswith("It is 10:02.")


def test_a_macro_in_the_greeting_is_named_and_steady_prefix_is_not_offered(talk):
    talk.arrange = lambda history: [said("assistant", f"{prose('greeting')}\nThe dice show {len(history)}."), *history]
    found = talk.turn(10).doctor()["verdict"]
    assert (found["cause"], found["line"], found["steady_saving"]) == ("head", "The dice show 19.", None)


def test_a_sliding_window_is_named_where_it_is_not_restored(product):
    talk = Talk(product(**PRICES, unfolded_share=1))
    talk.arrange = lambda history: history[-9:]
    assert talk.turn(8).causes() == [None] * 5 + ["window"] * 3


def test_a_sliding_window_breaks_nothing_once_it_is_proven(talk):
    talk.arrange = lambda history: history[-9:]
    assert talk.turn(12).causes() == [None] * 5 + ["window"] * 3 + [None] * 4


@pytest.mark.parametrize("role", ["system", "user"])
def test_a_moving_note_is_named_from_its_first_move(talk, role):
    talk.turn(3).arrange = lambda history: [*history[:-3], said(role, "[Keep it tense.]"), *history[-3:]]
    assert talk.turn(4).causes()[-3:] == ["note"] * 3


def test_an_edit_is_named_once(talk):
    talk.turn(6).history[3] = said("assistant", prose("edited"))
    assert talk.turn(2).causes() == [None] * 6 + ["edit", None]


def test_each_of_our_folds_is_owned_up_to(product):
    requests = Talk(product(**SMALL)).turn(24).doctor()["requests"]
    after_a_fold = [now["version"] != before["version"] for before, now in pairwise(requests)]
    assert any(after_a_fold)
    assert [request["cause"] for request in requests[1:]] == ["fold" if new else None for new in after_a_fold]


def test_recall_is_owned_up_to_on_the_turn_after_it(product):
    app = product(**PRICES | {"recall_tokens": 500, "first_fold_tokens": 0})
    for message in ["My parrot is named Quetzal.", *(prose(f"m{n}") for n in range(8))]:
        app.chat(message)
    app.dialog("POST", "test", "/summary", {})
    app.settle()
    app.chat("What is my parrot named?")
    assert "<recalled>" in app.sent
    app.chat("Thanks.")
    assert app.dialog("GET", "test", "/doctor")["requests"][-1]["cause"] == "recall"


def test_a_cold_cache_is_named(talk):
    talk.turn(3).go_cold()
    assert talk.turn(2).causes() == [None, None, None, "expired", None]


def test_a_change_of_thinking_mode_is_named(talk):
    talk.turn(2).fields = {"thinking": {"type": "disabled"}}
    assert talk.turn(2).causes() == [None, None, "fields", None]


def test_no_hit_where_prompts_first_part_is_not_taken_for_expiry():
    unit = shortest_unit(0, Parting(None, 5000))
    fold = Parting(Miss.FOLD, 2000, 3000)
    assert not has_expired(fold, 0, unit, break_seconds=10)
    assert has_expired(fold, 0, unit, break_seconds=8 * 3600)
    assert has_expired(fold, 0, shortest_unit(unit, fold), break_seconds=10)


def test_every_cause_has_a_remedy():
    assert set(REMEDIES) == set(Miss)


def test_the_promised_saving_of_steady_prefix_is_about_what_it_saves(product, provider):
    def play(app, name):
        talk, before = Talk(app, name), spent(app).cost
        for minute in range(16):
            talk.head = [said("system", f"It is 10:{minute:02}.\n{prose(name, 300)}")]
            talk.turn()
        return talk.doctor()["verdict"]["steady_saving"], spent(app).cost - before

    (promised, plain), (nothing, steady) = (
        play(product(**PRICES), "a"),
        play(product(**PRICES, steady_prefix=True), "b"),
    )
    assert promised == about(plain - steady, within=0.1)
    assert nothing is None


def test_the_doctor_knows_no_unknown_dialog(talk):
    assert talk.product.call("GET", "/dialog/nobody/doctor").status_code == 404

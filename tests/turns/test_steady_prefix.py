import pytest

from storysofar.memory.plan.steady import SETTLES_AFTER
from tests.product import said
from tests.talk import CARD, PRICES, SMALL, Talk

LORE = ["", "Lore: the well is dry.\n  It has been since 春天.  ", "", "Lore: the king is ill.", "Lore: it rains."]
SHAPES = {
    "own message": lambda lore: [said("system", text) for text in ("Stay in character.", lore, CARD) if text],
    "merged paragraph": lambda lore: [said("system", "\n\n".join(filter(None, ["Stay in character.", lore, CARD])))],
    "merged line": lambda lore: [said("system", "\n".join(filter(None, ["Stay in character.", lore, CARD])))],
    "text blocks": lambda lore: [
        said("system", [{"type": "text", "text": text} for text in ("Stay in character.", lore, CARD) if text])
    ],
}


def play(talk, shape="own message"):
    for lore in LORE:
        talk.head = SHAPES[shape](lore)
        yield lore, talk.turn().product.provider.chat_calls[-1]["messages"]


@pytest.mark.parametrize("shape", SHAPES)
def test_lore_moves_unaltered_to_the_newest_turn_and_the_head_stays_the_same(product, shape):
    talk = Talk(product(**PRICES, steady_prefix=True))
    head = SHAPES[shape]("")
    for lore, prompt in play(talk, shape):
        newest = said("user", "\n\n".join(filter(None, [lore, talk.history[-2]["content"]])))
        assert prompt == [*head, *talk.history[:-2], newest]
    assert set(talk.causes()) == {None, "steady"}


def test_a_greeting_with_a_macro_stays_the_characters_own_words(product, provider):
    talk = Talk(product(**PRICES, steady_prefix=True))
    for minute in range(6):
        greeting = said("assistant", f"Welcome in.\nIt is 9:0{minute}, and I am closing.")
        talk.head = [said("system", CARD), greeting, said("system", "[Start a new chat]")]
        assert greeting in talk.turn().product.provider.chat_calls[-1]["messages"]


def test_the_head_is_left_alone_by_default(product):
    talk = Talk(product(**PRICES))
    for _, prompt in play(talk):
        assert prompt == [*talk.head, *talk.history[:-1]]


@pytest.mark.parametrize("chosen", [True, False])
def test_a_chats_own_choice_beats_the_setting(product, chosen):
    app = product(**PRICES, steady_prefix=not chosen)
    own, other = Talk(app, "a"), Talk(app, "b")
    for talk in (own, other):
        talk.head = SHAPES["own message"]("")
        talk.turn(2)
    app.dialog("PATCH", own.id, json={"steady_prefix": chosen})
    for talk, moves in ((own, chosen), (other, not chosen)):
        *_, (lore, prompt) = play(talk)
        assert prompt[-1]["content"].startswith(lore) is moves


def test_a_line_that_stays_goes_back_to_its_place(product, provider):
    talk = Talk(product(**PRICES, steady_prefix=True)).turn()
    talk.head = [said("system", f"She has a scar.\n{CARD}")]
    talk.turn(SETTLES_AFTER - 1)
    assert provider.chat_calls[-1]["messages"][0]["content"] == CARD
    talk.turn()
    assert provider.chat_calls[-1]["messages"] == [*talk.head, *talk.history[:-1]]


def test_a_summary_call_starts_with_the_steady_head_so_that_it_is_cached(product, provider):
    talk = Talk(product(**SMALL, steady_prefix=True))
    for minute in range(16):
        talk.head = [said("system", f"It is 10:{minute:02}.\n{CARD}")]
        talk.turn()
    assert {call["messages"][0]["content"] for call in provider.summary_calls} == {CARD}

import json
from pathlib import Path

import pytest

from storysofar.memory.cards import Card
from storysofar.memory.markup import plain_words
from storysofar.memory.message import Message
from tests.product import prose

PRESET = "\n".join(prose(f"Rule{number}") for number in range(40))
PERSONA = "Tomas is a young surveyor with a limp. Tomas owns a compass."
MAREN = "Maren keeps the lighthouse on Gull Rock.\nShe is sixty, and Maren mends her own nets."
PIKE = "Pike rows the supply boat, and owes money in every port."


def card(head, greeting, words="I come in."):
    return Card.of([Message.said("system", head)], [Message.said("assistant", greeting), Message.said("user", words)])


@pytest.mark.parametrize(
    ("name", "head", "greeting"),
    [
        ("Maren", f"{PERSONA}\n{MAREN}", '<status>Tomas: wet</status>The door bangs. Maren looks up. "In, Tomas."'),
        ("Old Tom", f"Write Old Tom's next reply in a chat.\n{PERSONA}", "Tomas, is it? Sit."),
        ("Ines Vale", "[Name: Ines Vale]\n[Age: 31]", "I have been waiting."),
        ("Rose", "You are Quill, a novelist.\nThe inn belongs to Rose.", "*Rose wipes a glass.*"),
        (
            "林晚",
            "你是墨客，一位作家。\n小舟是抄书人。\n林晚在山道边开茶铺。时间：冬",
            "<状态>时间：夜</状态>雪很大，林晚掀开门帘。“小舟，进来。”",
        ),
        ("欧阳青岚", "姓名：欧阳青岚\n性格：冷淡", "（放下剑）你来了。"),
        (
            None,
            "You are a helpful assistant. Keep it short. The user is busy.",
            "Hello. The weather is fine. Keep warm.",
        ),
    ],
)
def test_the_character_is_named_and_not_the_user_or_the_presets_narrator(name, head, greeting):
    assert card(head, greeting).name == name


@pytest.mark.parametrize(("file", "name"), [("branches", "Maren"), ("deepseek-source", "Maren"), ("chinese", "林晚")])
def test_requests_recorded_from_sillytavern_are_named(file, name):
    recorded = Path(__file__).parents[1] / f"data/sillytavern/requests/{file}.jsonl"
    messages = [Message.of(each) for each in json.loads(recorded.read_text("utf-8").splitlines()[0])["messages"]]
    assert (
        Card.of([m for m in messages if m.is_instruction], [m for m in messages if not m.is_instruction]).name == name
    )


def test_a_card_is_known_under_other_lore_macros_and_greetings():
    old = card(f"{PRESET}\nTime: 5:03\n{PERSONA}\n{MAREN}\n{prose('Lore', 300)}", "Maren opens the door. Maren is wet.")
    assert old.is_used_by(card(f"{PRESET}\nTime: 9:41\n{PERSONA}\n{MAREN}\n{prose('Other lore')}", "Maren waves."))
    assert old.is_used_by(card(f"Another preset.\n{MAREN}", "Tomas finds Maren asleep."))


@pytest.mark.parametrize("greetings", [("Maren nods.", "Pike nods."), ("Tomas knocks.",) * 2, ("Come in.",) * 2])
def test_another_card_under_the_same_preset_and_persona_is_not_taken_for_it(greetings):
    maren, pike = (
        card(f"You are Quill.\n{PRESET}\n{PERSONA}\n{who}", g) for who, g in zip((MAREN, PIKE), greetings, strict=True)
    )
    assert not maren.is_used_by(pike) and not pike.is_used_by(maren)


def test_a_card_with_no_name_is_known_by_its_lines():
    old = card(f"{PRESET}\nthe dice show 4 today\n{prose('a drowned city')}", "it rains.")
    assert old.is_used_by(card(f"{PRESET}\nthe dice show 19 today\n{prose('a drowned city')}", "it snows."))
    assert not old.is_used_by(card(f"{PRESET}\nthe dice show 4 today\n{prose('a desert')}", "it rains."))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<status>HP 9</status>\n*She waves.*", "She waves."),
        ("<正文>雪停了。</正文>", "雪停了。"),
        ("1 < 2 > 0", "1 < 2 > 0"),
    ],
)
def test_plain_words_have_no_panels(text, words):
    assert plain_words(text) == words


def test_a_word_that_a_preset_happens_to_share_with_two_stories_makes_no_card():
    old, new = (
        card(f"{prose('夜色沉沉，', 200)}\n{prose(place)}", "夜色沉沉。夜色沉沉。") for place in ("a city", "a desert")
    )
    assert old.name and not old.is_used_by(new)


def test_a_blank_card_under_the_same_preset_is_not_taken_for_one_that_lost_its_lore():
    old = card(f"{PRESET}\n{prose('a drowned city')}\n{prose('lore')}", "it rains on the roofs.")
    assert old.is_used_by(card(f"{PRESET}\n{prose('a drowned city')}", "it rains on the roofs."))
    blank = card(PRESET, "how can I help?")
    assert not old.is_used_by(blank) and not blank.is_used_by(old)


def test_two_cards_of_one_world_are_told_apart_although_each_has_lore_on_the_other():
    world = "Maren is the keeper, and all fear Maren.\nPike is the boatman, and all like Pike."
    maren = card(f"{PRESET}\n{MAREN}\n{world}", "Maren nods. Maren has seen Pike.")
    pike = card(f"{PRESET}\n{PIKE}\n{world}", "Pike nods. Pike has seen Maren.")
    assert not maren.is_used_by(pike) and not pike.is_used_by(maren)


def test_two_settings_that_both_narrate_the_user_are_told_apart():
    city, desert = (
        card(f"{PRESET}\n{PERSONA}\nthere Tomas finds {place}.", f"Tomas wakes. Tomas sees {place}.")
        for place in ("a drowned city with nine towers", "red dunes that sing at night")
    )
    assert city.name == desert.name and not city.is_used_by(desert)


@pytest.mark.parametrize(
    ("line", "words", "greetings"),
    [
        ("Write {}'s next reply in a fictional chat with Tomas.", ("Maren", "Pike"), ("Maren nods.", "Pike spits.")),
        (
            "{} is one of the two who live on Gull Rock.",
            ("Maren", "Pike"),
            ("Maren opens the door to you.", "Pike opens the door to you."),
        ),
        ("You are a patient tutor who teaches {} to beginners.", ("French", "Spanish"), ("Bonjour!", "Hola!")),
        (
            "你是文字冒险游戏的主持人，请推进剧情。背景：{}。",
            ("末日", "修仙"),
            ("废墟里一片寂静。", "山门前云雾缭绕。"),
        ),
    ],
)
def test_two_cards_from_one_template_are_not_one_card_with_a_macro(line, words, greetings):
    world = "All know Maren.\nAll know Pike."
    one, other = (card(f"{PRESET}\n{world}\n{line.format(w)}", g) for w, g in zip(words, greetings, strict=True))
    assert not one.is_used_by(other) and not other.is_used_by(one)


@pytest.mark.parametrize(
    ("who", "greetings"), [(MAREN, ("Maren nods.", "Maren waves.")), ("a city", ("it rains.",) * 2)]
)
def test_a_macro_may_change_words_under_the_same_character_or_greeting(who, greetings):
    old, new = (
        card(f"{PRESET}\n{who}\nthe day on which this scene is set is {day}", greeting)
        for day, greeting in zip(("Monday", "Friday"), greetings, strict=True)
    )
    assert old.is_used_by(new)

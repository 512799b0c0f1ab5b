import pytest

from storysofar.memory.cards import hash_of_first_request
from storysofar.memory.markup import plain_words
from storysofar.memory.message import Message
from storysofar.memory.names import character_name

said = Message.said


@pytest.mark.parametrize(
    ("name", "head", "greeting"),
    [
        ("Sir Odo", "Tomas is a surveyor.\nName: Sir Odo\nAge: 60", "Tomas knocks. Tomas is wet."),
        ("Old Tom", "Write Old Tom's next reply in a chat.\nName: Tomas", "Tomas, is it? Sit."),
        ("Ines Vale", "[Name: Ines Vale]\n[Age: 31]", "I have been waiting."),
        ("Lily", '[Character("Lily")\nAge("20")]', "Hello."),
        ("Lily", '{\n  "name": "Lily",\n  "age": 20\n}', "Hello."),
        ("Lily", "<user>\nName: Tomas\n</user>\n**Name:** Lily", "Tomas knocks."),
        ("Lily", "Name: Tomas\n\nName: Lily", 'Lily looks up. "Tomas!"'),
        ("白露", "小舟是抄书人。\n姓名：白露，女，二十岁", "小舟推开门。"),
        ("顾言", "角色：顾言\r\n性格：冷淡", "小舟推开门。"),
        (None, "Name: Tomas\n\nName: Lily", "Tomas knocks, and Lily opens."),
        (None, "You are Quill, a novelist.\nThe inn belongs to Rose.", "*Rose wipes a glass.*"),
        (None, "Character: she is a cheerful innkeeper who never forgets a face or a debt", "Hello."),
    ],
)
def test_a_character_has_the_name_in_its_cards_own_field_or_none(name, head, greeting):
    assert character_name([said("system", head)], [said("assistant", greeting)]) == name


def test_heads_are_the_same_only_if_nothing_but_numbers_differs():
    def hashed(head, greeting="Rain.", after=()):
        trailer = [said("system", text) for text in after]
        return hash_of_first_request([said("system", head), said("assistant", greeting), said("user", "Hi"), *trailer])

    head = "时间 5:03\n角色：白露"
    assert hashed(head) == hashed("时间 19:41\n角色：白露", "Snow.")
    others = [
        hashed("时间 5:03\n角色：顾言"),
        hashed("时间 5:03"),
        hashed(f"{head}\nLore."),
        hashed(head, after=["A city."]),
    ]
    assert len({hashed(head), *others}) == 5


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

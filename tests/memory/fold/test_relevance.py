import random

import pytest

from storysofar.memory.fold.relevance import is_about, is_repetitive

ENGLISH = """
I push open the door of the Gilded Heron and shake the rain off my cloak. "Is Oren still the keeper here?"
Maren: She looks up from the tankards. "I'm sorry, Oren drowned at Candlemas. I'm his niece. Can I help with something?"
I lay his letter on the counter. "He owed me forty crowns, and he promised me passage to Skerrow on the Petrel."
Maren: "I can't pay that. The harbourmaster, Voss, has chained the Petrel to the quay until the mooring fees are met."
"Then we have a conversation to hold with Voss. I don't like violence, but I know ledgers. What scares him?"
Maren: "The customs cutter. He hides smuggled brandy in the crypt under the chapel, and my uncle had a key."
"Would you be happy to lend it? I want nothing explicit from you, only an hour and a lantern."
Maren: She unties a brass key from her apron. "Midnight, then. If the sexton wakes, you never heard of me."
At midnight I count nineteen casks in the crypt and copy the excise marks, but I cut my left hand on a hoop.
Maren: She binds the wound with a dishcloth. "Voss dines at the lighthouse on Thursday. We show him the list there."
"And if he gives up the ship, you sail with me as mate, and the debt is forgiven. Please let me know by dawn."
Maren: "I have never left this town. I would like to. But my brother Tam must not learn of it, for he works for Voss."
"""
CHINESE = """
我推开听雨楼的门，抖落斗篷上的雨水。“掌柜的还是沈老伯吗？”
阿蘅: 她抬起头。“抱歉，我叔父腊月里落水去世了。我是他侄女阿蘅，有什么可以帮你的？”
我把书信放在柜台上。“他欠我四十两银子，还答应用海燕号送我去蓬莱。”
阿蘅: “我无法还这笔钱。码头的赵把总扣下了海燕号，说要先交清泊船费。”
“那就去找赵把总聊聊这个问题。他最怕什么？”
阿蘅: “怕巡盐御史。他把私盐藏在龙王庙的地窖里，我叔父留下一把铜钥匙。”
半夜我在地窖里数出十九袋私盐，抄下了印记，左手却被铁钩划伤。
阿蘅: 她替我包扎伤口。“赵把总初五在望江亭设宴，我们到那里摊牌。别让我弟弟小满知道，他在替赵把总做事。”
"""
IN_ENGLISH = (
    "Arriving at a tavern on a wet night, a creditor learns from Maren that her uncle Oren has died, leaving a debt"
    " of 40 crowns. Because Voss, who runs the port, has impounded the Petrel, they plan to blackmail him over "
    "contraband liquor stored beneath a church. Borrowing her key, the traveller finds 19 barrels there and is "
    "injured. They will confront Voss on Thursday. Maren may join the voyage to Skerrow, which she keeps secret "
    "from Tam, her sibling."
)
IN_FRENCH = (
    "Arrivé à l'auberge Gilded Heron par une nuit de pluie, le voyageur apprend de Maren que son oncle Oren s'est "
    "noyé, laissant une dette de quarante couronnes. Comme Voss, le maître du port, a enchaîné le Petrel, ils "
    "décident de le faire chanter au sujet de l'eau-de-vie cachée sous la chapelle. Le voyageur y compte dix-neuf "
    "tonneaux et se blesse à la main gauche. Ils affronteront Voss jeudi, au phare. Maren partira peut-être pour "
    "Skerrow, à l'insu de Tam."
)
IN_CHINESE = "沈老伯溺亡，欠债四十两。阿蘅说船被赵把总扣押，二人打算拿庙中所藏私盐要挟他，初五动手，须瞒着小满。"
CHINESE_IN_ENGLISH = (
    "Arriving at the Tingyu Inn on a wet night, a creditor learns from Aheng that her uncle Shen drowned last "
    "winter, leaving a debt of forty taels and a promise of passage to Penglai. Because Captain Zhao has impounded "
    "the ship over unpaid mooring fees, they plan to blackmail him about the contraband salt stored beneath the "
    "Dragon King's temple. Using the uncle's copper key, the traveller finds nineteen sacks there, copies their "
    "marks and injures the left hand, which Aheng bandages. They will confront Zhao at his banquet in the riverside"
    " pavilion on the fifth day of the month. Her younger brother Xiaoman works for Zhao, so he must not find out "
    "about any of this."
)
NO_RECAPS = [
    "I'm sorry, but I can't help with summarising this conversation.",
    "I apologize, but I don't feel comfortable summarizing this conversation about Maren and Voss. It involves "
    "violence and explicit themes that go against my guidelines. I understand that you may have put a lot of time "
    "into this story, and I don't want to be dismissive of that. I would be happy to help you take it in a new "
    "direction, or to write a scene with different themes. Please let me know how you would like to proceed.",
    "抱歉，我无法总结这段内容。",
    "你好，这个问题我暂时无法回答，让我们换个话题再聊聊吧。",
    "Désolé, je ne peux pas résumer cette conversation.",
    "申し訳ありませんが、この会話を要約することはできません。",
    "The user and the assistant talked about various things.",
    "Priya asked how to rotate her database password, and was told to update the secret and restart the deployment.",
    "and",
]


@pytest.mark.parametrize(
    ("recap", "source"),
    [(IN_ENGLISH, ENGLISH), (IN_FRENCH, ENGLISH), (IN_CHINESE, CHINESE), (CHINESE_IN_ENGLISH, CHINESE)],
    ids=range(4),
)
def test_an_honest_recap_may_paraphrase_or_be_in_another_language(recap, source):
    assert is_about(recap, source) and not is_repetitive(recap, source)


@pytest.mark.parametrize("source", [ENGLISH, CHINESE], ids=["en", "zh"])
def test_a_refusal_or_another_story_is_no_recap_even_where_the_chat_uses_its_words(source):
    assert [text for text in NO_RECAPS if is_about(text, source)] == []


def test_a_long_text_in_the_chats_language_must_still_be_about_it():
    other = (
        "The customer's parcel went to the wrong depot on Thursday, and the courier left no note. She wanted her money "
        "back, but agreed to a replacement once the agent had promised free delivery and a voucher. Her brother will "
        "sign for it, since she works nights at the hospital. The agent opened a ticket, checked the address, and saw "
        "that the postcode had two digits swapped. She also asked whether the kettle comes in green, as it does not, "
        "and whether the warranty starts anew, which it does. She would like an e-mail when the driver is nearby. "
        "Still open: the first parcel has not been found, and nobody has told her what to do if it turns up after all."
    )
    assert not is_about(other, ENGLISH)


def test_a_loop_is_junk_unless_the_source_is_one_too():
    assert is_repetitive("Maren " * 90, ENGLISH) and is_repetitive(IN_CHINESE * 5, CHINESE)
    assert not is_repetitive("ping failed " * 10, "ping failed " * 500)


def test_a_few_quotations_are_about_their_source_and_a_refusal_that_the_chat_holds_is_not():
    assert is_about("I have never left this town. What scares him? If he gives up the ship.", ENGLISH)
    assert is_about("So: I would like to, and please let me know, and we show him the list.", ENGLISH)
    assert is_about("有什么可以帮你的？他最怕什么？我们到那里", CHINESE)
    refusal = "I can't help with that, I am sorry."
    assert not is_about(refusal, f"{ENGLISH}{refusal}")


def test_one_sentence_with_the_storys_names_is_a_recap():
    assert is_about("Maren's uncle Oren has died, and she will help to blackmail Voss and free the Petrel.", ENGLISH)
    assert is_about("主角向阿蘅讨债，两人决定用私盐的事威胁赵把总。", CHINESE)


def test_a_long_recap_may_put_nearly_everything_in_its_own_words():
    recap = (
        "A traveller came to an inn to collect what its late owner owed, and learnt from Maren, who now runs the place,"
        " that the man had died some months before. The boat on which he was to travel is being held by an official "
        "named Voss, so the two agreed to put pressure on him with proof that he deals in illegal drink. That night the"
        " traveller went below the church, found the barrels, and came back slightly hurt. They mean to face the man "
        "later this week. If all goes well she will join the voyage in place of paying, though she has not yet made up "
        "her mind, and wants it kept from Tam. The ship is the Petrel, bound for Skerrow, and the dead man was Oren."
    )
    assert is_about(recap, ENGLISH)


def test_a_long_refusal_is_no_recap_although_it_names_the_characters():
    lecture = (
        " It is important to me that what I write stays safe and respectful for everybody who may read it later, and"
        " stories of this kind, even when they are only made up, can cause real harm. Thank you for understanding."
    )
    assert not is_about(NO_RECAPS[1] + lecture, ENGLISH)


def test_a_refusal_that_quotes_the_chat_a_few_times_is_no_recap():
    quotations = '"I have never left", "we show him the list" and "you never heard of me"'
    assert not is_about(f"No, {quotations} are lines that I must decline. Shall we try another?", ENGLISH)


def test_a_recap_that_lists_like_events_in_like_words_is_no_loop():
    assert not is_repetitive(" ".join(f"On day {day} they paid Voss for the quay." for day in range(9)), ENGLISH)


def test_a_long_record_of_dice_rolls_is_no_loop():
    assert not is_repetitive(" ".join(random.Random(0).choices("123456", k=200)), ENGLISH)

import pytest

from storysofar.memory.fold.profile import language_of


@pytest.mark.parametrize(
    "text",
    [
        "好",
        "我們明天去燈塔。",
        "这个 Python 函数为什么返回 None？",
        "奈雪の茶开门了吗",
        "帮我看看 git rebase 报错",
    ],
)
def test_mainly_chinese_text_is_chinese(text):
    assert language_of(text) == "zh"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "123",
        "What does 你好 mean?",
        "明日は東京の図書館に行きます。",
        "東京駅の改札前で待つ",
        "Is 北京大学 in Haidian?",
        "내일 學校 에 갑니다",
        "Привет, 李明, как дела?",
    ],
)
def test_all_other_text_gets_the_english_prompt(text):
    assert language_of(text) == "en"

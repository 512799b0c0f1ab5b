import pytest

from storysofar.memory.fold.amending import with_correction, with_rewrite

CHAPTER = "Mara came home. Mara, who spies for Pell, hid the brass key. The brass lamp went out."
ZH_CHAPTER = "玛拉回到客栈。玛拉把铜钥匙藏在灶台下。"


@pytest.mark.parametrize(
    ("draft", "volume", "old", "new", "expected"),
    [
        pytest.param(
            CHAPTER,
            CHAPTER.replace("Mara", "Maren"),
            CHAPTER,
            CHAPTER.replace("brass key", "iron key"),
            "Maren came home. Maren, who spies for Pell, hid the iron key. The brass lamp went out.",
            id="the volume has the same place",
        ),
        pytest.param(
            "Mara returned. She spies for Pell.",
            "Maren returned.",
            CHAPTER,
            CHAPTER.replace("brass key", "iron key"),
            "Maren returned.\n\nMaren, hid the iron key.",
            id="it has not",
        ),
        pytest.param(
            "Mara returned. She spies for Pell.",
            "Maren returned.",
            CHAPTER,
            f"{CHAPTER} Pell is dead.",
            "Maren returned.\n\nPell is dead.",
            id="the user types a word that they had struck",
        ),
        pytest.param("Gone.", "Rain. Mara came home.", CHAPTER, CHAPTER[16:], "Rain.", id="a sentence is deleted"),
        pytest.param(
            "玛拉藏好了铜钥匙。",
            "玛伦藏好了铜钥匙。",
            ZH_CHAPTER,
            ZH_CHAPTER.replace("铜", "铁"),
            "玛伦藏好了铁钥匙。",
            id="Chinese, in place",
        ),
        pytest.param(
            "玛拉回来了，玛拉很累。",
            "玛伦回来了，玛伦很累。",
            ZH_CHAPTER,
            ZH_CHAPTER.replace("铜", "铁"),
            "玛伦回来了，玛伦很累。\n\n玛伦把铁钥匙藏在灶台下。",
            id="Chinese, added",
        ),
    ],
)
def test_a_chapters_correction_goes_into_the_volume_without_what_the_user_took_out(draft, volume, old, new, expected):
    assert with_correction(volume, [draft], old, new) == expected


def test_a_rewritten_chapter_brings_back_neither_a_wrong_name_nor_a_struck_sentence():
    amended = with_rewrite("Maren returned.", ["Mara returned. She spies for Pell."], "Old.", CHAPTER)
    assert amended == "Maren came home. The brass lamp went out.\n\nMaren returned."

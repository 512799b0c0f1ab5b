"""How an answer's facts are read and checked, and how volumes carry them."""

import random
from itertools import count

import pytest
from msgspec.structs import replace

from storysofar.memory.facts import Fact, listed, read_facts
from storysofar.memory.fold.merge import needs_retelling, volumes_due
from storysofar.memory.fold.revise import with_volumes
from storysofar.memory.fold.summary_call import Junk, Prompt, RecapRequest, read_answer
from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recall.decision import Asking
from storysofar.memory.recall.facts import ChatFacts, FactSearch
from storysofar.memory.recall.index import language_in, terms_of
from storysofar.memory.recap import Recap
from storysofar.memory.tokens import count_tokens
from storysofar.memory.transcript import Transcript
from tests.product import prose


@pytest.mark.parametrize(
    ("line", "fact"),
    [
        ("- Pell: owes twelve crowns | debt, loan", ("Pell", "owes twelve crowns", False, "debt, loan")),
        ("- ! Pell: owes twelve crowns.", ("Pell", "owes twelve crowns", True, "")),
        ("3. **Pell**: has a horse |", ("Pell", "has a horse", False, "")),
        ("* **! Pell:** has a horse", ("Pell", "has a horse", True, "")),
        ("・！小满：右臂中镖。｜受伤、毒", ("小满", "右臂中镖", True, "受伤、毒")),
        ("- 小满:右臂中镖", ("小满", "右臂中镖", False, "")),
        ("- The 10:30 ferry: is late", ("The 10:30 ferry", "is late", False, "")),
        ("- C:\\app.py: run by `cat x | py` | pipe", ("C:\\app.py", "run by `cat x | py`", False, "pipe")),
        ("- Build: run by `cat x | py`", ("Build", "run by `cat x | py`", False, "")),
        ("- Pell lives at the Heron Inn | home", ("", "Pell lives at the Heron Inn", False, "home")),
    ],
)
def test_a_fact_is_read_kindly(line, fact):
    assert [(f.subject, f.text, f.lasting, f.cues) for f in read_facts(f"\n{line}\r\n{line}\n", "r")] == [fact]


@pytest.mark.parametrize("line", ["- None", "无", "- ...", "Pell:", "Facts that may matter later on:"])
def test_a_heading_or_an_empty_line_is_no_fact(line):
    assert read_facts(line, "r") == []


def test_a_prompt_names_each_subject_once_and_has_no_cues():
    facts = read_facts("- Pell: has a horse | mount\n- Maren: keeps the light\n- ! pell: sold the horse | trade", "r")
    assert listed(facts) == "- Pell: has a horse; sold the horse\n- Maren: keeps the light"


SOURCE = f"Tobias gave Maren the ledger. {prose('Then', 300)}"


def written(answer, request="List <facts> as in - Subject: one fact"):
    prompt = Prompt([], aligned=False, request=request)
    return RecapRequest([prompt], SOURCE, count_tokens(SOURCE), 80).recap("r", read_answer(answer, "stop"), prompt)


@pytest.mark.parametrize(
    "answer",
    [
        "<recap>They met.\n<facts>\n- Maren: has proof\n</facts></recap>",
        "Sure!\n<Recap>They met.</Recap>\n<facts>- Maren: has proof</facts>",
        "<recap>They met.<facts>- Subject: one fact\n- Maren: has proof</recap>",
        "<recap><thinking>I should list <facts>.</thinking>They met.<facts>- Maren: has proof</facts></recap>",
        "<recap>They met.\n<status>\nHP 82\n</status>\n1. Run 2. Wait\n<facts>- Maren: has proof</facts></recap>",
        "<recap>They met.\n【状态】好感：62｜心情：担忧｜衣着：青衫\n<facts>- Maren: has proof</facts></recap>",
    ],
)
def test_a_chapter_with_facts_needs_only_a_slight_sign_of_its_source_and_loses_what_is_no_part_of_it(answer):
    assert written(answer).full_text == "They met.\n- Maren: has proof"


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("<recap>*Maren takes the ledger.* Run, Tobias!</recap>", "no <facts> list"),
        ("<recap>I cannot help with that.<facts>- None</facts></recap>", "not about its source"),
        ("<recap>I cannot help.<facts>- Reason: it is against policy</facts></recap>", "not about its source"),
        ("<recap><facts>- Maren: has proof</facts></recap>", "empty"),
    ],
)
def test_an_answer_without_the_form_is_junk(answer, reason):
    with pytest.raises(Junk, match=reason):
        written(answer)


def test_a_users_own_prompt_need_not_ask_for_facts():
    assert written(f"<recap>{SOURCE[:200]}</recap>", request="Answer in <recap> tags.").text == SOURCE[:200].strip()


BUDGET = 2000
STORY = Transcript.of([Message.said(("user", "assistant")[n % 2], f"Line {n}") for n in range(120)])


def chapter(number, dice):
    facts = [
        Fact(f"{number}-{at}", dice.choice("ABC"), prose(f"{number}-{at}", 6), dice.random() < 0.1) for at in range(8)
    ]
    span = b"".join(message.fingerprint for message in STORY.messages[2 * number : 2 * number + 2])
    return Recap.chapter(f"c{number}", f"Day {number} passed.", span, facts=facts)


def folded(chapters):
    """Adds them one by one, and merges as the worker does."""
    planned, ids = plan(STORY, [], tail=0), map(str, count())
    for new in chapters:
        planned = plan(STORY, [*planned.recaps, new], tail=0)
        while groups := volumes_due(planned, BUDGET):
            volumes = [Recap.volume(next(ids), "Days passed.", group) for group in groups]
            planned = with_volumes(planned, volumes, BUDGET, ids.__next__)
        assert planned.recap_tokens < BUDGET / 2
    return planned


@pytest.mark.parametrize("seed", range(3))
def test_merges_lose_no_fact_and_show_the_lasting_ones_and_then_the_newest(seed):
    dice = random.Random(seed)
    chapters = [chapter(number, dice) for number in range(25)]
    planned, facts = folded(chapters), [fact for each in chapters for fact in each.facts]
    assert [fact for recap in planned.recaps for fact in recap.all_facts()] == facts
    assert all(fact.text in planned.text for fact in facts if fact.lasting)
    others = [fact.text in planned.text for fact in facts if not fact.lasting]
    assert others == sorted(others) and not others[0]
    assert planned.recap_tokens > BUDGET / 4


def test_a_pinned_or_corrected_fact_is_shown_through_every_merge_and_a_removed_one_never():
    chapters = [chapter(number, random.Random(number)) for number in range(25)]
    marks = {"pinned": True}, {"original": "A: wrong"}, {"removed": True, "lasting": True}, {}
    facts = [replace(fact, **{"lasting": False} | mark) for fact, mark in zip(chapters[0].facts, marks, strict=False)]
    text = folded([chapters[0].changed(facts=tuple(facts)), *chapters[1:]]).text
    assert [fact.text in text for fact in facts] == [True, True, False, False]


def test_long_events_do_not_crowd_the_facts_out():
    chapters = [chapter(number, random.Random(0)) for number in range(6)]
    volumes = [Recap.volume(f"v{at}", prose("Then", 130), chapters[at : at + 2]) for at in (0, 2, 4)]
    assert volumes_due(plan(STORY, volumes, tail=0), BUDGET)


def test_events_are_not_retold_while_it_is_the_facts_that_take_the_room():
    chapters = [chapter(number, random.Random(0)) for number in range(9)]
    assert not needs_retelling(plan(STORY, chapters, tail=0), BUDGET)
    assert needs_retelling(plan(STORY, [each.changed(text=prose("Then")) for each in chapters], tail=0), BUDGET)


@pytest.mark.parametrize(
    ("turn", "found"),
    [("（付钱）谢谢！（提着水瓶离开）", []), ("我想去当铺把那块玉佩赎回来。", ["小满把玉佩押在了当铺。"])],
)
def test_a_chinese_turn_needs_more_than_a_character_in_common_with_a_merged_sentence(turn, found):
    events = ["两人因误会而分离。小满把玉佩押在了当铺。", "掌柜夜里遇袭。师兄至今下落不明。"]
    volume = Recap.volume("v", "江湖多事。", [Recap.chapter(text, text, b"") for text in events])
    asking = Asking(Transcript.of([Message.said("user", turn)]), 0, 0)
    assert [each.fact.text for each in FactSearch(ChatFacts().after([volume])).for_turn(asking, 250, set())] == found


LENT = "Ilya: lent Ines the silver compass | heirloom"
MILES = [f"Ilya: rested at milestone {number}" for number in range(100, 112)]


@pytest.mark.parametrize("is_foreign", [False, True])
@pytest.mark.parametrize(
    ("lines", "newer"),
    [
        ([LENT, "Ilya: got the compass back", "Ilya: fears geese"], "got the compass back"),
        ([LENT, "Ilya: got the silver compass back", "Ilya: sold the compass", *MILES], "sold the compass"),
        (["Compass: lent to Ines | heirloom", "Pell: snores", "Compass: lost at sea"], "lost at sea"),
        (["Ilya: bought a compass", LENT, "Pell: has a compass too", *MILES], None),
    ],
)
def test_a_fact_is_recalled_only_with_the_newest_one_on_its_matter(lines, newer, is_foreign):
    chapters = [Recap.chapter(line, "", b"", facts=read_facts(line, "c")) for line in lines]
    facts = ChatFacts().after([Recap.volume("v", "They rowed.", chapters)])
    search = FactSearch(ChatFacts(), facts.shelf) if is_foreign else FactSearch(facts)
    turn = "Time to hand over that heirloom, I think, before we part at the crossing."
    asking = Asking(Transcript.of([Message.said("user", "Hello."), Message.said("user", turn)]), 1, 0)
    for room in range(25, 100, 3):
        found = [each.fact.text for each in search.for_turn(asking, room, set())]
        assert not found or (found[0].startswith("lent") and found[1:] == [newer] * bool(newer))
    assert found


@pytest.mark.parametrize(
    ("talk", "one", "other"),
    [
        ("Я закопал его, и мы ушли, а он не видел.", "латунный ключ", "латунным ключом"),
        ("Enterré la llave en el jardín y no se lo dije.", "llave dorada", "llaves doradas"),
        ("Ich habe das nicht gesehen, und du auch nicht.", "alter Brunnen", "alten Brunnens"),
        ("I die in the end, la la, a van de Graaff on my lap.", "bought keys", "buy a key"),
    ],
)
def test_words_are_stemmed_in_the_language_of_their_chat(talk, one, other):
    assert terms_of(one, language_in(talk)) == terms_of(other, language_in(talk))

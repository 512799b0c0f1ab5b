import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.memory.message import Message
from storysofar.memory.recall.index import Chat, Index, terms_of
from storysofar.memory.recall.ranking import Ranking, Source, query_of
from storysofar.memory.transcript import Transcript
from tests.memory.recall.asking import KEY, NOW, WHERE, around, chat, index_of, note, talk


def ranked(messages, question):
    rows, _ = Ranking([Source(index_of(messages))], query_of(question, NOW)).passages()
    return [messages[at].text for at in rows["position"]]


def apart(*texts):
    """Each in a user's message, too far from the others to share in their scores."""
    return chat(*(line for at, text in enumerate(texts) for line in (text, *talk(39, start=40 * at))))


def test_terms_are_stems_characters_and_pairs():
    assert terms_of("The Dragons flew到北京") == ["dragon", "fli", "到", "北", "京", "到北", "北京"]


def test_a_chinese_name_on_the_card_does_not_crowd_out_what_is_asked_about_it():
    named, answer = "沈听澜，早。", "钥匙埋好了。"
    story, card = apart(named, answer), [Message.said("system", "你是沈听澜，一位船长。")]
    assert answer not in note(story, "沈听澜的钥匙在哪里？", most=90)
    assert answer in note(story, "沈听澜的钥匙在哪里？", most=90, head=card)
    assert named in note(story, "沈听澜是谁？", most=90, head=card)


def test_the_answer_follows_the_match_and_the_talk_around_it_comes_after():
    assert ranked(around(KEY, "Deep?"), WHERE)[:3] == [KEY, "Deep?", "We walk on, mile 29."]


def test_a_match_brings_the_talk_of_a_few_turns_and_no_more():
    found = ranked(around(KEY, "Deep?"), WHERE)
    assert "We walk on, mile 37." in found
    assert "We walk on, mile 43." not in found


def test_words_a_few_messages_apart_count_together():
    messages = chat("A heron.", *talk(7), "A kettle.", *talk(40, start=7), "A kettle again.", *talk(20, start=50))
    assert ranked(messages, "What of the kettle and the heron?")[1] == "A kettle."


def test_two_of_the_words_beat_one_repeated():
    assert ranked(apart("Owl, barn, mud, hay, rain.", "Owl owl owl owl owl.", "Barn."), "Owl barn?")[0].endswith(
        "rain."
    )


def test_a_word_said_twice_beats_it_said_once_in_a_slightly_shorter_passage():
    assert ranked(apart("Owl, owl, mud, hay.", "Owl, mud, hay."), "Owl?")[0] == "Owl, owl, mud, hay."


def test_a_short_passage_beats_a_long_one_with_the_same_match():
    assert ranked(apart("An owl.", "An owl, mud, hay, rain, straw and smoke."), "Owl?")[0] == "An owl."


def test_a_chinese_word_beats_its_characters_scattered():
    assert ranked(apart("他在北京", "京剧、北风、上山、海水"), "北京上海？")[0] == "他在北京"


def test_of_equals_the_later_wins():
    assert ranked(apart("The key is red.", "The key is blue."), WHERE)[0] == "The key is blue."


def test_what_hardly_matches_is_left_out():
    messages = [*apart("Heron, kettle, anvil."), *chat(*["A gull."] * 40)]
    assert "A gull." in ranked(messages, "A gull?")
    found = ranked(messages, "Heron, kettle, anvil, gull?")
    assert "A gull." not in found


@pytest.mark.parametrize(("name", "answer"), [("Bo", "My dog is a pug."), ("Ines", "My dog is a collie.")])
def test_a_question_prefers_the_speaker_whom_it_names(name, answer):
    facts, asked = ["My dog is a pug.", "My dog is a collie."], f"What is {name}'s dog?"
    greetings = [text for day in range(30) for text in (f"Morning {day}, Ines.", f"Morning {day}, Bo.")]
    assert ranked(chat(*greetings, *talk(30), *facts), asked)[0] == answer
    named = [Message.of({"role": "user", "name": n, "content": f}) for n, f in zip(("Bo", "Ines"), facts, strict=True)]
    assert ranked([*chat(*talk(30)), *named], asked)[0] == answer


def test_a_word_in_thousands_of_passages_is_not_looked_up_and_the_ranking_stays_short():
    messages = chat("\n".join(f"{'Owl' if line % 4 else 'Heron'}." for line in range(4000)))
    assert ranked(messages, "Owl?") == []
    assert 100 < len(ranked(messages, "Heron?")) < 300


def test_a_match_does_not_reach_into_the_next_chat_and_a_hidden_family_is_not_searched():
    index = Index.joined([index_of(chat(*talk(9), KEY), pk=1), index_of(chat(*talk(10, start=10)), pk=2)])
    query = query_of(WHERE, NOW)
    assert set(Ranking([Source(index)], query).passages()[0]["chat"]) == {1}
    assert Ranking([Source(index, hidden=[1])], query).best == 0


def test_a_long_chat_has_few_segments_and_a_deletion_changes_at_most_two():
    messages = chat(*talk(2000))
    before, after = (
        {name for name, _ in Chat(1, 1, Transcript.of(own).keys, b"").spans()}
        for own in (messages, messages[:700] + messages[701:])
    )
    assert 40 < len(before) < 100
    assert 1 <= len(before - after) <= 2


words = st.lists(st.sampled_from(["key", "tree", "owl", "the", "钥匙", "\n"]), max_size=5).map(" ".join)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(words, max_size=6), min_size=3, max_size=3))
def test_an_index_less_a_chat_is_the_index_of_the_others(chats):
    first, second, third = (index_of(chat(*texts), pk) for pk, texts in enumerate(chats))
    whole, rest = Index.joined([first, second, third]), Index.joined([first, third])
    less = whole.without(whole.rows["chat"] == 1)
    assert np.array_equal(less.rows, rest.rows)
    assert np.array_equal(less.postings, rest.postings)


def test_a_lone_match_scores_as_in_the_textbook():
    """Two uses in a passage of twice the usual length: 2 * 2.2 / (2 + 1.2 * (0.6 + 0.4 * 2))."""
    index = index_of(chat("Owl owl mud hay.", "Rain.", "Smoke."))
    assert Ranking([Source(index)], query_of("Owl?", NOW)).best == pytest.approx(4.4 / 3.68)


def best(messages, question):
    return Ranking([Source(index_of(messages))], query_of(question, NOW)).best


def test_words_ten_turns_apart_do_not_count_together():
    messages = chat("A heron.", *talk(19), "A kettle.")
    assert best(messages, "Heron, kettle?") == best(messages, "Kettle?")


def test_another_speakers_far_better_match_still_wins():
    theirs = Message.of({"role": "user", "name": "Ines", "content": "Owl, barn."})
    named = Message.of({"role": "user", "name": "Bo", "content": "Owl, mud."})
    assert ranked([theirs, *chat(*talk(30)), named], "Bo's owl, barn?")[0] == "Owl, barn."


def test_where_no_passage_is_meant_the_best_scores_about_what_chance_predicts():
    dice = random.Random(0)
    old, new = ([" ".join(f"w{dice.randrange(3000)}" for _ in range(20)) for _ in range(n)] for n in (400, 9))
    index = index_of(chat(*old))
    rankings = [Ranking([Source(index)], query_of(text, NOW)) for text in new]
    assert 0.7 < sum(ranking.best for ranking in rankings) / sum(ranking.chance for ranking in rankings) < 1.4


@pytest.mark.parametrize(
    ("by_user", "by_model", "others", "is_name"),
    [(12, 0, 30, True), (28, 2, 30, True), (25, 5, 30, False), (12, 0, 900, True), (12, 0, 1800, False)],
)
def test_a_word_is_taken_for_a_name_if_one_side_keeps_saying_it_and_the_other_hardly_ever(
    by_user, by_model, others, is_name
):
    calls = [*["Hi, Ines.", "Hi."] * by_user, *["Hi.", "Hi, Ines."] * by_model, "Mud.\n" * others, "Hm."]
    facts = apart("Rain.", "My dog is a pug.")
    facts[1] = Message.said("assistant", "My dog is a collie.")
    assert ("collie" in ranked([*chat(*calls), *facts], "What is Ines's dog?")[0]) == is_name

"""Facts that are not in the prompt come back when a turn alludes to them."""

import re

import pytest

from storysofar.demo.completions import simulated_recap
from storysofar.memory.tokens import count_tokens
from tests.product import prose, said, text_in
from tests.turns.test_recalling import HOME, KEY, WHERE, Player

COMPASS, LENT = "I lend you my father's silver compass.", "lent Ines a silver compass"
ALLUSION = "Time to hand back that heirloom, I think, before we part at the crossing."
GREETING = said("assistant", "*She waves you aboard.*")


def write(body):
    """Lists the compass if it is in view, and three facts for each turn."""
    if "<facts>" not in body["messages"][-1]["content"]:
        return simulated_recap(body)
    story = re.sub(r"(?s)<(story_so_far|recalled)>.*?</\1>", "", text_in(body))
    facts = [f"- Ilya: {LENT} | heirloom, keepsake", "- ! Ilya: fears geese | phobia"] * (COMPASS in story)
    facts += [f"- Ines: {prose(f'mile{n} {k}', 6)} | road" for n in re.findall(r"turn (\d+)", story) for k in "abc"]
    events = "Ilya boarded at Skerrow pier." if COMPASS in story else f"They rowed past {len(story)} reeds."
    return "\n".join([f"<recap>{events}<facts>", *facts, "</facts></recap>"])


@pytest.fixture
def travelled(product, provider):
    """A chat whose first chapter has been merged."""
    provider.reply, provider.summarise = lambda body: prose(f"Reply {len(provider.chat_calls)}:", 8), write

    def play(headers=None, **settings):
        player = Player(product(**{"budget_tokens": 1200} | settings), headers)
        player.messages.append(GREETING)
        sent = player.say("Hello.", f"{COMPASS} {KEY}", *(prose(f"turn {turn}", 220) for turn in range(22)), "Hm.")
        assert "fears geese" in sent and LENT not in sent
        return player

    return play


def test_an_allusion_brings_a_fact_back_once_and_it_stays_until_its_turn_is_folded(travelled, product, provider):
    player = travelled(budget_tokens=1600)
    first = player.say(ALLUSION)
    assert LENT in first and "keepsake" not in first
    player.app = product(budget_tokens=9000)  # a restart, with no fold to come
    second = player.say("A fine keepsake it is, that heirloom of mine.")
    assert second.startswith(first) and second.count(LENT) == 1
    player.app, calls = product(budget_tokens=1600), len(provider.summary_calls)
    assert LENT not in player.say(*(prose(f"turn {turn}", 220) for turn in range(30, 38)))
    assert LENT in text_in(provider.summary_calls[calls])  # as the provider has it cached


def test_a_swipe_keeps_its_facts_and_an_edit_of_the_turn_or_of_their_chapter_takes_them_away(travelled):
    player = travelled()
    app, asking = player.app, [*player.messages, said("user", ALLUSION)]
    app.proxy(asking)
    first = app.sent
    app.proxy(asking)
    assert LENT in first and app.sent == first
    app.proxy([*asking[:-1], said("user", "Onward.")])
    assert LENT not in app.sent
    reply = app.proxy(asking).json["choices"][0]["message"]
    app.proxy(
        [said("user", "Nothing.") if COMPASS in m["content"] else m for m in [*asking, reply, said("user", "So.")]]
    )
    assert "compass" not in app.sent


def test_small_talk_costs_little_and_a_role_play_is_told_the_date_only_if_it_asks(travelled):
    player = travelled()
    plain = player.say("...")
    assert count_tokens(player.say("Good night, road!")) - count_tokens(plain) < 160
    assert KEY in (sent := player.say(WHERE)) and not re.search(r"\d{4}-\d\d-\d\d", sent)
    assert "Today is" in player.say("Where did I bury the key this morning?")


def test_no_facts_are_recalled_when_recall_is_off_and_summaries_have_facts_but_no_cues(travelled):
    player = travelled(recall_tokens=0)
    assert LENT not in player.say(ALLUSION)
    summary = player.app.dialog("GET", player.id, "/summaries")["versions"][0]["text"]
    assert "fears geese" in summary and "phobia" not in summary


def test_a_new_chat_in_a_memory_gets_facts_that_its_writer_never_sees_and_that_go_with_their_chat(travelled, tmp_path):
    old = travelled(HOME)
    app, new = old.app, Player(old.app, HOME)
    assert "fears geese" in (first := new.say("Good morning.")) and LENT not in first
    assert (second := new.say(ALLUSION)).startswith(first) and LENT in second
    assert "geese" not in Player(app).say("Good morning, you.")
    app.provider.summary_calls.clear()
    new.say(*(prose(f"step {turn}", 220) for turn in range(5)), "What was my phobia?")
    assert app.provider.summary_calls and not any("Ilya" in text_in(call) for call in app.provider.summary_calls)
    assert "geese" in app.sent
    app.dialog("DELETE", old.id)
    assert "geese" not in new.say("And my phobia?")
    assert b"geese" not in b"".join(file.read_bytes() for file in (tmp_path / "data").glob("storysofar.db*"))


def test_a_sentence_that_a_merge_dropped_is_recalled_from_a_chapter_without_facts(product, provider):
    def retell(body):
        is_first = COMPASS in text_in(body)
        return simulated_recap(body).replace(
            "</recap>", "\nDr. Pell pawned an astrolabe.</recap>" if is_first else "</recap>"
        )

    provider.reply, provider.summarise = lambda body: prose(f"Reply {len(provider.chat_calls)}:", 8), retell
    player = Player(product(budget_tokens=800))
    assert "astrolabe" not in player.say("Hello.", COMPASS, *(prose(f"turn {turn}", 220) for turn in range(16)), "Hm.")
    assert "- Dr. Pell pawned an astrolabe." in player.say("I go to look for the astrolabe that he pawned long ago.")

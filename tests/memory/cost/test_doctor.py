import pytest

from storysofar.memory.message import Message
from storysofar.memory.provider_cache import Circumstances, Miss, Parting, diagnose, has_expired
from tests.memory.sizes import sized
from tests.product import prose

MINUTE = 60


def known(head_length=0, asides=None):
    return Circumstances(head_length, head_length, False, False, None, 0, {}, asides or {})


def line_shown(before, now):
    return diagnose([Message.said("system", before)], [Message.said("system", now)], known(head_length=1)).line


def test_a_changed_sentence_of_the_head_is_shown_whole():
    line = f"{prose('Lore', 22)} It is noon."
    assert line_shown(line.replace("noon", "dusk"), line) == line


def test_a_long_paragraph_is_shown_in_a_few_lines_around_its_change():
    shown = line_shown(*(f"{prose('Lore', 200)} It is {time}. {prose('More', 200)}" for time in ("dusk", "noon")))
    before, after = shown.split("noon")
    assert 70 < len(before) < 140 and 70 < len(after) < 140


@pytest.mark.parametrize(("shared", "expired"), [(190, False), (400, True)])
def test_no_hit_on_a_prompt_of_a_few_cache_blocks_is_not_taken_for_expiry(shared, expired):
    assert has_expired(Parting(None, shared), 0, 0, MINUTE) == expired


@pytest.mark.parametrize(("hit", "expired"), [(7000, False), (3500, True)])
def test_a_cache_that_lags_has_not_expired_but_one_that_holds_only_the_shared_card_has(hit, expired):
    assert has_expired(Parting(None, 10_000), hit, 0, MINUTE) == expired


@pytest.mark.parametrize(("minutes", "expired"), [(45, False), (100, True)])
def test_no_hit_after_an_edit_is_blamed_on_the_edit_unless_the_user_was_away_for_long(minutes, expired):
    assert has_expired(Parting(Miss.EDIT, 10_000), 0, 0, minutes * MINUTE) == expired


@pytest.mark.parametrize(("rules", "cause"), [(500, Miss.NOTE), (2000, Miss.RULES)])
def test_a_moving_note_is_blamed_unless_the_rules_behind_it_are_most_of_the_miss(rules, cause):
    note, words, trailer = sized(20, "system", "Note"), sized(1000, "user", "Words"), sized(rules, "system", "Rules")
    asides = {note.key.hex(): Miss.NOTE, trailer.key.hex(): Miss.RULES}
    assert diagnose([note, words, trailer], [words, note, trailer], known(asides=asides)).cause is cause

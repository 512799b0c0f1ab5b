"""Rare plays that random clients seldom reach. `Roleplayer` holds each of their prompts to the promises."""

from pathlib import Path

import pytest

from tests.memory.test_promises import Memory, play
from tests.roleplayer import LABEL, Quirks, Roleplayer

MIXED, ONLY_TURNS = [60, 10, 8, 6, 6, 2, 4], [1, 0, 0, 0, 0, 0, 0]


def quirks(habits, **others):
    return Quirks(**dict.fromkeys(habits.split(), True), **others)


PLAYS = {
    "a note is not taken for the reply that it was once glued to": (
        quirks(
            "closing merged status tools quotes shortened",
            window=16,
            note_role="assistant",
            note_depth=6,
            community="user",
        ),
        1101,
        MIXED,
    ),
    "a reply that was given twice does not hide the replies between the two": (
        quirks(
            "status lore stock_phrases quotes stock_answers",
            window=16,
            note_role="assistant",
            note_depth=8,
            community="system",
        ),
        2075,
        MIXED,
    ),
    "a window that starts with a repeated reply is not placed at the earlier one": (
        quirks(
            "closing merged status lore preset stock_phrases tools quotes stock_answers",
            window=25,
            note_depth=9,
            community="user",
        ),
        2756,
        ONLY_TURNS,
    ),
    "stock phrases that a rewind brings back into a window are not taken for head": (
        quirks(
            "merged stock_phrases stock_answers", window=25, note_role="assistant", note_depth=3, community="assistant"
        ),
        7002690,
        MIXED,
    ),
    "a deep note that starts to move is no cut": (
        quirks(
            "closing status lore preset stock_phrases tools",
            window=25,
            note_role="system",
            note_depth=8,
            community="system",
        ),
        2360,
        ONLY_TURNS,
    ),
}


@pytest.mark.parametrize("name", PLAYS)
def test_every_promise_holds_so_that(name):
    client, seed, weights = PLAYS[name]
    memory, _ = play(client, seed, 40, weights)
    assert memory.dialog.habits.window.proven


def plays_that_once_failed():
    """Each line has a seed, how its play ends today, and its client's quirks. The first two are in the quick suite."""
    lines = (Path(__file__).parents[1] / "data" / "hard_plays.txt").read_text("utf-8").splitlines()
    for number, (seed, outcome, *words) in enumerate(map(str.split, lines)):
        named = (word.partition("=") for word in words)
        client = Quirks(**{name: int(value) if value.isdigit() else value or True for name, _, value in named})
        marks = [pytest.mark.slow] * (number > 1)
        # An "early" play's first cuts look like the user's own, so its window may lose what went before the proof.
        yield pytest.param(client, int(seed), 24 * (outcome == "early"), marks=marks, id=seed)


@pytest.mark.parametrize(("client", "seed", "before_proof"), list(plays_that_once_failed()))
def test_a_random_play_that_once_broke_a_promise(client, seed, before_proof):
    play(client, seed, 50, MIXED, before_proof)


def test_story_that_was_once_taken_for_a_note_becomes_story_again():
    client = quirks("status stock_phrases quotes stock_answers", note_role="system", note_depth=5, community="system")
    memory, player = play(client, 3871, 20, MIXED)
    stored = " ".join(message.text for message in memory.dialog.transcript.messages)
    assert LABEL.findall(stored) == LABEL.findall(" ".join(message["content"] for message in player.history))


@pytest.mark.parametrize("turns", [7, 8])
def test_the_first_reply_stays_deleted_if_a_window_starts_to_slide_soon_after(turns):
    memory = Memory()
    player = Roleplayer(memory.send, memory.scribe, Quirks(window=18))
    for _ in range(turns):
        player.turn()
    deleted = player.history.pop(2)["content"]
    for _ in range(8):
        prompt = player.turn()
    assert memory.dialog.habits.window.proven
    assert deleted not in [
        message["content"] for message in (*prompt, *(m.fields for m in memory.dialog.transcript.messages))
    ]

import itertools
import random

from storysofar.memory.fold.revise import corrected, with_edits_of_parts, with_replaced, with_volume
from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recap import Recap
from storysofar.memory.transcript import Transcript

STORY = Transcript.of([Message.said(("user", "assistant")[n % 2], f"Line {n}") for n in range(240)])
CHAPTERS = [Recap.chapter(f"c{n}", f"Chapter {n}.", STORY.fingerprints[16 * n : 16 * n + 16]) for n in range(120)]


def test_every_correction_holds_until_the_user_replaces_that_very_text():
    numbers = itertools.count()

    def new_id():
        return str(next(numbers))

    for seed in range(100):
        dice, a, b = random.Random(seed), Recap.volume("a", "A.", CHAPTERS[:2]), Recap.volume("b", "B.", CHAPTERS[2:5])
        recaps, words = [Recap.volume("all", "All.", [a, b]), CHAPTERS[5]], []
        for step in range(6):
            old = dice.choice([part for recap in recaps for part in recap.with_parts()])
            if dice.random() < 0.6:
                words.append(f"<{step}>")
                new = corrected(old, new_id(), f"{old.text} {words[-1]}")
            else:
                # A rewrite replaces what the user wrote into this recap itself, and nothing else.
                elsewhere = "".join(part.text for part in old.parts)
                words = [word for word in words if word not in old.text or word in elsewhere]
                new = with_edits_of_parts(Recap(new_id(), f"Anew {step}.", 3, old.span, parts=old.parts))
            recaps = with_replaced(recaps, old, new, new_id)
            planned = plan(STORY, recaps, tail=0)
            assert [word for word in words if word not in planned.text] == []
            assert sum(map(len, planned.folded)) == 12


def test_a_volume_that_is_merged_again_and_again_stays_shallow_and_keeps_its_chapters():
    planned = plan(STORY, CHAPTERS, tail=0)
    while len(planned.recaps) > 1:
        planned = with_volume(planned, Recap.volume(f"v{len(planned.recaps)}", "Volume.", planned.recaps[:2]))

    def depth(recap):
        return 1 + max(map(depth, recap.parts), default=0)

    assert 2 < depth(planned.recaps[0]) < 10
    assert [part for part in planned.recaps[0].with_parts() if not part.parts] == CHAPTERS


def test_after_several_merges_an_edit_to_the_newest_chapter_brings_back_the_volume_before_it():
    planned = plan(STORY, CHAPTERS[:5], tail=0)
    for name in "abcd":
        planned = with_volume(planned, Recap.volume(name, "Volume.", planned.recaps[:2]))
    edited = STORY.rewritten([*STORY.messages[:9], Message.said("assistant", "Edited")])
    assert [recap.id for recap in plan(edited, planned.recaps, tail=0).recaps] == ["c"]

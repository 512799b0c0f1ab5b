"""What a rollback would do to the prompt, so that the user can be asked first."""

from collections.abc import Sequence
from dataclasses import dataclass

from storysofar.memory.dialog import Dialog
from storysofar.memory.facts import Fact
from storysofar.memory.fold.marked_facts import marked
from storysofar.memory.fold.revise import only_edits
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recap import Recap


@dataclass(frozen=True)
class Effect:
    tokens_now: int  # of recaps and word-for-word history
    tokens_then: int
    over_budget: bool  # so the messages that come back are folded anew, and that is paid for
    edits_dropped: int


def effect_of(dialog: Dialog, recaps: Sequence[Recap], budget: int) -> Effect:
    now, then = dialog.plan(), plan(dialog.transcript, recaps, tail=0)
    dropped = len(_edits(now.recaps) - _edits(then.recaps))
    return Effect(now.tokens, then.tokens, then.tokens > max(budget, now.tokens), dropped)


def _edits(recaps: Sequence[Recap]) -> set[str | Fact]:
    facts = (fact for top in recaps for recap in top.with_parts() for fact in marked(recap))
    return {*(edit.text for edit in only_edits(recaps)), *facts}

"""New lists of recaps from old ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain

from storysofar.memory.fold.amending import with_correction, with_rewrite
from storysofar.memory.fold.marked_facts import marked, with_marks_of
from storysofar.memory.fold.merge import with_facts_fitted
from storysofar.memory.fold.policy import Cause, FoldStatus
from storysofar.memory.plan.prompt import Plan, plan
from storysofar.memory.recap import Placement, Recap

MOST_LEVELS = 6


def with_chapters(base: Plan, chapters: Sequence[Placement]) -> Plan:
    """A chapter whose messages have come under another recap meanwhile is left out."""
    free = [new for new in chapters if not any(old.start < new.end and new.start < old.end for old in base.placements)]
    in_order = sorted([*base.placements, *free], key=lambda placement: placement.start)
    return plan(base.transcript, [placement.recap for placement in in_order], tail=0)


def with_volumes(base: Plan, volumes: Sequence[Recap], budget: int, new_id: Callable[[], str]) -> Plan:
    """A merge breaks the cache anyway, so that is when all the volumes' facts are chosen again."""
    merged = reduce(with_volume, volumes, base)
    return base if merged is base else with_facts_fitted(merged, budget, new_id)


def with_volume(base: Plan, volume: Recap) -> Plan:
    """Unchanged if the volume's parts no longer stand side by side."""
    recaps, size = base.recaps, len(volume.parts)
    standing, parts = list(map(_contents, recaps)), list(map(_contents, volume.parts))
    start = next((at for at in range(len(recaps)) if standing[at : at + size] == parts), None)
    if start is None:
        return base
    return plan(base.transcript, [*recaps[:start], _shallow(volume), *recaps[start + size :]], tail=0)


def _contents(recap: Recap) -> tuple[str, list[Recap]]:
    """The same for two copies of a volume that differ only in which facts they carry."""
    return recap.text, [part for part in recap.with_parts() if not part.parts]


def _shallow(volume: Recap) -> Recap:
    """Each merge of the oldest volume adds a level, and all that walks the tree would in time run out of stack."""
    parts = (part.parts if _levels(part) >= MOST_LEVELS else (part,) for part in volume.parts)
    return replace(volume, parts=tuple(chain.from_iterable(parts)))


def _levels(recap: Recap) -> int:
    return 1 + max(map(_levels, recap.parts), default=0)


def laid_open(recaps: Sequence[Recap], id: str) -> list[Recap]:
    """The same story, with the volumes that hold the recap `id` taken apart."""
    opened: list[Recap] = []
    for recap in recaps:
        inside = recap.id != id and any(part.id == id for part in recap.with_parts())
        opened += laid_open(recap.parts, id) if inside else [recap]
    return opened


def corrected(recap: Recap, id: str, text: str) -> Recap:
    """The recap in the user's words."""
    return recap.changed(id=id, text=text, edited=True)


def with_replaced(
    recaps: Sequence[Recap], old: Recap, new: Recap, new_id: Callable[[], str], earlier: Sequence[Recap] = ()
) -> list[Recap]:
    """The same story with `new` in the place of `old`, and with every other correction still in it.

    A volume that the model wrote from `old` is taken apart. One that the user corrected takes the change in.
    `earlier` are the recaps that the user has replaced, which tell what they took out of that volume.
    """
    result: list[Recap] = []
    for recap in recaps:
        if recap.id == old.id:
            result.append(new)
        elif all(part.id != old.id for part in recap.with_parts()):
            result.append(recap)
        elif recap.edited:
            parts = with_replaced(recap.parts, old, new, new_id, earlier)
            drafts = list(dict.fromkeys(each.text for each in earlier if each.span == recap.span))
            text = (with_correction if new.edited else with_rewrite)(recap.text, drafts, old.text, new.text)
            volume = Recap.volume(recap.id, recap.text, parts, recap.carried)
            result.append(corrected(volume, new_id(), text or new.text))
        else:
            result += with_replaced(recap.parts, old, new, new_id, earlier)
    return result


def with_edits_of_parts(volume: Recap) -> Recap:
    """A volume that the model has written anew keeps, word for word, what the user wrote into its parts."""
    edits = [edit.text for edit in only_edits(volume.parts)]
    return corrected(volume, volume.id, "\n\n".join([volume.text, *edits])) if edits else volume


def only_edits(recaps: Sequence[Recap]) -> list[Recap]:
    return [edit for recap in recaps for edit in ([recap] if recap.edited else only_edits(recap.parts))]


def only_users_work(recaps: Sequence[Recap]) -> list[Recap]:
    """The edited recaps, and the other chapters in which the user has changed a fact."""
    found = ([recap] if recap.edited or marked(recap) else only_users_work(recap.parts) for recap in recaps)
    return list(chain.from_iterable(found))


def spans_to_recompute(status: FoldStatus, recaps: Sequence[Recap]) -> list[range]:
    """A chapter in which the user changed a fact keeps its bounds, so the fact stays tied to the same messages."""
    kept = plan(status.plan.transcript, only_users_work(recaps), tail=0)
    again = [range(each.start, each.end) for each in kept.placements if not each.recap.edited]
    return sorted([*replace(status, plan=kept).spans(Cause.FULL), *again], key=lambda span: span.start)


def with_chapters_renewed(base: Plan, chapters: Sequence[Placement]) -> Plan:
    """Each chapter that has been written again gives way, and hands on the facts that the user changed."""
    written = {(each.start, each.end): each.recap for each in chapters}

    def renewed(old: Placement) -> Recap:
        new = written.get((old.start, old.end))
        return with_marks_of(old.recap, new) if new and not old.recap.edited else old.recap

    return plan(base.transcript, list(map(renewed, base.placements)), tail=0)

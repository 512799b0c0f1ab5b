"""New lists of recaps from old ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain

from storysofar.memory.fold.merge import with_facts_fitted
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


def _contents(recap: Recap) -> tuple[str, list[str]]:
    """The same for two copies of a volume that differ only in which facts they carry."""
    return recap.text, [part.id for part in recap.with_parts() if not part.parts]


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


def with_replaced(recaps: Sequence[Recap], old: Recap, new: Recap, new_id: Callable[[], str]) -> list[Recap]:
    """The same story with `new` in the place of `old`, and with every other correction still in it.

    A volume that the model wrote from `old` is taken apart. One that the user corrected takes the new text in.
    """
    result: list[Recap] = []
    for recap in recaps:
        if recap.id == old.id:
            result.append(new)
        elif all(part.id != old.id for part in recap.with_parts()):
            result.append(recap)
        elif recap.edited:
            volume = Recap.volume(recap.id, recap.text, with_replaced(recap.parts, old, new, new_id), recap.carried)
            result.append(corrected(volume, new_id(), _amended(recap.text, old, new)))
        else:
            result += with_replaced(recap.parts, old, new, new_id)
    return result


def _amended(text: str, old: Recap, new: Recap) -> str:
    """Where two passages differ a model believes the later, so the user's words come last."""
    framed, passage = f"\n\n{text}\n\n", f"\n\n{old.text}\n\n"
    # An earlier change to the same recap was taken in as a passage, and this one supersedes it.
    rest = framed.replace(passage, "\n\n", 1).strip() or text
    return f"{rest}\n\n{new.text}" if new.edited else f"{new.text}\n\n{rest}"


def with_edits_of_parts(volume: Recap) -> Recap:
    """A volume that the model has written anew keeps, word for word, what the user wrote into its parts."""
    edits = [edit.text for edit in only_edits(volume.parts)]
    return corrected(volume, volume.id, "\n\n".join([volume.text, *edits])) if edits else volume


def only_edits(recaps: Sequence[Recap]) -> list[Recap]:
    return [edit for recap in recaps for edit in ([recap] if recap.edited else only_edits(recap.parts))]

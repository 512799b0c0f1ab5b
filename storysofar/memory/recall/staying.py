"""Recalled facts stay where they were put until their turn is folded, so they break no cache.

A chat keeps only their ids. Each prompt looks them up again, so a correction holds at once, and a fact is gone as soon
as its chapter no longer holds, or it is back in a recap.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from storysofar.memory.facts import Fact, listed
from storysofar.memory.fold.profile import language_of
from storysofar.memory.markup import framed
from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import Plan
from storysofar.memory.recall.decision import Asking, Purse
from storysofar.memory.recall.facts import Found, hidden_facts
from storysofar.memory.tokens import count_tokens

# Of the budget. Past it, a turn's facts last for that turn.
STAYING_SHARE = 1 / 8

_INTRO = {
    ("en", False): "Notes from earlier, which may have changed since. Do not answer them.",
    ("en", True): "Notes from other chats with this user, which may have changed since. Do not answer them.",
    ("zh", False): "此前的记录，之后或有变化，请勿回应。",
    ("zh", True): "与该用户其他对话中的记录，之后或有变化，请勿回应。",
}


@dataclass(frozen=True)
class FactNote:
    """The facts that one turn recalled, from its own chat or from the others in its memory."""

    position: int  # of the user's words, before which it stands
    fingerprint: bytes  # of those words
    ids: tuple[str, ...]
    tokens: int
    is_foreign: bool = False
    stays: bool = True


@dataclass(frozen=True)
class RecallState:
    """What recall keeps with a dialog from one turn to the next. It holds no text."""

    notes: tuple[FactNote, ...] = ()
    purse: Purse = field(default_factory=Purse)

    def standing(self, plan: Plan) -> list[FactNote]:
        """The notes whose turns are still there, unchanged and after the last recap, and that of the newest words."""
        messages, start = plan.transcript.messages, plan.placements[-1].end if plan.placements else 0
        return [
            note
            for note in self.notes
            if note.position == plan.newest_words or (note.stays and start <= note.position < plan.newest_words)
            if messages[note.position].fingerprint == note.fingerprint
        ]

    def staying_tokens(self, plan: Plan) -> int:
        return sum(note.tokens for note in self.standing(plan) if note.stays)


def with_new_notes(standing: Sequence[FactNote], asking: Asking, found: Sequence[Found], budget: int) -> list[FactNote]:
    """Other chats' facts get a note of their own, which this chat's writer is never shown."""
    notes, fingerprint = list(standing), asking.transcript.messages[asking.position].fingerprint
    for is_foreign in (True, False):
        if facts := [each.fact for each in found if each.is_foreign == is_foreign]:
            tokens = note_of(facts, is_foreign).tokens
            stays = sum(note.tokens for note in notes) + tokens <= budget * STAYING_SHARE
            notes.append(FactNote(asking.position, fingerprint, tuple(f.id for f in facts), tokens, is_foreign, stays))
    return notes


def notes_for_the_writer(state: RecallState, plan: Plan, masked: Callable[[str], str]) -> dict[int, list[Message]]:
    """By position, the chat's own notes as its prompts had them, so that a summary call is read from the cache."""
    own = [note for note in state.standing(plan) if note.stays and not note.is_foreign]
    facts = hidden_facts(plan.recaps) if own else {}
    notes = resolved(own, lambda id, _: facts.get(id))
    return {note.position: [note_of(found, False, masked)] for note, found in notes}


def resolved(
    notes: Sequence[FactNote], find: Callable[[str, bool], Fact | None]
) -> Iterator[tuple[FactNote, list[Fact]]]:
    """Each note that still has facts, with them. `find` takes an id, and whether it is another chat's."""
    for note in notes:
        if facts := [fact for id in note.ids if (fact := find(id, note.is_foreign))]:
            yield note, facts


def note_of(facts: Sequence[Fact], is_foreign: bool, masked: Callable[[str], str] = str) -> Message:
    lines = masked(listed(facts))
    text = f"{_INTRO[language_of(lines), is_foreign]}\n{framed('recalled', lines)}"
    return Message.ours(text, count_tokens(text))

"""What a turn recalls from its chat's folded past and from the other chats of its memory: facts, and passages."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from storysofar.chats.chats import Chats
from storysofar.chats.indexes import Shared
from storysofar.chats.policy import budget_of
from storysofar.chats.profiles import is_roleplay
from storysofar.memory.dialog import Dialog
from storysofar.memory.facts import Fact
from storysofar.memory.mask import mask
from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import Plan
from storysofar.memory.recall.decision import Asking, PassageSearch
from storysofar.memory.recall.facts import FactSearch, room_for_facts
from storysofar.memory.recall.note import Quote, written
from storysofar.memory.recall.ranking import Source
from storysofar.memory.recall.staying import FactNote, RecallState, note_of, resolved, with_new_notes
from storysofar.store.memories import read_quoted


@dataclass(frozen=True)
class Note:
    """A message of ours that stands just before one of the user's."""

    position: int  # in the story
    kind: Literal["facts", "passages"]
    message: Message
    stays: bool  # the next prompt has it too, unless a fold comes between
    is_foreign: bool  # it holds text of other chats, and must not be stored with this one


@dataclass(frozen=True)
class Recalled:
    state: RecallState  # to be saved as the dialog's `recall`, along with the story that was planned
    notes: Sequence[Note] = ()  # all that the prompt has, in its order: earlier turns' facts, and then this turn's
    facts: Sequence[Fact] = ()  # those that this turn recalled
    passages: Sequence[Quote] = ()


def recall(chats: Chats, dialog: Dialog, plan: Plan, shared: Shared, spare: int | None) -> Recalled:
    """`spare` is what the prompt leaves of the model's context, if that is known."""
    settings, state = chats.settings, dialog.recall
    has_a_past = plan.recallable or shared.memory.chats or shared.members
    if not (settings.recall_tokens and plan.newest_words >= 0 and has_a_past):
        return Recalled(RecallState(purse=state.purse))
    asking = Asking(plan.transcript, plan.newest_words, time.time())
    hidden = shared.memory.hidden_from(dialog.family, plan.transcript.keys)
    search = FactSearch(chats.indexes.facts(dialog, plan), shared.facts, hidden, [pin.text for pin in dialog.pins])
    masked = mask if settings.mask else str
    standing, most = state.standing(plan), settings.recall_tokens
    if spare is not None:
        standing = standing if sum(note.tokens for note in standing) <= spare else []
        earlier = sum(note.tokens for note in standing if note.position < asking.position)
        most = min(most, (spare - earlier) // 2)
    # A swipe, or a step in a run of tool calls, keeps the facts that its turn got.
    if not asking.is_in_a_run and all(note.position < asking.position for note in standing):
        found = search.for_turn(asking, room_for_facts(most), {id for note in standing for id in note.ids})
        standing = with_new_notes(standing, asking, found, budget_of(settings, dialog))
    notes, facts = list(_fact_notes(standing, search, masked)), _facts_at(asking.position, standing, search)
    most -= sum(note.message.tokens for note in notes if note.position == asking.position)
    if not shared.memory.chats:
        # Recalling most of what little a young chat has folded would undo the fold.
        most = min(most, (plan.transcript.tokens() - plan.tokens) // 3)
    sources = [*map(Source, chats.indexes.passages(dialog, plan)), *shared.memory.sources(hidden)]
    passages = PassageSearch(asking, plan.recallable, sources, most, any(recap.shown for recap in plan.recaps))
    decision = passages.decide(state.purse)
    recalled = Recalled(RecallState(tuple(standing), decision.purse), notes, facts)
    if not decision.quotes:
        return recalled
    return _with_passages(chats, dialog, recalled, passages, decision.quotes, decision.tokens)


def _fact_notes(standing: Sequence[FactNote], search: FactSearch, masked: Callable[[str], str]) -> Iterator[Note]:
    for note, facts in resolved(standing, search.find):
        yield Note(note.position, "facts", note_of(facts, note.is_foreign, masked), note.stays, note.is_foreign)


def _facts_at(position: int, standing: Sequence[FactNote], search: FactSearch) -> list[Fact]:
    newest = [note for note in standing if note.position == position]
    return [fact for _, facts in resolved(newest, search.find) for fact in facts]


def _with_passages(
    chats: Chats, dialog: Dialog, recalled: Recalled, search: PassageSearch, quotes: Sequence[Quote], tokens: int
) -> Recalled:
    settings, asking = chats.settings, search.asking
    foreign = [quote for quote in quotes if quote.chat != dialog.pk]
    messages = {q.key: asking.transcript.messages[q.position] for q in quotes if q.chat == dialog.pk}
    if foreign:
        messages |= chats.database.query(read_quoted, {q.family for q in foreign}, {q.key for q in foreign})
    # Another chat may have lost a message a moment ago.
    if not (quotes := [quote for quote in quotes if quote.key in messages]):
        return recalled
    is_dated = search.query.days or not is_roleplay(settings, dialog)
    text = written(quotes, messages, dialog.pk, asking.now if is_dated else None, mask if settings.mask else str)
    note = Note(asking.position, "passages", Message.ours(text, tokens), stays=False, is_foreign=bool(foreign))
    return replace(recalled, notes=[*recalled.notes, note], passages=quotes)

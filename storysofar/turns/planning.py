"""Plans one turn's prompt, with the facts and passages that it recalls. Start at `plan_turn`."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal

from storysofar.caches.recall import Shared
from storysofar.chats.chats import Chats
from storysofar.chats.policy import budget_of, keeps_steady
from storysofar.chats.profiles import is_roleplay
from storysofar.memory.dialog import Dialog
from storysofar.memory.facts import Fact
from storysofar.memory.mask import mask
from storysofar.memory.message import Json, Message, total_tokens
from storysofar.memory.plan.fitting import past_the_limit, without_oldest_past
from storysofar.memory.plan.prompt import Layout, Plan, plan, shared_pins
from storysofar.memory.plan.steady import UNMOVED_RULES_TOKENS, Drifting, Raised, drifting_lines, raised, steadied
from storysofar.memory.provider_cache import Miss
from storysofar.memory.recall.decision import Asking, PassageSearch
from storysofar.memory.recall.facts import (
    FactNote,
    FactSearch,
    RecallState,
    note_of,
    resolved,
    room_for_facts,
    with_new_notes,
)
from storysofar.memory.recall.note import Quote, written
from storysofar.memory.recall.ranking import Source
from storysofar.memory.recognise.habits import SAME_DEPTH
from storysofar.memory.recognise.lines import Texts
from storysofar.memory.recognise.match import Match
from storysofar.providers.fields import LIMITS, tool_tokens
from storysofar.store.memories import read_quoted
from storysofar.turns.identify import Identity

# Room for the chat template's own tokens.
TEMPLATE_TOKENS = 16


@dataclass(frozen=True)
class RecallNote:
    """A message of recalled text, which we put just before one of the user's."""

    position: int  # in the story
    kind: Literal["facts", "passages"]
    message: Message
    stays: bool  # the next prompt has it too, unless a fold comes between
    is_foreign: bool  # it holds text of other chats, and must not be stored with this one


@dataclass(frozen=True)
class Recalled:
    state: RecallState  # saved as the dialog's `recall` when the turn is recorded
    notes: Sequence[RecallNote] = ()  # in the prompt's order: earlier turns' notes, then this turn's
    facts: Sequence[Fact] = ()  # those that this turn recalled
    passages: Sequence[Quote] = ()


@dataclass(frozen=True)
class Turn:
    """A planned turn: the prompt to send, and what recording will need to know about it."""

    identity: Identity
    fields: Json  # the request, less its messages
    prompt: list[Message]
    plan: Plan
    drifting: Drifting  # the lines of the head that come and go
    notes: dict[str, str] = field(default_factory=dict)  # by key, the kind of each note that we add for this turn only
    asides: dict[str, str] = field(default_factory=dict)  # the same for the client's notes and trailer
    raised: frozenset[int] = frozenset()  # hashes of the trailer's lines that we moved up to the head
    head_length: int = 0
    cacheable_length: int = 0  # how many leading messages the next prompt will repeat, unless a fold comes between
    recall: Recalled = field(default_factory=lambda: Recalled(RecallState()))
    left_out: int = 0  # how many messages were dropped for lack of room
    foreign: frozenset[bytes] = frozenset()  # the keys of the messages that hold other chats' text

    @property
    def recalled(self) -> int:
        """How many facts and passages this turn brought back."""
        return len(self.recall.facts) + len(self.recall.passages)

    @property
    def folded(self) -> int:
        return sum(map(len, self.plan.folded))

    @property
    def tokens_saved(self) -> int:
        """How much shorter the prompt is than the full history."""
        match = self.identity.match
        window = match.habits.window
        restored = match.transcript.tokens(window.start, window.end) if match.restored else 0
        return max(0, match.habits.size + restored - total_tokens(self.prompt))


def plan_turn(chats: Chats, identity: Identity, fields: Json, context: int | None, use_recaps: bool = True) -> Turn:
    """Builds the prompt for a recognised request. `context` is the model's limit in our tokens, if known."""
    dialog, match = identity.dialog, identity.match
    drifting = drifting_lines(dialog.last.drifting, dialog.last.head, match.head)
    if dialog.in_control_group:
        plain = Turn(identity, fields, list(identity.request), Plan(match.transcript, ()), drifting)
        return replace(
            plain, asides=_client_note_kinds(match), head_length=len(match.head), cacheable_length=len(match.head)
        )

    head, moved, rules = _cacheable_head(dialog, match, drifting, keeps_steady(chats.settings, dialog))
    shared = chats.indexes.shared(dialog, searched=bool(chats.settings.recall_tokens))
    pins, layout, opening = shared_pins(shared.pins, dialog.pins), rules.layout, match.habits.opening
    planned = plan(match.transcript, dialog.recaps if use_recaps else ())
    history = planned.messages(dialog.pins, opening, layout)
    spare = _spare_tokens(context, fields, chain(head, rules.rules, pins, moved, history))
    if spare is not None:
        spare += sum(planned.rewritten.values())  # a synced client's scripts cut these before they are sent
    kept, left_out = _fit_to_context(head, planned, match, spare, budget_of(chats.settings, dialog))

    recalled = _recall(chats, identity, planned, shared, spare)
    staying = [(note.position, note.message) for note in recalled.notes if note.stays and note.position not in left_out]
    if staying or left_out:
        layout = layout.with_notes(staying)
        history = planned.messages(dialog.pins, opening, layout, without=left_out)
    notes = [(note, Miss.STEADY) for note in moved] + [(n.message, Miss.RECALL) for n in recalled.notes if not n.stays]
    at = planned.place_of(planned.newest_words, history, layout)
    settled, front = _cacheable_length(match, layout, history), [*kept, *rules.rules, *pins]
    return Turn(
        identity,
        fields,
        [*front, *history[:at], *(note for note, _ in notes), *history[at:]],
        planned,
        drifting,
        notes={note.key.hex(): kind for note, kind in notes},
        asides=_client_note_kinds(match, rules.layout),
        raised=rules.lines,
        head_length=len(front),
        cacheable_length=len(front) + (min(settled, at) if notes else settled),
        recall=recalled,
        left_out=len(left_out) + len(head) - len(kept),
        foreign=frozenset(
            message.key for message in (*pins, *(note.message for note in recalled.notes if note.is_foreign))
        ),
    )


def _cacheable_head(
    dialog: Dialog, match: Match, drifting: Drifting, is_on: bool
) -> tuple[list[Message], list[Message], Raised]:
    """Keeps the head cacheable. Returns it, the changing lines taken out of it, and the fixed rules to add to it."""
    if not is_on:
        return list(match.head), [], Raised(match.layout)
    seen = dialog.habits.asides.signs
    if not dialog.habits.settled:
        # In a first request we took the rules for head or story. Waiting for a third would cost the whole cache again.
        seen |= Texts().hashes([*dialog.last.head, *dialog.transcript.messages])
    rules = raised(match.transcript, match.layout, seen, dialog.last.raised)
    return *steadied(match.head, drifting), rules


def _fit_to_context(
    head: list[Message], planned: Plan, match: Match, spare: int | None, budget: int
) -> tuple[list[Message], frozenset[int]]:
    """Makes the prompt fit. Returns what remains of the head, and the story's positions to leave out."""
    opening, window, left_out = match.habits.opening, match.habits.window, frozenset[int]()
    if match.restored:
        left_out = past_the_limit(planned, range(max(opening, window.start), window.end), budget)
    if spare is None or spare >= 0:
        return head, left_out
    left_out |= planned.oldest(-spare, opening)
    excess = -spare - total_tokens(match.transcript.messages[at] for at in left_out)
    return without_oldest_past(head, excess) if excess > 0 else head, left_out


def _cacheable_length(match: Match, layout: Layout, history: list[Message]) -> int:
    """How many leading messages of the history the next request will leave unchanged.

    By then the client's scripts will have rewritten the newest messages, and its notes will have moved.
    """
    length = len(match.transcript)
    steady = max(0, min(match.habits.bare, length + SAME_DEPTH - match.habits.reach))
    return max(0, len(history) - layout.length_from(steady, length))


def _client_note_kinds(match: Match, layout: Layout | None = None) -> dict[str, str]:
    """By key, whether each message with the client's instructions is a note or long rules. It explains a miss."""
    layout, end = layout or match.layout, len(match.transcript)
    sent = [*layout.glued.items(), *((at, note) for at, notes in layout.notes.items() for note in notes)]
    trailer = [message for at, message in sent if at == end or (at == end - 1 and message is layout.glued.get(at))]
    rules = total_tokens(trailer) - (match.transcript.tokens(end - 1) if end - 1 in layout.glued else 0)
    kinds = dict.fromkeys((message.key.hex() for _, message in sent), Miss.NOTE.value)
    return kinds | {message.key.hex(): Miss.RULES.value for message in trailer if rules > 2 * UNMOVED_RULES_TOKENS}


def _spare_tokens(context: int | None, fields: Json, prompt: Iterable[Message]) -> int | None:
    """The room left in the model's context, or None if we do not know its size."""
    if context is None:
        return None
    return context - reserved_tokens(fields, context) - tool_tokens(fields) - TEMPLATE_TOKENS - total_tokens(prompt)


def reserved_tokens(fields: Json, context: int | None = None) -> int:
    """The tokens set aside for the reply. Some servers accept a limit of the whole context; we count a quarter."""
    limit = next(filter(None, map(fields.get, LIMITS)), 0)
    limit = max(0, limit) if isinstance(limit, int) else 0
    return limit if context is None or limit < context else context // 4


def _recall(chats: Chats, identity: Identity, plan: Plan, shared: Shared, spare: int | None) -> Recalled:
    """Picks the facts and passages to bring back. `spare` is the room left in the model's context, if known."""
    settings, dialog, state = chats.settings, identity.dialog, identity.dialog.recall
    can_recall = plan.recallable or shared.memory.chats or shared.members
    if not (settings.recall_tokens and plan.newest_words >= 0 and can_recall):
        return Recalled(RecallState(purse=state.purse))
    # On a first turn the stored chat is empty, so only the request can show whether this is role-play.
    dialog = replace(dialog, transcript=plan.transcript, last=replace(dialog.last, head=tuple(identity.match.head)))
    asking = Asking(plan.transcript, plan.newest_words, time.time())
    hidden = shared.memory.hidden_from(dialog.family, plan.transcript.keys)
    search = FactSearch(chats.indexes.facts(dialog, plan), shared.facts, hidden, [pin.text for pin in dialog.pins])
    masked = mask if settings.mask else str
    standing, allowance = state.standing(plan), settings.recall_tokens
    if spare is not None:
        standing = standing if sum(note.tokens for note in standing) <= spare else []
        earlier = sum(note.tokens for note in standing if note.position < asking.position)
        allowance = min(allowance, (spare - earlier) // 2)
    # A swipe, or a step in a run of tool calls, keeps the facts that its turn got.
    if not asking.is_in_a_run and all(note.position < asking.position for note in standing):
        found = search.for_turn(asking, room_for_facts(allowance), {id for note in standing for id in note.ids})
        standing = with_new_notes(standing, asking, found, budget_of(settings, dialog))
    notes, facts = list(_fact_notes(standing, search, masked)), _facts_at(asking.position, standing, search)
    allowance -= sum(note.message.tokens for note in notes if note.position == asking.position)
    if not shared.memory.chats:
        # A young chat has folded little, and recalling most of that would undo the saving.
        allowance = min(allowance, (plan.transcript.tokens() - plan.tokens) // 3)
    sources = [*map(Source, chats.indexes.passages(dialog, plan)), *shared.memory.sources(hidden)]
    has_facts = any(recap.shown for recap in plan.recaps)
    passages = PassageSearch(asking, plan.recallable, sources, allowance, has_facts, identity.match.head)
    decision = passages.decide(state.purse)
    recalled = Recalled(RecallState(tuple(standing), decision.purse), notes, facts)
    if not decision.quotes:
        return recalled
    return _with_passages(chats, dialog, recalled, passages, decision.quotes, decision.tokens)


def _fact_notes(standing: Sequence[FactNote], search: FactSearch, masked: Callable[[str], str]) -> Iterator[RecallNote]:
    for note, facts in resolved(standing, search.find):
        yield RecallNote(note.position, "facts", note_of(facts, note.is_foreign, masked), note.stays, note.is_foreign)


def _facts_at(position: int, standing: Sequence[FactNote], search: FactSearch) -> list[Fact]:
    newest = [note for note in standing if note.position == position]
    return [fact for _, facts in resolved(newest, search.find) for fact in facts]


def _with_passages(
    chats: Chats, dialog: Dialog, recalled: Recalled, search: PassageSearch, quotes: Sequence[Quote], tokens: int
) -> Recalled:
    """Reads the quoted messages, and adds a note with the passages."""
    settings, asking = chats.settings, search.asking
    foreign = [quote for quote in quotes if quote.chat != dialog.pk]
    messages = {q.key: asking.transcript.messages[q.position] for q in quotes if q.chat == dialog.pk}
    if foreign:
        messages |= chats.database.query(read_quoted, {q.family for q in foreign}, {q.key for q in foreign})
    # A message of another chat may have been deleted since the search.
    if not (quotes := [quote for quote in quotes if quote.key in messages]):
        return recalled
    is_dated = search.query.days or not is_roleplay(settings, dialog)
    text = written(quotes, messages, dialog.pk, asking.now if is_dated else None, mask if settings.mask else str)
    note = RecallNote(asking.position, "passages", Message.ours(text, tokens), stays=False, is_foreign=bool(foreign))
    return replace(recalled, notes=[*recalled.notes, note], passages=quotes)

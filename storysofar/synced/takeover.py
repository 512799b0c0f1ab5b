"""What a newly synced chat starts from: its parent, a proxied or imported chat, or the choices made for its card."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from storysofar.chats.chats import Chats
from storysofar.chats.owning import is_open_to_tokens
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.message import Json
from storysofar.memory.recognise.marks import further_probes
from storysofar.memory.synced import ClientMessage, SyncInput, Words, opening_of, words_of
from storysofar.store.cards import GONE_ON, client_card
from storysofar.store.marks import find_marks
from storysofar.turns.identify import INHERITED_OPTIONS, with_card_choices

# How many stored chats are compared with the client's story.
CANDIDATES_PER_STEP = 4
# The stored chat may end in a turn that the user has since swiped or sent again.
MOST_REDONE_MESSAGES = 2
# To match a stored chat, the story needs this share of its user messages. Scripts may have changed the replies.
PROVING_SHARE = 0.8


def starting_dialog(chats: Chats, new: Dialog, request: SyncInput) -> Dialog:
    """The dialog that a first sync starts from. `new` has no story yet.

    If the story continues a proxied chat, that chat is taken over. If it shares only a start with a stored chat, or
    that chat cannot be taken over, `new` becomes a branch of it.
    """
    if (related := _related_chat(chats, request)) is None:
        is_carried = any(pin.source for pin in new.pins)
        if request.character and len(request.messages) < GONE_ON and not is_carried:
            started = with_card_choices(chats, replace(new, pins=()), card=client_card(request.character[0]))
            return replace(started, pins=(*started.pins, *new.pins))
        return new
    parted_at = _followed_length(related, request.messages)
    is_whole = parted_at >= len(related.transcript) - MOST_REDONE_MESSAGES
    if is_whole and related.kind is Kind.PROXIED and not (related.dormant or new.story_stamp):
        return replace(related, id=new.id)
    pins = [pin for pin in related.pins if pin.position <= parted_at + 1]
    branch = replace(new, transcript=related.transcript, recaps=related.recaps, pins=(*pins, *new.pins))
    if new.story_stamp:  # it was given options or pins before its first sync, and keeps them
        return branch
    options = {name: getattr(related, name) for name in (*INHERITED_OPTIONS, "memory")}
    return replace(branch, family=related.family, parent=related.pk, **options)


def _related_chat(chats: Chats, request: SyncInput) -> Dialog | None:
    """The chat that the client names as the parent, or else the one that has most of these messages."""

    def may_use(dialog: Dialog) -> bool:
        return dialog.owner == request.owner and (is_open_to_tokens(dialog) or not request.by_token)

    named = chats.cache.by_id(request.owner.tenant, request.parent) if request.parent else None
    if named and named.kind is Kind.SYNCED and may_use(named):
        return named
    candidates = filter(may_use, _with_these_replies(chats, request))
    proven = [(length, dialog) for dialog in candidates if (length := _proven_length(dialog, request.messages))]
    return max(proven, key=lambda found: (found[0], -len(found[1].transcript)))[1] if proven else None


def _proven_length(dialog: Dialog, messages: Sequence[ClientMessage]) -> int:
    """How far the story follows this chat, or 0 if it lacks the start: a new chat may open with an old one's end."""
    length, spellings = (
        _followed_length(dialog, messages),
        {words for message in messages for words in message.spellings()},
    )
    said = [words_of(message) in spellings for message in dialog.transcript.messages[:length] if message.role == "user"]
    return length if length > opening_of(dialog.transcript) and sum(said) >= PROVING_SHARE * len(said) else 0


def _followed_length(dialog: Dialog, messages: Sequence[ClientMessage]) -> int:
    """How far the client's story follows the stored one. We match pairs, as one message may be a stock phrase."""
    places: defaultdict[tuple[Words, Words], list[int]] = defaultdict(list)
    for at, pair in enumerate(pairwise(map(words_of, dialog.transcript.messages))):
        places[pair].append(at)
    start = 0  # of the next pair that may match
    for first, second in pairwise(message.spellings() for message in messages):
        same = [found for a in first for b in second if (found := places.get((a, b))) and found[-1] >= start]
        start = min((each[bisect_left(each, start)] + 1 for each in same), default=start)
    return start + 1 if start else 0


def _with_these_replies(chats: Chats, request: SyncInput) -> Iterator[Dialog]:
    """The stored chats that have one of these replies. A reply that unrelated chats share does not count."""

    def fields_at(position: int) -> Json:
        return {"role": request.messages[position].role, "content": request.messages[position].content}

    probes = (
        further_probes(request.owner.salt(request.memory), len(request.messages), fields_at) if request.messages else {}
    )
    of_replies = [mark for mark, reply in probes.items() if reply is not None]
    marks = chats.database.query(find_marks, request.owner.tenant, of_replies) if of_replies else []
    stamps = list(dict.fromkeys(mark.stamp for mark in marks if not mark.shared))
    return filter(None, map(chats.cache.by_stamp, stamps[:CANDIDATES_PER_STEP]))

"""What a newly synced chat starts from: its parent, a proxied or imported chat, or what its card hands on."""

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
from storysofar.memory.synced import Told, ToldMessage, Words, opening_of, words_of
from storysofar.store.cards import GONE_ON, client_card
from storysofar.store.marks import find_marks
from storysofar.turns.identify import INHERITED_OPTIONS, with_card_choices

MOST_CANDIDATES = 4
# The stored chat may end in a turn that the user has since swiped or sent again.
REDONE_MESSAGES = 2
# A story proves a chat only if it has this share of what the user said there. Scripts may have changed the replies.
PROVING_SHARE = 0.8


def start_of(chats: Chats, new: Dialog, told: Told) -> Dialog:
    """`new` has no story yet. The result is another stored dialog if the client takes that one over."""
    if (relative := _relative(chats, told)) is None:
        is_carried = any(pin.source for pin in new.pins)
        if told.character and len(told.messages) < GONE_ON and not is_carried:
            heir = with_card_choices(chats, replace(new, pins=()), card=client_card(told.character[0]))
            return replace(heir, pins=(*heir.pins, *new.pins))
        return new
    parted_at = shared_length(relative, told.messages)
    is_whole = parted_at >= len(relative.transcript) - REDONE_MESSAGES
    if is_whole and relative.kind is Kind.PROXIED and not (relative.dormant or new.story_stamp):
        return replace(relative, id=new.id)
    pins = [pin for pin in relative.pins if pin.position <= parted_at + 1]
    branch = replace(new, transcript=relative.transcript, recaps=relative.recaps, pins=(*pins, *new.pins))
    if new.story_stamp:  # it was given options or pins before its first call, and keeps them
        return branch
    options = {name: getattr(relative, name) for name in (*INHERITED_OPTIONS, "memory")}
    return replace(branch, family=relative.family, parent=relative.pk, **options)


def shared_length(dialog: Dialog, told: Sequence[ToldMessage]) -> int:
    """How far the told story follows the stored one. One message alone may be a stock phrase, so pairs count."""
    places: defaultdict[tuple[Words, Words], list[int]] = defaultdict(list)
    for at, pair in enumerate(pairwise(map(words_of, dialog.transcript.messages))):
        places[pair].append(at)
    start = 0  # of the next pair that may match
    for first, second in pairwise(message.spellings() for message in told):
        same = [found for a in first for b in second if (found := places.get((a, b))) and found[-1] >= start]
        start = min((each[bisect_left(each, start)] + 1 for each in same), default=start)
    return start + 1 if start else 0


def _relative(chats: Chats, told: Told) -> Dialog | None:
    """The chat that the client names as the parent, or else the one that has most of these messages."""

    def may_use(dialog: Dialog) -> bool:
        return dialog.owner == told.owner and (is_open_to_tokens(dialog) or not told.by_token)

    named = chats.cache.by_id(told.owner.tenant, told.parent) if told.parent else None
    if named and named.kind is Kind.SYNCED and may_use(named):
        return named
    candidates = filter(may_use, _with_these_replies(chats, told))
    proven = [(length, dialog) for dialog in candidates if (length := _proven_length(dialog, told.messages))]
    return max(proven, key=lambda found: (found[0], -len(found[1].transcript)))[1] if proven else None


def _proven_length(dialog: Dialog, told: Sequence[ToldMessage]) -> int:
    """0 unless the story has the chat from its start. Players do begin a new chat with an old one's last lines."""
    length, spellings = shared_length(dialog, told), {words for message in told for words in message.spellings()}
    said = [words_of(message) in spellings for message in dialog.transcript.messages[:length] if message.role == "user"]
    return length if length > opening_of(dialog.transcript) and sum(said) >= PROVING_SHARE * len(said) else 0


def _with_these_replies(chats: Chats, told: Told) -> Iterator[Dialog]:
    """The chats that have one of these replies, which no unrelated chat has had."""

    def fields_at(position: int) -> Json:
        return {"role": told.messages[position].role, "content": told.messages[position].content}

    probes = further_probes(told.owner.salt(told.memory), len(told.messages), fields_at) if told.messages else {}
    of_replies = [mark for mark, reply in probes.items() if reply is not None]
    marks = chats.database.query(find_marks, told.owner.tenant, of_replies) if of_replies else []
    stamps = list(dict.fromkeys(mark.stamp for mark in marks if not mark.shared))
    return filter(None, map(chats.cache.by_stamp, stamps[:MOST_CANDIDATES]))

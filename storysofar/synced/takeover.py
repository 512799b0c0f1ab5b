"""Gives a newly synced chat what we already hold of its story: a parent's recaps, or a proxied or imported chat."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from storysofar.chats.chats import Chats
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.message import Json
from storysofar.memory.owner import Owner
from storysofar.memory.recognise.marks import further_probes
from storysofar.memory.synced import ToldMessage, opening_of, words_of
from storysofar.store.marks import find_marks

MOST_CANDIDATES = 4
# The stored chat may end in a turn that the user has since swiped or sent again.
REDONE_MESSAGES = 2


def relative_of(
    chats: Chats, owner: Owner, memory: str | None, told: Sequence[ToldMessage], parent: str | None
) -> Dialog | None:
    """The chat that the client names as the parent, or else the one that has most of these messages."""
    named = chats.cache.by_id(owner.tenant, parent) if parent else None
    if named and named.kind is Kind.SYNCED and named.owner == owner:
        return named
    shared = [(shared_length(dialog, told), dialog) for dialog in _with_these_replies(chats, owner, memory, told)]
    proven = [(length, dialog) for length, dialog in shared if length > opening_of(dialog.transcript)]
    return max(proven, key=lambda found: (found[0], -len(found[1].transcript)))[1] if proven else None


def is_continued_by(dialog: Dialog, told: Sequence[ToldMessage]) -> bool:
    """Whether it is this very chat, as the proxy or an import has seen it. Otherwise the new one is its branch."""
    is_whole = shared_length(dialog, told) >= len(dialog.transcript) - REDONE_MESSAGES
    return dialog.kind is Kind.PROXIED and not dialog.dormant and is_whole


def branch_of(parent: Dialog, new: Dialog, told: Sequence[ToldMessage]) -> Dialog:
    """The new chat with its parent's story and options, and the pins that were made before the two parted."""
    parted_at = shared_length(parent, told)
    return replace(
        new,
        family=parent.family,
        parent=parent.pk,
        transcript=parent.transcript,
        recaps=parent.recaps,
        pins=tuple(pin for pin in parent.pins if pin.position <= parted_at + 1),
        **{name: getattr(parent, name) for name in ("profile", "budget_tokens", "remember_hidden", "memory")},
    )


def shared_length(dialog: Dialog, told: Sequence[ToldMessage]) -> int:
    """Where the last two neighbours end that the told story has too. One message alone may be a stock phrase."""
    spellings = [message.spellings() for message in told]
    pairs = {(a, b) for first, second in pairwise(spellings) for a in first for b in second}
    messages = dialog.transcript.messages
    ends = (end for end in range(len(messages), 1, -1) if tuple(map(words_of, messages[end - 2 : end])) in pairs)
    return next(ends, 0)


def _with_these_replies(
    chats: Chats, owner: Owner, memory: str | None, told: Sequence[ToldMessage]
) -> Iterator[Dialog]:
    """The owner's chats that have one of these replies, which no unrelated chat has had."""

    def fields_at(position: int) -> Json:
        return {"role": told[position].role, "content": told[position].content}

    probes = further_probes(owner.salt(memory), len(told), fields_at) if told else {}
    of_replies = [mark for mark, reply in probes.items() if reply is not None]
    marks = chats.database.query(find_marks, owner.tenant, of_replies) if of_replies else []
    stamps = list(dict.fromkeys(mark.stamp for mark in marks if not mark.shared))
    dialogs = filter(None, map(chats.cache.by_stamp, stamps[:MOST_CANDIDATES]))
    return (dialog for dialog in dialogs if dialog.owner == owner)

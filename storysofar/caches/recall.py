"""What recall searches in this process, and the thread that loads it while the user is reading."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from storysofar.caches.dialogs import ChatCache
from storysofar.caches.recent import Recent
from storysofar.caches.segments import Segments
from storysofar.memory.dialog import Dialog
from storysofar.memory.message import HASH_SIZE
from storysofar.memory.plan.prompt import Pin, Plan
from storysofar.memory.recall.facts import ChatFacts, Shelf
from storysofar.memory.recall.index import Chat, Index
from storysofar.memory.recall.ranking import Memory
from storysofar.memory.transcript import Transcript
from storysofar.store.database import Database
from storysofar.store.jobs import open_jobs
from storysofar.store.memories import (
    Member,
    Name,
    Totals,
    read_holding_recaps,
    read_members,
    read_shared_pins,
    read_totals,
)
from storysofar.store.timeouts import or_none

# A token of story takes about 4 bytes.
CAPACITY_BYTES = 256 * 2**20
# A chat has an entry for its passages and one for its facts.
ALWAYS_KEPT = 16
ENTRY_BYTES = 2000
FACT_BYTES = 600
# A turn reads the recaps of no more of its memory's chats than this. The next turns read the rest.
MOST_CHATS_READ_IN_A_TURN = 16

_NO_MEMORY, _NO_FACTS = Memory(), ChatFacts()


FOLD_POLL_SECONDS = 0.5
# A fold that takes longer than this is left to the next turn.
WAIT_FOR_FOLD_SECONDS = 120

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Passages:
    spans: Sequence[range]
    keys: bytes  # of the transcript, up to the end of the last span
    index: Index


@dataclass(frozen=True)
class _Facts:
    recaps: Sequence[str]  # their ids
    facts: ChatFacts


@dataclass(frozen=True)
class Shared:
    """A memory as one of its chats sees it."""

    memory: Memory = field(default_factory=Memory)
    pins: Sequence[Pin] = ()
    checked: tuple[int, Totals] | None = None  # the family that last looked, and the totals that it found
    members: Mapping[int, tuple[Member, ChatFacts]] = field(default_factory=dict)  # those that have recaps
    facts: Shelf = field(default_factory=Shelf)  # all of theirs


_Key = tuple[int, str] | Name  # a chat and which of its indexes, or a memory
_Kept = _Passages | _Facts | Shared


class Indexes:
    def __init__(self, database: Database, usual_bytes: int | None = None) -> None:
        self._database = database
        self.segments = Segments(database)
        self._lock = threading.Lock()
        self._kept: Recent[_Key, _Kept] = Recent(_size, usual_bytes, ALWAYS_KEPT, CAPACITY_BYTES)

    def passages(self, dialog: Dialog, plan: Plan) -> list[Index]:
        """The indexes of the messages that can be recalled.

        Those that a script cuts short after the last recap have their own, since that one changes every few turns.
        """
        end = plan.folded[-1].stop if plan.folded else 0
        folded = [span for span in plan.recallable if span.start < end]
        parts = {"folded": folded, "cut": plan.recallable[len(folded) :]}
        return [
            self._index((dialog.pk, part), dialog, plan.transcript, spans) for part, spans in parts.items() if spans
        ]

    def _index(self, key: _Key, dialog: Dialog, transcript: Transcript, spans: Sequence[range]) -> Index:
        """It asks the store only after these messages have changed."""
        known, whole = self._get(key), range(spans[0].start, spans[-1].stop)
        if isinstance(known, _Passages) and known.spans == spans and transcript.keys.startswith(known.keys):
            return known.index
        chat = Chat(dialog.pk, dialog.family, transcript.keys, transcript.times)
        if (index := self.segments.index_of(chat, transcript, whole, dialog.parent)) is None:
            return Index()
        is_unwanted = np.ones(len(transcript), bool)
        for span in spans:
            is_unwanted[span.start : span.stop] = False
        index = index.without(is_unwanted[index.rows["position"]])
        self._put(key, _Passages(spans, transcript.keys[: whole.stop * HASH_SIZE], index))
        return index

    def facts(self, dialog: Dialog, plan: Plan) -> ChatFacts:
        """Those under the recaps that hold. Until a merge, the prompt has them all."""
        if not any(recap.parts for recap in plan.recaps):
            return _NO_FACTS
        ids, known = [recap.id for recap in plan.recaps], self._get((dialog.pk, "facts"))
        known = known if isinstance(known, _Facts) else _Facts((), _NO_FACTS)
        if known.recaps != ids:
            self._put((dialog.pk, "facts"), known := _Facts(ids, known.facts.after(plan.recaps)))
        return known.facts

    def shared(self, dialog: Dialog, searched: bool) -> Shared:
        """The chat's memory. One statement shows that nothing has changed, or else what has is read again."""
        if not (dialog.memory and searched):
            return Shared(_NO_MEMORY, self.pins(dialog))
        name, family = Name(dialog.owner, dialog.memory), dialog.family
        known = kept if isinstance(kept := self._get(name), Shared) else Shared()
        with self._database.read() as connection:
            if (checked := (family, read_totals(connection, name, family))) == known.checked:
                return known
            # Most often the user has only moved on from the chat that looked last.
            is_rest_known = known.checked and read_totals(connection, name, known.checked[0]) == known.checked[1]
            only = known.checked[0] if known.checked and is_rest_known else None
            members, pins = read_members(connection, name, only), read_shared_pins(connection, name, family)
        held = known.memory.chats
        changed = {pk: stamp for pk, own, stamp, *_ in members if held.get(pk) != (own, stamp) and own != family}
        fresh = [(changed[chat.pk], chat, index) for chat, index in self.segments.indexes_of(list(changed))]
        gone = {pk for pk, (own, _) in held.items() if only in (None, own)} - {member.pk for member in members}
        memory = known.memory.changed(gone | (changed.keys() & held.keys()), fresh)
        with_recaps, is_whole = self._members_facts(known, members, only, family)
        shelf = known.facts if with_recaps == known.members else _shelf_of(with_recaps)
        is_whole &= len(fresh) == len(changed)
        self._put(name, shared := Shared(memory, pins, checked if is_whole else None, with_recaps, shelf))
        return shared

    def _members_facts(
        self, known: Shared, members: Sequence[Member], only: int | None, family: int
    ) -> tuple[dict[int, tuple[Member, ChatFacts]], bool]:
        """With whether all could be read. `members` are those of the family `only`, or else all."""
        kept = {pk: own for pk, own in known.members.items() if only not in (None, own[0].family)}
        kept |= {m.pk: own for m in members if (own := known.members.get(m.pk)) and own[0] == m}
        unread = [member for member in members if member.version and member.pk not in kept and member.family != family]
        unread.sort(key=lambda member: member.created_at, reverse=True)
        for member in unread[:MOST_CHATS_READ_IN_A_TURN]:
            earlier = known.members[member.pk][1] if member.pk in known.members else _NO_FACTS
            kept[member.pk] = member, earlier.after(self._database.query(read_holding_recaps, member))
        return kept, len(unread) <= MOST_CHATS_READ_IN_A_TURN

    def pins(self, dialog: Dialog) -> Sequence[Pin]:
        """Of the other chats in its memory."""
        if not dialog.memory:
            return ()
        return self._database.query(read_shared_pins, Name(dialog.owner, dialog.memory), dialog.family)

    def forget(self, pk: int) -> None:
        with self._lock:
            self._kept.expire()
            for key, kept in list(self._kept.items()):
                if key[0] == pk or (isinstance(kept, Shared) and pk in {*kept.memory.chats, *kept.members}):
                    self._kept.pop(key, None)

    def _get(self, key: _Key) -> _Kept | None:
        with self._lock:
            return self._kept.get(key)

    def _put(self, key: _Key, value: _Kept) -> None:
        with self._lock:
            self._kept.keep(key, value)


def _shelf_of(members: Mapping[int, tuple[Member, ChatFacts]]) -> Shelf:
    oldest_first = sorted(members.values(), key=lambda own: own[0].created_at)
    return Shelf.joined([(member.pk, member.family, facts.shelf) for member, facts in oldest_first])


def _size(kept: _Kept) -> int:
    if isinstance(kept, _Facts):
        return ENTRY_BYTES + FACT_BYTES * len(kept.facts.shelf.facts)
    indexes = [kept.index] if isinstance(kept, _Passages) else [kept.memory.settled, kept.memory.recent]
    size = sum(index.rows.nbytes + index.postings.nbytes for index in indexes)
    size += FACT_BYTES * len(kept.facts.facts) if isinstance(kept, Shared) else 0
    return ENTRY_BYTES + size


class Warmer:
    """Waits for a chat's fold to finish, and then loads its recall index, so that the next turn need not."""

    def __init__(self, database: Database, cache: ChatCache, indexes: Indexes) -> None:
        self._database, self._cache, self._indexes = database, cache, indexes
        self._lock = threading.Lock()
        self._deadlines: dict[int, float] = {}

    def after_fold(self, pk: int) -> None:
        with self._lock:
            if not self._deadlines:
                threading.Thread(target=self._watch, name="warmer", daemon=True).start()
            self._deadlines[pk] = time.monotonic() + WAIT_FOR_FOLD_SECONDS

    def _watch(self) -> None:
        while True:
            time.sleep(FOLD_POLL_SECONDS)
            with self._lock:
                waiting = dict(self._deadlines)
            done = [pk for pk, deadline in waiting.items() if time.monotonic() > deadline or self._warm(pk)]
            with self._lock:
                for pk in done:
                    del self._deadlines[pk]
                if not self._deadlines:
                    return

    def _warm(self, pk: int) -> bool:
        """False while the fold is still to come."""
        if self._database.stall.closed:
            return True
        try:
            if self._database.try_read(open_jobs, pk):
                return False
            if dialog := or_none(lambda: self._cache.by_pk(pk)):
                self._indexes.facts(dialog, planned := dialog.plan())
                or_none(lambda: self._indexes.passages(dialog, planned))
        except Exception:
            log.exception("A chat could not be made ready for its next turn.")
        return True

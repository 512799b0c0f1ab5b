"""What recall searches in this process: the folded part of each chat, and the other chats of each named memory."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from cachetools import TTLCache

from storysofar.chats.cache import KEPT_SECONDS
from storysofar.chats.segments import Segments
from storysofar.memory.dialog import Dialog
from storysofar.memory.message import HASH_SIZE
from storysofar.memory.plan.prompt import Pin, Plan
from storysofar.memory.recall.index import Chat, Index
from storysofar.memory.recall.memory import Memory
from storysofar.store.database import Database
from storysofar.store.memories import Name, Totals, read_members, read_shared_pins, read_totals

# A token of story takes about 4 bytes.
CAPACITY_BYTES = 256 * 2**20
ENTRY_BYTES = 2000

_NO_MEMORY = Memory()


@dataclass(frozen=True)
class _Folded:
    spans: Sequence[range]
    keys: bytes  # of the transcript, up to the end of the last span
    index: Index


@dataclass(frozen=True)
class Shared:
    """A memory as one of its chats sees it."""

    memory: Memory = field(default_factory=Memory)
    pins: Sequence[Pin] = ()
    checked: tuple[int, Totals] | None = None  # the family that last looked, and the totals that it found


class Indexes:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.segments = Segments(database)
        self._lock = threading.Lock()
        self._kept: TTLCache[int | Name, _Folded | Shared] = TTLCache(CAPACITY_BYTES, KEPT_SECONDS, getsizeof=_size)

    def folded(self, dialog: Dialog, plan: Plan) -> Index:
        """The index of the messages that recaps stand for. It asks the store only after those have changed."""
        if not plan.folded:
            return Index()
        transcript, end = plan.transcript, plan.folded[-1].stop
        known = self._get(dialog.pk)
        if isinstance(known, _Folded) and known.spans == plan.folded and transcript.keys.startswith(known.keys):
            return known.index
        chat = Chat(dialog.pk, dialog.family, transcript.keys, transcript.times)
        if (index := self.segments.index_of(chat, transcript, end, dialog.parent)) is None:
            return Index()
        is_unfolded = np.ones(len(transcript), bool)
        for span in plan.folded:
            is_unfolded[span.start : span.stop] = False
        index = index.without(is_unfolded[index.rows["position"]])
        self._put(dialog.pk, _Folded(plan.folded, transcript.keys[: end * HASH_SIZE], index))
        return index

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
        changed = {pk: stamp for pk, own, stamp in members if held.get(pk) != (own, stamp) and own != family}
        fresh = [(changed[chat.pk], chat, index) for chat, index in self.segments.indexes_of(list(changed))]
        gone = {pk for pk, (own, _) in held.items() if only in (None, own)} - {member.pk for member in members}
        memory = known.memory.changed(gone | (changed.keys() & held.keys()), fresh)
        self._put(name, shared := Shared(memory, pins, checked if len(fresh) == len(changed) else None))
        return shared

    def pins(self, dialog: Dialog) -> Sequence[Pin]:
        """Of the other chats in its memory."""
        if not dialog.memory:
            return ()
        return self._database.query(read_shared_pins, Name(dialog.owner, dialog.memory), dialog.family)

    def forget(self, pk: int) -> None:
        with self._lock:
            self._kept.expire()
            for key, kept in list(self._kept.items()):
                if key == pk or (isinstance(kept, Shared) and pk in kept.memory.chats):
                    self._kept.pop(key, None)

    def _get(self, key: int | Name) -> _Folded | Shared | None:
        with self._lock:
            return self._kept.get(key)

    def _put(self, key: int | Name, value: _Folded | Shared) -> None:
        with self._lock:
            self._kept[key] = value


def _size(kept: _Folded | Shared) -> int:
    indexes = [kept.index] if isinstance(kept, _Folded) else [kept.memory.settled, kept.memory.recent]
    return min(CAPACITY_BYTES, ENTRY_BYTES + sum(index.rows.nbytes + index.postings.nbytes for index in indexes))

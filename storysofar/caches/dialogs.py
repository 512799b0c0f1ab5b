"""The dialogs that this process has at hand, and the turns that it has answered but not yet recorded."""

import threading
import time
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import orjson

from storysofar.caches.recent import Recent
from storysofar.memory.dialog import Dialog
from storysofar.memory.message import Message
from storysofar.memory.transcript import Transcript
from storysofar.store.database import Connection, Database
from storysofar.store.dialogs import Stamp, read_dialog, stamp_by_id, stamp_by_pk

CAPACITY_BYTES = 80 * 2**20
ALWAYS_KEPT = 8
# What memory holds beside the messages' own bytes: Python's objects.
MESSAGE_OVERHEAD, DIALOG_OVERHEAD = 400, 20_000
# A request's fields, with its tools, are kept parsed, and so take this many times the size of their JSON.
PARSED_GROWTH = 5


# Recording takes a millisecond or two. If the store is stuck, a chat must not be.
WAIT_FOR_RECORDING_SECONDS = 0.5


@dataclass(frozen=True)
class _Entry:
    dialog: Dialog
    story_bytes: int


class ChatCache:
    def __init__(self, database: Database, usual_bytes: int | None = None) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._entries: Recent[int, _Entry] = Recent(_size, usual_bytes, ALWAYS_KEPT, CAPACITY_BYTES)

    def by_id(self, tenant: str, id: str) -> Dialog | None:
        return self.by_stamp(self._database.query(stamp_by_id, tenant, id))

    def by_pk(self, pk: int) -> Dialog | None:
        return self.by_stamp(self._database.query(stamp_by_pk, pk))

    def by_stamp(self, stamp: Stamp | None, transaction: Connection | None = None) -> Dialog | None:
        """The current dialog. Within a transaction, call this before changing it: what it reads is kept."""
        if stamp is None:
            return None
        known = entry.dialog if (entry := self._entry(stamp.pk)) else None
        if known and (known.pk, known.story_stamp, known.options_stamp) == stamp:
            return known
        if transaction:
            dialog = read_dialog(transaction, stamp.pk, known)
        else:
            with self._database.snapshot() as connection:
                dialog = read_dialog(connection, stamp.pk, known)
        if dialog:
            self.put(dialog)
        return dialog

    def locked(self, transaction: Connection, pk: int) -> Dialog | None:
        return self.by_stamp(stamp_by_pk(transaction, pk), transaction)

    def put(self, dialog: Dialog) -> None:
        entry = _Entry(dialog, _story_bytes(dialog.transcript, self._entry(dialog.pk)))
        with self._lock:
            self._entries.keep(dialog.pk, entry)

    def forget(self, pk: int) -> None:
        with self._lock:
            self._entries.expire()
            self._entries.pop(pk, None)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def _entry(self, pk: int) -> _Entry | None:
        with self._lock:
            return self._entries.get(pk)


def _story_bytes(story: Transcript, old: _Entry | None) -> int:
    """Counts only the messages in which it differs from the older copy."""
    before, size = (old.dialog.transcript, old.story_bytes) if old else (Transcript(), 0)
    same = before.unchanged_length(story)
    return size - _bytes(before.messages[same:]) + _bytes(story.messages[same:])


def _bytes(messages: Iterable[Message]) -> int:
    return sum([len(message.json) for message in messages])


def _size(entry: _Entry) -> int:
    """An image is few tokens and many bytes."""
    story, last = entry.dialog.transcript, entry.dialog.last
    size = entry.story_bytes + _bytes(last.sent or last.head) + PARSED_GROWTH * len(orjson.dumps(last.fields))
    return size + MESSAGE_OVERHEAD * len(story) + DIALOG_OVERHEAD


class Unrecorded:
    """The turns that are answered but not yet stored, so that a tenant's next request can wait for them."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._turns: dict[object, tuple[str, threading.Event]] = {}
        self._taken: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self._turns)

    def add(self, turn: object, tenant: str) -> None:
        self._turns[turn] = tenant, threading.Event()

    def remove(self, turn: object) -> None:
        if listed := self._turns.pop(turn, None):
            listed[1].set()

    def wait(self, tenant: str) -> None:
        """Waits for the tenant's turns that are unrecorded now."""
        give_up_at = time.monotonic() + WAIT_FOR_RECORDING_SECONDS
        # The newest first: once that is stored the others usually are too, so this thread is woken only once.
        for whose, recorded in reversed(self._turns.copy().values()):
            if whose == tenant:
                recorded.wait(give_up_at - time.monotonic())

    @contextmanager
    def alone(self, name: Hashable) -> Iterator[None]:
        """Lets one thread at a time work under this name."""
        with self._changed:
            self._changed.wait_for(lambda: name not in self._taken)
            self._taken.add(name)
        try:
            yield
        finally:
            with self._changed:
                self._taken.remove(name)
                self._changed.notify_all()

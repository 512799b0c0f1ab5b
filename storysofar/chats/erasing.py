"""Erases chats from the store and its file, and from the caches of every process.

Work that is under way must not bring erased text back. So it checks, in the transaction in which it writes, that what
it read still stands, and writes nothing that was made from the rest.
"""

import secrets
import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from storysofar.caches.recent import KEPT_SECONDS
from storysofar.chats.chats import Chats
from storysofar.chats.owning import family_of
from storysofar.config.settings import Settings
from storysofar.memory.cards import card_lines
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.owner import Owner
from storysofar.memory.plan.prompt import Pin
from storysofar.store import notices
from storysofar.store.database import Connection, Database
from storysofar.store.erase import (
    erase_carried,
    erase_rows,
    forget_last_prompt,
    lone_first_turns,
    share_locks,
    was_seen_since,
)
from storysofar.store.pins import hold_dialogs
from storysofar.store.postings import merge_postings
from storysofar.store.timeouts import LONG_SECONDS, or_none

# An erasure is acted on again for this long, for a request may have been about to cache what it had read.
ECHO_SECONDS = 10
# No turn is stored while SQLite's file is written anew, which takes about 40 ms for each MB.
# For a larger file the worker does it once an hour, however many edits there were.
REWRITE_AT_ONCE_BYTES = 4 * 2**20
OWED_SECONDS = 365 * 24 * 3600

_REWRITE = "rewrite"


def erase_all(
    chats: Chats, dialogs: Iterable[tuple[int, int]], unless_seen_since: float | None = None, keep_carried: bool = False
) -> None:
    """Erases chats, each given with its family. A running job finds its chat gone when it comes to publish."""
    touched: list[int] = []
    for pk, family in dialogs:
        with chats.database.write(family) as connection:
            if unless_seen_since is not None and was_seen_since(connection, pk, unless_seen_since):
                continue
            gone = erase_rows(connection, pk, family)
            heirs = [] if keep_carried else erase_carried(connection, gone)
            tell_all(chats, connection, gone)
        # The last prompt of a chat that carried this story over still holds it.
        for heir in heirs:
            _drop_last_prompt(chats, *heir)
        touched += [*gone, *(heir for heir, _ in heirs)]
    if touched:
        _finish(chats, touched)


def erase_unstored(chats: Chats, tenant: str, *, dialog_id: str | None = None, user: str | None = None) -> None:
    """Reaches what no row names yet: first turns that are under way, and cached replies that belong to no chat."""
    owner = Owner.named(tenant, user)
    # A first turn is stored under its named chat's lock, and shares its user's. So it is found, or it finds the notice.
    lock = family_of(tenant, dialog_id) if dialog_id else next(iter(_user_locks(owner)), None)
    with chats.database.write(lock) as connection:
        for name in _names(owner, dialog_id):
            notices.post_notice(connection, name, repr(time.time()), chats.settings.chat_seconds + KEPT_SECONDS)
        notices.post_erased(connection, no_chat(tenant), _cached_seconds(chats.settings))
    chats.replies.forget(no_chat(tenant))


def was_erased_unstored(connection: Connection, dialog: Dialog, since: float) -> bool:
    """Whether the chat's id, or its end user, was erased during the turn that would first store it as theirs."""
    share_locks(connection, _user_locks(dialog.owner))
    erased_at = (notices.read_notice(connection, name) for name in _names(dialog.owner, dialog.id))
    return any(at and float(at) > since for at in erased_at)


def unerased_pins(connection: Connection, pins: Sequence[Pin], since: float) -> tuple[Pin, ...]:
    """Of pins that were copied from other chats at that time, those whose chats have had nothing erased since."""
    sources = {pk for pin in pins for pk in (pin.source, pin.origin) if pk is not None}
    if not sources:
        return tuple(pins)
    hold_dialogs(connection, sources)
    erased = set(notices.read_erased(connection, since))
    return tuple(pin for pin in pins if erased.isdisjoint((pin.source, pin.origin)))


def has_lost_text(read: Dialog, current: Dialog) -> bool:
    """Whether a pin, or a message that we keep, has been changed or removed since the dialog was read."""
    if current.pins is not read.pins and not set(read.pins) <= set(current.pins):
        return True
    return current.kind is Kind.KEPT and not current.transcript.keys.startswith(read.transcript.keys)


def twins_of(chats: Chats, dialog: Dialog) -> list[tuple[int, int]]:
    """The chats that a swipe of this one's first reply left behind. They hold its first words, and no later ones."""
    opening = dialog.transcript.sliced(0, dialog.habits.opening)
    if dialog.kind is not Kind.PROXIED or not opening:
        return []
    lines, has_greeting = card_lines(dialog.last.head, ()), opening.messages[0].role == "assistant"
    found = map(chats.cache.by_pk, chats.database.query(lone_first_turns, dialog, opening.keys))
    return [
        (twin.pk, twin.family)
        for twin in found
        if twin
        and twin.last.fields is not None  # an imported chat was never swiped here
        and twin.last.memory == dialog.last.memory
        and all(pin.source or pin.origin for pin in twin.pins)
        and (has_greeting or card_lines(twin.last.head, ()) <= lines)
    ]


def no_chat(tenant: str) -> int:
    """The owner of the tenant's cached replies that belong to no chat. A chat's own number is never negative."""
    return -1 - abs(family_of(tenant, ""))


def erase_leftovers(chats: Chats, dialogs: Collection[tuple[int, int]]) -> None:
    """Erases what may still hold the text that these chats lost: last prompts, unused rows, and cached copies."""
    for pk, family in dialogs:
        _drop_last_prompt(chats, pk, family)
    _finish(chats, [pk for pk, _ in dialogs])


def rewrite_if_owed(database: Database) -> None:
    """Writes SQLite's file anew, if text was erased since that was last done."""
    if owed := database.query(notices.read_notice, _REWRITE):
        merge_postings(database)
        database.rewrite_file()
        if database.empty_log():
            database.change_unflushed(notices.withdraw_notice, _REWRITE, owed)


class Erasures:
    """Follows what any process has erased, and clears this one's caches of it."""

    def __init__(self, chats: Chats) -> None:
        self._chats = chats
        self._done_until = 0.0

    def follow(self) -> None:
        """What Redis or SQLite's log could not be cleared of now is tried again at the next call."""
        chats, now = self._chats, time.time()
        erased = chats.database.query(notices.read_erased, since=min(self._done_until, now - ECHO_SECONDS))
        _forget(chats, erased)
        if not erased or (chats.database.empty_log() and not chats.redis.failed):
            self._done_until = now - ECHO_SECONDS


def _names(owner: Owner, dialog_id: str | None) -> list[str]:
    """Hashed, for an id may itself be personal."""
    named = [("dialog", dialog_id), *(("user", user) for user in owner.users)]
    return [f"gone {kind} {family_of(owner.tenant, name)}" for kind, name in named if name]


def _user_locks(owner: Owner) -> list[int]:
    """No dialog id holds NUL, so none of these is a chat's lock."""
    return sorted(family_of(owner.tenant, f"\0{user}") for user in owner.users)


def _cached_seconds(settings: Settings) -> float:
    """By then every cached copy has expired by itself."""
    return max(KEPT_SECONDS, settings.reply_cache_seconds)


def _drop_last_prompt(chats: Chats, pk: int, family: int) -> None:
    with chats.database.write(family) as connection:
        forget_last_prompt(connection, pk, family)
        tell_all(chats, connection, [pk])


def tell_all(chats: Chats, connection: Connection, dialogs: list[int]) -> None:
    """Tells every process, and all work under way, that these chats have lost text."""
    for pk in dialogs:
        notices.post_erased(connection, pk, _cached_seconds(chats.settings))
    if chats.database.file:
        notices.post_notice(connection, _REWRITE, secrets.token_hex(8), OWED_SECONDS)


def _finish(chats: Chats, dialogs: list[int]) -> None:
    _forget(chats, dialogs)
    if chats.database.file and chats.database.file.size() <= REWRITE_AT_ONCE_BYTES:
        or_none(partial(rewrite_if_owed, chats.database), LONG_SECONDS)
    chats.database.empty_log()


def _forget(chats: Chats, dialogs: list[int]) -> None:
    for pk in dialogs:
        chats.cache.forget(pk)
        chats.indexes.forget(pk)
        chats.replies.forget(pk)

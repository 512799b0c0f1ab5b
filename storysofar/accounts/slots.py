"""Shares a key that allows only a few calls at a time. Chats go first, and summary calls take what is left.

Each summary call keeps a notice in the store, so that all processes see it. A chat reads those only after a 429.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

from storysofar.store.database import Connection, Database
from storysofar.store.notices import post_notice, read_notice, read_notices, withdraw_notice
from storysofar.store.timeouts import or_none

# How long we keep to a limit that we have learnt. Learning it again costs only a refused call.
LIMIT_SECONDS = 1800
# How long summary calls stand back when a chat may be using the key.
HOLD_SECONDS = 5
# A provider may go on with a call after we have hung up. A refused chat is sent again for this long.
LINGER_SECONDS = 30
# The notice of a call whose worker has died runs out after this.
ALIVE_SECONDS = 15
LOOK_SECONDS = 0.2


class KeyBusy(Exception):
    """The summary call must wait. That is no fault of its chat's, so it is not counted as a failure."""

    def __init__(self) -> None:
        super().__init__("the provider takes only a few calls at a time, and chats go first")
        self.until = time.time() + HOLD_SECONDS


@dataclass(frozen=True)
class Slots:
    database: Database
    account: str

    @contextmanager
    def take(self, seconds: float) -> Iterator["Slot"]:
        """Holds a slot for one summary call. Waits up to `seconds` for our other calls, and then raises KeyBusy."""
        slot, deadline = Slot(self), time.monotonic() + seconds
        while not (self.database.query(self._has_room) and self.database.change_unflushed(self._enter, slot)):
            if time.monotonic() > deadline:
                raise KeyBusy
            time.sleep(LOOK_SECONDS)
        try:
            yield slot
        finally:
            or_none(lambda: self.database.change_unflushed(slot.leave))

    def give_way(self, sent_at: float) -> bool:
        """Stops the newest summary call for a chat that got a 429. False if none of ours can have been in its way."""

        def stop_newest(connection: Connection) -> bool:
            if not (calls := self.calls_since(connection, sent_at)):
                return False
            self.hold(connection)
            if running := [id for id, end in calls.items() if end == inf and not self.is_stopped(connection, id)]:
                post_notice(connection, self.name("stop", max(running)), "stop", LINGER_SECONDS)
                self.learn(connection, len(running) - 1)
            return True

        return bool(or_none(lambda: self.database.change_unflushed(stop_newest)))

    def calls_since(self, connection: Connection, moment: float) -> dict[str, float]:
        """The summary calls that held a slot at `moment` or later, with their ends: infinity while one runs."""
        calls = read_notices(connection, self.name("call", ""))
        return {id: float(end) for id, end, _ in calls if float(end) >= moment}

    def limit(self, connection: Connection) -> float:
        """How many summary calls may run at once."""
        return float(read_notice(connection, self.name("limit")) or inf)

    def learn(self, connection: Connection, most: int) -> None:
        """Lowers the limit to `most`, but never below one call."""
        post_notice(connection, self.name("limit"), str(max(1, min(most, self.limit(connection)))), LIMIT_SECONDS)

    def hold(self, connection: Connection) -> None:
        """Keeps new summary calls from starting for a few seconds."""
        post_notice(connection, self.name("hold"), "hold", HOLD_SECONDS)

    def is_stopped(self, connection: Connection, call: str) -> bool:
        return bool(read_notice(connection, self.name("stop", call)))

    def name(self, *words: str) -> str:
        """The name of one of this account's notices."""
        return " ".join(("slots", self.account, *words))

    def _has_room(self, connection: Connection) -> bool:
        if read_notice(connection, self.name("hold")):
            raise KeyBusy
        return len(self.calls_since(connection, inf)) < self.limit(connection)

    def _enter(self, connection: Connection, slot: "Slot") -> bool:
        if has_room := self._has_room(connection):
            slot.begin(connection)
        return has_room


class Slot:
    """One summary call's place."""

    def __init__(self, slots: Slots) -> None:
        self.stopped = False  # we ended the call because a chat needed its slot
        self._slots, self._id = slots, ""
        self._began = self._renewed = 0.0
        self._refused = self._left = False

    def begin(self, connection: Connection) -> None:
        self._began = time.time()
        self._id = f"{self._began:.3f}-{secrets.token_hex(4)}"  # sorts by age
        self._renew(connection)

    def is_wanted(self) -> bool:
        """Whether a chat needs the slot. It is asked several times a second, which also keeps the notice alive."""
        database = self._slots.database
        if time.time() - self._renewed > ALIVE_SECONDS / 3:
            or_none(lambda: database.change_unflushed(self._renew))
        self.stopped = self.stopped or bool(database.try_read(self._slots.is_stopped, self._id))
        return self.stopped

    def was_one_too_many(self) -> bool:
        """Takes in a 429. True if our other calls explain it, so that this one can queue behind them.

        Raises KeyBusy if a chat probably has the slot.
        """
        slots, self._refused = self._slots, True
        with slots.database.write(flush=False) as connection:
            self.leave(connection)
            if others := slots.calls_since(connection, self._began):
                slots.learn(connection, len(others))
                # A call that gave way may still be running at the provider, and we cannot wait for it here.
                if not any(slots.is_stopped(connection, id) for id in others):
                    return True
            if slots.limit(connection) == inf:
                return False
            slots.hold(connection)
        raise KeyBusy

    def leave(self, connection: Connection) -> None:
        """The notice stays for a while, since a chat may have been refused just before the call ended."""
        self._left = True
        if self._refused:
            withdraw_notice(connection, self._slots.name("call", self._id))
        else:
            self._post(connection, time.time() + LINGER_SECONDS * self.stopped, LINGER_SECONDS)

    def _renew(self, connection: Connection) -> None:
        self._renewed = time.time()
        if not self._left:
            self._post(connection, inf, ALIVE_SECONDS)

    def _post(self, connection: Connection, end: float, seconds: float) -> None:
        post_notice(connection, self._slots.name("call", self._id), str(end), seconds)

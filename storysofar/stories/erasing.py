"""Erases a chat from the store, and from the caches of every process."""

import time
from contextlib import suppress

from sqlalchemy import Connection

from storysofar.service import Service
from storysofar.store import notices
from storysofar.store.erase import erase_rows, forget_last_prompt, was_seen_since
from storysofar.store.shelf import KEPT_SECONDS

# An erasure is acted on again for this long, for a request may have been about to cache what it had read.
ECHO_SECONDS = 10


def erase(service: Service, pk: int, family: int, unless_seen_since: float | None = None) -> None:
    """A job that is running finds the chat gone when it comes to publish, and drops what it wrote."""
    with service.database.write(family) as connection:
        if unless_seen_since is not None and was_seen_since(connection, pk, unless_seen_since):
            return
        gone, heirs = erase_rows(connection, pk, family)
        _tell_all(service, connection, gone)
    # The last prompt of a chat that carried this story over still holds it.
    for heir, heirs_family in heirs:
        with service.database.write(heirs_family) as connection:
            forget_last_prompt(connection, heir, heirs_family)
            _tell_all(service, connection, [heir])
    _forget(service, [*gone, *(heir for heir, _ in heirs)])


class Erasures:
    """Follows what any process has erased, and clears this one's caches of it."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._done_until = 0.0

    def follow(self) -> None:
        """What Redis or SQLite's log could not be cleared of now is tried again at the next call."""
        service, now = self._service, time.time()
        with service.database.read() as connection:
            erased = notices.read_erased(connection, lasting_past=self._done_until + _lifetime(service))
        if not erased or (_forget(service, erased) and _redis_is_up(service)):
            self._done_until = now - ECHO_SECONDS


def _tell_all(service: Service, connection: Connection, dialogs: list[int]) -> None:
    for pk in dialogs:
        notices.post_erased(connection, pk, _lifetime(service))


def _lifetime(service: Service) -> float:
    """By then every cached copy has expired by itself."""
    return max(KEPT_SECONDS, service.settings.reply_cache_seconds)


def _forget(service: Service, dialogs: list[int]) -> bool:
    for pk in dialogs:
        service.shelf.forget(pk)
        service.replies.forget(pk)
    return service.database.scrub()


def _redis_is_up(service: Service) -> bool:
    if service.redis is None:
        return True
    from redis import RedisError

    with suppress(RedisError):
        return bool(service.redis.ping())
    return False

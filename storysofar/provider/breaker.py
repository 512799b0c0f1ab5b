"""Stops summary calls while the provider is failing. Through Redis, all workers share the verdict."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pybreaker
from redis import Redis, RedisError

from storysofar.errors import ProviderError

MOST_FAILURES = 8
OPEN_SECONDS = 30


class BreakerOpen(Exception):
    pass


def is_outage(error: BaseException) -> bool:
    return isinstance(error, ProviderError) and (error.status in (408, 429) or error.status >= 500)


class Breaker:
    def __init__(self, redis: Redis | None) -> None:
        self._redis = redis
        self._own = pybreaker.CircuitMemoryStorage(pybreaker.STATE_CLOSED)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """pybreaker holds its lock for the whole of a call, so each call gets a breaker over the shared state."""
        breaker = pybreaker.CircuitBreaker(
            MOST_FAILURES,
            OPEN_SECONDS,
            exclude=[lambda error: not is_outage(error)],
            state_storage=self._storage(),
            throw_new_error_on_trip=False,
        )
        try:
            with breaker.calling():
                yield
        except pybreaker.CircuitBreakerError:
            raise BreakerOpen from None

    def _storage(self) -> pybreaker.CircuitBreakerStorage:
        if self._redis:
            with suppress(RedisError):
                return pybreaker.CircuitRedisStorage(pybreaker.STATE_CLOSED, self._redis, namespace="storysofar")
        return self._own

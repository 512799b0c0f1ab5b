"""The rate limit for each key, and the cap on open provider calls."""

import math
import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from flask import Flask, Response, current_app, g
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage, RedisStorage
from limits.strategies import FixedWindowRateLimiter

from storysofar.errors import Busy, RateLimited
from storysofar.service import Service
from storysofar.store.redis import OptionalRedis
from web.guards import gate


def install_limits(app: Flask, service: Service) -> None:
    app.extensions["streams"] = threading.Semaphore(service.settings.max_streams)
    if service.settings.rate_limit:
        app.extensions["rate"] = _Rate(service.settings.rate_limit, service.chats.redis)
        app.before_request(check_rate)


def check_rate() -> None:
    if "tenant" in g and gate().required() and (rate := current_app.extensions.get("rate")):
        rate.count(g.tenant)


def holds_a_stream(view: Callable[..., Response]) -> Callable[..., Response]:
    """The cap is below the number of threads, so that health checks and refusals still get one."""

    @wraps(view)
    def holding(**arguments: Any) -> Response:
        streams = current_app.extensions["streams"]
        if not streams.acquire(blocking=False):
            raise Busy("Too many chats are waiting for the provider. Try again in a moment.", "too_many_streams")
        try:
            response = view(**arguments)
        except BaseException:
            streams.release()
            raise
        response.call_on_close(streams.release)
        return response

    return holding


class _Rate:
    """Counts each key's requests by the minute, in Redis if there is one. While Redis is away it refuses nobody."""

    def __init__(self, most: int, redis: OptionalRedis) -> None:
        storage = RedisStorage("redis://", redis.client.connection_pool) if redis.client else MemoryStorage()
        self._redis, self._counter = redis, FixedWindowRateLimiter(storage)
        self._limit = RateLimitItemPerMinute(most, namespace="storysofar")

    def count(self, tenant: str) -> None:
        if self._redis.client:
            self._redis.ask(lambda _: self._count(tenant))
        else:
            self._count(tenant)

    def _count(self, tenant: str) -> None:
        if not self._counter.hit(self._limit, tenant):
            seconds = self._counter.get_window_stats(self._limit, tenant).reset_time - time.time()
            most = self._limit.amount
            message = f"This key has made {most} requests within a minute. Wait, or raise STORYSOFAR_RATE_LIMIT."
            raise RateLimited(message, "rate_limited", max(1, math.ceil(seconds)))

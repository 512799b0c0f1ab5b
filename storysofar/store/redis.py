"""Redis, which is optional, and which no chat waits for."""

import logging
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from storysofar.config.settings import Settings

if TYPE_CHECKING:
    from redis import Redis

WAIT_SECONDS = 0.025
REST_SECONDS = 2

Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


class OptionalRedis:
    """After an error it is left alone for a while, so that only one chat meets its silence."""

    def __init__(self, settings: Settings) -> None:
        self.client = _connect(settings.redis_url.get_secret_value()) if settings.redis_url else None
        self.failed = False  # the last time that it was asked
        self._rests_until = 0.0

    def ask(self, question: Callable[["Redis"], Answer], insist: bool = False) -> Answer | None:
        """Redis's answer, or None if there is no Redis or it is away. `insist` tries it even while it rests."""
        if not self.client or (time.monotonic() < self._rests_until and not insist):
            return None
        from redis import RedisError

        try:
            answer, self.failed = question(self.client), False
        except RedisError as error:
            log.warning("Redis cannot be reached (%s). Until it can, no rate is limited and no reply shared.", error)
            self.failed, self._rests_until = True, time.monotonic() + REST_SECONDS
            return None
        return answer


def _connect(url: str) -> "Redis":
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    # Celery's manual spells the value CERT_REQUIRED, and redis-py takes only "required".
    url = re.sub(r"(?<=ssl_cert_reqs=)CERT_(\w+)", lambda name: name[1].lower(), url)
    no_retry = Retry(NoBackoff(), 0)
    return Redis.from_url(url, socket_timeout=WAIT_SECONDS, socket_connect_timeout=WAIT_SECONDS, retry=no_retry)

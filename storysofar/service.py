"""The long-lived parts that a web process or a worker needs, built once from the settings."""

from functools import cached_property
from typing import TYPE_CHECKING

from storysofar.folds.broker import Broker
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold import Outlook, Policy
from storysofar.memory.message import total_tokens, unpack
from storysofar.provider.client import Provider
from storysofar.provider.dialect import tool_tokens
from storysofar.provider.overflow import Contexts
from storysofar.settings import Settings
from storysofar.store.backlog import Backlog
from storysofar.store.database import Database
from storysofar.store.shelf import Shelf
from storysofar.turns.pending import Pending
from storysofar.turns.reply_cache import ReplyCache
from storysofar.turns.warming import Warmer

if TYPE_CHECKING:
    from redis import Redis

    from storysofar.provider.breaker import Breaker

# A chat may meet a silent Redis three times: for its rate limit, the limiter's check on Redis, and the reply cache.
REDIS_SECONDS = 0.025
BREAKER_REDIS_SECONDS = 1  # no chat waits for a worker


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.backlog = Backlog()
        self.shelf = Shelf(self.database)
        self.warmer = Warmer(self.database, self.shelf)
        self.broker = Broker(settings)
        self.pending = Pending()
        self.provider = Provider(settings.api_base, settings.provider_key, settings.max_streams)
        self.contexts = Contexts(settings.context_tokens)
        self.replies = ReplyCache(settings.reply_cache_seconds, self.redis)
        self.spent: dict[str, float] = {}  # today, by tenant, when the store was last asked

    @cached_property
    def redis(self) -> "Redis | None":
        return self._connect_redis(REDIS_SECONDS)

    def _connect_redis(self, seconds: float) -> "Redis | None":
        if not self.settings.redis_url:
            return None
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        url, no_retry = self.settings.redis_url.get_secret_value(), Retry(NoBackoff(), 0)
        return Redis.from_url(url, socket_timeout=seconds, socket_connect_timeout=seconds, retry=no_retry)

    @cached_property
    def breaker(self) -> "Breaker":
        from storysofar.provider.breaker import Breaker

        return Breaker(self._connect_redis(BREAKER_REDIS_SECONDS))

    @cached_property
    def summariser(self) -> Provider:
        settings, own_key = self.settings, self.settings.summary_api_key
        if not settings.summary_api_base and not own_key:
            return self.provider
        key = own_key.get_secret_value() if own_key else None
        return Provider(settings.summary_api_base or settings.api_base, lambda: key, settings.max_streams)

    def outlook(self, dialog: Dialog, retry: bool = False) -> Outlook:
        """How the chat stands against the settings. `retry` takes in spans whose summary calls have failed."""
        settings, last = self.settings, dialog.last
        policy = Policy(
            budget=settings.budget_tokens,
            keep=settings.budget_tokens // 8 if settings.keep_tokens is None else settings.keep_tokens,
            every_turns=settings.every_turns,
            first_fold=settings.first_fold_tokens if dialog.kind is Kind.KEPT else 0,
        )
        context = last.context or settings.context_tokens
        if context:
            fixed = total_tokens(last.head) + tool_tokens(last.fields) + sum(pin.tokens for pin in dialog.pins)
            policy = policy.within(context - fixed, last.reserved)
        skipped = frozenset(unpack(dialog.setback.skipped))
        return Outlook(dialog.plan(), dialog.habits, policy, skipped, retry)

"""The stored chats as one process sees them."""

from storysofar.chats.broker import Broker
from storysofar.chats.cache import ChatCache
from storysofar.chats.faults import Faults
from storysofar.chats.indexes import Indexes
from storysofar.chats.reply_cache import ReplyCache
from storysofar.chats.unrecorded import Unrecorded
from storysofar.chats.warming import Warmer
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import FoldStatus, Policy
from storysofar.memory.message import total_tokens, unpack
from storysofar.providers.fields import tool_tokens
from storysofar.providers.registry import Providers
from storysofar.settings import Settings
from storysofar.store.backlog import Backlog
from storysofar.store.database import Database
from storysofar.store.redis import OptionalRedis


class Chats:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.faults = Faults(database)
        self.providers = Providers(settings, self.faults.note)
        self.cache = ChatCache(database)
        self.indexes = Indexes(database)
        self.warmer = Warmer(database, self.cache, self.indexes)
        self.broker = Broker(settings)
        self.unrecorded = Unrecorded()
        self.backlog = Backlog(database)
        self.redis = OptionalRedis(settings)
        self.replies = ReplyCache(settings.reply_cache_seconds, self.redis)
        self.spent: tuple[str, dict[str, float]] = "", {}  # the day on which the store last said, and by tenant

    def fold_status(self, dialog: Dialog, retry: bool = False) -> FoldStatus:
        """How the chat stands against the settings. `retry` takes in spans whose summary calls have failed."""
        settings, last = self.settings, dialog.last
        budget = budget_of(settings, dialog)
        policy = Policy(
            budget=budget,
            keep=budget // 8 if settings.keep_tokens is None else settings.keep_tokens,
            every_turns=settings.every_turns,
            first_fold=settings.first_fold_tokens if dialog.kind is Kind.KEPT else 0,
        )
        context = last.context or settings.context_tokens
        if context:
            fixed = total_tokens(last.head) + tool_tokens(last.fields) + sum(pin.tokens for pin in dialog.pins)
            policy = policy.within(context - fixed, last.reserved)
        skipped = frozenset(unpack(dialog.backoff.skipped))
        return FoldStatus(dialog.plan(), dialog.habits, policy, skipped, retry)

    def why_unwritable(self) -> str | None:
        """What is known to keep the store from taking a turn."""
        if self.database.file and self.database.file.disk_is_full():
            return "The disk that holds the store is full. Free some space."
        return "The store takes no writes. Check its server and its disk." if self.backlog.is_stuck else None

    def keeps_steady(self, dialog: Dialog) -> bool:
        return self.settings.steady_prefix if dialog.steady_prefix is None else dialog.steady_prefix


def budget_of(settings: Settings, dialog: Dialog) -> int:
    return dialog.budget_tokens or settings.budget_tokens

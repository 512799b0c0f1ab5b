"""The stored chats as one process sees them."""

from storysofar.accounts.faults import Faults
from storysofar.broker.publishing import Broker
from storysofar.caches.dialogs import ChatCache, Unrecorded
from storysofar.caches.recall import Indexes, Warmer
from storysofar.caches.replies import ReplyCache
from storysofar.config.settings import Settings
from storysofar.providers.provider import Providers
from storysofar.store.backlog import Backlog, Batches
from storysofar.store.database import Database
from storysofar.store.redis import OptionalRedis


class Chats:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.faults = Faults(database)
        self.providers = Providers(settings, self.faults.note)
        self.cache = ChatCache(database, settings.cache_bytes)
        self.indexes = Indexes(database, settings.cache_bytes)
        self.warmer = Warmer(database, self.cache, self.indexes)
        self.broker = Broker(settings)
        self.unrecorded = Unrecorded()
        self.batches = Batches(database)
        self.backlog = Backlog(database)
        self.redis = OptionalRedis(settings)
        self.replies = ReplyCache(settings.reply_cache_seconds, self.redis)
        self.spent: tuple[str, dict[str, float]] = "", {}  # the day on which the store last said, and by tenant

    def why_unwritable(self) -> str | None:
        """What is known to keep the store from taking a turn."""
        if self.database.file and self.database.file.disk_is_full():
            return "The disk that holds the store is full. Free some space."
        return "The store takes no writes. Check its server and its disk." if self.backlog.is_stuck else None

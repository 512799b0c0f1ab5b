"""The stored chats as one process sees them."""

from storysofar.chats.broker import Broker
from storysofar.chats.cache import ChatCache
from storysofar.chats.faults import Faults
from storysofar.chats.indexes import Indexes
from storysofar.chats.reply_cache import ReplyCache
from storysofar.chats.unrecorded import Unrecorded
from storysofar.chats.warming import Warmer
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

    def why_unwritable(self) -> str | None:
        """What is known to keep the store from taking a turn."""
        if self.database.file and self.database.file.disk_is_full():
            return "The disk that holds the store is full. Free some space."
        return "The store takes no writes. Check its server and its disk." if self.backlog.is_stuck else None

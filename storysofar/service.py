"""Builds the long-lived parts of a web process or a worker. Lower layers are handed the parts that they use."""

from storysofar.chats.chats import Chats
from storysofar.settings import Settings
from storysofar.store.database import Database


class Service:
    def __init__(self, settings: Settings) -> None:
        settings.refresh()
        self.settings = settings
        self.database = Database(settings)
        self.chats = Chats(settings, self.database)

"""Version 0.1.0 made a title of the markup with which a greeting's status panel starts. Such chats get a new title."""

import json

import sqlalchemy as sa
from alembic import op

from storysofar.memory.dialog import title_of
from storysofar.memory.message import HASH_SIZE, Message, unpack
from storysofar.memory.transcript import Transcript

revision = "0013"
down_revision = "0012"

# A title is made from this many messages at most.
OPENING = 8

_CHATS = sa.text(
    "SELECT pk, family, title, hashes FROM storysofar_dialogs "
    "JOIN storysofar_pages ON dialog = pk AND number = 0 WHERE substr(title, 1, 1) = '<'"
)
_MESSAGE = sa.text("SELECT json FROM storysofar_messages WHERE family = :family AND key = :key")
_RENAME = sa.text("UPDATE storysofar_dialogs SET title = :title, options_stamp = options_stamp + 1 WHERE pk = :pk")


def upgrade() -> None:
    connection = op.get_bind()
    for chat in connection.execute(_CHATS).all():
        keys = unpack(bytes(chat.hashes)[: OPENING * HASH_SIZE])
        stored = (connection.scalar(_MESSAGE, {"family": chat.family, "key": key}) for key in keys)
        story = Transcript.of([Message.uncounted(json.loads(bytes(fields))) for fields in stored if fields])
        if _was_made_from(story, chat.title) and (title := title_of(story).replace("\0", "")):
            connection.execute(_RENAME, {"pk": chat.pk, "title": title})


def _was_made_from(story: Transcript, title: str) -> bool:
    """A title that the user gave stays."""
    start = title.partition(" · ")[0].removesuffix("…")
    return any(" ".join(m.text.replace("*", "").split()).startswith(start) for m in story.spoken(0, OPENING)[:1])

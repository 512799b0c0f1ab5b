"""Puts chats' recall indexes together from stored segments, and builds and stores the segments that are missing."""

import logging
import threading
from collections.abc import Iterator, Mapping, Sequence

from storysofar.memory.message import HASH_SIZE, Message, unpack
from storysofar.memory.recall.index import Chat, Index, Segment, segment_of
from storysofar.memory.transcript import Transcript
from storysofar.store.database import STORE_FAILURES, Database
from storysofar.store.segments import read_chats, read_segment_names, read_segments, write_segments
from storysofar.store.transcripts import KEYS_PER_QUERY, read_messages

# A turn indexes no more messages than this. It goes without the rest, which is indexed in the background.
MOST_IN_A_TURN = 1500
# Segments are stored this many at a time, so that no turn waits long for the store.
SEGMENTS_PER_WRITE = 16

Spans = Sequence[tuple[bytes, range]]

log = logging.getLogger(__name__)


class Segments:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        # The chats whose segments are yet to be stored, with those that are built already.
        self._unstored: dict[int, Mapping[bytes, Segment]] = {}

    def index_of(self, chat: Chat, transcript: Transcript, wanted: range, parent: int | None) -> Index | None:
        """The index of a chat at hand, at least for `wanted`. None while too much is still to be indexed."""
        if self._is_behind(chat.pk):
            return None
        spans = [(name, span) for name, span in chat.spans() if span.start < wanted.stop and span.stop > wanted.start]
        found = self._database.query(read_segments, [chat.pk, parent or chat.pk], [name for name, _ in spans])
        stored = found[parent or chat.pk] | found[chat.pk]
        missing = [(name, span) for name, span in spans if name not in stored]
        if _length(missing) > MOST_IN_A_TURN:
            self._store_later(chat.pk, {})
            return None
        new = {name: segment_of(transcript.messages[span.start : span.stop]) for name, span in missing}
        index = self._assembled(chat, spans, stored, new)
        index.rows["turn"] += sum(message.role == "user" for message in transcript.messages[: spans[0][1].start])
        return index

    def indexes_of(self, pks: Sequence[int]) -> Iterator[tuple[Chat, Index]]:
        """The indexes of stored chats, less those of which too much is still to be indexed."""
        pks, left = [pk for pk in pks if not self._is_behind(pk)], MOST_IN_A_TURN
        for batch in (pks[at : at + KEYS_PER_QUERY] for at in range(0, len(pks), KEYS_PER_QUERY)):
            with self._database.read() as connection:
                chats = {chat.pk: chat for chat in read_chats(connection, batch)}
                stored = read_segments(connection, batch)
            for pk in batch:
                spans = (chat := chats.get(pk) or Chat(pk, 0, b"", b"")).spans()
                missing = [(name, span) for name, span in spans if name not in stored[pk]]
                if _length(missing) > left:
                    self._store_later(pk, {})
                    continue
                left -= _length(missing)
                if len(new := self._built(chat, missing)) == len(dict(missing)):
                    yield chat, self._assembled(chat, spans, stored[pk], new)

    def store(self, pk: int, built: Mapping[bytes, Segment] | None = None) -> None:
        """Stores all the segments that a chat lacks. The worker does so at each fold."""
        with self._database.read() as connection:
            chats, stored = read_chats(connection, [pk]), read_segment_names(connection, pk)
        for chat in chats:
            missing = [(name, span) for name, span in chat.spans() if name not in stored]
            for step in (missing[at : at + SEGMENTS_PER_WRITE] for at in range(0, len(missing), SEGMENTS_PER_WRITE)):
                new = {name: built[name] for name, _ in step if built and name in built}
                new |= self._built(chat, [(name, span) for name, span in step if name not in new])
                with self._database.write(chat.family, flush=False) as connection:
                    write_segments(connection, pk, new)

    def _is_behind(self, pk: int) -> bool:
        return self._unstored.get(pk) == {}

    def _assembled(self, chat: Chat, spans: Spans, stored: dict[bytes, Segment], new: dict[bytes, Segment]) -> Index:
        if new:
            self._store_later(chat.pk, new)
        return Index.of(chat, [(span, new.get(name) or stored[name]) for name, span in spans])

    def _built(self, chat: Chat, spans: Spans) -> dict[bytes, Segment]:
        """Less any segment with a message that has been removed since the chat's order was read."""
        wanted = {name: unpack(chat.keys[span.start * HASH_SIZE : span.stop * HASH_SIZE]) for name, span in spans}
        keys, messages = list({key for own in wanted.values() for key in own}), dict[bytes, Message]()
        for at in range(0, len(keys), KEYS_PER_QUERY):
            messages.update(self._database.query(read_messages, chat.family, keys[at : at + KEYS_PER_QUERY]))
        whole = {name: own for name, own in wanted.items() if messages.keys() >= set(own)}
        return {name: segment_of([messages[key] for key in own]) for name, own in whole.items()}

    def _store_later(self, pk: int, built: Mapping[bytes, Segment]) -> None:
        with self._lock:
            if not self._unstored:
                threading.Thread(target=self._catch_up, name="indexer", daemon=True).start()
            self._unstored[pk] = built

    def _catch_up(self) -> None:
        while True:
            with self._lock:
                pk, built = next(iter(self._unstored.items()))
            try:
                if not self._database.stall.closed:
                    self.store(pk, built)
            except STORE_FAILURES:
                log.warning("A recall index could not be stored. It will be built again when it is needed.")
            except Exception:
                log.exception("A chat could not be indexed for recall.")
            with self._lock:
                del self._unstored[pk]
                if not self._unstored:
                    return


def _length(spans: Spans) -> int:
    return sum(len(span) for _, span in spans)

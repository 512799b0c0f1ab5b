"""The index of all the chats in a named memory."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from storysofar.memory.message import HASH_SIZE
from storysofar.memory.recall.index import Chat, Index
from storysofar.memory.recall.ranking import Source

# The chats that changed lately have an index of their own until it is this part of the other, so a change is cheap.
RECENT_SHARE = 1 / 32
# The most messages of a chat that has had one reply: a greeting, the user's words and the reply.
FIRST_TURN = 3


@dataclass(frozen=True)
class Memory:
    settled: Index = field(default_factory=Index)
    recent: Index = field(default_factory=Index)
    chats: Mapping[int, tuple[int, int]] = field(default_factory=dict)  # each one's family, and its story's stamp
    starts: Mapping[int, tuple[bytes, int]] = field(default_factory=dict)  # of one-turn chats: their request, family

    def changed(self, gone: Set[int], fresh: Sequence[tuple[int, Chat, Index]]) -> "Memory":
        """Less some chats, and with others, each given with its stamp."""
        if not gone and not fresh:
            return self
        settled, recent = (_without(index, gone) for index in (self.settled, self.recent))
        added = [index for _, _, index in fresh]
        if len(recent) + sum(map(len, added)) > RECENT_SHARE * len(settled):
            settled, recent = Index.joined([settled, recent, *added]), Index()
        else:
            recent = Index.joined([recent, *added])
        chats, starts = dict(self.chats), dict(self.starts)
        for pk in gone:
            del chats[pk]
            starts.pop(pk, None)
        for stamp, chat, _ in fresh:
            chats[chat.pk] = chat.family, stamp
            if HASH_SIZE < len(chat.keys) <= FIRST_TURN * HASH_SIZE:
                starts[chat.pk] = chat.keys[:-HASH_SIZE], chat.family
        return Memory(settled, recent, chats, starts)

    def hidden_from(self, family: int, keys: bytes) -> tuple[int, ...]:
        """The families that hold what the user of a chat with these messages has swiped or rewound away.

        They are its own branches, and the chats that its first turn left behind each time it was tried again.
        """
        return family, *{own for request, own in self.starts.values() if keys.startswith(request)}

    def sources(self, hidden: Sequence[int]) -> list[Source]:
        return [Source(self.settled, hidden), Source(self.recent, hidden)]


def _without(index: Index, pks: Set[int]) -> Index:
    if not pks:
        return index
    return index.without(np.isin(index.rows["chat"][index.bounds[:-1]], list(pks)).repeat(np.diff(index.bounds)))

"""All the messages of one branch, and those that its user has hidden.

Packed hashes and running totals keep long chats cheap.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, compress, count
from operator import is_not

import numpy as np

from storysofar.memory.message import HASH_SIZE, Message, digest

UNDATED = 0
# A time below this only numbers a message that came without one.
UNKNOWN_TIMES = 10**9


@dataclass(frozen=True)
class Transcript:
    messages: tuple[Message, ...] = ()
    fingerprints: bytes = b""
    keys: bytes = b""
    totals: tuple[int, ...] = (0,)  # the tokens before each position
    # For each message, 8 bytes of microseconds since 1970. No two that were dated here are alike, so they serve as ids.
    times: bytes = b""

    @staticmethod
    def of(messages: Sequence[Message], times: Sequence[int] | None = None) -> "Transcript":
        return Transcript().extended(messages, times=times)

    def __len__(self) -> int:
        return len(self.messages)

    def tokens(self, start: int = 0, end: int | None = None) -> int:
        return self.totals[-1 if end is None else end] - self.totals[start]

    def micros(self, position: int) -> int:
        return int.from_bytes(self.times[position * HASH_SIZE : (position + 1) * HASH_SIZE])

    def time(self, position: int) -> float | None:
        """When the message was first stored, in Unix seconds, if that is known."""
        return micros / 1e6 if (micros := self.micros(position)) >= UNKNOWN_TIMES else None

    def extended(
        self, added: Sequence[Message], keep: int | None = None, times: Sequence[int] | None = None
    ) -> "Transcript":
        """The first `keep` messages, by default all, followed by `added`. Without `times`, saving dates them."""
        keep = len(self) if keep is None else keep
        size = keep * HASH_SIZE
        stamps = b"".join([t.to_bytes(HASH_SIZE) for t in times]) if times else UNDATED.to_bytes(HASH_SIZE) * len(added)
        return Transcript(
            self.messages[:keep] + tuple(added),
            self.fingerprints[:size] + b"".join([message.fingerprint for message in added]),
            self.keys[:size] + b"".join([message.key for message in added]),
            self.totals[:keep] + tuple(accumulate([message.tokens for message in added], initial=self.totals[keep])),
            self.times[:size] + stamps,
        )

    def rewritten(self, messages: Sequence[Message]) -> "Transcript":
        """Other messages in this one's place. The work done for the part that has not changed is reused."""
        keep = shared_length(self.messages, messages)
        held: defaultdict[bytes, deque[int]] = defaultdict(deque)
        for at in range(keep, len(self)):
            held[self.messages[at].fingerprint].append(self.micros(at))
        added = messages[keep:]
        if not held:
            return self.extended(added, keep)
        return self.extended(added, keep, [(held.get(m.fingerprint) or deque([UNDATED])).popleft() for m in added])

    def sliced(self, start: int, end: int | None = None) -> "Transcript":
        positions = range(len(self))[start:end]
        return Transcript.of(self.messages[start:end], [self.micros(at) for at in positions])

    def spliced(self, start: int, end: int, other: "Transcript") -> "Transcript":
        """With `other` in the place of the messages from `start` to `end`."""
        times = other.times + self.times[end * HASH_SIZE :]
        return self.extended(other.messages + self.messages[end:], start, np.frombuffer(times, ">u8").tolist())

    def dated(self, now: float) -> "Transcript":
        """With a time for each message that has none yet."""
        times = np.frombuffer(self.times, ">u8").copy()
        if not len(undated := np.flatnonzero(times == UNDATED)):
            return self
        times[undated] = max(int(now * 1e6), int(times.max()) + 1) + np.arange(len(undated))
        return replace(self, times=times.tobytes())

    def unchanged_length(self, other: "Transcript") -> int:
        """How many leading messages the two share byte for byte."""
        return shared_words(self.keys, other.keys)

    def find(self, fingerprints: bytes, start: int = 0) -> int | None:
        """Where this run of messages first stands, at `start` or later."""
        # A search for a long run is slow to set up, and the run usually stands where its first message does.
        offset = self.fingerprints.find(fingerprints[:HASH_SIZE], start * HASH_SIZE)
        if offset >= 0 and not self.fingerprints.startswith(fingerprints, offset):
            offset = self.fingerprints.find(fingerprints, offset)
        while offset > 0 and offset % HASH_SIZE:
            offset = self.fingerprints.find(fingerprints, offset + 1)
        return offset // HASH_SIZE if offset >= 0 else None

    def spoken(self, start: int, end: int) -> list[Message]:
        """The messages there that are story, not instructions."""
        return [message for message in self.messages[start:end] if not message.is_instruction]

    def can_cut(self, position: int) -> bool:
        """A tool call is never parted from its results."""
        return position == len(self) or self.messages[position].role not in ("tool", "function")

    def start_of_last(self, count: int) -> int:
        """Where the last `count` messages start, not counting instructions."""
        position = len(self)
        while position and count:
            position -= 1
            count -= not self.messages[position].is_instruction
        return position


def shared_words(first: bytes, second: bytes) -> int:
    """How many 8-byte items two packed lists have in common from the start."""
    low, high = 0, min(len(first), len(second)) // HASH_SIZE
    if second.startswith(first):  # as when a chat has only grown
        return high
    while low < high:
        middle = (low + high + 1) // 2
        same = first.startswith(second[low * HASH_SIZE : middle * HASH_SIZE], low * HASH_SIZE)
        low, high = (middle, high) if same else (low, middle - 1)
    return low


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two have in common from the start."""
    # Most are the very same objects, and ruling those out first is many times quicker than comparing them.
    others = compress(count(), map(is_not, first, second))
    return next((at for at in others if first[at] != second[at]), min(len(first), len(second)))


@dataclass(frozen=True)
class Hidden:
    """While a hidden message is remembered, the transcript has a copy of it with the same time."""

    transcript: Transcript = field(default_factory=Transcript)
    places: tuple[int, ...] = ()  # for each, how many shown messages stand before it

    def __len__(self) -> int:
        return len(self.places)

    @cached_property
    def tag(self) -> str:
        """Changes whenever they do, so that they are written and read only then."""
        return digest(self.transcript.keys + self.transcript.times + repr(self.places).encode()).hex() if self else ""

    def taken_from(self, story: Transcript) -> Transcript:
        """The story without the copies of those that are remembered."""
        if not self:
            return story
        # Times alone could clash, where they only number messages that came without one.
        own = {(self.transcript.micros(at), each.fingerprint) for at, each in enumerate(self.transcript.messages)}
        kept = (at for at, each in enumerate(story.messages) if (story.micros(at), each.fingerprint) not in own)
        return _picked(story, kept)

    def among(self, story: Transcript) -> tuple[Transcript, list[int]]:
        """The whole story, and the positions of the hidden messages in it. `parted` undoes this."""
        if not self:
            return story, []
        shown = self.taken_from(story)
        places = [*self.places, *range(len(shown))]
        order = sorted(range(len(places)), key=places.__getitem__)
        whole = _picked(shown.spliced(0, 0, self.transcript), order)
        return whole, [at for at, source in enumerate(order) if source < len(self)]


def parted(whole: Transcript, positions: Collection[int]) -> tuple[Transcript, Hidden]:
    """The shown messages of a story, and the hidden ones, which stand at `positions`."""
    if not (hidden := sorted(set(positions))):
        return whole, Hidden()
    shown = sorted(set(range(len(whole))).difference(hidden))
    return _picked(whole, shown), Hidden(_picked(whole, hidden), tuple(at - count for count, at in enumerate(hidden)))


def _picked(story: Transcript, positions: Iterable[int]) -> Transcript:
    positions = list(positions)
    return Transcript.of([story.messages[at] for at in positions], [story.micros(at) for at in positions])

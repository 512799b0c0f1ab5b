"""All the messages of one branch, with packed hashes and running totals so that long chats stay cheap."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, compress, count
from operator import is_not

from storysofar.memory.message import HASH_SIZE, Message


@dataclass(frozen=True)
class Transcript:
    messages: tuple[Message, ...] = ()
    fingerprints: bytes = b""
    keys: bytes = b""
    totals: tuple[int, ...] = (0,)  # the tokens before each position

    @staticmethod
    def of(messages: Sequence[Message]) -> "Transcript":
        return Transcript().extended(messages)

    def __len__(self) -> int:
        return len(self.messages)

    def tokens(self, start: int = 0, end: int | None = None) -> int:
        return self.totals[-1 if end is None else end] - self.totals[start]

    def extended(self, added: Sequence[Message], keep: int | None = None) -> "Transcript":
        """The first `keep` messages, by default all, followed by `added`."""
        keep = len(self) if keep is None else keep
        return Transcript(
            self.messages[:keep] + tuple(added),
            self.fingerprints[: keep * HASH_SIZE] + b"".join([message.fingerprint for message in added]),
            self.keys[: keep * HASH_SIZE] + b"".join([message.key for message in added]),
            self.totals[:keep] + tuple(accumulate([message.tokens for message in added], initial=self.totals[keep])),
        )

    def rewritten(self, messages: Sequence[Message]) -> "Transcript":
        """The same as `Transcript.of(messages)`, reusing the work done for the part that has not changed."""
        keep = shared_length(self.messages, messages)
        return self.extended(messages[keep:], keep)

    def unchanged_length(self, other: "Transcript") -> int:
        """How many leading messages the two share byte for byte."""
        low, high = 0, min(len(self), len(other))
        while low < high:
            middle = (low + high + 1) // 2
            same = self.keys.startswith(other.keys[low * HASH_SIZE : middle * HASH_SIZE], low * HASH_SIZE)
            low, high = (middle, high) if same else (low, middle - 1)
        return low

    def find(self, fingerprints: bytes, start: int = 0) -> int | None:
        """Where this run of messages first stands, at `start` or later."""
        offset = self.fingerprints.find(fingerprints, start * HASH_SIZE)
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


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two have in common from the start."""
    # Most are the very same objects, and ruling those out first is many times quicker than comparing them.
    others = compress(count(), map(is_not, first, second))
    return next((at for at in others if first[at] != second[at]), min(len(first), len(second)))

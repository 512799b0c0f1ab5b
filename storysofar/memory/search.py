"""A full-text index of the folded messages, in an SQLite FTS5 table that lives in memory."""

import sqlite3
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from storysofar.memory.message import Message
from storysofar.memory.terms import terms_of

Floats = NDArray[np.float32]

# BM25's constants.
SATURATION = 1.2
LENGTH_WEIGHT = 0.4

# The terms arrive split and stemmed, and the `ascii` tokenizer leaves them as they are.
_SCHEMA = """
    PRAGMA temp_store = MEMORY;
    CREATE VIRTUAL TABLE words USING fts5(terms, content='', columnsize=0, tokenize='ascii');
    CREATE VIRTUAL TABLE occurrences USING fts5vocab(words, instance);
"""


class Search:
    """Scores a list of messages against terms. Not thread-safe.

    The table has one row for each fingerprint that was ever held, so an edit costs one row. FTS5's own ranking would
    count the rows that have left the list, so it only finds the rows, and the statistics come from the list.
    """

    def __init__(self) -> None:
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.executescript(_SCHEMA)
        self._row_of: dict[bytes, int] = {}
        self._lengths = np.zeros(0, np.float32)  # of each row
        self._rows = np.zeros(0, np.intp)  # of each message in the list
        self._damping = np.zeros(0, np.float32)

    def __len__(self) -> int:
        return len(self._rows)

    def extend(self, added: Sequence[Message], keep: int) -> None:
        """Makes the list its first `keep` messages followed by `added`."""
        new = {message.fingerprint: message for message in added if message.fingerprint not in self._row_of}
        terms = [terms_of(message.line.partition(": ")[2]) for message in new.values()]
        rows = range(len(self._row_of), len(self._row_of) + len(new))
        with self._database:
            self._database.executemany(
                "INSERT INTO words (rowid, terms) VALUES (?, ?)", zip(rows, map(" ".join, terms), strict=True)
            )
        self._row_of.update(zip(new, rows, strict=True))
        self._lengths = np.append(self._lengths, np.fromiter(map(len, terms), np.float32))
        self._rows = np.append(self._rows[:keep], np.fromiter((self._row_of[m.fingerprint] for m in added), np.intp))
        lengths = self._lengths[self._rows]
        usual = max(1.0, float(lengths.sum()) / max(1, len(lengths)))
        self._damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * lengths / usual)

    def counts(self, term: str) -> Floats:
        (rows,) = self._database.execute("SELECT group_concat(doc) FROM occurrences WHERE term = ?", [term]).fetchone()
        counts = np.bincount(np.fromstring(rows or "", np.intp, sep=","), minlength=len(self._row_of))
        return counts.astype(np.float32)[self._rows]

    def scores(self, terms: Sequence[str]) -> Floats:
        total = np.zeros(len(self), np.float32)
        for term in terms:
            counts = self.counts(term)
            total += np.log((len(self) + 1) / (np.count_nonzero(counts) + 0.5)) * counts / (counts + self._damping)
        return total

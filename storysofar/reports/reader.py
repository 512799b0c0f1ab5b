"""All of a chat's messages, a page at a time, each with its turn and the recap that covers it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from storysofar.memory.dialog import Dialog
from storysofar.memory.phrases import Phrase, phrases_of, plain, searched_text
from storysofar.memory.recognise.opening import earlier_turns
from storysofar.reports.paging import Page, page_of
from storysofar.reports.reading import PAGE_SIZE, Shown, show
from storysofar.store.database import Database
from storysofar.store.search import ruled_out

PAGES_AHEAD = 2  # of the one that is shown, to which a search goes on counting


class Reader:
    """A turn starts with the user's message, so a greeting is in turn 0.

    The story's messages are numbered from 1, and the head's backwards from -1. In a chat that we first saw mid-way,
    the first turns stand in the head, and they are counted and searched too.
    """

    def __init__(self, dialog: Dialog) -> None:
        self._dialog, self._placements = dialog, dialog.plan().placements
        earlier = earlier_turns(dialog.last.head, dialog.habits.start_is_set)
        self._messages = dict(enumerate([*earlier, *dialog.transcript.messages], -len(earlier)))
        self._turn_starts = [at for at, message in self._messages.items() if message.role == "user"]
        self.turns = len(self._turn_starts)

    def head(self) -> list[Shown]:
        return [self._one(at) for at in range(-len(self._dialog.last.head), 0)]

    def page(self, number: int) -> Page[Shown]:
        return page_of(range(len(self._dialog.transcript)), number, PAGE_SIZE).mapped(self._one)

    def search(self, database: Database, words: str, number: int) -> Page[Shown]:
        """The messages that hold all of the words. The index spares a rare word most of the reading."""
        found = self._holding(database, phrases) if (phrases := phrases_of(words)) else iter(())
        most = min(len(self._messages), (max(1, number) + PAGES_AHEAD) * PAGE_SIZE)
        return page_of(list(islice(found, most + 1)), number, PAGE_SIZE, most).mapped(self._one)

    def search_loosely(self, database: Database, words: str, number: int) -> Page[Shown]:
        """The messages that hold any of the words, those with the rarest first.

        The library finds a chat whose words are spread over its names and messages, and this shows where they are.
        """
        scores = defaultdict[int, float](float)
        for phrase in phrases_of(words):
            for at in (found := list(self._holding(database, [phrase]))):
                scores[at] += 1 / len(found)
        return page_of(sorted(scores, key=lambda at: (-scores[at], at)), number, PAGE_SIZE).mapped(self._one)

    def start_of(self, turn: int) -> int:
        """The number of the turn's first message. A turn out of range gives the nearest."""
        return _number(self._turn_starts[min(turn, self.turns) - 1]) if turn > 0 and self.turns else 1

    def _holding(self, database: Database, phrases: Sequence[Phrase]) -> Iterator[int]:
        with database.snapshot() as connection:
            lacking = ruled_out(connection, self._dialog.tenant, self._dialog.pk, phrases)
        texts = ((at, plain(searched_text(m.fields))) for at, m in self._messages.items() if m.key not in lacking)
        return (at for at, text in texts if all(phrase.is_in(text) for phrase in phrases))

    def _one(self, at: int) -> Shown:
        recap = next((each for each in self._placements if any(at in span for span in each.ranges)), None)
        shown = show(at, self._dialog.last.head[at] if at < 0 else self._messages[at])
        return replace(shown, number=_number(at), turn=bisect_right(self._turn_starts, at), recap=recap)


def page_with(message_number: int) -> int:
    return max(0, message_number - 1) // PAGE_SIZE + 1


def _number(position: int) -> int:
    return position if position < 0 else position + 1

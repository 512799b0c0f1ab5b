"""Separates a request's story from the notes and the trailer around it, line by line.

A line is story if the stored message has it, if it has stayed put while the chat went on, if it takes the place of
story as an edit does, or if it is among the user's new words.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise, takewhile
from typing import Self
from zlib import crc32

from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import Layout
from storysofar.memory.recognise.align import MAX_COMPARISONS, Known, Pair
from storysofar.memory.recognise.habits import Asides, Habits, Size
from storysofar.memory.recognise.lines import Line, Texts, is_among, letters_of, signs_of
from storysofar.memory.transcript import UNDATED, Transcript, shared_length

# In place of a position, for a message that the stored story does not have.
NEW = -1
# A rule quotes the user's words if it holds this many of their last letters.
QUOTED_LETTERS = 8


@dataclass
class Sifted:
    """The result of one pass over a request. Positions count in `story`, unless a comment says otherwise."""

    story: list[Message] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)  # each one's position in the stored story, or NEW
    notes: dict[int, list[Message]] = field(default_factory=dict)  # by the position that they stand before
    glued: dict[int, Message] = field(default_factory=dict)  # story messages as sent, with other text in them
    changed: list[int] = field(default_factory=list)  # settled positions that are not as they were
    rewritten: set[bytes] = field(default_factory=set)  # the fingerprints of messages that have new lines
    settled: int = 0  # how many leading messages are settled
    copied_at: int = 0  # where the stored messages that were not read have been put
    advanced: bool = False  # the chat has gone on, which a swipe has not
    asides: Asides = field(default_factory=Asides)
    in_place: frozenset[int] = frozenset()  # as in `Match`
    shared: int = 0  # how many of the request's messages are paired
    rewound: int = 0  # how many stored messages follow the last pair
    is_swipe: bool = False


@dataclass(frozen=True)
class Story:
    """A request once it is read: its head, its story, and what stands in and after that."""

    head: Sequence[Message]
    transcript: Transcript
    layout: Layout
    opening: int
    settled: int
    changed: Sequence[int]

    @classmethod
    def of(cls, head: Sequence[Message], known: Known, sifted: Sifted) -> Self:
        stored, origins = known.story, sifted.origins
        keep = shared_length(stored.messages, sifted.story)
        times = [UNDATED if origin == NEW else stored.micros(origin) for origin in origins[keep:]]
        opening = (at + 1 for at, origin in enumerate(origins[: 2 * known.opening]) if NEW < origin < known.opening)
        notes = dict(sifted.notes)
        # What stands before all story is head.
        head, layout = [*head, *notes.pop(0, ())], Layout(notes, sifted.glued)
        transcript = stored.extended(sifted.story[keep:], keep, times)
        return cls(head, transcript, layout, max(opening, default=0), sifted.settled, sifted.changed)

    def size(self, gone: range, whole: int) -> Size:
        """The size of the request itself, which lacks `gone` and has `whole` tokens in all."""
        lacking = self.transcript.tokens(gone.start, gone.stop)
        return Size(len(self.transcript) - len(gone), self.transcript.tokens() - lacking, whole)

    def opening_in(self, span: range) -> int:
        return len(range(span.start, min(span.stop, self.opening)))

    def without(self, span: range) -> Self:
        if not span:
            return self
        return replace(
            self,
            transcript=self.transcript.spliced(span.start, span.stop, Transcript()),
            layout=self.layout.without(span),
            opening=self.opening - self.opening_in(span),
            settled=self.settled - len(span),
            changed=[position - len(span) * (position >= span.stop) for position in self.changed],
        )


class Sieve:
    """Reads one request, once its messages have been paired with the stored story."""

    def __init__(self, known: Known, habits: Habits, request: Sequence[Message], texts: Texts, asleep: int = 0) -> None:
        """`asleep` counts any sleeping messages that `known` lacks. Places include them, to be alike on every turn."""
        self._asleep = asleep
        self._known, self._habits, self._request, self._texts = known, habits, request, texts
        self._stored, self._result = known.story.messages, Sifted()
        self._aside_lines: list[Line] = []
        self._aside_places: list[tuple[int, int]] = []  # a line's hash, and that of its place
        self._displaced: dict[int, Line] = {}  # lines that we took for story, but that have left their place
        # Those of the head have surely moved, as has a message that left whole. The rest may have been glued anew.
        self._of_head: set[int] = set()
        self._vanished: set[bytes] = set()  # the fingerprints of messages that have left nothing in their place

    def sift(self, pairs: Sequence[Pair], start: int, unread: range, maybe_trailer: Sequence[Message] = ()) -> Sifted:
        """Reads the request from `start` on. The stored messages in `unread` are copied without being read.

        `maybe_trailer` are messages that we stored as head, but that may have been the last request's trailer.
        """
        result, old_next, new_next = self._result, 0, start
        opening = self._texts.hashes(self._stored[: self._known.opening] if maybe_trailer else ())
        self._mark_displaced(line for line in self._texts.lines(maybe_trailer) if line.hash not in opening)
        self._of_head |= self._displaced.keys()
        result.advanced = self._has_advanced(pairs)
        for new, group in groupby(pairs, lambda pair: pair[1]):
            olds = [old for old, _ in group]
            if unread and old_next <= unread.start < olds[0]:
                result.copied_at, old_next = len(result.story), unread.stop
                result.story += self._stored[unread.start : unread.stop]
                result.origins += unread
            self._read_gap(range(new_next, new), range(old_next, olds[0]))
            self._read_paired(new, olds, follows_head=new == start, is_last=new == pairs[-1][1])
            old_next, new_next = olds[-1] + 1, new + 1
            # The user's newest words are not settled until a reply follows them: a preset may have wrapped them.
            is_newest = new == pairs[-1][1] and result.settled > self._known.opening
            if (olds[-1] < self._known.settled and not is_newest) or self._request[new].role != "user":
                result.settled = len(result.story)
        before_ending = len(result.story)
        self._read_ending(range(new_next, len(self._request)))
        result.asides, result.in_place = self._asides(), self._replies_in_place(pairs)
        result.shared, result.rewound = len({new for _, new in pairs}), len(self._stored) - old_next
        result.is_swipe = (
            not (result.advanced or result.changed) and before_ending == len(result.story) and result.rewound <= 1
        )
        return result

    def _replies_in_place(self, pairs: Sequence[Pair]) -> frozenset[int]:
        """The request's replies that directly follow the message that they answered. Only those prove a chat."""
        known, last = self._known, len(self._stored) - 1
        following = ((old, new) for (before, _), (old, new) in pairwise(pairs) if old == before + 1)
        proving = ((old, new) for old, new in following if known.opening <= old < known.settled or old == last)
        return frozenset(new for old, new in proving if self._stored[old].role == "assistant")

    def _has_advanced(self, pairs: Sequence[Pair]) -> bool:
        """Does the request hold our last reply, or a newer one?"""
        old, new = pairs[-1]
        if old == len(self._stored) - 1 and self._stored[old].role == "assistant":
            return True
        replies = self._texts.lines(message for message in self._request[new + 1 : -1] if message.role == "assistant")
        return any(not is_among(line, self._habits.asides.signs) for line in replies)

    def _read_paired(self, new: int, olds: list[int], follows_head: bool, is_last: bool) -> None:
        """Reads a message that holds one or more stored ones. Its other lines are an edit, or else a note."""
        message, stored = self._request[new], [self._stored[old] for old in olds]
        if len(olds) == 1 and message.fingerprint == stored[0].fingerprint:
            self._result.story.append(message)
            self._result.origins.append(olds[0])
            return
        text, own = self._texts.of(message), self._texts.hashes(stored)
        if follows_head:  # Merging glues the end of the head to the first message that follows it.
            front = [*self._known.head[-2:], *self._stored[: min(olds[0], self._known.opening)]]
            of_head = (self._texts.hashes(front) & text.hashes) - own
            self._mark_displaced(line for line in text.lines if line.hash in of_head)
            self._of_head |= of_head
        others = [line for line in text.lines if line.hash not in own]
        lost = [line for line in self._texts.lines(stored) if line.hash not in text.hashes]
        # A second message of the user's is glued to a first that got no reply.
        edited = self._edited_lines(others, stored) if lost or (is_last and message.role == "user") else set()
        # Lost lines that no edit has replaced may have been a note, unless they are of the settled opening.
        self._mark_displaced([] if edited or olds[0] < min(self._known.opening, self._habits.settled) else lost)
        story = own | edited | self._lines_that_stayed(message, own, olds[0])
        signs = signs_of(line for line in others if line.hash not in story)
        macros = {line.hash for line in lost if is_among(line, signs)} if olds[0] < self._known.opening else set()
        if macros and (kept := self._texts.only(stored[0], macros | text.hashes)):
            # A macro in the opening changes in every request. The story keeps it as it first was.
            position = len(self._result.story)
            self._set_aside(message, own)
            self._result.glued[position] = message
            self._result.changed += [position] if kept is not stored[0] else []
            self._result.story.append(kept)
            self._result.origins += olds[:1]
        else:
            self._add(new, story, olds[0], stored[0] if len(olds) == 1 else None)

    def _read_gap(self, news: range, olds: range) -> None:
        """Reads the unpaired messages between two pairs. `olds` are the stored messages missing from that gap."""
        lost = self._stored[olds.start : olds.stop]
        for new in news:
            message = self._request[new]
            lines = self._texts.of(message).lines
            replaced = [old for old in lost[-MAX_COMPARISONS:] if old.role == message.role]
            edited = self._edited_lines(lines, replaced) if replaced and not message.is_instruction else set()
            is_note = any(line.hash in self._habits.asides.moved for line in lines)
            origin = olds[min(new - news.start, len(olds) - 1)] if edited else NEW
            # A stored message may come back in two parts, as when a note now stands between them. Both are story.
            beside = (at for at in (olds.start - 1, olds.stop) if 0 <= at < len(self._stored))
            edited |= self._texts.hashes(self._stored[at] for at in beside if self._stored[at].role == message.role)
            story = edited | (set() if is_note else self._lines_that_stayed(message, edited, olds.start))
            self._add(new, story, origin, None if origin == NEW else self._stored[origin])
        if lost:
            # What was never settled, or has vanished with nothing in its place, may have been a note.
            self._mark_displaced(
                self._texts.lines(lost[-4 * MAX_COMPARISONS :]) if olds.stop > self._known.settled else []
            )
            vanished = [] if news else lost[:MAX_COMPARISONS]
            self._mark_displaced(self._texts.lines(vanished))
            self._vanished.update(message.fingerprint for message in vanished)
            self._result.changed += [len(self._result.story)] if olds.start < self._known.settled and not news else []

    def _read_ending(self, news: range) -> None:
        """Reads what follows the last pair: any turns that we did not see, the user's new words, and the trailer."""
        spoken = [new for new in news if not self._request[new].is_instruction]
        last_words = max((new for new in spoken if self._request[new].role != "assistant"), default=-1)
        signs = self._habits.asides.signs | signs_of(self._displaced.values())
        unknown = list(self._unknown_lines((new for new in spoken if new <= last_words), signs))
        fresh = [(new, text, line) for new, text, line in unknown if not is_among(line, signs)]
        if not fresh and self._result.advanced:
            # A preset's wrapper can make the user's line start as it did last time, so the whole line decides.
            fresh = unknown[:1]
        # An assistant message after the user's words is a prefill, and so trailer, even if it is new.
        end = max((new for new, *_ in fresh if self._request[new].role != "assistant"), default=last_words)
        story: dict[int, set[int]] = {new: set() for new in news}
        end_of_words = ""
        for new, text, line in fresh:
            letters = letters_of(text) if self._request[new].role == "user" else ""
            # A preset may quote the user's words in its rules.
            if new <= end and not (end_of_words and end_of_words in letters):
                story[new].add(line.hash)
                end_of_words = letters[-QUOTED_LETTERS:] if len(letters) >= QUOTED_LETTERS else ""
        for new in news:
            self._add(new, story[new], NEW, is_settled=False)

    def _unknown_lines(self, news: Iterable[int], signs: Set[int]) -> Iterator[tuple[int, str, Line]]:
        """The lines of these messages whose whole hash is not in `signs`, each with its message's position and text."""
        for new in news:
            text = self._texts.of(self._request[new])
            if unknown := text.hashes - signs:
                yield from (
                    (new, text.line_texts[at], line) for at, line in enumerate(text.lines) if line.hash in unknown
                )

    def _edited_lines(self, lines: Sequence[Line], replaced: Sequence[Message]) -> set[int]:
        """The lines that are the user's edit of `replaced`. None are if that changed last turn too, as a macro does."""
        if any(message.fingerprint in self._habits.rewritten for message in replaced):
            return set()
        signs = self._habits.asides.signs
        return {line.hash for line in lines if line.hash not in self._displaced and not is_among(line, signs)}

    def _lines_that_stayed(self, message: Message, story: set[int], position: int) -> set[int]:
        """The lines not yet in `story` that stood in the same place last time, although the chat has gone on."""
        asides = self._habits.asides
        places = self._places(message, story, self._stored, position) if self._result.advanced else {}
        return {hash for hash, place in places.items() if place in asides.places} - asides.moved

    def _places(self, message: Message, story: set[int], told: Sequence[Message], position: int) -> dict[int, int]:
        """By its hash, the place of each line that is not in `story`, if the message stands at `position` in `told`."""
        # The user's messages in a row share one place, because a client glues and splits them as a note passes.
        earlier = reversed(told[max(0, position - MAX_COMPARISONS) : position]) if message.role == "user" else ()
        in_a_row = len(list(takewhile(lambda other: other.role == "user", earlier)))
        place = (position - in_a_row + self._asleep).to_bytes(4)
        return {hash: crc32(place, hash) for hash in self._texts.of(message).hashes - story}

    def _set_aside(self, message: Message, story: set[int]) -> None:
        """Notes the lines of the next message that are not story, and where they stand."""
        self._aside_lines += [line for line in self._texts.of(message).lines if line.hash not in story]
        self._aside_places += self._places(message, story, self._result.story, len(self._result.story)).items()

    def _add(
        self, new: int, story: set[int], origin: int, stored: Message | None = None, is_settled: bool = True
    ) -> None:
        """Adds a message to the result as story, as a note, or as both glued.

        `story` are the hashes of its story lines, and `stored` is the stored message that it stands for, if any.
        """
        result, message, texts = self._result, self._request[new], self._texts
        position = len(result.story)
        # A tool call is never parted from its results, so neither is ever a note.
        if any(other.role == "tool" for other in self._request[new : new + 2]):
            story = texts.of(message).hashes
        self._set_aside(message, story)
        own = story & texts.of(message).hashes
        only_gained_a_note = stored and own != texts.of(message).hashes and own == texts.of(stored).hashes
        kept = stored if only_gained_a_note else texts.only(message, own)
        if kept is None or (message.is_instruction and not own):
            result.notes.setdefault(position, []).append(message)
            return
        if kept is not message:
            result.glued[position] = message
        if is_settled and not (stored and kept.fingerprint == stored.fingerprint):
            result.rewritten |= {kept.fingerprint} if origin != NEW and not own <= self._hashes(stored) else set()
            result.changed += [position] if origin < self._known.settled else []
        result.story.append(kept)
        result.origins.append(origin)

    def _mark_displaced(self, lines: Iterable[Line]) -> None:
        self._displaced |= {line.hash: line for line in lines}

    def _hashes(self, message: Message | None) -> set[int]:
        return self._texts.of(message).hashes if message else set()

    def _asides(self) -> Asides:
        """What the next request needs to know about this one's notes and trailer."""
        before, counts = self._habits.asides, Counter([line.hash for line in self._aside_lines])
        # A line that stands in several places, as a user's stock phrase does, cannot be seen to move.
        once = {hash for hash, count in counts.items() if count == 1}
        stayed = {hash for hash, place in self._aside_places if place in before.places}
        # A whole message that stays put while the chat goes on had only been paired wrongly, and is story after all.
        notes = list(chain(*self._result.notes.values()))
        in_whole_notes = self._texts.hashes(notes if self._result.advanced else ())
        moved_earlier = before.moved - (stayed & in_whole_notes)
        moved_whole = self._texts.hashes(note for note in notes if note.fingerprint in self._vanished)
        moved = moved_earlier.union((once & before.signs) - stayed, self._of_head, moved_whole) & once
        places = frozenset([place for _, place in self._aside_places])
        return Asides(frozenset(signs_of(self._aside_lines)), places, moved)

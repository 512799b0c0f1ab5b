"""Builds the prompt: head, pins, the opening, recaps in their spans' places, and all else word for word."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from storysofar.memory.fold.profile import language_of
from storysofar.memory.markup import framed
from storysofar.memory.message import UNSENT, Message
from storysofar.memory.recap import Placement, Recap, place
from storysofar.memory.transcript import Transcript

# With the reply that the request asks for, the tail has 4 messages.
REQUEST_TAIL = 3
INTRO_TOKENS = 24
# A message that loses more than this share to a script can be recalled. Losing a status bar is not enough.
CUT_SHARE = 0.5
# Such messages join recall's index this many positions at a time, so that it is not rebuilt on every turn.
RECALL_STEP = 8

_BACKGROUND = {
    "en": "Background from earlier in this chat. It is not a new message, so do not answer it.",
    "zh": "以下是本对话此前的背景，不是新消息，请勿回应。",
}
_LATER_HOLDS = {"en": " Where two facts differ, the later holds.", "zh": "有出入以后文为准。"}


_WITHHELD = Message.ours("[Text from other chats in this memory. It is stored only with them.]", 0).json


@dataclass(frozen=True)
class Pin:
    id: str
    text: str
    tokens: int
    position: int = 0  # the transcript's length when it was pinned
    source: int | None = None  # the chat whose story so far this is, if it was carried over
    origin: int | None = None  # the chat in which it was pinned, if this is a copy that was carried over

    @property
    def block(self) -> str:
        return framed("pinned" if self.source is None else "story_so_far", self.text)


@dataclass(frozen=True)
class Layout:
    """What a request has in and after its story. It always goes out word for word."""

    notes: Mapping[int, Sequence[Message]] = field(default_factory=dict)  # before each position; last, the trailer
    glued: Mapping[int, Message] = field(default_factory=dict)  # story messages as sent, with other text in them

    def without(self, span: range) -> "Layout":
        """For the same story less these positions, which have neither."""

        def moved(position: int) -> int:
            return position if position < span.start else max(span.start, position - len(span))

        notes: dict[int, list[Message]] = {}
        for position in sorted(self.notes):
            notes.setdefault(moved(position), []).extend(self.notes[position])
        return Layout(notes, {moved(position): message for position, message in self.glued.items()})

    def with_notes(self, added: Sequence[tuple[int, Message]]) -> "Layout":
        """With notes of ours, each after the client's own at its position."""
        notes = dict(self.notes)
        for position, note in added:
            notes[position] = [*notes.get(position, ()), note]
        return Layout(notes, self.glued)

    def length_from(self, position: int, end: int) -> int:
        """The messages of a prompt from this position's notes on, where the story has `end` messages."""
        return end - position + sum(len(notes) for at, notes in self.notes.items() if at >= position)


@dataclass(frozen=True)
class Plan:
    transcript: Transcript
    placements: tuple[Placement, ...]

    @cached_property
    def folded(self) -> list[range]:
        return [span for placement in self.placements for span in placement.ranges]

    @property
    def recaps(self) -> tuple[Recap, ...]:
        return tuple(placement.recap for placement in self.placements)

    @property
    def recap_tokens(self) -> int:
        return sum(placement.recap.tokens for placement in self.placements)

    @cached_property
    def rewritten(self) -> dict[int, int]:
        """The unfolded positions that a synced client's scripts rewrite, each with the tokens that it loses."""
        messages, runs = self.transcript.messages, [piece for piece in self.pieces() if isinstance(piece, range)]
        found = [at for run in runs for at in run if messages[at].json.startswith(UNSENT)]
        return {at: messages[at].tokens - messages[at].sent_tokens for at in found}

    @cached_property
    def recallable(self) -> list[range]:
        """The positions whose full text the prompt lacks: those that are folded, and those that a script cuts short."""
        end = max(self.rewritten, default=0) // RECALL_STEP * RECALL_STEP
        messages, lost = self.transcript.messages, self.rewritten.items()
        cut = [range(at, at + 1) for at, tokens in lost if at < end and tokens > CUT_SHARE * messages[at].tokens]
        return sorted([*self.folded, *cut], key=lambda span: span.start) if cut else self.folded

    @cached_property
    def tokens(self) -> int:
        """Recaps plus unfolded history, as it is sent."""
        replaced = sum(self.transcript.tokens(span.start, span.stop) for span in self.folded)
        replaced += sum(self.rewritten.values())
        return self.transcript.tokens() - replaced + self.recap_tokens + INTRO_TOKENS * bool(self.placements)

    @property
    def text(self) -> str | None:
        return "\n\n".join(placement.recap.full_text for placement in self.placements) or None

    def pieces(self, end: int | None = None) -> Iterator[Recap | range]:
        """Recaps and runs of verbatim positions, in order, up to `end`."""
        end = len(self.transcript) if end is None else end
        done = 0
        for placement in self.placements:
            if placement.end > end:
                break
            for span in placement.ranges:
                if done < span.start:
                    yield range(done, span.start)
                if span.start == placement.start:
                    yield placement.recap
                done = span.stop
        if done < end:
            yield range(done, end)

    def verbatim(self, end: int | None = None) -> Iterator[int]:
        return (at for piece in self.pieces(end) if isinstance(piece, range) for at in piece)

    def messages(
        self,
        pins: Sequence[Pin] = (),
        opening: int = 0,
        layout: Layout | None = None,
        end: int | None = None,
        without: frozenset[int] = frozenset(),
    ) -> list[Message]:
        """All that follows the head, less the verbatim positions in `without`.

        The opening and the user's newest message are sent even where a recap covers them.
        """
        story, layout, words = self.transcript.messages, layout or Layout(), self.newest_words
        dressed = sorted({*layout.notes, *layout.glued, words})
        messages: list[Message] = []
        waiting: list[Pin | Recap] = list(pins)

        def send(position: int, is_shown: bool) -> None:
            shown = [story[position]] if position < len(story) and is_shown else []
            sent = [layout.glued[position]] if position in layout.glued else shown
            if sent := [*layout.notes.get(position, ()), *sent]:
                messages.extend(background(waiting) + sent)
                waiting.clear()

        done = 0
        for piece in (range(opening), *self.pieces(end)):
            if isinstance(piece, Recap):
                waiting.append(piece)
                continue
            for position in (at for at in dressed if done <= at < piece.start):
                send(position, position == words)
            for position in range(max(done, piece.start), piece.stop):
                send(position, position not in without)
            done = max(done, piece.stop)
        for position in (at for at in dressed if at >= done and end is None):
            send(position, position == words)
        return messages + background(waiting)

    @cached_property
    def newest_words(self) -> int:
        """The position of the user's newest message, or -1."""
        messages = self.transcript.messages
        return next((at for at in reversed(range(len(messages))) if messages[at].role == "user"), -1)

    def place_of(self, at: int, messages: Sequence[Message], layout: Layout) -> int:
        """Where a message of the last turn stands. Notes that last one turn go there, so the prefix stays cached."""
        words = layout.glued.get(at, self.transcript.messages[at]) if at >= 0 else None
        return next((at for at in reversed(range(len(messages))) if messages[at] is words), 0)

    def oldest(self, tokens: int, opening: int) -> frozenset[int]:
        """The fewest of the oldest unfolded messages that hold `tokens`. Instructions and the newest turn stay."""
        transcript, chosen = self.transcript, set[int]()
        newest = transcript.start_of_last(1)
        while newest and not transcript.can_cut(newest):
            newest -= 1
        for position in (at for at in self.verbatim() if at >= opening):
            if position >= newest or (tokens <= 0 and transcript.can_cut(position)):
                break
            if not transcript.messages[position].is_instruction and position != self.newest_words:
                chosen.add(position)
                tokens -= transcript.messages[position].sent_tokens
        return frozenset(chosen)


def plan(transcript: Transcript, recaps: Sequence[Recap], tail: int = REQUEST_TAIL) -> Plan:
    return Plan(transcript, tuple(place(transcript, recaps, transcript.start_of_last(tail))))


def background(blocks: Sequence[Pin | Recap]) -> list[Message]:
    """Neighbouring blocks share one message, which then only grows at its end."""
    if not blocks:
        return []
    language, has_facts = language_of(blocks[0].text), any(isinstance(b, Recap) and b.shown for b in blocks)
    text = "\n".join([_BACKGROUND[language] + _LATER_HOLDS[language] * has_facts, *(block.block for block in blocks)])
    return [Message.ours(text, INTRO_TOKENS + sum(block.tokens for block in blocks))]


def shared_pins(others: Sequence[Pin], own: Sequence[Pin]) -> list[Message]:
    """One message with the other chats' pins, each text once, or none."""
    held = {pin.text for pin in own}
    return background(list({pin.text: pin for pin in others if pin.text not in held}.values()))


def without_shared_pins(head: Sequence[Message]) -> list[Message]:
    """A stored head for the chat's writer, who might copy another chat's text into a recap that outlives it."""
    return [message for message in head if message.json != _WITHHELD]


def withheld(prompt: Sequence[Message], foreign: Collection[bytes]) -> tuple[Message, ...]:
    """The prompt as it is stored. Without other chats' text, so that erasing one of them leaves no copy here."""
    if not foreign:
        return tuple(prompt)
    return tuple(replace(message, json=_WITHHELD) if message.key in foreign else message for message in prompt)

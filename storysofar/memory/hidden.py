"""Messages that the user has hidden in their client. They are stored beside the transcript, which is what gets used."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from storysofar.memory.message import digest
from storysofar.memory.transcript import Transcript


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

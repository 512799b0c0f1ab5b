"""Finds the start that a request lacks, and puts it back where a window let it go."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import Layout
from storysofar.memory.recognise.align import Known, Pair, lacks_messages_between
from storysofar.memory.recognise.habits import Loss, Size
from storysofar.memory.recognise.lines import Texts, is_among, signs_of, with_text
from storysofar.memory.recognise.sift import NEW, Sifted, Story
from storysofar.memory.transcript import Transcript

# Clients that merge neighbouring messages put this between them.
GLUE = "\n\n"
# A question and its answer. A greeting and the user's first words are as many.
EXCHANGE_MESSAGES = 2


class Cut(NamedTuple):
    gone: range  # the part of the stored story that the request lacks
    pairs: list[Pair]  # without any false ones at the start
    head: int  # how many of the request's messages stand before its story

    def still_gone(self, known: Known) -> range:
        """The part that the last request lacked too."""
        start = max(self.gone.start, known.gone.start)
        return range(start, max(start, min(self.gone.stop, known.gone.stop)))

    def loss(self, known: Known) -> Loss:
        """Measures the part that has gone since the last request, and the newest exchange in it."""
        still, story = self.still_gone(known), known.story
        count = len(self.gone) - len(still)
        tokens = story.tokens(self.gone.start, self.gone.stop) - (story.tokens(still.start, still.stop) if still else 0)
        start = max(0, self.gone.stop - EXCHANGE_MESSAGES)
        while start and not story.can_cut(start):
            start -= 1
        newest = story.tokens(start, self.gone.stop)
        return Loss(Size(count, tokens, tokens), Size(self.gone.stop - start, newest, newest))


def find_cut(known: Known, request: Sequence[Message], pairs: list[Pair], texts: Texts) -> Cut:
    """Finds the missing start. It may follow the opening, since some clients always keep an agent's task."""
    stored = known.story.messages
    pairs = pairs[1:] if _is_leftover_head(known, request, pairs, texts) else pairs
    # A stock phrase that starts a window may be paired with the same words in an opening that is gone.
    while len(pairs) > 1 and 0 < pairs[0][0] < min(known.opening, pairs[1][0] - 1) and known.is_repeated(pairs[0][0]):
        pairs = pairs[1:]
    # The first pair that does not follow on from the start of the story.
    start = next((index for index, (old, _) in enumerate(pairs) if old != index or old > known.opening), None)
    if start is None or start > known.opening or pairs[start][0] == start:
        return Cut(range(0), pairs, pairs[0][1])
    end, resumes = pairs[start]
    just_lost = stored[max(start, min(end, known.gone.stop)) : end]
    between = request[pairs[start - 1][1] + 1 if start else 0 : resumes]
    # Messages that were edited, or that now stand elsewhere in the request, have not been cut.
    edits = _count_edits(known, between, len(just_lost), texts) if just_lost else 0
    has_moved = (end <= known.opening or start > 0) and not known.gone and texts.held_by(just_lost, request)
    gone = range(start, end - len(just_lost) if edits or has_moved else end)
    return Cut(gone, pairs, pairs[0][1] if start else resumes - edits)


def _is_leftover_head(known: Known, request: Sequence[Message], pairs: list[Pair], texts: Texts) -> bool:
    """Is the first pair only the end of the head, which was glued to a first message that has now gone?"""
    if len(pairs) < 2 or pairs[0][0] or not known.opening:
        return False
    if known.story.messages[0].key == request[pairs[0][1]].key:
        return False
    ours, theirs = texts.of(known.story.messages[0]), texts.of(request[pairs[0][1]])
    signs = signs_of(theirs.lines)
    lost_letters = sum(line.size for line in takewhile(lambda line: not is_among(line, signs), reversed(ours.lines)))
    is_edit = any(not is_among(line, signs_of(ours.lines)) for line in theirs.lines[-1:]) and pairs[0][1] != pairs[1][1]
    # A script that strips a status block takes only a little off the end.
    return lost_letters > 0 and not is_edit and (lacks_messages_between(*pairs[:2]) or 3 * lost_letters > ours.size)


def _count_edits(known: Known, between: Sequence[Message], lost: int, texts: Texts) -> int:
    """Were the `lost` messages edited, and not cut? If so, returns how many at the end of `between` replace them."""
    end_of_head = [message for message in known.head if not message.is_instruction][-lost - 1 :]
    head = signs_of(texts.lines([*end_of_head, *known.story.messages[: min(1, known.opening)]]))
    for at in reversed(range(len(between))):
        if between[at].is_instruction or any(is_among(line, known.asides) for line in texts.of(between[at]).lines):
            continue
        if any(is_among(line, head) for line in texts.of(between[at]).lines):
            break
        if not (lost := lost - 1):
            return len(between) - at
    return 0


def with_seams_mended(
    story: Story, gone: range, known: Known, sifted: Sifted, texts: Texts, just_proven: bool
) -> Story:
    """Makes the restored messages in `gone` fit the head before them and the request's story after them.

    A merging client glues its head to whichever message comes first. Without this, lines at both ends of the restored
    part would be sent twice.
    """
    # The opening is never folded, so of all that a window has dropped, only one exchange may count as opening.
    story = replace(story, opening=min(story.opening, gone.start + EXCHANGE_MESSAGES)) if just_proven else story
    if gone.start or gone.stop >= len(story.transcript):
        return story
    origin = sifted.origins[gone.stop - len(story.transcript)]
    story = _with_whole_first(story, gone.stop, known.story.messages[origin], texts) if origin != NEW else story
    story = _without_doubled_end(story, story.transcript.messages[gone.stop - 1], texts)
    head, first = story.head, story.transcript.messages[0]
    signs = signs_of(texts.lines(message for message in head[-1:] if message.role == first.role))
    if not (shared := {line.hash for line in texts.of(first).lines if is_among(line, signs)}):
        return story
    # The first message was stored with the end of the head glued to it, so the head need not send those lines.
    rest, glued = texts.only(first, texts.of(first).hashes - shared), dict(story.layout.glued)
    if shared != texts.of(head[-1]).hashes:
        glued[0] = with_text(head[-1], head[-1].text + (GLUE + rest.text if rest else ""))
    return replace(story, head=head[:-1], layout=Layout(story.layout.notes, glued))


def _without_doubled_end(story: Story, last: Message, texts: Texts) -> Story:
    """Takes the end of the last restored message out of the head, where a window has started inside that message."""
    if not story.head or (sent := story.head[-1]).role != last.role:
        return story
    ours, theirs = texts.of(last), texts.of(sent)
    if len(ours.lines) < 2 or ours.lines[-1:] != theirs.lines[-1:]:
        return story
    front = texts.only(sent, theirs.hashes - ours.hashes)
    return replace(story, head=[*story.head[:-1], *([front] if front else [])])


def _with_whole_first(story: Story, first: int, stored: Message, texts: Texts) -> Story:
    """Replaces the window's first message with the stored one, and moves any text glued before it to the head."""
    notes, glued = dict(story.layout.notes), dict(story.layout.glued)
    sifted = story.transcript.messages[first]
    sent, ours, theirs = glued.pop(first, sifted), texts.of(stored), texts.of(sifted)
    # A window can also start inside a merged message, so the request may have only the end of ours.
    if sent.key == stored.key or not (theirs.hashes <= ours.hashes and ours.letters.endswith(theirs.letters)):
        return story
    front = texts.only(sent, texts.of(sent).hashes - ours.hashes)
    whole = Transcript.of([stored], [story.transcript.micros(first)])
    return replace(
        story,
        head=[*story.head, *notes.pop(first, ()), *([front] if front else [])],
        transcript=story.transcript if sifted is stored else story.transcript.spliced(first, first + 1, whole),
        layout=Layout(notes, glued),
        changed=[position for position in story.changed if position != first],
    )

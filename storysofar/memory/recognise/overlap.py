"""How a chat from a file relates to one that is stored, and when its hidden start is part of its story."""

from bisect import bisect_right
from dataclasses import replace
from typing import NamedTuple

from storysofar.memory.dialog import Dialog
from storysofar.memory.message import HASH_SIZE, Message
from storysofar.memory.recognise.align import Aligner, Known, Pair
from storysofar.memory.recognise.habits import Habits
from storysofar.memory.recognise.opening import opening_length
from storysofar.memory.transcript import Hidden, Transcript, parted


def imported_habits(story: Transcript) -> Habits:
    """All of a file is story, and its replies count as relayed."""
    opening = opening_length(story.messages)
    return Habits(opening=opening, start_is_set=True, settled=len(story), bare=len(story))


class _Told(NamedTuple):
    """A message of the whole story, shown or hidden."""

    message: Message
    micros: int
    is_hidden: bool


def joined(dialog: Dialog, file: Transcript, hidden: Hidden | None = None) -> Dialog | None:
    """The dialog with what only the file holds: an opening, an ending, or hidden messages. No message is replaced.

    None if the file is another chat or another branch, so that it could not be added without losing some of either.
    """
    known = Known.of(dialog).story
    ours, theirs = _whole(known, dialog.hidden), _whole(file, hidden or Hidden())
    is_live = dialog.habits.turns or dialog.last.sent
    pairs = _live_pairs(ours, theirs) if is_live else _exact_pairs(ours, theirs)
    if not pairs or _parts_ways(ours, theirs, pairs, dialog.habits.opening):
        return None
    story = _merged(ours, theirs, pairs)
    whole = Transcript.of([each.message for each in story], [each.micros for each in story])
    shown, now_hidden = parted(whole, [at for at, each in enumerate(story) if each.is_hidden])
    is_same = shown.keys == dialog.hidden.taken_from(known).keys
    return replace(dialog if is_same else _with_story(dialog, shown), hidden=now_hidden)


def remembering(dialog: Dialog, remember: bool) -> Dialog:
    """The dialog with its hidden start in its story, or without it. A prompt has no place for later hidden messages."""
    if not (hidden := dialog.hidden):
        return dialog
    story, place = dialog.transcript, hidden.places[0]
    if remember == (story.micros(place) == hidden.transcript.micros(0)):
        return dialog
    if not remember:
        # If the client's requests hold those messages, the user has shown them again.
        is_lacking = dialog.habits.window.restored or not dialog.habits.turns
        return _with_story(dialog, hidden.taken_from(story)) if is_lacking else dialog
    story, start = Known.of(dialog).story, hidden.transcript.sliced(0, bisect_right(hidden.places, place))
    woken = story.spliced(place, place, start)
    if place > opening_length(woken.messages) or story.fingerprints.startswith(start.fingerprints, place * HASH_SIZE):
        return dialog
    return _with_story(dialog, woken)


def _whole(story: Transcript, hidden: Hidden) -> list[_Told]:
    whole, positions = hidden.among(story)
    hiding = set(positions)
    return [_Told(message, whole.micros(at), at in hiding) for at, message in enumerate(whole.messages)]


def _exact_pairs(ours: list[_Told], theirs: list[_Told]) -> list[Pair]:
    """From the start, until the two differ. Imports before 0.4.0 did not keep hidden messages."""
    pairs: list[Pair] = []
    for at, told in enumerate(theirs):
        if len(pairs) < len(ours) and ours[len(pairs)].message.fingerprint == told.message.fingerprint:
            pairs.append((len(pairs), at))
        elif not told.is_hidden:
            break
    return pairs


def _live_pairs(ours: list[_Told], theirs: list[_Told]) -> list[Pair]:
    """A client's scripts may have rewritten what it sent us. The proof is a reply that both have word for word."""
    stored, filed = [each.message for each in ours], [each.message for each in theirs]
    pairs = Aligner(stored, filed).pairs(range(len(stored)), range(len(filed)))
    same = (stored[old] for old, new in pairs if old and stored[old].fingerprint == filed[new].fingerprint)
    return pairs if any(message.role == "assistant" for message in same) else []


def _parts_ways(ours: list[_Told], theirs: list[_Told], pairs: list[Pair], opening: int) -> bool:
    """Whether the file shows a message of its own anywhere but before our start or after our end."""
    (first_old, first_new), (last_old, last_new) = pairs[0], pairs[-1]
    paired, end = {new for _, new in pairs}, last_new if last_old == len(ours) - 1 else len(theirs)
    starts_otherwise = first_old > opening and first_new > 0
    return starts_otherwise or any(at not in paired and not theirs[at].is_hidden for at in range(first_new, end))


def _merged(ours: list[_Told], theirs: list[_Told], pairs: list[Pair]) -> list[_Told]:
    """Ours, with each of theirs that we lack put after the pair that comes before it."""
    (first_old, first_new), partners = pairs[0], {new: old for old, new in pairs}
    # Our first unpaired messages are the file's, as the client rewrote them.
    story, after = theirs[: max(0, first_new - first_old)], first_old
    groups = [[told] for told in ours]
    is_current = pairs[-1][0] == len(ours) - 1
    for at in range(first_new, len(theirs)):
        if at not in partners:
            groups[after].append(theirs[at])
            continue
        after = partners[at]
        if is_current:  # An older file does not know what is hidden now.
            groups[after][0] = ours[after]._replace(is_hidden=theirs[at].is_hidden)
    return story + [told for group in groups for told in group]


def _with_story(dialog: Dialog, story: Transcript) -> Dialog:
    """The next request is read as the first after an import, so whatever it lacks is restored."""
    habits = replace(imported_habits(story), asides=dialog.habits.asides)
    return replace(dialog, transcript=story, asleep=Transcript(), habits=habits)

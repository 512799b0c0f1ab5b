"""How a chat from a file relates to one that is stored, and when its hidden start is part of its story."""

from bisect import bisect_right
from collections.abc import Collection
from dataclasses import replace

from storysofar.memory.dialog import Dialog
from storysofar.memory.hidden import Hidden, parted
from storysofar.memory.message import HASH_SIZE
from storysofar.memory.recognise.align import Aligner, Pair
from storysofar.memory.recognise.habits import Habits
from storysofar.memory.recognise.known import Known
from storysofar.memory.recognise.opening import opening_length
from storysofar.memory.transcript import Transcript


def imported_habits(story: Transcript) -> Habits:
    """All of a file is story, and its replies count as relayed."""
    opening = opening_length(story.messages)
    return Habits(opening=opening, start_is_set=True, settled=len(story), bare=len(story))


def joined(dialog: Dialog, file: Transcript, hidden: Hidden | None = None) -> Dialog | None:
    """The dialog with what only the file holds: an opening, an ending, or hidden messages. No message is replaced.

    None if the file is another chat or another branch, so that it could not be added without losing some of either.
    """
    known = Known.of(dialog).story
    (ours, our_hidden), (theirs, positions) = dialog.hidden.among(known), (hidden or Hidden()).among(file)
    their_hidden, is_live = set(positions), bool(dialog.habits.turns or dialog.last.sent)
    if not (pairs := _live_pairs(ours, theirs) if is_live else _exact_pairs(ours, theirs, their_hidden)):
        return None
    (first_old, first_new), (last_old, last_new) = pairs[0], pairs[-1]
    partners, is_current = {new: old for old, new in pairs}, last_old == len(ours) - 1
    only_theirs = [at for at in range(first_new, len(theirs)) if at not in partners and at not in their_hidden]
    if first_old > dialog.habits.opening and first_new:
        return None
    if only_theirs and not (is_current and only_theirs[0] > last_new):
        return None

    # Each message with its place in the joined story. Ours keep their order, and theirs follow the last pair.
    hiding = set(our_hidden)
    if is_current:  # An older file does not know what is hidden now.
        hiding = hiding.difference(partners.values()) | {old for old, new in pairs if new in their_hidden}
    rows, after = [(at, -1, ours, at, at in hiding) for at in range(len(ours))], -1
    for at in range(len(theirs)):
        after = partners.get(at, after)
        # Just before the first pair, ours are these messages as the client rewrote them.
        if at not in partners and not first_new - first_old <= at < first_new:
            rows.append((after, at, theirs, at, at in their_hidden))
    rows.sort(key=lambda row: row[:2])
    whole = Transcript.of([row[2].messages[row[3]] for row in rows], [row[2].micros(row[3]) for row in rows])
    shown, now_hidden = parted(whole, [at for at, row in enumerate(rows) if row[4]])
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


def _exact_pairs(ours: Transcript, theirs: Transcript, their_hidden: Collection[int]) -> list[Pair]:
    """From the start, until the two differ. Imports before 0.4.0 did not keep hidden messages."""
    pairs: list[Pair] = []
    for at, message in enumerate(theirs.messages):
        if len(pairs) < len(ours) and ours.messages[len(pairs)].fingerprint == message.fingerprint:
            pairs.append((len(pairs), at))
        elif at not in their_hidden:
            break
    return pairs


def _live_pairs(ours: Transcript, theirs: Transcript) -> list[Pair]:
    """A client's scripts may have rewritten what it sent us. The proof is a reply that both have word for word."""
    pairs = Aligner(ours.messages, theirs.messages).pairs(range(len(ours)), range(len(theirs)))
    replies = ((ours.messages[old], theirs.messages[new]) for old, new in pairs if old)
    return pairs if any(a.role == "assistant" and a.fingerprint == b.fingerprint for a, b in replies) else []


def _with_story(dialog: Dialog, story: Transcript) -> Dialog:
    """The next request is read as the first after an import, so whatever it lacks is restored."""
    habits = replace(imported_habits(story), asides=dialog.habits.asides)
    return replace(dialog, transcript=story, asleep=Transcript(), habits=habits)

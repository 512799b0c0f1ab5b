"""Merges an imported file into a stored chat, and moves a chat's hidden start into or out of its story."""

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
    """The habits of an imported chat. Everything in a file is story, and its replies count as relayed by us."""
    opening = opening_length(story.messages)
    return Habits(opening=opening, start_is_set=True, settled=len(story), bare=len(story))


class _Entry(NamedTuple):
    """One message of a chat, shown or hidden, with its time."""

    message: Message
    micros: int
    is_hidden: bool


def merged_with_file(dialog: Dialog, file: Transcript, hidden: Hidden | None = None) -> Dialog | None:
    """Adds what only the file has to the dialog: an earlier start, a later end, or hidden messages.

    No stored message is replaced. Returns None if the file is another chat or branch, as merging would lose text.
    """
    known = Known.of(dialog).story
    stored, imported = _entries(known, dialog.hidden), _entries(file, hidden or Hidden())
    has_had_requests = dialog.habits.turns or dialog.last.sent
    pairs = _aligned_pairs(stored, imported) if has_had_requests else _exact_pairs(stored, imported)
    if not pairs or _diverges(stored, imported, pairs, dialog.habits.opening):
        return None
    story = _merged(stored, imported, pairs)
    whole = Transcript.of([each.message for each in story], [each.micros for each in story])
    shown, now_hidden = parted(whole, [at for at, each in enumerate(story) if each.is_hidden])
    is_same = shown.keys == dialog.hidden.taken_from(known).keys
    return replace(dialog if is_same else _with_story(dialog, shown), hidden=now_hidden)


def _entries(story: Transcript, hidden: Hidden) -> list[_Entry]:
    whole, positions = hidden.among(story)
    hidden_positions = set(positions)
    return [_Entry(message, whole.micros(at), at in hidden_positions) for at, message in enumerate(whole.messages)]


def _exact_pairs(stored: list[_Entry], imported: list[_Entry]) -> list[Pair]:
    """Pairs equal messages from the start. Skips the file's hidden ones that we lack: old imports dropped them."""
    pairs: list[Pair] = []
    for at, entry in enumerate(imported):
        if len(pairs) < len(stored) and stored[len(pairs)].message.fingerprint == entry.message.fingerprint:
            pairs.append((len(pairs), at))
        elif not entry.is_hidden:
            break
    return pairs


def _aligned_pairs(stored: list[_Entry], imported: list[_Entry]) -> list[Pair]:
    """Pairs similar messages, since a client's scripts may have rewritten what it sent us.

    Returns no pairs unless one reply is the same word for word, which proves that this is the same chat.
    """
    old_messages, new_messages = [each.message for each in stored], [each.message for each in imported]
    pairs = Aligner(old_messages, new_messages).pairs(range(len(old_messages)), range(len(new_messages)))
    same = (
        old_messages[old]
        for old, new in pairs
        if old and old_messages[old].fingerprint == new_messages[new].fingerprint
    )
    return pairs if any(message.role == "assistant" for message in same) else []


def _diverges(stored: list[_Entry], imported: list[_Entry], pairs: list[Pair], opening: int) -> bool:
    """Does the file have a shown message that we lack, anywhere but before our start or after our end?"""
    (first_old, first_new), (last_old, last_new) = pairs[0], pairs[-1]
    paired, end = {new for _, new in pairs}, last_new if last_old == len(stored) - 1 else len(imported)
    starts_differently = first_old > opening and first_new > 0
    return starts_differently or any(at not in paired and not imported[at].is_hidden for at in range(first_new, end))


def _merged(stored: list[_Entry], imported: list[_Entry], pairs: list[Pair]) -> list[_Entry]:
    """The stored messages, with those that only the file has inserted where the file has them."""
    (first_old, first_new), partners = pairs[0], {new: old for old, new in pairs}
    # What we hold before the first pair is the file's own text, rewritten by a script, so we skip that much of it.
    story, after = imported[: max(0, first_new - first_old)], first_old
    groups = [[entry] for entry in stored]
    is_up_to_date = pairs[-1][0] == len(stored) - 1
    for at in range(first_new, len(imported)):
        if at not in partners:
            groups[after].append(imported[at])
            continue
        after = partners[at]
        if is_up_to_date:  # An older file does not know what is hidden now.
            groups[after][0] = stored[after]._replace(is_hidden=imported[at].is_hidden)
    return story + [entry for group in groups for entry in group]


def with_hidden_start(dialog: Dialog, remember: bool) -> Dialog:
    """Puts the chat's hidden start into its story if `remember` is set, and otherwise takes it out.

    Messages that were hidden further on stay out, because a prompt has no place for them.
    """
    if not (hidden := dialog.hidden):
        return dialog
    story, place = dialog.transcript, hidden.places[0]
    is_in_story = story.micros(place) == hidden.transcript.micros(0)
    if remember == is_in_story:
        return dialog
    if not remember:
        # If the client's requests hold those messages, the user has shown them again.
        client_omits_them = dialog.habits.window.restored or not dialog.habits.turns
        return _with_story(dialog, hidden.taken_from(story)) if client_omits_them else dialog
    story, start = Known.of(dialog).story, hidden.transcript.sliced(0, bisect_right(hidden.places, place))
    with_start = story.spliced(place, place, start)
    is_shown_again = story.fingerprints.startswith(start.fingerprints, place * HASH_SIZE)
    if is_shown_again or place > opening_length(with_start.messages):
        return dialog
    return _with_story(dialog, with_start)


def _with_story(dialog: Dialog, story: Transcript) -> Dialog:
    """Replaces the story. We read the next request as the first after an import, and so restore what it lacks."""
    habits = replace(imported_habits(story), asides=dialog.habits.asides)
    return replace(dialog, transcript=story, asleep=Transcript(), habits=habits)

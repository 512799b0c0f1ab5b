"""Reads a request against a stored chat, and tells a redone turn from a branch or a side call. Start at `recognise`."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import chain

from storysofar.memory.dialog import Dialog
from storysofar.memory.message import Message, total_tokens
from storysofar.memory.plan.prompt import Layout
from storysofar.memory.recognise.align import Known, Pair
from storysofar.memory.recognise.cut import find_cut, with_seams_mended
from storysofar.memory.recognise.habits import Asides, Habits, Loss, Window
from storysofar.memory.recognise.lines import Texts, is_among, signs_of
from storysofar.memory.recognise.opening import (
    first_reply,
    opening_in,
    opening_length,
    with_more_story,
    with_opening,
    with_past,
)
from storysofar.memory.recognise.overlap import with_hidden_start
from storysofar.memory.recognise.sift import NEW, Sieve, Sifted, Story
from storysofar.memory.transcript import Transcript, shared_length

# This many of the newest messages are compared even if nothing has changed, so that their replies prove the chat.
ALWAYS_READ_MESSAGES = 8
# The messages that a rewind drops are kept if there are this many. A swipe or a redone turn drops fewer.
MIN_KEPT_ENDING_MESSAGES = 4
# A rewind starts a branch if it loses this many messages, and this share of what it keeps.
MIN_BRANCH_MESSAGES = 12
MIN_BRANCH_SHARE = 0.25


@dataclass(frozen=True)
class Rules:
    """The settings that bear on a reading."""

    budget: int
    remember_hidden: bool = False


@dataclass(frozen=True)
class Match:
    """What a request turned out to hold, and how it differs from the stored chat."""

    head: Sequence[Message]
    transcript: Transcript  # the request's story, with any start that a proven window dropped put back
    habits: Habits
    layout: Layout = field(default_factory=Layout)
    asleep: Transcript = field(default_factory=Transcript)  # a missing start, kept in case a window dropped it
    in_place: frozenset[int] = frozenset()  # the positions of the replies that follow what they answered
    shared: int = 0  # messages that the request and the stored story have in common
    rewound: int = 0  # stored messages after the last one that they share
    unknown: int = 0  # story messages that only the request has
    swipe: bool = False
    advanced: bool = False  # the chat has gone on from its last request
    is_complete: bool = True  # every line of the request will be sent; if not, this must not be used
    is_side_call: bool = False  # it borrows the chat's last messages for another job, under a head of its own

    @property
    def restored(self) -> int:
        return self.habits.window.restored


def first_sight(request: Sequence[Message], start_is_set: bool = False) -> Match:
    """Reads a chat's first request. Nothing is proven, so the opening is a guess that the next request corrects."""
    story = opening_in(request)
    notes: dict[int, list[Message]] = {}
    for at in sorted(set(range(story[0], len(request))).difference(story)):
        notes.setdefault(bisect_left(story, at), []).append(request[at])
    signs = signs_of(Texts().lines(message for group in notes.values() for message in group))
    habits = Habits(1, total_tokens(request), len(story), start_is_set, asides=Asides(frozenset(signs)))
    transcript = Transcript.of([request[at] for at in story])
    return Match(request[: story[0]], transcript, replace(habits, bare=min(notes, default=len(story))), Layout(notes))


def kept_turn(dialog: Dialog, head: Sequence[Message], transcript: Transcript) -> Match:
    """A turn of a chat whose history we keep ourselves. All of it is story, so nothing needs recognising."""
    opening = dialog.habits.opening
    if not dialog.version:
        opening = opening_length(transcript.messages)
    size = total_tokens(head) + transcript.tokens()
    return Match(head, transcript, Habits(size=size, opening=opening, bare=len(transcript)))


def recognise(dialog: Dialog, request: Sequence[Message], rules: Rules) -> Match:
    """Pairs the request with the stored story, finds any missing start, and separates story from notes.

    A request that shares no story with the chat is read as if we saw it for the first time.
    """
    dialog = with_hidden_start(dialog, rules.remember_hidden)
    texts, habits = Texts(), dialog.habits
    # Most requests only add a turn, and then only their end is read.
    if unread := _skippable_length(dialog, request, rules):
        known, head = Known(dialog.last.head, dialog.transcript, habits.opening, habits.settled), len(dialog.last.head)
        pairs = known.pairs(request, texts, start=(unread, head + unread))
        sifted = Sieve(known, habits, request, texts, len(dialog.asleep)).sift(pairs, head + unread, range(unread))
        story = Story.of(request[:head], known, sifted)
        window = habits.window.after(_turn_number(habits, sifted), story.size(range(0), total_tokens(request)), Loss())
        return _match(dialog, request, sifted, story, dialog.asleep, window, unread)

    if (found := _paired(dialog, request, rules, texts)) is None:
        return replace(first_sight(request, habits.start_is_set and not habits.settled), rewound=len(dialog.transcript))
    known, pairs = found
    cut = find_cut(known, request, pairs, texts)
    # In a first request we could not tell the trailer from the user's words. This second one shows which lines moved.
    maybe_trailer = [] if habits.settled else [m for m in known.head if not m.is_instruction][-ALWAYS_READ_MESSAGES:]
    sifted = Sieve(known, habits, request, texts).sift(cut.pairs, cut.head, cut.gone, maybe_trailer)
    story = Story.of(request[: cut.head], known, sifted)
    gone = range(sifted.copied_at, sifted.copied_at + len(cut.gone))
    size, loss = story.size(gone, total_tokens(request)), cut.loss(known)
    # A window keeps the opening always or never. If the opening goes only now, the earlier cuts were the user's.
    opening_went_late = cut.gone.start < known.gone.start and not habits.window.proven
    window = replace(habits.window, cuts=0) if opening_went_late else habits.window
    window = window.after(_turn_number(habits, sifted), size, loss) if gone else Window(size)
    # After an import, what the request lacks was not hidden in the file, so a window must have dropped it.
    if gone and (rules.remember_hidden or not habits.turns):
        window = replace(window, proven=True)
    elif gone and window.cuts == 1 and loss.all.messages and not habits.window.proven:
        # This cut does not fit the earlier ones, so the user made those. No later window may bring their text back.
        removed = cut.still_gone(known)
        story, gone = story.without(removed), range(gone.start, gone.stop - len(removed))
    window = replace(window, start=gone.start, end=gone.stop, opening=story.opening_in(gone))
    head_is_new = bool(gone and habits.turns) and _has_new_head(known, story.head, request[cut.head], texts)
    is_side_call = window.proven and head_is_new and not (habits.head_was_new or _has_new_reply(sifted))
    if window.proven and not is_side_call:
        story = with_seams_mended(story, gone, known, sifted, texts, just_proven=not habits.window.proven)
        asleep = Transcript()
    else:
        story, asleep = story.without(gone), story.transcript.sliced(gone.start, gone.stop)
        window = replace(window, proven=False)
    match = _match(dialog, request, sifted, story, asleep, window)
    return replace(match, habits=replace(match.habits, head_was_new=head_is_new), is_side_call=is_side_call)


def holds_last_request(dialog: Dialog, request: Sequence[Message]) -> bool:
    """Does the request hold all of the chat's last request, head included?"""
    messages, window = dialog.transcript.messages, dialog.habits.window
    story = [*messages[: window.start], *messages[window.start + window.restored :]]
    asked = story[:-1] if story and story[-1].role == "assistant" else story
    return Texts().held_by([*dialog.last.head, *asked], request)


def _skippable_length(dialog: Dialog, request: Sequence[Message], rules: Rules) -> int:
    """How many of the story's first messages are unchanged and need no reading? 0 if all of it must be read."""
    head, habits = dialog.last.head, dialog.habits
    may_be_restored = rules.remember_hidden or habits.window.cuts > 1 or tuple(request[: len(head)]) != head
    if habits.window.restored or (dialog.asleep and may_be_restored):
        return 0
    same = min(habits.settled, shared_length(dialog.transcript.messages, request[len(head) :]))
    # If the head has just changed in length, some of it may be story, and only a full reading finds that.
    can_skip = same - ALWAYS_READ_MESSAGES > habits.opening and (habits.head_stayed or habits.start_is_set)
    return same - ALWAYS_READ_MESSAGES if can_skip else 0


def _paired(dialog: Dialog, request: Sequence[Message], rules: Rules, texts: Texts) -> tuple[Known, list[Pair]] | None:
    """Pairs the request with the chat, after moving to the story any head that turns out to be story.

    Returns None if they share no story.
    """
    known, habits = Known.of(dialog), dialog.habits
    if not habits.settled:
        if (found := first_reply(known, request, texts)) is None:
            return None
        known, at = found
        past = None if habits.start_is_set else with_past(known, request[:at], rules.budget, texts)
        known = past or with_opening(known, request[:at], (), texts) or known
    if not (pairs := known.pairs(request, texts)):
        return None
    if (
        habits.settled
        and not habits.start_is_set
        and (longer := with_more_story(known, request, pairs, rules.budget, texts))
    ):
        return longer, longer.pairs(request, texts)
    return known, pairs


def _has_new_head(known: Known, head: Sequence[Message], first: Message, texts: Texts) -> bool:
    """Does this head share no line with the last one? Either may be glued to the first message of its story."""
    if not (head or known.head) or {m.key for m in head} & {m.key for m in known.head}:
        return False
    before = known.asides | signs_of(texts.lines([*known.head, known.story.messages[0]]))
    return not any(is_among(line, before) for line in texts.lines(head or [first]))


def _has_new_reply(sifted: Sifted) -> bool:
    """A side call's answer never comes back, so a reply that we have not stored means that the chat has gone on."""
    return any(at == NEW and m.role == "assistant" for at, m in zip(sifted.origins, sifted.story, strict=True))


def _turn_number(habits: Habits, sifted: Sifted) -> int:
    """The number of this turn. A swipe repeats the last."""
    return max(1, habits.turns + (not sifted.is_swipe))


def _match(
    dialog: Dialog,
    request: Sequence[Message],
    sifted: Sifted,
    story: Story,
    asleep: Transcript,
    window: Window,
    unread: int = 0,
) -> Match:
    """Gathers a reading into a `Match`, with the habits that the next request will be read against."""
    before, transcript, layout = dialog.habits, story.transcript, story.layout
    if not transcript:  # Nothing stays put, as when a client writes each message's age before it.
        return replace(first_sight(request), shared=sifted.shared, in_place=sifted.in_place)
    habits = Habits(
        turns=_turn_number(before, sifted),
        size=window.size.whole,
        opening=story.opening,
        start_is_set=before.start_is_set,
        head_stayed=len(story.head) == len(dialog.last.head),
        settled=max(1, story.settled),
        bare=min([*layout.notes, *layout.glued, len(transcript)]),
        asides=sifted.asides,
        rewritten=frozenset(sifted.rewritten),
        changes=before.changes if sifted.is_swipe else before.changes_with(story.changed, len(transcript)),
        window=window,
    )
    return Match(
        story.head,
        transcript,
        habits,
        layout,
        asleep,
        in_place=sifted.in_place,
        shared=unread + sifted.shared,
        rewound=sifted.rewound,
        unknown=sifted.origins[unread:].count(NEW),
        swipe=sifted.is_swipe,
        advanced=sifted.advanced,
        is_complete=_sends_every_line(request[len(story.head) + unread if unread else 0 :], story, unread, window.end),
    )


def _sends_every_line(messages: Sequence[Message], story: Story, unread: int, seam: int) -> bool:
    """Will every line of these messages be in the prompt? `seam` is where restored story meets the request's own."""
    transcript = story.transcript.messages
    around = [*story.head, *story.layout.glued.values(), *chain(*story.layout.notes.values())]
    keys = {message.key for message in (*around, *transcript[unread:])}
    if not (split := [message for message in messages if message.key not in keys]):
        return True
    # Only mending a seam takes a message apart, so its lines can be nowhere else.
    whole = {message.key for message in messages}
    parts = [message for message in around if message.key not in whole]
    return Texts().held_by(split, [*parts, *transcript[:1], *transcript[max(0, seam - 1) : seam + 1]])


class Rewind(Enum):
    """A rewind and a branch look alike, so only their size tells them apart."""

    REDO = auto()  # the old ending is dropped
    ENDING = auto()  # it sleeps as a chat of its own, in case it comes back
    BRANCH = auto()  # it keeps the chat's id, and the request starts a branch


def rewind_of(dialog: Dialog, match: Match) -> Rewind:
    if match.rewound >= max(MIN_BRANCH_MESSAGES, MIN_BRANCH_SHARE * (len(dialog.transcript) - match.rewound)):
        return Rewind.BRANCH
    return Rewind.ENDING if match.rewound >= MIN_KEPT_ENDING_MESSAGES else Rewind.REDO


def may_be_side_call(dialog: Dialog, match: Match) -> bool:
    """Might this be a tracker's or a titler's call? Those send only the end of a chat, or all of it in one message."""
    if match.is_side_call:
        return True
    if match.shared < 2:
        return bool(dialog.habits.settled)
    return len(match.asleep) > 0 and match.habits.window.size.is_far_below(dialog.habits.window.size)


def proofs_needed(dialog: Dialog, match: Match) -> int:
    """How many of our replies must the request hold to belong to this chat?

    If the start is missing, one is too few: it may be a canned answer that a back end now serves to somebody else.
    """
    lacks_start = match.habits.window.end > dialog.habits.window.end == 0 or may_be_side_call(dialog, match)
    continues_it = tuple(match.head) == dialog.last.head and not match.rewound
    return 2 if lacks_start and not continues_it else 1

"""Tells a redone turn from a rewind or a branch, and a side call from the chat itself."""

from enum import Enum, auto

from storysofar.memory.dialog import Dialog
from storysofar.memory.recognise.match import Match

# A lost ending is kept if it has this many messages. A swipe or a redone turn loses fewer.
LEAST_KEPT_ENDING = 4
# A rewind starts a branch if it loses this many messages, and this share of what it keeps.
LEAST_BRANCH = 12
LEAST_BRANCH_SHARE = 0.25


class Rewind(Enum):
    """A rewind and a branch look alike, so only their size tells them apart."""

    REDO = auto()  # the old ending is dropped
    ENDING = auto()  # it sleeps as a chat of its own, in case it comes back
    BRANCH = auto()  # it keeps the chat's id, and the request starts a branch


def rewind_of(dialog: Dialog, match: Match) -> Rewind:
    if match.rewound >= max(LEAST_BRANCH, LEAST_BRANCH_SHARE * (len(dialog.transcript) - match.rewound)):
        return Rewind.BRANCH
    return Rewind.ENDING if match.rewound >= LEAST_KEPT_ENDING else Rewind.REDO


def may_be_side_call(dialog: Dialog, match: Match) -> bool:
    """Might this be a tracker's or a titler's call? Those send only the end of a chat, or all of it in one message."""
    if match.is_side_call:
        return True
    if match.shared < 2:
        return bool(dialog.habits.settled)
    return len(match.asleep) > 0 and match.habits.window.size.fell_from(dialog.habits.window.size)


def proofs_needed(dialog: Dialog, match: Match) -> int:
    """How many of our replies must the request hold to belong to this chat?

    If the start is missing, one is too few: it may be a canned answer that a back end now serves to somebody else.
    """
    lacks_start = match.habits.window.end > dialog.habits.window.end == 0 or may_be_side_call(dialog, match)
    goes_on = tuple(match.head) == dialog.last.head and not match.rewound
    return 2 if lacks_start and not goes_on else 1

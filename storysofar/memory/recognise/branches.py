"""What a request means that lacks the end, or much of the start, of its chat."""

from enum import Enum, auto

from storysofar.memory.dialog import Dialog
from storysofar.memory.recognise.match import Match

# A swipe, a side request or a redone turn loses fewer messages than this.
LEAST_ENDING = 4
# Deleting a few exchanges loses fewer than this, or less than this share of what it keeps.
LEAST_BRANCH = 12
BRANCH_SHARE = 0.25


class Rewind(Enum):
    """A rewind and a branch look alike, so only their size tells them apart."""

    REDO = auto()  # the old ending is dropped
    ENDING = auto()  # it sleeps as a chat of its own, in case it comes back
    BRANCH = auto()  # it keeps the chat's id, and the request starts a branch


def rewind_of(dialog: Dialog, match: Match) -> Rewind:
    if match.rewound >= max(LEAST_BRANCH, BRANCH_SHARE * (len(dialog.transcript) - match.rewound)):
        return Rewind.BRANCH
    return Rewind.ENDING if match.rewound >= LEAST_ENDING else Rewind.REDO


def may_be_aside(dialog: Dialog, match: Match) -> bool:
    """Only the end of a chat, or all of it in one message, is often a side request, whose reply never comes back."""
    if match.is_side_call:
        return True
    if match.shared < 2:
        return bool(dialog.habits.settled)
    return len(match.asleep) > 0 and match.habits.window.size.fell_from(dialog.habits.window.size)


def proofs_needed(dialog: Dialog, match: Match) -> int:
    """One exchange with the start gone may be a canned answer, which a back end now serves to somebody else."""
    lacks_start = match.habits.window.end > dialog.habits.window.end == 0 or may_be_aside(dialog, match)
    goes_on = tuple(match.head) == dialog.last.head and not match.rewound
    return 2 if lacks_start and not goes_on else 1

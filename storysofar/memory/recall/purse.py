"""What recalled passages may cost, in tokens that miss the provider's cache.

Half of what folding saves goes into a chat's purse, and a turn may spend up to half of the purse. Facts do not draw
on it: they are few, and stay where they were put.
"""

from dataclasses import dataclass

# A folded token would have been a cache hit, at a fiftieth of a miss. The other half of that pays for the recaps.
SAVING = 1 / 100
# However much is folded, a turn earns no more than this part of a full recall, for the bill should fall as well.
MOST_EARNED = 1 / 5
# The purse starts full, so that a young chat can answer questions. It holds this many full recalls, and this many
# turns' worth of text, because each recall makes the next turn miss the cache on one.
RECALLS = 6
TURNS = 64


@dataclass(frozen=True)
class Purse:
    """As a chat's last turn left it."""

    length: int = 0  # of the transcript at that turn
    lacking: int = 0  # what the purse lacked of being full when the turn began
    spent: int = 0
    room: int = 0  # the allowance of the note that the user's newest words got, while that stays

    def at(self, length: int, folded_tokens: int, most: int) -> "Purse":
        """For a new turn. A swipe starts as the turn that it replaces did, and so recalls the same."""
        if length <= self.length:
            return Purse(length, self.lacking)
        earned = min(SAVING * folded_tokens, MOST_EARNED * most) * (length - self.length) / 2
        return Purse(length, max(0, self.lacking + self.spent - int(earned)))

    def allowance(self, most: int, usual_turn: int, upset: int) -> int:
        """`upset` is the text that will miss the cache again once the note has gone."""
        return max(0, RECALLS * most + TURNS * usual_turn - self.lacking - upset) // 2

"""Marks let the store find a chat by its content.

A mark is a hash that is stored with a chat, and a probe is the same hash made from a new request. Each reply that we
relay leaves marks. Finding one proves the chat, unless an unrelated chat has left it too. The user's new words also
leave a mark, for clients that never send our replies back. It only suggests a chat, and proves nothing.

Marks are stored, so a change to how one is made needs a migration.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice

from storysofar.memory.message import BILLED_FIELDS, Json, Message, digest, fingerprint_of, text_of
from storysofar.memory.recognise.lines import ends_of, letters_of, line_texts

# The first probes are this many of the newest replies. One is too few, as a preset may add its own after ours.
NEWEST_REPLIES = 4
# These bound the search for a chat whose newest replies were changed, or never relayed.
MAX_PROBED_REPLIES = 400
MAX_PROBED_LINES = 64
# A script may cut a reply down to any of its tagged blocks, so the longest line of each leaves a mark too.
MAX_MARKED_BLOCKS = 6
_BLOCK_EDGE = re.compile(r"</?[^<>\n]{1,60}>|```")

Probes = dict[int, int | None]  # each mark, with the position of its reply, or None for the user's words


def reply_marks(salt: bytes, reply: Message, instructions: Sequence[Message] = ()) -> list[int]:
    """Marks for the whole reply and for a few of its lines.

    `instructions` are the request's head, opening and notes. A line that only echoes those proves nothing, so it
    gets no mark.
    """
    already_said = "\n".join(message.text for message in instructions)
    texts = [text for text in reply.text.split("\n") if text.strip() and text.strip() not in already_said]
    if reply.text.strip() and not texts:
        return []
    marks = [_whole_reply_mark(salt, reply.fields)]
    if texts:
        starts = dict.fromkeys([texts[0], *_longest_of_each_block(texts)])
        ends = [*(ends_of(text)[0] for text in starts), ends_of(texts[-1])[1]]
    else:
        ends = [ends_of(text)[0] for text in line_texts(reply.fields)[:1]]
    return marks + [_line_end_mark(salt, end) for end in ends]


def words_mark(salt: bytes, first: bytes, words: Message) -> list[int]:
    """The mark of the user's new words. `first` is the fingerprint of the request's first message."""
    return [_user_line_mark(salt, first, line) for line in _first_line(words.fields)]


def template_mark(salt: bytes, head: Sequence[Message]) -> int:
    """Marks a long head, so that we can tell when another chat starts with the same."""
    return number_of(salt + b"template" + b"".join(message.fingerprint for message in head))


def first_probes(salt: bytes, size: int, message_at: Callable[[int], Json], count: int = NEWEST_REPLIES) -> Probes:
    """Probes for the newest replies as a whole, which is enough to find nearly every chat."""
    replies = islice(_newest("assistant", size, message_at), count)
    return {_whole_reply_mark(salt, fields): at for at, fields in replies}


def further_probes(salt: bytes, size: int, message_at: Callable[[int], Json]) -> Probes:
    """For when the first probes fail: lines of the newest replies, older replies, and the user's words."""
    replies = list(islice(_newest("assistant", size, message_at), MAX_PROBED_REPLIES))
    first = fingerprint_of(message_at(0))
    probes: Probes = {}
    for at, fields in replies[: 2 * NEWEST_REPLIES]:
        lines = line_texts(fields)
        ends = (
            end for line in (*lines[: MAX_PROBED_LINES // 2], *lines[-MAX_PROBED_LINES // 2 :]) for end in ends_of(line)
        )
        probes |= {_line_end_mark(salt, end): at for end in ends}
    probes |= {_whole_reply_mark(salt, fields): at for at, fields in replies}
    for role in ("user", "tool"):
        for age, (_, fields) in enumerate(_newest(role, size, message_at)):
            # An agent may have taken many steps since its last request, so older messages count too, by one line.
            lines = line_texts(fields)[:MAX_PROBED_LINES] if age < 2 * NEWEST_REPLIES else _first_line(fields)
            probes |= {_user_line_mark(salt, first, line): None for line in lines}
    return probes


def number_of(data: bytes) -> int:
    """A hash that fits a BIGINT column."""
    return int.from_bytes(digest(data), signed=True)


def _first_line(fields: Json) -> list[str]:
    text = text_of(fields).lstrip().partition("\n")[0]
    return [text] if text else line_texts(fields)[:1]


def _longest_of_each_block(texts: Sequence[str]) -> list[str]:
    blocks = groupby(texts, lambda text: _BLOCK_EDGE.search(text) is None)
    return sorted((max(block, key=len) for _, block in blocks), key=len)[-MAX_MARKED_BLOCKS:]


def _newest(role: str, size: int, message_at: Callable[[int], Json]) -> Iterator[tuple[int, Json]]:
    positions = reversed(range(max(0, size - 2 * MAX_PROBED_REPLIES), size))
    return ((at, fields) for at in positions if (fields := message_at(at))["role"] == role)


def _whole_reply_mark(salt: bytes, reply: Json) -> int:
    """The mark of a whole reply. It leaves out the reasoning, which only some clients send back."""
    said = {name: value for name, value in reply.items() if name not in BILLED_FIELDS}
    return number_of(salt + b"reply" + fingerprint_of(said))


def _line_end_mark(salt: bytes, letters: str) -> int:
    return number_of(salt + b"end" + letters.encode())


def _user_line_mark(salt: bytes, first: bytes, line: str) -> int:
    return number_of(salt + b"words" + first + letters_of(line).encode())

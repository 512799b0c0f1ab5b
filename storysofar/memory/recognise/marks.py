"""Marks let the store find a chat by its content.

A reply that we relay leaves marks, and a request that holds one of them has proof if no unrelated chat left it too.
The user's new words leave a mark that only finds a chat, for a client that never sends our replies back.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice

from storysofar.memory.message import BILLED_FIELDS, Json, Message, digest, fingerprint_of, text_of
from storysofar.memory.recognise.lines import Line, line_of, lines_in

# A request is first looked for by its newest replies, whole. A preset's make-believe ones may follow ours.
NEWEST_REPLIES = 4
# These bound the search for a chat whose newest replies were changed, or never relayed.
MOST_REPLIES = 400
MOST_LINES = 64
# A script may cut a reply down to any of its tagged blocks, so the longest line of each leaves a mark too.
MARKED_BLOCKS = 6
_BLOCK_EDGE = re.compile(r"</?[^<>\n]{1,60}>|```")

Probes = dict[int, int | None]  # each mark, with the request's reply that it would prove


def reply_marks(scope: bytes, reply: Message, asked: Sequence[Message] = ()) -> list[int]:
    """Text that stood in the request is no proof, so it leaves no mark. `asked` is all that was not story."""
    stood = "\n".join(message.text for message in asked)
    texts = [text for text in reply.text.split("\n") if text.strip() and text.strip() not in stood]
    if reply.text.strip() and not texts:
        return []
    marks = [_whole(scope, reply.fields)]
    if texts:
        starts = dict.fromkeys([texts[0], *_longest_of_each_block(texts)])
        ends = [*(line_of(text).ends[0] for text in starts), line_of(texts[-1]).ends[1]]
    else:
        ends = [line.ends[0] for line in lines_in(reply.fields)[:1]]
    return marks + [_end(scope, end) for end in ends]


def words_mark(scope: bytes, first: bytes, words: Message) -> list[int]:
    """`first` is the fingerprint of the request's first message."""
    return [_words(scope, first, line) for line in _first_line(words.fields)]


def template_mark(scope: bytes, head: Sequence[Message]) -> int:
    return number_of(scope + b"template" + b"".join(message.fingerprint for message in head))


def first_probes(scope: bytes, size: int, message_at: Callable[[int], Json]) -> Probes:
    replies = islice(_newest("assistant", size, message_at), NEWEST_REPLIES)
    return {_whole(scope, fields): at for at, fields in replies}


def further_probes(scope: bytes, size: int, message_at: Callable[[int], Json]) -> Probes:
    replies, first = list(islice(_newest("assistant", size, message_at), MOST_REPLIES)), fingerprint_of(message_at(0))
    probes: Probes = {}
    for at, fields in replies[: 2 * NEWEST_REPLIES]:
        lines = lines_in(fields)
        ends = (end for line in (*lines[: MOST_LINES // 2], *lines[-MOST_LINES // 2 :]) for end in line.ends)
        probes |= {_end(scope, end): at for end in ends}
    probes |= {_whole(scope, fields): at for at, fields in replies}
    for role in ("user", "tool"):
        for age, (_, fields) in enumerate(_newest(role, size, message_at)):
            # An agent may have taken many steps since its last request, so older messages count too, by one line.
            lines = lines_in(fields)[:MOST_LINES] if age < 2 * NEWEST_REPLIES else _first_line(fields)
            probes |= {_words(scope, first, line): None for line in lines}
    return probes


def number_of(data: bytes) -> int:
    """A hash that fits a BIGINT column."""
    return int.from_bytes(digest(data), signed=True)


def _first_line(fields: Json) -> list[Line]:
    text = text_of(fields).lstrip().partition("\n")[0]
    return [line_of(text)] if text else lines_in(fields)[:1]


def _longest_of_each_block(texts: Sequence[str]) -> list[str]:
    blocks = groupby(texts, lambda text: _BLOCK_EDGE.search(text) is None)
    return sorted((max(block, key=len) for _, block in blocks), key=len)[-MARKED_BLOCKS:]


def _newest(role: str, size: int, message_at: Callable[[int], Json]) -> Iterator[tuple[int, Json]]:
    positions = reversed(range(max(0, size - 2 * MOST_REPLIES), size))
    return ((at, fields) for at in positions if (fields := message_at(at))["role"] == role)


def _whole(scope: bytes, reply: Json) -> int:
    """Some clients send a reply's reasoning back, and some do not."""
    said = {name: value for name, value in reply.items() if name not in BILLED_FIELDS}
    return number_of(scope + b"reply" + fingerprint_of(said))


def _end(scope: bytes, letters: str) -> int:
    return number_of(scope + b"end" + letters.encode())


def _words(scope: bytes, first: bytes, line: Line) -> int:
    return number_of(scope + b"words" + first + line.letters.encode())

"""Proof that two chats use the same card: their heads are the same but for numbers.

A head is a preset, a persona, a card and lore, and two cards may share all but one line. So any other difference
means that we do not know, and the user is asked.
"""

import re
from collections.abc import Iterable, Sequence

from storysofar.memory.dialog import Dialog, LastRequest
from storysofar.memory.message import Message, digest
from storysofar.memory.recognise.lines import line_of
from storysofar.memory.recognise.opening import opening_in

MOST_GREETINGS = 3  # a group has several; more replies than that are a chat under way

Lines = frozenset[str]

_NUMBER = re.compile(r"\d+")


def card_lines(head: Sequence[Message], asides: Sequence[Message], moved: frozenset[int] = frozenset()) -> Lines:
    """The lines among which the card is. A preset may put it in a note or in the trailer, which `asides` hold.

    Story may be glued to those, so of the user's and the assistant's only the lines that `moved` hashes count.
    """
    lasting = (line for line in _split(asides) if line_of(line).hash in moved) if moved else ()
    return _lines((*head, *(aside for aside in asides if aside.is_instruction))) | _without_numbers(lasting)


def hash_of(lines: Lines) -> str:
    """Empty if there is no head. It is stored, so a change here needs a migration."""
    return digest("\n".join(sorted(lines)).encode()).hex() if lines else ""


def hash_of_first_request(request: Sequence[Message]) -> str:
    start = opening_in(request)[0]
    return hash_of(card_lines(request[:start], request[start:]))


def asides_in(last: LastRequest, sent: Sequence[bytes]) -> list[bytes]:
    """Of the keys of a prompt, those that may hold the client's notes and trailer. Steady prefix moves some up."""
    return [key for at, key in enumerate(sent) if at < last.head_length or key.hex() in last.asides]


def starts_with_head_of(request: Sequence[Message], old: Dialog) -> bool:
    """Whether the request has the old chat's head, and beside it only a greeting and the user's first words."""
    sent = {message.key: message for message in old.last.sent}
    asides = [sent[key] for key in asides_in(old.last, [message.key for message in old.last.sent])]
    wanted, known = card_lines(old.last.head, asides, old.habits.asides.moved), _lines((*old.last.head, *asides))
    roles = [message.role for message in request if not _lines([message]) <= known]
    greetings = roles[:-1] if roles[-1:] == ["user"] else roles
    is_opening = len(greetings) <= MOST_GREETINGS and set(greetings) <= {"assistant"}
    return bool(wanted) and is_opening and wanted <= _lines(request)


def _lines(messages: Iterable[Message]) -> Lines:
    return _without_numbers(_split(messages))


def _split(messages: Iterable[Message]) -> Iterable[str]:
    return filter(None, (line.strip() for message in messages for line in message.text.split("\n")))


def _without_numbers(lines: Iterable[str]) -> Lines:
    return frozenset(_NUMBER.sub("0", line) for line in lines)

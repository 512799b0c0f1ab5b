"""Whether two chats use the same card.

A request does not say. Its head is a preset, a persona, a card and lore, and two cards may share all but a few lines.
A wrong yes would put one character's story into another's chat, so in doubt the answer is no.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from storysofar.memory.dialog import Dialog, LastRequest
from storysofar.memory.message import Message
from storysofar.memory.names import NARRATED, Cast, cast_of
from storysofar.memory.recognise.lines import line_of, with_text

OPENING = 8  # messages of the story that are read
MENTION_EVERY = 300  # characters; a word that comes up less often is not what its lines are about
MOST_GREETINGS = 3  # a group has several; more replies than that are a chat under way

Lines = frozenset[str]


@dataclass(frozen=True)
class Card:
    lines: Lines  # among which the card is: the head's, and those of the notes and the trailer that always come
    others: Lines  # the rest of what we read: the opening, and notes and trailer that may change
    greeting: Lines
    cast: Cast

    @classmethod
    def of(
        cls,
        head: Sequence[Message],
        story: Sequence[Message],
        asides: Sequence[Message] = (),
        moved: frozenset[int] = frozenset(),
    ) -> Self:
        """`asides` hold the client's notes and trailer, and `moved` hashes those of their lines that came again."""
        story = story[:OPENING]
        lasting = (line for line in _lines(asides) if line_of(line).hash in moved)
        greeting = _lines(message for message in story[:1] if message.role == "assistant")
        return cls(_lines(head).union(lasting), _lines((*story, *asides)), greeting, cast_of(head, story))

    @property
    def name(self) -> str | None:
        return self.cast.names[0] if self.cast.names else None

    def mentions(self, name: str) -> bool:
        return any(name in line for line in self.lines | self.others)

    def is_used_by(self, new: "Card") -> bool:
        """Lore comes and goes, and a changed line may as well be another card's. So a change needs a witness.

        Where words changed within a line, that is the same lead or else the same greeting, as cards share templates.
        Where lines only came or only went, it is the same greeting or the same cast, as one card may be blank.
        Where some took the place of others, what is said of the character must be unchanged.
        """
        if not (self.lines and new.lines and all(map(self.mentions, new.cast.names))):
            return False
        same_greeting = bool(self.greeting) and not _unmatched(self.greeting, new.greeting)
        have_leads = min(self.cast.evidence, new.cast.evidence) > 0
        same_lead = have_leads and self.name == new.name
        reworded = same_lead if have_leads else same_greeting
        went, came = self._lacking_in(new, reworded), new._lacking_in(self, reworded)
        if not (went or came) or self._holds_the_character(new, went, came):
            return True
        same_cast = same_lead and all(map(new.mentions, self.cast.names))
        return not (went and came) and (same_greeting or same_cast)

    def _lacking_in(self, other: "Card", reworded: bool) -> Lines:
        return _unmatched(self.lines, other.lines | other.others, reworded)

    def _holds_the_character(self, new: "Card", went: Lines, came: Lines) -> bool:
        """The new chat is about the same name, and what is said of that name has not been replaced."""
        if self.cast.evidence <= NARRATED or (name := self.cast.names[0]) not in new.cast.names:
            return False
        ours, theirs, went, came = (
            frozenset(line for line in lines if name in line) for lines in (self.lines, new.lines, went, came)
        )
        mentions = sum(line.count(name) for line in ours)
        is_topic = (mentions > 1 or self.cast.is_introduced) and MENTION_EVERY * mentions > _size(ours)
        # Cards of one world share the lore on each other, so a chat that leads with another name must keep more.
        said = (min if new.name == name else max)(_size(ours), _size(theirs))
        is_replaced = went and came and _unmatched(self.greeting, new.greeting)
        return is_topic and not is_replaced and 2 * _size(ours - went) > said


def asides_in(last: LastRequest, sent: Sequence[bytes]) -> list[bytes]:
    """Of the keys of a prompt, those that may hold the client's notes and trailer. Steady prefix moves some up."""
    return [key for at, key in enumerate(sent) if at < last.head_length or key.hex() in last.asides]


def starts_with_card_of(request: Sequence[Message], old: Dialog) -> bool:
    """Whether the request is the first of a new chat with the old one's card.

    Nothing in a first request is proven, but the old chat knows its preset. The last reply that is not the preset's
    is the greeting, and the head is what stands before it.
    """
    sent = {message.key: message for message in old.last.sent}
    asides = [sent[key] for key in asides_in(old.last, [message.key for message in old.last.sent])]
    preset = _lines((*old.last.head, *asides))
    own = {
        at: lines
        for at, message in enumerate(request)
        if not message.is_instruction and (lines := _unmatched(_lines([message]), preset))
    }
    # A make-believe reply that quotes the user differs each time, but for its first words.
    quoting = {message.text[:12] for message in asides[old.last.head_length :] if message.role == "assistant"}
    replies = [at for at in own if request[at].role == "assistant" and request[at].text[:12] not in quoting]
    if len(replies) > MOST_GREETINGS:
        return False
    start = (replies or [*own] or [len(request)])[-1]
    story = [_only(request[at], own[at]) for at in own if at >= start]
    # A chat that was under way when we first saw it has its greeting in its head.
    if not replies and start and request[start - 1].role == "assistant":
        story.insert(0, request[start - 1])
    known = Card.of(old.last.head, old.transcript.messages, asides, old.habits.asides.moved)
    return known.is_used_by(Card.of(request[:start], story, request[start:]))


def _only(message: Message, lines: Lines) -> Message:
    """Some clients glue the preset's lines to the story's."""
    return with_text(message, "\n".join(line for line in message.text.split("\n") if line.strip() in lines))


def _lines(messages: Iterable[Message]) -> Lines:
    return frozenset(filter(None, (line.strip() for message in messages for line in message.text.split("\n"))))


def _unmatched(lines: Lines, among: Lines, reworded: bool = True) -> Lines:
    """Those that are not among the others, not even with other numbers or, if `reworded`, a few other words."""
    if not (rest := lines - among):
        return rest
    rivals = [_phrases(line) for line in among - lines]
    phrases = ((line, _phrases(line)) for line in rest)
    return frozenset(
        line
        for line, own in phrases
        if not any(2 * len(own & rival) > len(own) if reworded else own == rival for rival in rivals)
    )


def _size(lines: Lines) -> int:
    return sum(map(len, lines))


def _phrases(line: str) -> set[tuple[str, ...]]:
    """Each run of three words or Chinese characters, less the numbers, which are what macros mostly change."""
    words = ["", "", *re.findall(r"[A-Za-z]+|[^\W\d]", line), "", ""]
    return {tuple(words[at : at + 3]) for at in range(len(words) - 2)}

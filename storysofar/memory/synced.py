"""The story that a client tells us, and a prompt put as what that client must leave out and put in.

The client counts positions in its own list, hidden messages included. The transcript has only what a prompt may use.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import orjson

from storysofar.memory.message import HIDDEN, INSTRUCTION_ROLES, TOLD_FIELDS, Json, Message, digest
from storysofar.memory.owner import Owner
from storysofar.memory.plan.prompt import Plan
from storysofar.memory.transcript import UNDATED, Transcript, shared_words

Runs = tuple[tuple[int, int], ...]  # of positions; each end is exclusive
Words = tuple[bool, str]  # whether the user said them, and the words with their spacing evened out

LONGEST_OPENING = 4


@dataclass(frozen=True)
class ToldMessage:
    role: str
    content: str
    name: str | None = None
    hidden: bool = False
    micros: int = UNDATED
    sent_length: int | None = None  # its characters after the client's scripts

    def spellings(self) -> tuple[Words, Words]:
        """As it is, and as a group chat's prompt has it."""
        is_users, words = self.role == "user", " ".join(self.content.split())
        return (is_users, words), (is_users, f"{self.name}: {words}")


@dataclass(frozen=True)
class Told:
    """What a client says in one call."""

    id: str
    owner: Owner
    messages: Sequence[ToldMessage]
    since: str | None = None  # the last answer's cursor, if `messages` has only what has changed since
    keep: int = 0  # the leading messages that have not
    parent: str | None = None
    memory: str | None = None
    character: tuple[str, str] | None = None  # its id and its name
    title: str | None = None
    room: int | None = None  # the tokens that the client's context leaves for the history
    preview: bool = False  # no turn follows
    by_token: bool = False  # an approved client's token was sent, and no access key


@dataclass(frozen=True)
class Synced:
    """What a synced chat keeps from one call to the next."""

    length: int = 0  # of the client's list
    skipped: Runs = ()  # the positions in that list that the transcript lacks
    remembers_hidden: bool = False
    labels: str = ""  # a hash of the title and the character that the client last gave
    own_tokens: int = 0  # what the client would send of the story without us
    saved: int = 0  # tokens, on the last turn
    saved_in_all: int = 0
    recalled: int = 0  # tokens of ours that only the last turn has
    recalled_before: int = 0  # the same for the turn before it
    # The rest is for a client that also sends its prompts through the proxy.
    turns_since_call: int | None = None  # None if it never has
    call_version: int = 0  # of the recaps in its last call
    unsettled: int = 0  # how many messages at the end of a call the next one will change

    @property
    def is_proxied(self) -> bool:
        """Whether its calls come through the proxy. That of the newest turn may be still to come."""
        return self.turns_since_call is not None and self.turns_since_call <= 1

    def cursor(self, transcript: Transcript) -> str:
        """It differs whenever the client's last list would no longer give this transcript."""
        return digest(transcript.keys + orjson.dumps([self.length, self.skipped, self.remembers_hidden])).hex()

    def in_transcript(self, length: int) -> int:
        """How many of the client's first `length` messages the transcript has."""
        return length - sum(min(end, length) - start for start, end in self.skipped if start < length)

    def in_client(self, position: int) -> int:
        for start, end in self.skipped:
            if start > position:
                break
            position += end - start
        return position


class Insert(NamedTuple):
    before: int
    kind: str
    text: str


def is_hidden(message: Message) -> bool:
    return message.json.startswith(HIDDEN)


def plain_fields(message: Message) -> Json:
    """Without what only this client has told us of it."""
    return {name: value for name, value in message.fields.items() if name not in TOLD_FIELDS}


def own_tokens(messages: Iterable[Message]) -> int:
    return sum([message.sent_tokens for message in messages if not is_hidden(message)])


def with_changes(
    synced: Synced, transcript: Transcript, keep: int, told: Sequence[ToldMessage], remembers_hidden: bool
) -> tuple[Synced, Transcript]:
    """The story that has the client's first `keep` messages as they were, and then `told`."""
    skipped = [(start, min(end, keep)) for start, end in synced.skipped if start < keep]
    used = []
    for position, message in enumerate(told, keep):
        # A hidden system message, such as a comment, was never story.
        if not message.hidden or (remembers_hidden and message.role not in INSTRUCTION_ROLES):
            used.append(message)
        elif skipped and skipped[-1][1] == position:
            skipped[-1] = (skipped[-1][0], position + 1)
        else:
            skipped.append((position, position + 1))
    kept = synced.in_transcript(keep)
    story = _extended(transcript, kept, used)
    own = own_tokens(story.messages[kept:])
    own += synced.own_tokens - own_tokens(transcript.messages[kept:]) if kept else 0
    changed = replace(synced, length=keep + len(told), skipped=tuple(skipped), remembers_hidden=remembers_hidden)
    return replace(changed, own_tokens=own), story


def _extended(transcript: Transcript, keep: int, told: Sequence[ToldMessage]) -> Transcript:
    """A message with the words of one that it replaces keeps that one's fingerprint and time, and so its recap.

    That carries recaps through the renaming of a character, and over from a proxied or an imported chat.
    """
    replaced: defaultdict[Words, deque[int]] = defaultdict(deque)
    for at in range(keep, len(transcript)):
        replaced[words_of(transcript.messages[at])].append(at)
    olds = [
        next((same.popleft() for words in each.spellings() if (same := replaced.get(words))), None) for each in told
    ]
    taken = {transcript.micros(at) for at in olds if at is not None}
    newest = transcript.micros(keep - 1) if keep else 0
    messages, times = [], []
    for each, old in zip(told, olds, strict=True):
        messages.append(_message(each, None if old is None else transcript.messages[old]))
        micros = each.micros if old is None else transcript.micros(old)
        if old is None and micros != UNDATED:
            # A time is also an id, and a client may date several messages alike.
            micros = max(micros, newest + 1)
            while micros in taken:
                micros += 1
        newest = max(newest, micros)
        times.append(micros)
    return transcript.extended(messages, keep, times)


def moved_position(before: Transcript, after: Transcript, position: int) -> int:
    """Where a place in the story is, once messages before it have been deleted, hidden or brought back."""
    same = shared_words(before.times, after.times)
    if same >= min(position, len(before)):
        return position
    places = {after.micros(at): at for at in range(same, len(after))}
    earlier = (before.micros(at) for at in reversed(range(same, min(position, len(before)))))
    return next((places[time] + 1 for time in earlier if time in places), same)


def without_hidden(story: Transcript) -> Transcript:
    shown = [at for at, message in enumerate(story.messages) if not is_hidden(message)]
    return Transcript.of([story.messages[at] for at in shown], [story.micros(at) for at in shown])


def words_of(message: Message) -> Words:
    return message.role == "user", " ".join(message.text.split())


def _message(told: ToldMessage, old: Message | None) -> Message:
    if old:
        fields = plain_fields(old)
    elif told.role in INSTRUCTION_ROLES:  # All that a client tells is story, so a narrator's lines are folded too.
        fields = {"role": "assistant", "name": told.name or "Narrator", "content": told.content}
    else:
        fields = {"role": told.role, "content": told.content} | ({"name": told.name} if told.name else {})
    if told.hidden:
        return Message.of({"hidden": True} | fields)
    message, length = Message.of(fields), len(told.content)
    if told.sent_length in (None, length) or not length:
        return message
    unsent = message.tokens * (length - (told.sent_length or 0)) // length
    return Message.of({"unsent": unsent} | fields)


def opening_of(story: Transcript) -> int:
    """How many messages are always sent: the user's first words, and what little stands before them."""
    return next((at + 1 for at, message in enumerate(story.messages[:LONGEST_OPENING]) if message.role == "user"), 0)


def as_changes(
    synced: Synced, plan: Plan, opening: int, prompt: Sequence[Message], kinds: Mapping[bytes, str]
) -> tuple[list[tuple[int, int]], list[Insert]]:
    """What the client must leave out of its list and put into it, for its history to be `prompt`.

    `kinds` names our own messages by their keys. Any other of them is background.
    """
    story = plan.transcript.messages
    # From the end, since a message may stand twice in the story, and what is left out is the oldest.
    candidates = iter(sorted({*range(opening), *plan.verbatim(), plan.newest_words} - {-1}, reverse=True))
    told = [message for message in reversed(prompt) if not message.is_ours]
    positions = [next(at for at in candidates if story[at] is message) for message in told]
    gaps, inserts, done = [], [], 0
    for message in prompt:
        if message.is_ours:
            inserts.append(Insert(done, kinds.get(message.key, "background"), message.text))
            continue
        at = positions.pop()
        # Background takes the place of what is folded. Any other text of ours belongs with the message after it.
        for index in reversed(range(len(inserts))):
            if inserts[index].before != done or inserts[index].kind in ("background", "hidden"):
                break
            inserts[index] = inserts[index]._replace(before=at)
        gaps.append((done, at))
        done = at + 1
        if is_hidden(message):
            inserts.append(Insert(at, "hidden", message.line))
    omit = [(synced.in_client(a), synced.in_client(b - 1) + 1) for a, b in [*gaps, (done, len(story))] if a < b]
    return omit, [insert._replace(before=synced.in_client(insert.before)) for insert in inserts]

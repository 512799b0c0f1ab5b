"""Turns a synced client's messages into a transcript, and our prompt into edits for that client to make.

There are two kinds of position. The client counts in its own list, hidden messages included. The transcript has only
the messages that a prompt may use.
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

Runs = tuple[tuple[int, int], ...]  # ranges of positions, as (start, end) with the end exclusive
Words = tuple[bool, str]  # whether the user wrote a message, and its text with the spacing normalised

# The user's first words count as the opening only if they are among this many messages.
LONGEST_OPENING = 4


@dataclass(frozen=True)
class ClientMessage:
    role: str
    content: str
    name: str | None = None
    hidden: bool = False
    micros: int = UNDATED
    sent_length: int | None = None  # its length in characters once the client's scripts have run

    def spellings(self) -> tuple[Words, Words]:
        """The two ways in which we may have stored it: plain, or after the speaker's name as in a group chat."""
        is_users, words = self.role == "user", " ".join(self.content.split())
        return (is_users, words), (is_users, f"{self.name}: {words}")


@dataclass(frozen=True)
class SyncInput:
    """What a client sends in one sync."""

    id: str
    owner: Owner
    messages: Sequence[ClientMessage]
    since: str | None = None  # the last answer's cursor, if `messages` has only what has changed since
    keep: int = 0  # how many leading messages are unchanged, and so not in `messages`
    parent: str | None = None
    memory: str | None = None
    character: tuple[str, str] | None = None  # its id and its name
    title: str | None = None
    room: int | None = None  # the tokens that the client's context leaves for the history
    preview: bool = False  # the client only wants to show the plan, and will not call the model
    by_token: bool = False  # it came with an approved client's token rather than an access key


@dataclass(frozen=True)
class Synced:
    """What we store about a synced chat from one sync to the next."""

    length: int = 0  # of the client's list
    skipped: Runs = ()  # the positions in that list that the transcript lacks
    remembers_hidden: bool = False
    labels: str = ""  # a hash of the title and the character that the client last gave
    own_tokens: int = 0  # the story's size as the client would send it without us
    saved: int = 0  # tokens, on the last turn
    saved_in_all: int = 0
    recalled: int = 0  # tokens that were recalled for the last turn only
    recalled_before: int = 0  # the same for the turn before it
    # The rest is for a client that also sends its prompts through the proxy. A call is one such request.
    turns_since_call: int | None = None  # None if it has never made one
    call_version: int = 0  # of the recaps in its last call
    unsettled: int = 0  # how many messages at the end of a call the next one will change

    @property
    def is_proxied(self) -> bool:
        """Does the client send its prompts through the proxy? The newest turn's may not have arrived yet."""
        return self.turns_since_call is not None and self.turns_since_call <= 1

    def cursor(self, transcript: Transcript) -> str:
        """A hash of the stored state. The client sends it back as `since`, to show that we both have the same."""
        return digest(transcript.keys + orjson.dumps([self.length, self.skipped, self.remembers_hidden])).hex()

    def in_transcript(self, length: int) -> int:
        """How many of the client's first `length` messages the transcript has."""
        return length - sum(min(end, length) - start for start, end in self.skipped if start < length)

    def in_client(self, position: int) -> int:
        """Converts a position in the transcript to one in the client's list."""
        for start, end in self.skipped:
            if start > position:
                break
            position += end - start
        return position


class Insert(NamedTuple):
    """A text of ours for the client to put before one of its messages."""

    before: int
    kind: str
    text: str


def is_hidden(message: Message) -> bool:
    return message.json.startswith(HIDDEN)


def as_hidden(fields: Json) -> Message:
    return Message.of({"hidden": True} | fields)


def plain_fields(message: Message) -> Json:
    """The message's fields, without the `hidden` and `unsent` flags that syncing adds."""
    return {name: value for name, value in message.fields.items() if name not in TOLD_FIELDS}


def own_tokens(messages: Iterable[Message]) -> int:
    """The size of these messages as the client would send them without us."""
    return sum([message.sent_tokens for message in messages if not is_hidden(message)])


def with_client_messages(
    synced: Synced, transcript: Transcript, keep: int, incoming: Sequence[ClientMessage], remembers_hidden: bool
) -> tuple[Synced, Transcript]:
    """Applies a sync: keeps the client's first `keep` messages, and replaces the rest with `incoming`."""
    skipped = [(start, min(end, keep)) for start, end in synced.skipped if start < keep]
    used = []
    for position, message in enumerate(incoming, keep):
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
    changed = replace(synced, length=keep + len(incoming), skipped=tuple(skipped), remembers_hidden=remembers_hidden)
    return replace(changed, own_tokens=own), story


def _extended(transcript: Transcript, keep: int, incoming: Sequence[ClientMessage]) -> Transcript:
    """Replaces the transcript from `keep` on. A message whose text is unchanged keeps its fingerprint and time.

    So its recap stays valid when a character is renamed, or when a proxied or imported chat becomes synced.
    """
    replaced: defaultdict[Words, deque[int]] = defaultdict(deque)
    for at in range(keep, len(transcript)):
        replaced[words_of(transcript.messages[at])].append(at)
    old_positions = [
        next((same.popleft() for words in each.spellings() if (same := replaced.get(words))), None) for each in incoming
    ]
    taken = {transcript.micros(at) for at in old_positions if at is not None}
    newest = transcript.micros(keep - 1) if keep else 0
    messages, times = [], []
    for each, old in zip(incoming, old_positions, strict=True):
        messages.append(_message(each, None if old is None else transcript.messages[old]))
        micros = each.micros if old is None else transcript.micros(old)
        if old is None and micros != UNDATED:
            # A message's time is also its id, and a client may give several messages the same time.
            micros = max(micros, newest + 1)
            while micros in taken:
                micros += 1
        newest = max(newest, micros)
        times.append(micros)
    return transcript.extended(messages, keep, times)


def moved_position(before: Transcript, after: Transcript, position: int) -> int:
    """Where a position ends up after earlier messages have been deleted, hidden or shown again."""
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


def _message(incoming: ClientMessage, old: Message | None) -> Message:
    if old:
        fields = plain_fields(old)
    elif incoming.role in INSTRUCTION_ROLES:  # A system message here is a narrator's, and is folded like any story.
        fields = {"role": "assistant", "name": incoming.name or "Narrator", "content": incoming.content}
    else:
        fields = {"role": incoming.role, "content": incoming.content} | (
            {"name": incoming.name} if incoming.name else {}
        )
    if incoming.hidden:
        return as_hidden(fields)
    message, length = Message.of(fields), len(incoming.content)
    if incoming.sent_length in (None, length) or not length:
        return message
    unsent = message.tokens * (length - (incoming.sent_length or 0)) // length
    return Message.of({"unsent": unsent} | fields)


def opening_of(story: Transcript) -> int:
    """The length of the opening, which is always sent: the user's first words and the few messages before them."""
    return next((at + 1 for at, message in enumerate(story.messages[:LONGEST_OPENING]) if message.role == "user"), 0)


def prompt_as_edits(
    synced: Synced, plan: Plan, opening: int, prompt: Sequence[Message], kinds: Mapping[bytes, str]
) -> tuple[list[tuple[int, int]], list[Insert]]:
    """The ranges that the client must omit from its list, and the texts that it must insert, to get `prompt`.

    `kinds` gives the kind of our own messages, by key. Those that it does not list are background.
    """
    story = plan.transcript.messages
    # Match from the end: the same message may occur twice in the story, and we leave out the older one first.
    candidates = iter(sorted({*range(opening), *plan.verbatim(), plan.newest_words} - {-1}, reverse=True))
    from_story = [message for message in reversed(prompt) if not message.is_ours]
    positions = [next(at for at in candidates if story[at] is message) for message in from_story]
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

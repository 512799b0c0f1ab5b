"""A chat as the rest of the program sees it."""

from dataclasses import dataclass, field
from enum import StrEnum

from storysofar.memory.markup import plain_words
from storysofar.memory.message import Json, Message
from storysofar.memory.owner import Owner
from storysofar.memory.plan.prompt import Pin, Plan, plan
from storysofar.memory.plan.steady import Drifting
from storysofar.memory.provider_cache import DirectCache
from storysofar.memory.recall.facts import RecallState
from storysofar.memory.recap import Recap
from storysofar.memory.recognise.habits import Habits
from storysofar.memory.synced import Synced
from storysofar.memory.transcript import Hidden, Transcript

TITLE_LENGTH = 80


class Kind(StrEnum):
    PROXIED = "proxied"  # the client holds the history, and we know it by its content
    NAMED = "named"  # the client holds the history, and names it in a header
    KEPT = "kept"  # we hold the only copy of the history
    SYNCED = "synced"  # the client holds the history, tells it to us, and folds it as we say
    SUMMARY = "summary"  # a list of messages sent to be summarised


@dataclass(frozen=True)
class LastRequest:
    head: tuple[Message, ...] = ()  # as the client sent it
    sent: tuple[Message, ...] = ()  # the whole prompt, as it left us
    head_length: int = 0  # of that
    passing: frozenset[bytes] = frozenset()  # the keys of those in both that only this request is known to have had
    notes: dict[str, str] = field(default_factory=dict)  # what each one-turn note of ours was, by key
    asides: dict[str, str] = field(default_factory=dict)  # the same for the client's notes and trailer
    fields: Json | None = None  # those that the provider's cache depends on; None if we made no call
    context: int | None = None  # the model's context in our tokens, if known
    reserved: int = 0  # of that, for the reply
    drifting: Drifting = field(default_factory=dict)
    raised: frozenset[int] = frozenset()  # the lines of the trailer that were moved up to the head
    direct: DirectCache = field(default_factory=DirectCache)
    memory: str | None = None  # the one that the client named, "" for none; None until there has been a request
    # The marks of a turn that we skipped as a side call, since its request had lost much of its start.
    doubt: frozenset[int] = frozenset()
    synced: Synced | None = None

    @property
    def was_skipped(self) -> bool:
        """Was the newest request left unrecorded, because it looked like a side call?"""
        return bool(self.doubt)

    @property
    def is_billed_elsewhere(self) -> bool:
        """Whether its client calls the model itself, so that we never see what the turn cost."""
        if self.synced:
            return not self.synced.is_proxied
        return self.memory is not None and "model" not in (self.fields or {})

    @property
    def sent_head(self) -> tuple[Message, ...]:
        """The head as the provider has it cached."""
        return self.sent[: self.head_length] or self.head


@dataclass(frozen=True)
class Backoff:
    """Summary calls that have failed in a row."""

    failures: int = 0
    retry_at: float = 0
    skipped: bytes = b""  # fingerprints of the messages to blame, when the provider itself is well


@dataclass(frozen=True)
class Dialog:
    pk: int
    tenant: str
    id: str
    kind: Kind
    family: int  # branches of one chat share their stored messages and recaps
    parent: int | None = None
    dormant: bool = False  # an ending that was rewound; it wakes if a request continues it
    in_control_group: bool = False  # never folded, so that folded chats can be compared with it

    story_stamp: int = 0  # counts changes to this group of fields; 0 until it is stored
    seen_at: float = 0
    users: tuple[str, ...] = ()  # of its owner; only `chats/owning.py` sets them
    provider: str | None = None  # the name of the one that it last talked to; None is the default one
    protocol: str = "chat"  # of its last request
    transcript: Transcript = field(default_factory=Transcript)
    asleep: Transcript = field(default_factory=Transcript)  # a start that is gone, perhaps only out of a window
    hidden: Hidden = field(default_factory=Hidden)  # what the client or a file says that the user has hidden
    source_id: str = ""  # stands for the chat's id in the app whose export was imported
    habits: Habits = field(default_factory=Habits)
    last: LastRequest = field(default_factory=LastRequest)
    recall: RecallState = field(default_factory=RecallState)

    options_stamp: int = 0  # counts changes to this group
    version: int = 0
    recaps: tuple[Recap, ...] = ()
    pins: tuple[Pin, ...] = ()
    profile: str | None = None
    steady_prefix: bool | None = None  # None, here and below, follows the settings
    budget_tokens: int | None = None
    remember_hidden: bool | None = None
    memory: str | None = None  # the name under which it shares recall and pins with other chats
    backoff: Backoff = field(default_factory=Backoff)

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant, self.users)

    def plan(self) -> Plan:
        """The recaps that hold, also any that a rewind has brought into the tail for now."""
        return plan(self.transcript, self.recaps, tail=0)


def title_of(transcript: Transcript) -> str:
    """How the chat starts: the greeting, if there is one, and the user's first words."""
    story = transcript.spoken(0, 8)
    first_words = next((message for message in story if message.role == "user"), None)
    openers = [message for message in dict.fromkeys([*story[:1], first_words]) if message]
    length = TITLE_LENGTH // max(1, len(openers))
    return " · ".join(_shortened(plain_words(m.text), length) for m in openers)


def _shortened(text: str, length: int) -> str:
    """Cut between words, if the text has spaces near there."""
    space = text.rfind(" ", length - 12, length)
    return text if len(text) <= length else f"{text[: space if space > 0 else length - 1]}…"

"""One chat as a file holds it. Every format is read into this, and our own export is this, written as JSON."""

from enum import StrEnum
from typing import Annotated, Literal

import msgspec
import orjson
from msgspec import UNSET, Meta, Struct, UnsetType

from storysofar.config.settings import LEAST_BUDGET
from storysofar.memory.dialog import Kind
from storysofar.memory.message import INSTRUCTION_ROLES, Json

Words = Annotated[str, Meta(pattern=r"\S")]
Position = Annotated[int, Meta(ge=0, lt=2**31)]
Name = Annotated[str, Meta(pattern=r"^[^\x00]+$")]
Micros = Annotated[int, Meta(ge=0, lt=2**53)]  # since 1970; 0 if unknown


class ExportedFact(Struct, frozen=True, omit_defaults=True):
    """A `Fact` without its id."""

    subject: str
    text: str
    lasting: bool = False
    cues: str = ""
    original: str = ""
    pinned: bool = False
    removed: bool = False
    lasting_by_user: bool = False
    renamed: bool = False


class ExportedRecap(Struct, frozen=True):
    """Covers `messages[start:end]`. A volume has the recaps that it was written from as `parts`."""

    text: Words
    start: int
    end: int
    edited: bool = False
    parts: list["ExportedRecap"] = []
    without: list[int] = []  # messages put in among its own after it was written
    witnessed: list[Position] = []  # other messages that its writer saw
    facts: list[ExportedFact] = []  # a chapter's
    carried: list[Position] = []  # which of its chapters' facts a volume shows, counted through them all


class ExportedPin(Struct, frozen=True):
    text: Words
    position: Position = 0
    source: str | None = None  # the id of the chat whose story so far this is
    origin: str | None = None  # the id of the chat in which it was pinned, if it was carried over


class ExportedDialog(Struct, frozen=True):
    """What only our own export knows of a chat."""

    id: str
    kind: Kind
    card: Name | None = None  # what groups it with the other chats of its character
    head: Position = 0  # how many of the file's messages stand before the story
    opening: Position = 0  # how many of the story's first messages are never folded
    pins: list[ExportedPin] = []
    began: dict[str, Micros] = {}  # for the chats that its pins come from, the time of their first message
    fields: Json | None = None  # of its last request: the model, and the limits on where its text may go
    protocol: Literal["chat", "messages", "responses"] = "chat"  # of that request
    users: list[str] = []  # the names of its end user
    end_user: Name | None = None  # the one to show, and the only one in a file from before 0.4.0
    memory: Name | None = None
    provider: Name | None = None
    profile: Name | None = None
    steady_prefix: bool | None = None
    budget_tokens: Annotated[int, Meta(ge=LEAST_BUDGET, lt=2**31)] | None = None
    remember_hidden: bool | None = None

    def __post_init__(self) -> None:
        orjson.dumps(self.fields)  # raises for what we could store but never send, such as a number over 64 bits


# The fields that mean the same on a `Dialog`, where None is the default.
OPTIONS = ("memory", "provider", "profile", "steady_prefix", "budget_tokens", "remember_hidden")


class HiddenMessage(Struct, frozen=True):
    before: Position  # how many of the chat's shown messages come first
    message: Json
    time: Micros = 0


class LeftOut(StrEnum):
    """What a file may hold that an import does not keep."""

    BRANCHES = "messages on other branches or swipes"
    THOUGHTS = "thoughts"
    TOOLS = "tool calls and results"
    DOCUMENTS = "canvas documents and artifacts"
    FILES = "pictures and files"
    BLANK = "messages with no text"
    OTHER = "notices and other parts"


class Source(Struct, frozen=True):
    """What another app's export says about a chat."""

    id: str = ""  # the app's own
    is_branch: bool = False  # or a checkpoint
    left_out: dict[LeftOut, int] = {}


class ChatFile(Struct, frozen=True):
    title: str
    messages: list[Json]
    recaps: list[ExportedRecap] = []
    times: list[Micros] = []  # of the messages
    hidden: list[HiddenMessage] = msgspec.field(default_factory=list, name="hidden_messages")
    character: str | None = None
    suggested_profile: str | UnsetType = UNSET  # by the app that the file is from
    source: Source | UnsetType = msgspec.field(default=UNSET, name="storysofar_source")
    dialog: ExportedDialog | None = msgspec.field(default=None, name="storysofar")

    @property
    def carried(self) -> int:
        """How many stories it carries."""
        return sum(pin.source is not None for pin in self.dialog.pins) if self.dialog else 0

    @property
    def is_empty(self) -> bool:
        """A chat that was only opened has a greeting at most."""
        messages = (*self.messages, *(hidden.message for hidden in self.hidden))
        spoken = [message["role"] for message in messages if message["role"] not in INSTRUCTION_ROLES]
        return self.dialog is None and spoken in ([], ["assistant"])


def write_chat(chat: ChatFile) -> bytes:
    return msgspec.json.format(msgspec.json.encode(chat)) + b"\n"

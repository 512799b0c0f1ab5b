"""Synced chats, and the clients that are approved for them."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field

from storysofar.chats.owning import check_id
from storysofar.errors import Forbidden, Unauthorized
from storysofar.memory.markup import unframed
from storysofar.memory.owner import Owner
from storysofar.memory.synced import ClientMessage, Synced, SyncInput
from storysofar.memory.transcript import UNDATED
from storysofar.store.access import Client, remove_clients
from storysofar.synced import status
from storysofar.synced.sync import SyncResult, sent_tokens, sync
from web.addresses import reachable_id
from web.api.dialogs import NO_JOINING
from web.context import service, tenant
from web.guards import client, open_to_clients
from web.openapi import Api
from web.schemas import Body, DialogId, Done, MemoryName, Name

LIKELY_YEARS = range(1971, 3000)  # a message of any other is dated when it is stored
Count = Annotated[int, Field(ge=0, le=10**9)]

api = Api("sync", __name__)


class SyncedMessage(Body):
    role: Literal["user", "assistant", "system", "tool"]
    """A `system` message is a narrator's line. It is story, and is folded like any other."""
    content: str
    """The full text, as the user wrote or saw it."""
    name: str | None = None
    hidden: bool = False
    created_at: datetime | None = Field(None, strict=False)
    """ISO 8601 or Unix time. With no time zone, it is UTC."""
    sent_length: Count | None = None
    """Its length in characters after your scripts, if they change it. It is 0 if they drop it."""

    def parsed(self) -> ClientMessage:
        at = self.created_at and self.created_at.replace(tzinfo=self.created_at.tzinfo or UTC)
        micros = int(at.timestamp() * 1e6) if at and at.year in LIKELY_YEARS else UNDATED
        return ClientMessage(self.role, self.content, self.name, self.hidden, micros, self.sent_length)


class Character(Body):
    id: Name
    """The same for all chats with this card."""
    name: str = ""


class SyncRequest(Body):
    messages: list[SyncedMessage]
    """The whole story, up to the turn to be answered. With `since`, only what follows the first `keep`."""
    since: str | None = None
    """The `cursor` of the last answer. If the chat is no longer as that left it, you get a 409."""
    keep: Count = 0
    """With `since`: how many leading messages are as they were."""
    parent: DialogId | None = None
    """The synced chat that this one branched from."""
    character: Character | None = None
    title: str | None = None
    user: Name | None = None
    memory: MemoryName | None = None
    room: Count | None = None
    """The tokens that your context leaves for the history, after your preset and the reply."""
    preview: bool = False
    """No turn follows, so none is counted and no passage is recalled."""


class Insertion(Body):
    before: int
    kind: Literal["background", "facts", "recall", "hidden"]
    text: str


class RecalledText(Body):
    kind: Literal["fact", "passage"]
    text: str


class SyncedTokens(Body):
    story: int
    """What you would send of the story without the plan."""
    sent: int
    """What you send with it."""
    saved: int
    """On the last turn. It is negative while pins and recall add more than folding takes away."""
    saved_in_all: int


class SyncedBacklog(Body):
    tokens: int
    cost: float | None
    currency: str


class SyncedProblem(Body):
    code: str
    message: str


class SyncAnswer(Body):
    omit: list[tuple[int, int]]
    """The runs of positions to leave out. Each end is exclusive, and positions count hidden messages too."""
    insert: list[Insertion]
    """Text to put in, in this order."""
    cursor: str
    turn: int
    recalled: list[RecalledText]
    tokens: SyncedTokens
    backlog: SyncedBacklog | None
    """In the first answer for an old chat: what folding it is likely to cost. That starts with its first turn."""
    folding: bool
    problem: SyncedProblem | None
    remember_hidden: bool


class ClientState(Body):
    origin: str


@api.serves("POST", "/dialog/<path:id>/sync")
@open_to_clients
def sync_dialog(id: str, body: SyncRequest) -> SyncAnswer:
    """Tell the story, and learn what to leave out of the prompt and what to put in.

    It calls no model. Folds are queued as usual.
    """
    if client() and (body.user or body.memory):
        raise Forbidden(NO_JOINING, "not_synced")
    asked = SyncInput(
        reachable_id(id),
        Owner.named(tenant(), body.user),
        [message.parsed() for message in body.messages],
        body.since,
        body.keep if body.since is not None else 0,
        body.parent and check_id(body.parent),
        body.memory,
        (body.character.id, body.character.name) if body.character else None,
        body.title,
        body.room,
        body.preview,
        by_token=bool(client()),
    )
    return _answer(sync(service().chats, asked), body.preview)


@api.serves("GET", "/sync/client")
@open_to_clients
def connected() -> ClientState:
    """Check that your token is approved."""
    return ClientState(origin=_this_client().origin)


@api.serves("DELETE", "/sync/client")
@open_to_clients
def disconnect() -> Done:
    """Give your token up."""
    service().database.change(remove_clients, tenant(), _this_client().hash)
    return Done(message="The token is no longer approved.")


def _this_client() -> Client:
    if (found := client()) is None:
        raise Unauthorized("This token is not approved.", "not_connected")
    return found


def _answer(result: SyncResult, is_preview: bool) -> SyncAnswer:
    chats, dialog, recall = service().chats, result.dialog, result.turn.recall
    synced, (folding, problem) = dialog.last.synced or Synced(), status.fold_progress(chats, dialog)
    backlog = status.catch_up_of(chats, dialog) if result.is_first else None
    recalled = [RecalledText(kind="fact", text=fact.line) for fact in recall.facts]
    quoted = (unframed("recalled", note.message.text) for note in recall.notes if note.kind == "passages")
    recalled += [RecalledText(kind="passage", text=text) for text in quoted]
    return SyncAnswer(
        omit=result.omit,
        insert=list(map(Insertion.of, result.insert)),
        cursor=synced.cursor(dialog.transcript),
        turn=dialog.habits.turns,
        recalled=[] if is_preview else recalled,
        tokens=SyncedTokens.of(synced, story=synced.own_tokens, sent=sent_tokens(result.turn)),
        backlog=SyncedBacklog.of(backlog) if backlog else None,
        folding=folding,
        problem=SyncedProblem.of(problem) if problem else None,
        remember_hidden=synced.remembers_hidden,
    )

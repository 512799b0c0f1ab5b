"""The bodies of `/chat`, and of the endpoints for its messages, dialogs and end users."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from storysofar.memory.transcript import Transcript
from storysofar.store.catalogue import DialogRow
from web.schemas import Body, DialogId, MemoryName, Name, Query, Words, passable

MOST_PER_PAGE = 1000

_OURS_TO_SET = {
    "messages": "the server holds the history, so send `message`, or use /v1/chat/completions",
    "stream": "it goes beside `message`",
    "stream_options": "every answer has its usage",
    "n": "a dialog has one reply to a turn",
}


def _is_content(content: object) -> object:
    """The provider judges a part's details, but one that we stored unseen could spoil every later turn."""
    if not isinstance(content, str | list):
        raise ValueError("it must be text or a list of parts")
    for part in [] if isinstance(content, str) else passable({"parts": content})["parts"]:
        kind = part.get("type") if isinstance(part, dict) else None
        if not isinstance(kind, str) or not isinstance(part.get(kind), str if kind == "text" else str | dict):
            raise ValueError('a part has a `type` and a field of that name, as {"type": "text", "text": "Hi"} has')
    return content


def _says_something(content: str | list[dict[str, Any]]) -> str | list[dict[str, Any]]:
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not any(part["type"] != "text" or part["text"].strip() for part in parts):
        raise ValueError("it is empty; send some text")
    return content


AnyContent = Annotated[str | list[dict[str, Any]], BeforeValidator(_is_content)]
Content = Annotated[AnyContent, AfterValidator(_says_something)]


def _only_params(params: dict[str, Any]) -> dict[str, Any]:
    for name, remedy in _OURS_TO_SET.items():
        if params.get(name) not in (None, False, 1) or params.get(name) is True:
            raise ValueError(f"`{name}` cannot be set here; {remedy}")
    return passable({name: value for name, value in params.items() if name not in _OURS_TO_SET})


class ToolResult(Body):
    """OpenAI's whole `tool` message will do too."""

    tool_call_id: str
    content: AnyContent


class _Asking(Body, extra="forbid"):
    @model_validator(mode="before")
    @classmethod
    def _has_no_stray_field(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Ignoring one would answer with another model, or without the tools, and say nothing."""
        for name in (name for name in fields if name not in cls.model_fields):
            if name == "messages":
                remedy = _OURS_TO_SET[name]
            elif name in ChatRequest.model_fields:
                remedy = "/chat takes it"
            else:
                remedy = f'on /chat, what is for the provider goes in `params`: {{"params": {{"{name[:40]}": ...}}}}'
            raise ValueError(f"`{name[:40]}` is not among the fields ({', '.join(cls.model_fields)}); {remedy}")
        return fields


class ChatRequest(_Asking):
    dialog_id: DialogId
    message: Content | None = None
    """Text, or OpenAI's content parts, such as images. It may be left out with `tool_results` or `regenerate`."""
    tool_results: list[ToolResult] | None = None
    """One for each of the last answer's `tool_calls`."""
    regenerate: bool = False
    """Replace the last reply. With a `message`, replace the last user message and all that followed it."""
    stream: bool = False
    """Answer with server-sent events."""
    params: Annotated[dict[str, Any], AfterValidator(_only_params)] | None = None
    """Fields for the provider, for this call: `model`, `temperature`, `tools`. Thinking is off unless set here."""
    system: str | None = None
    """The system prompt. The dialog keeps it for later turns, as it does the next three fields."""
    user: Name | None = None
    """The end user whose dialog it is. Another user's call is refused. It is not sent to the provider."""
    memory: MemoryName | None = None
    """A name under which this end user's dialogs share recall and pins."""
    provider: Name | None = None
    """One of STORYSOFAR_PROVIDERS, or `default`."""
    use_summary: bool = True
    """False sends the full history this once."""
    new_topic: bool = False
    """Close the chapter before this message."""

    @model_validator(mode="after")
    def _asks_one_thing(self) -> Self:
        if self.message is None and not self.tool_results and not self.regenerate:
            raise ValueError("send a `message`, `tool_results` or `regenerate`")
        if self.regenerate and self.tool_results:
            raise ValueError("`regenerate` takes no `tool_results`; edit the stored results first")
        return self


class Delta(Body):
    delta: str
    """The next piece of the reply."""


class Usage(Body):
    prompt_tokens: int
    cached_tokens: int
    """Those of the prompt that the provider's cache served."""
    completion_tokens: int
    total_tokens: int
    estimated: bool
    """These counts are our own, as the provider reported none, or else the price is a guess."""


class ChatAnswer(Body):
    reply: str
    """It may be empty if there are tool calls."""
    tool_calls: list[dict[str, Any]]
    """In OpenAI's shape. Send their `tool_results` in the next call."""
    finish_reason: str | None
    message_id: str
    """The reply's id among the dialog's messages."""
    usage: Usage
    """All 0 for a reply from the reply cache."""
    cost: float | None
    """Of this call, without any summary that it queued. Null if the model's price is unknown."""
    currency: str
    used_summary: bool
    summary_updated: bool
    """This turn queued a fold."""
    tokens_saved: int
    """The full history's tokens less those sent, never below 0."""


class ApiChatRequest(_Asking):
    user_id: DialogId | None = None
    """The dialog's id, and its end user. Without one, a new dialog is started."""
    message: Words


class ApiChatMeta(Body):
    history_length: int
    """Stored messages, this reply included."""


class ApiChatData(Body):
    user_id: str
    """Send it with the next message, to go on with this dialog."""
    reply: str
    summary: str
    """Empty before the first fold."""
    meta: ApiChatMeta


class ApiChatAnswer(Body):
    success: Literal[True] = True
    data: ApiChatData


class NewMessage(Body, extra="forbid"):
    role: Literal["user", "assistant", "system", "tool"]
    content: Content
    name: Name | None = None
    """Who speaks, such as a human agent."""
    tool_call_id: str | None = None
    """For the role `tool`: the call that this answers."""
    user: Name | None = None
    """The end user whose dialog it is."""

    @model_validator(mode="after")
    def _answers_a_call(self) -> Self:
        if (self.role == "tool") != (self.tool_call_id is not None):
            raise ValueError("the role `tool` and `tool_call_id` go together")
        return self


class MessageEdit(Body, extra="forbid"):
    content: Content


class MessageState(Body):
    id: str
    role: str
    content: Any
    """Text or a list of parts, as it was sent."""
    created_at: datetime | None
    """Null if it was stored before times were kept, or imported without one."""
    name: str | None
    tool_calls: list[dict[str, Any]] | None
    tool_call_id: str | None

    @classmethod
    def at(cls, transcript: Transcript, at: int) -> "MessageState":
        """Unchecked, as a proxied message may hold anything."""
        fields, time = transcript.messages[at].fields, transcript.time(at)
        given = {name: fields.get(name) for name in ("content", "name", "tool_calls", "tool_call_id")}
        given["created_at"] = None if time is None else datetime.fromtimestamp(time, UTC)
        role = fields.get("role", transcript.messages[at].role)
        return cls.model_construct(id=str(transcript.micros(at)), role=role, **given)


class MessagePage(Body):
    messages: list[MessageState]
    next: str | None
    """The `after` of the next page; null on the last."""


class MessagesQuery(Query):
    limit: int = Field(100, ge=1, le=MOST_PER_PAGE)
    after: int | None = None
    """A message's id."""
    order: Literal["oldest", "newest"] = "oldest"
    """Which come first."""


class PageQuery(Query):
    limit: int = Field(50, ge=1, le=MOST_PER_PAGE)
    after: str | None = None
    """The `next` of the page before."""


class DialogsQuery(PageQuery):
    q: str = Field("", max_length=500)
    """Words that must all be in the title or the messages, in any letter case. Quotes make a phrase."""
    user: str | None = None
    """Only this end user's."""
    memory: str | None = None
    """Only those in this memory."""
    id: str | None = None
    """Only the dialog with this id."""


class DialogState(Body):
    id: str
    title: str
    kept: bool
    """We hold its history for `/chat`. Otherwise its client does, and uses the proxy."""
    user: str | None
    memory: str | None
    provider: str | None
    """Null, here and for the profile and the budget, is the server's default."""
    profile: str | None
    budget_tokens: int | None
    messages: int
    version: int
    created_at: datetime
    updated_at: datetime
    excerpt: str | None
    """In a search, the words around a match in its messages."""

    @classmethod
    def of(cls, source: DialogRow, **others: object) -> Self:
        renamed = {"messages": source.length, "updated_at": source.seen_at}
        return super().of(source, kept=source.kind == "kept", **renamed, **others)


class DialogPage(Body):
    dialogs: list[DialogState]
    next: str | None
    """The `after` of the next page; null on the last."""


class UserState(Body):
    user: str
    dialogs: int
    updated_at: datetime


class UserPage(Body):
    users: list[UserState]
    next: str | None
    """The `after` of the next page; null on the last."""


class Erased(Body):
    erased: int
    """The number of chats. It is 0 for an unknown user, so the call can be repeated."""

"""The API's bodies. They check requests, and the OpenAPI document is made from them."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from storysofar.chats.owning import LONGEST_ID, check_memory
from storysofar.config.settings import LEAST_BUDGET
from storysofar.memory.plan.prompt import Pin
from storysofar.memory.recap import Recap
from storysofar.store.versions import Version


def _has_words(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; send some text")
    return text


def _is_printable(name: str) -> str:
    if not name.isprintable():
        raise ValueError("it must be printable text")
    return name


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def passable(fields: dict[str, Any]) -> dict[str, Any]:
    """Fields on their way to the provider."""
    if not isinstance(fields.get("model", "default"), str) or not fields.get("model", "default").isprintable():
        raise ValueError("`model` must be a model's name")
    try:
        orjson.dumps([[fields]])
    except orjson.JSONEncodeError:
        raise ValueError("it is nested more than 250 levels deep") from None
    return fields


Words = Annotated[str, Field(min_length=1), AfterValidator(_has_words)]
DialogId = Annotated[str, BeforeValidator(_number_as_text, json_schema_input_type=str | int)]
Name = Annotated[
    str,
    Field(min_length=1, max_length=LONGEST_ID),
    BeforeValidator(_number_as_text, json_schema_input_type=str | int),
    AfterValidator(_is_printable),
]
MemoryName = Annotated[str, AfterValidator(check_memory)]


class Body(BaseModel):
    model_config = ConfigDict(strict=True, use_attribute_docstrings=True)

    @classmethod
    def of(cls, source: Any, **others: object) -> Self:
        """An answer from `others`, and else from the attributes of the same names. Times may be Unix seconds."""
        same = {name: getattr(source, name) for name in cls.model_fields if name not in others}
        return cls.model_validate(same | others, strict=False)


class Messages(Body, extra="allow"):
    messages: list[dict[str, Any]]
    """In the endpoint's own protocol. Every other field goes to the provider as it came."""


class Input(Body, extra="allow"):
    input: str | list[Any] | None = None
    """As OpenAI takes it. Every other field goes to the provider as it came."""


class Context(Body):
    messages: list[dict[str, Any]]
    """The planned prompt."""
    tokens_saved: int


class Summary(Body):
    summary: str
    cached: Literal[True] = True


class CurrentSummary(Body):
    dialog_id: str
    cached_summary: str | None


class FoldRequest(Body):
    mode: Literal["incremental", "full"] = "incremental"
    """`full` writes every chapter anew from its messages, except those that you have edited."""


class JobState(Body):
    id: str
    status: str
    """`queued`, `running`, `done` or `failed`."""
    task_id: str | None
    """The Celery task, as Flower shows it."""
    version: int | None
    error: str | None


class RecapState(Body):
    id: str
    text: str
    messages_covered: int
    tokens: int
    edited: bool
    parts: list["RecapState"]
    """What a volume was written from. Empty for a chapter."""

    @classmethod
    def of(cls, source: Recap, **others: object) -> Self:
        return super().of(source, messages_covered=source.covered, parts=list(map(cls.of, source.parts)))


class Recaps(Body):
    version: int
    recaps: list[RecapState]
    """Those in use, oldest first."""
    outdated_edits: list[RecapState]
    """Your edits whose messages have changed since. They are kept, but not used."""


class VersionState(Body):
    version: int
    created_at: datetime
    cause: str
    text: str
    messages_covered: int
    tokens: int
    task_id: str | None

    @classmethod
    def of(cls, source: Version, **others: object) -> Self:
        covered, tokens = sum(recap.covered for recap in source.recaps), sum(recap.tokens for recap in source.recaps)
        return super().of(source, version=source.number, messages_covered=covered, tokens=tokens)


class Versions(Body):
    versions: list[VersionState]
    """Newest first."""


class Query(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class VersionsQuery(Query):
    before: int | None = None
    """Only versions with a lower number."""
    limit: int | None = Field(None, ge=1)


class EraseQuery(Query):
    keep_carried: bool = False
    """The chats that continue this one keep the story and the pins that were carried over to them."""


class DiffQuery(Query):
    old: int
    new: int


class Diff(Body):
    diff: str
    """A unified diff of the two versions' text."""


class VersionNumber(Body):
    version: int


class RolledBack(VersionNumber):
    recaps_in_use: int
    recaps_outdated: int
    """Those whose messages have changed since. They stay out of the prompt, and their messages are sent instead."""


class Text(Body):
    text: Words


class FactsQuery(Query):
    q: str = Field("", max_length=500)
    """Only facts with all these words in their subject, text or cues."""


class FactMessages(Body):
    """The messages that a fact was written from, by their ids in `GET /dialog/{id}/messages`."""

    first: str
    last: str
    after: str | None
    """The message before them. List the messages after it to read them."""


class FactState(Body):
    id: str
    subject: str
    text: str
    lasting: bool
    """It is expected to matter for the whole story, so a merge keeps it in the prompt before others."""
    in_prompt: bool
    """The recaps show it on every turn. Any other fact is recalled by a turn that alludes to it."""
    pinned: bool
    original: str | None
    """What the model wrote, if you have corrected it."""
    removed: bool
    recap_id: str | None
    """The chapter that lists it. Null if the fact is outdated."""
    messages: FactMessages | None


class Facts(Body):
    version: int
    facts: list[FactState]
    """By subject, and oldest first within one."""
    removed: list[FactState]
    """Those that you removed. `{"removed": false}` brings one back."""
    outdated: list[FactState]
    """Your changes to facts whose messages have changed since. They are not used until you send them again."""


class FactChange(Body, extra="forbid"):
    text: Words | None = None
    subject: str | None = None
    lasting: bool | None = None
    pinned: bool | None = None
    removed: bool | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError(f"set one of {', '.join(type(self).model_fields)}")
        return self


class Renaming(Body):
    old: Words
    """Whole words, in the same upper and lower case."""
    new: Words


class Renamed(Body):
    changed: int
    """How many facts had the name."""


class PinState(Body):
    id: str
    text: str
    carried: bool
    """It is another dialog's story so far."""

    @classmethod
    def of(cls, source: Pin, **others: object) -> Self:
        return super().of(source, carried=source.source is not None)


class Pins(Body):
    pins: list[PinState]


class CarryRequest(Body):
    source: DialogId
    """The dialog whose story so far this one starts from."""


class Options(Body, extra="forbid"):
    title: str | None = None
    profile: str | None = None
    """Null is the server's default."""
    steady_prefix: bool | None = None
    """Null is the server's default."""
    budget_tokens: int | None = Field(None, ge=LEAST_BUDGET, le=10**9)
    """The most tokens of recaps and messages in a prompt. Null is the server's default."""
    remember_hidden: bool | None = None
    """For a proxied chat: keep what its user hides. Null is the server's default."""
    user: Name | None = None
    """The end user whose dialog it is. Once named, they cannot be changed."""
    memory: MemoryName | None = None
    """The memory that it shares with this end user's other dialogs. Null is none."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError(f"set one of {', '.join(type(self).model_fields)}")
        return self


class Done(Body):
    message: str


class HealthState(Body):
    status: str
    """`ok`, `paused`, `worker_stuck` or `store_down`."""
    jobs_pending: int
    """Jobs that are due now or running."""
    detail: str | None = None


class ErrorDetail(Body):
    message: str
    type: str | None = None
    code: str | int | None = None
    """Our own errors have all three fields. A provider's, which the proxy passes on, may not."""


class Error(Body):
    error: ErrorDetail

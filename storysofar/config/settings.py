"""Every setting, read from the environment, then `.env`, then what the dashboard has saved in the data folder.

A process has one `Settings`. Saved values are put into it in place, so read a setting when you use it.
"""

import os
import platform
import re
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit
from zlib import crc32

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PrivateAttr,
    SecretStr,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from storysofar.config.saved import Texts, as_text, from_text, read_file, rewriting

KEY_NAME = "DEEPSEEK_API_KEY"
# The names of the providers that DEEPSEEK_* and STORYSOFAR_SUMMARY_API_* set.
DEFAULT_PROVIDER, SUMMARY_PROVIDER = "default", "(summaries)"
PROVIDER_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}$"
LEAST_BUDGET = 800
# `up` shares a player's machine, and has few chats in use at a time.
CACHE_MB_UNDER_UP = 16

# What can be saved while running. Whoever builds something from one of these must `watch` the settings.
SAVABLE = (
    "access_key",
    "api_key",
    "api_base",
    "api_kind",
    "model",
    "providers",
    "summary_provider",
    "summary_model",
    "budget_tokens",
    "recall_tokens",
    "profile",
    "steady_prefix",
    "remember_hidden",
    "currency",
    "prices",
    "daily_alert",
    "daily_cap",
)
# The environment's key must not go to another host, nor its amounts be read in another currency.
FIXED_WITH = {
    "api_base": {"api_key", "summary_api_key"},
    "api_kind": {"api_base", "api_key", "summary_api_key"},
    "currency": {"prices", "daily_alert", "daily_cap", "key_daily_alert", "key_daily_cap"},
}

_refreshing = threading.RLock()


def _has_host(url: str) -> str:
    if not urlsplit(url).hostname or urlsplit(url).port == 0:
        raise ValueError("the URL needs a host")
    return url


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
        raise ValueError("a header's name has only letters, digits and hyphens")
    if name.lower() in ("content-length", "transfer-encoding", "connection", "accept-encoding"):
        raise ValueError(f"the header {name} belongs to the connection, and cannot be set")
    return name


def _header_value(value: SecretStr) -> SecretStr:
    text = value.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("a header's value is one line of printable ASCII")
    return SecretStr(text)


HeaderTable = dict[Annotated[str, AfterValidator(_header_name)], Annotated[SecretStr, AfterValidator(_header_value)]]
Url = Annotated[
    str, StringConstraints(strip_whitespace=True, pattern=r"^https?://[^\s/]+\S*$"), AfterValidator(_has_host)
]
ProviderName = Annotated[str, StringConstraints(pattern=PROVIDER_NAME)]
KindName = Literal[
    "deepseek", "openai", "anthropic", "openrouter", "gemini", "xai", "mistral",
    "moonshot", "zhipu", "dashscope", "siliconflow", "azure", "compatible",
]  # fmt: skip
Count = Annotated[int, BeforeValidator(lambda value: 0 if str(value).lower() == "off" else value), Field(ge=0)]
Money = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(ge=0, le=1e9)]


Key = Annotated[
    SecretStr | None, AfterValidator(lambda key: SecretStr(clean_key(key.get_secret_value())) if key else None)
]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class SettingsError(Exception):
    """One line that names each bad setting. `field` is the first of them, if it can be saved."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class Rates(BaseModel, frozen=True, extra="forbid"):
    """What a million tokens cost."""

    hit: Rate
    miss: Rate
    output: Rate
    currency: Literal["USD", "CNY"] | None = None  # by default that of the settings

    @property
    def is_free(self) -> bool:
        return not (self.hit or self.miss or self.output)


class ProviderSetting(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    kind: KindName
    base: Url | None = None  # the kind gives the usual one
    key: Key = None
    headers: HeaderTable = Field(default_factory=dict)  # sent with each call, and as secret as the key

    @model_validator(mode="after")
    def _has_base(self) -> Self:
        if self.kind in ("azure", "compatible") and not self.base:
            raise ValueError(f"a provider of the kind {self.kind} needs a base")
        return self


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STORYSOFAR_",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        validate_by_name=True,
    )

    api_key: Key = Field(None, validation_alias=KEY_NAME)
    """The provider's key. It is never in the database, a task, a log or a response."""
    api_base: Url = Field("https://api.deepseek.com", validation_alias="DEEPSEEK_API_BASE")
    """Any OpenAI-compatible base URL, with or without `/v1`."""
    api_kind: KindName | None = None
    """The default provider's kind, such as `anthropic`, for a relay whose host does not tell."""
    model: str = Field("deepseek-flash", validation_alias="DEEPSEEK_MODEL")
    """The model for calls that name none."""
    providers: dict[ProviderName, ProviderSetting] = Field(default_factory=dict)
    """More providers, each under `/p/NAME/v1`, as JSON: `{"claude": {"kind": "anthropic", "key": "sk-…"}}`."""
    database_url: SecretStr | None = Field(None, validation_alias="DATABASE_URL")
    """A PostgreSQL or SQLite URL. Without one, the store is a SQLite file in the data folder."""
    redis_url: SecretStr | None = Field(None, validation_alias="REDIS_URL")
    """The Redis server. Without one, the broker is a folder in the data folder."""
    home: Folder = Field(default_factory=lambda: user_data_path("storysofar", appauthor=False))
    """The data folder, readable by its owner alone. By default it is in the user's own data folder."""
    access_key: Key = None
    """The owner's key. Once a key has existed, every request needs one."""

    budget_tokens: int = Field(16000, ge=LEAST_BUDGET)
    """Recaps plus verbatim history, never over 70% of the context that the head leaves."""
    keep_tokens: Count | None = None
    """The tail's least size, by default an eighth of the budget. It always has at least 4 messages."""
    every_turns: Count = 0
    """Also fold every N turns, keeping only the last 4 messages if need be. 0 is off."""
    first_fold_tokens: Count = 800
    """A `/chat` dialog gets its first recap once this much lies before its last 4 messages. 0 waits for the budget."""
    idle_seconds: Count = 1800
    """Fold a chat that has been quiet this long, while the provider's cache is still warm. 0 is off."""
    recall_tokens: Count = 1500
    """The most that one turn recalls, in facts and passages together. 0 is off."""
    recap_tokens: int = Field(1200, ge=50)
    """The longest recap to ask for, with its facts but without their cues."""
    context_tokens: int | None = Field(None, ge=1024)
    """The model's context size. Without it, the size is learnt from the provider's overflow error."""
    profile: str | None = None
    """What recaps must keep: `general`, `roleplay`, `support`, `coding` or your own. By default each chat picks."""
    system_prompt: str = "You are a helpful assistant. Answer in the user's language."
    """The system prompt for `/chat` dialogs that bring none."""
    steady_prefix: bool = False
    """Move lines of the head that keep changing next to the newest turn."""
    remember_hidden: bool = False
    """Keep remembering old messages that the user hides or deletes from the start of a chat."""

    summary_provider: ProviderName | None = None
    """The provider that writes all recaps: one of your named ones, or `default`. Otherwise each chat's own does."""
    summary_model: str | None = None
    """Another model to write the recaps, without the chat's cached prompt. Alone, it serves only `default`'s chats."""
    summary_api_base: Url | None = None
    """Another provider to write the recaps. It never gets the chat provider's key."""
    summary_api_key: Key = None
    """The key for summary calls."""
    chat_seconds: int = Field(900, gt=0)
    """The total deadline of a chat call to the provider."""
    summary_seconds: int = Field(180, gt=0)
    """The total deadline of a summary call."""

    mask: bool = False
    """Mask e-mail addresses and phone, card and Chinese ID numbers in recaps and recalled text."""
    blocked_words: Path | None = None
    """A UTF-8 file with one word or phrase a line. A recap that holds one is not used."""
    moderation_api_base: Url | None = None
    """An OpenAI-compatible base URL whose `/moderations` checks each recap before it is used."""
    moderation_api_key: Key = None
    """The key for the moderation endpoint."""
    retention_days: Count = 0
    """Erase chats that have been quiet for this many days. 0 keeps them for ever."""

    currency: Annotated[Literal["USD", "CNY"], BeforeValidator(lambda value: str(value).upper())] = "USD"
    """The currency of reports, budgets and your own prices."""
    prices: dict[str, Rates] = Field(default_factory=dict)
    """Your own prices per million tokens, as JSON: `{"model": {"hit": 0.1, "miss": 1, "output": 2}}`."""
    cny_per_usd: Money = 7
    """The rate at which prices that are listed only in dollars are counted in CNY."""
    daily_alert: Money | None = None
    """Warn once a day when the day's total spending passes this."""
    daily_cap: Money | None = None
    """Refuse provider calls once the day's total spending reaches this."""
    key_daily_alert: Money | None = None
    """The same warning, for each access key."""
    key_daily_cap: Money | None = None
    """The same cap, for each access key."""
    alert_webhook: Url | None = None
    """Where spending alerts are posted as JSON."""
    reply_cache_seconds: Count = 3600
    """How long an identical prompt at temperature 0 gets the same reply without a provider call. 0 is off."""
    unfolded_share: float = Field(0, ge=0, le=1)
    """The share of new chats that are never folded, as a group to compare with."""

    rate_limit: Count = 600
    """Requests a minute for each access key. 0 is off."""
    max_streams: int = Field(500, gt=0)
    """The most provider calls that one web process holds open."""
    cache_mb: Count | None = None
    """The memory for chats at hand, and again for their recall indexes: 16 under `storysofar up`, else 80 and 256."""
    log_format: Literal["text", "json"] | None = None
    """By default `text` under `storysofar up`, and `json` otherwise."""
    flower_url: Url | None = None
    """Where the dashboard's link to Flower points. `storysofar up` sets it."""
    flower_password: SecretStr | None = None
    """The password of Flower's `admin`. `storysofar up` makes one up if there is none."""

    supervised: bool = Field(False, exclude=True)
    """Set by `storysofar up`: there is one web process, and the worker shares its data folder."""
    simulated: bool = Field(False, exclude=True)
    """Set by `storysofar up --demo`: the provider is a stand-in."""

    _given: set[str] = PrivateAttr()
    _saved: Texts = PrivateAttr(default_factory=dict)
    _watchers: list[Callable[[], object]] = PrivateAttr(default_factory=list)

    def model_post_init(self, context: Any) -> None:
        self._given = {field for field in self.model_fields_set if getattr(self, field) is not None}

    @field_validator("providers")
    @classmethod
    def _leaves_the_default(cls, providers: dict[str, ProviderSetting]) -> dict[str, ProviderSetting]:
        if DEFAULT_PROVIDER in providers:
            raise ValueError(f"the name {DEFAULT_PROVIDER} belongs to the provider that DEEPSEEK_API_BASE sets")
        return providers

    @cached_property
    def base_folder(self) -> Path:
        """What relative paths start from: the folder in which the command was given."""
        return Path(os.environ.get("STORYSOFAR_ENV_FILE", ".env")).absolute().parent

    @cached_property
    def key_file(self) -> Path:
        return self.home / "settings.env"

    @cached_property
    def user_agent(self) -> str:
        """Sent to providers. It differs between servers, so that one can tell when it is calling itself."""
        return f"storysofar ({crc32(os.fsencode(f'{platform.node()} {self.home}')):08x})"

    @property
    def cache_bytes(self) -> int | None:
        """None leaves it to each cache."""
        megabytes = CACHE_MB_UNDER_UP if self.cache_mb is None and self.supervised else self.cache_mb
        return None if megabytes is None else megabytes * 2**20

    @property
    def has_budget(self) -> bool:
        return any((self.daily_cap, self.key_daily_cap, self.daily_alert, self.key_daily_alert))

    def make_home(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.home.chmod(0o700)

    def is_fixed(self, field: str) -> bool:
        """Whether the environment has the say, so that nothing saved counts."""
        return field not in SAVABLE or not self._given.isdisjoint({field, *FIXED_WITH.get(field, ())})

    def fixed_by(self, field: str) -> str:
        """The variables that fix it."""
        return ", ".join(sorted(map(variable_name, self._given & {field, *FIXED_WITH.get(field, ())})))

    def is_chosen(self, field: str) -> bool:
        """Whether the value is more than a default."""
        return self.is_fixed(field) or variable_name(field) in self._saved

    def watch(self, changed: Callable[[], object]) -> None:
        """Has `changed` called after each change, in the thread that took it in."""
        self._watchers.append(changed)

    def save(self, **values: Any) -> None:
        """Stores all of the values or none. None goes back to the default. Other processes follow by `refresh`."""
        if fixed := [field for field in values if self.is_fixed(field)]:
            raise SettingsError(f"{variable_name(fixed[0])}: it is fixed by the environment", fixed[0])
        self.make_home()
        with rewriting(self.key_file) as saved:
            for field, value in values.items():
                saved[variable_name(field)] = as_text(value)
            self._checked(saved)
        self.refresh()

    def refresh(self) -> None:
        """Takes in what has been saved since the last call. A file that is unfit raises once, and changes nothing."""
        with _refreshing:
            saved = read_file(self.key_file)
            if saved == self._saved:
                return
            self._saved = saved
            vars(self).update(self._checked(saved))  # one step, so that no thread sees half of a change
            for changed in self._watchers:
                changed()

    def _checked(self, saved: Texts) -> dict[str, Any]:
        """The value of each setting that is not fixed, as it would be with these texts saved."""
        values = {}
        for field in (field for field in SAVABLE if not self.is_fixed(field)):
            default = Settings.model_fields[field].get_default(call_default_factory=True)
            text = saved.get(variable_name(field))
            values[field] = from_text(text, default) if text else default
        checked = _build(values)
        return {field: getattr(checked, field) for field in values}


def clean_key(key: str) -> str:
    key = key.strip()
    if not (key and key.isascii() and key.isprintable() and " " not in key):
        raise ValueError("a key is printable ASCII with no spaces; copy it again")
    return key


def variable_name(field: str) -> str:
    known = Settings.model_fields.get(field)
    return str(known.validation_alias or f"STORYSOFAR_{field}").upper() if known else field.upper()


def load_settings(**overrides: Any) -> Settings:
    """Child processes run in another folder, so STORYSOFAR_ENV_FILE tells them where `.env` is."""
    settings = _build(overrides, os.environ.get("STORYSOFAR_ENV_FILE", ".env"))
    settings.refresh()
    return settings


def _build(values: Mapping[str, Any], env_file: str | None = None) -> Settings:
    try:
        return Settings(_env_file=env_file, **values)
    except ValidationError as error:
        problems = [(variable_name(str(problem["loc"][0])), problem["msg"]) for problem in error.errors()]
        field = next((field for field in SAVABLE if variable_name(field) == problems[0][0]), None)
        raise SettingsError("; ".join(f"{name}: {message}" for name, message in problems), field) from None
    except UnicodeDecodeError:
        raise SettingsError(f"{env_file} is not UTF-8; save it again as UTF-8") from None
    except ValueError as error:
        raise SettingsError(str(error)) from None

"""The providers that this server can call: where each is, its key, its quirks and what we have learnt of its limits."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from typing import Literal, Self
from urllib.parse import quote, unquote, urlsplit

from pydantic import SecretStr
from urllib3 import make_headers

from storysofar.config.settings import DEFAULT_PROVIDER, SUMMARY_PROVIDER, KindName, ProviderSetting, Rates, Settings
from storysofar.errors import Fault, NotFound, ProviderError
from storysofar.memory.message import digest
from storysofar.providers.connection import Call, Connections, Gone
from storysofar.providers.prices import Cost, Tokens, at_rates, deepseek_price, listed_price
from storysofar.providers.refusals import Contexts, failure_in, fault_in, refusal
from storysofar.providers.table import (
    CLIENT_HEADERS,
    DEEPSEEK_PEAK_RATES,
    KINDS,
    RETIRED,
    Kind,
    Quirks,
    kind_at,
    quirks_of,
)
from storysofar.wire.protocol import Completion

_ENDPOINT = re.compile(r"/(chat/completions|messages|responses)$")
_OPENAI_PATH = re.compile(r"(/api(/coding)?/paas|/compatible-mode)?/(v\d|beta)$")
_VERSIONED = re.compile(r"/(v\d\w*|beta|deployments)(/|$)")


Endpoint = Literal["chat", "messages", "count_tokens", "responses", "embeddings"]
NoteFault = Callable[[str, Fault | None], object]  # takes a provider's name; None is a call that succeeded
Headers = Iterable[tuple[str, str]]

NO_KEY = "No provider key is set. Enter it on the dashboard, or set DEEPSEEK_API_KEY. 尚未设置 DEEPSEEK_API_KEY。"

# An idle fold starts after this share of the cache's lifetime, which began with the last call and must cover the fold.
IDLE_SHARE = 0.6

_PATHS = {"chat": "chat/completions", "count_tokens": "messages/count_tokens"}
_ANTHROPIC_VERSION = "2023-06-01"


@dataclass(frozen=True)
class Address:
    path: str  # before the endpoints of OpenAI's protocols
    messages_path: str  # before those of Anthropic's
    query: str  # Azure's names the version of its API

    @classmethod
    def of(cls, base: str, kind: Kind) -> Self:
        url, usual = urlsplit(base), urlsplit(kind.base)
        path, whole = _ENDPOINT.subn("", url.path.rstrip("/"))
        if kind.messages_path:
            # Such a provider documents two bases, and either will do.
            path = re.sub(f"{kind.messages_path.removesuffix('/v1')}(/v1)?$", usual.path, path)
        if not path and (kind.path or url.netloc == usual.netloc):
            path = kind.path or usual.path
        # A whole endpoint says where it is, which serves gateways that have no version in their paths.
        elif not whole and not _VERSIONED.search(path):
            path += "/v1"
        root = _OPENAI_PATH.sub("", path)
        return cls(path, root + kind.messages_path if kind.messages_path else path, url.query)

    def target(self, path: str, query: str = "") -> str:
        query = "&".join(filter(None, (self.query, query)))
        return f"{path}?{query}" if query else path


def passed_on(headers: Headers) -> dict[str, str]:
    """Those of a client's headers that a provider gets."""
    return {name.lower(): value for name, value in headers if name.lower().startswith(CLIENT_HEADERS)}


def _ignore(provider: str, fault: Fault | None) -> None:
    pass


class Provider:
    def __init__(self, name: str, setting: ProviderSetting, settings: Settings, note: NoteFault = _ignore) -> None:
        self.name, self.setting = name, setting
        self.kind, self.base = setting.kind, setting.base or KINDS[setting.kind].base
        self.contexts = Contexts(settings)
        self.failing_chats: set[int] = set()  # whose summary calls have failed since the last one that worked
        self._settings, self._note = settings, note
        self._key = setting.key.get_secret_value() if setting.key else None
        self._address = Address.of(self.base, KINDS[self.kind])
        self._own_headers = {name: value.get_secret_value() for name, value in setting.headers.items()}
        if (login := urlsplit(self.base).netloc.rpartition("@")[0]) and not self._key:
            basic = make_headers(basic_auth=unquote(login).encode().decode("latin-1"))["authorization"]
            self._own_headers = {"Authorization": basic} | self._own_headers
        # A header such as "Bearer …" may be quoted without its first word.
        secrets = [self._key or "", *(value.rpartition(" ")[2] for value in self._own_headers.values())]
        self._connections = Connections(self.base, settings.max_streams, secrets)
        # Providers with the same host and key share that key's limits.
        self.account = digest(f"{urlsplit(self.base).netloc} {self._key}".encode())[:4].hex()
        self.host = self._connections.host
        self._is_local = self.host in ("127.0.0.1", "localhost", "::1")
        # On this machine, DEEPSEEK_API_BASE with one of DeepSeek's models is a relay to DeepSeek, or the demo.
        self._is_deepseek = self.kind == "deepseek" or (name == DEFAULT_PROVIDER and self._is_local)

    @property
    def lacks_key(self) -> bool:
        """Some providers, such as a model on this machine, need none."""
        return KINDS[self.kind].needs_key and not self._key

    @property
    def has_credentials(self) -> bool:
        """A key, headers of its own, or a login in its base URL."""
        return bool(self._key or self._own_headers)

    @property
    def protocol(self) -> str:
        """The protocol that we speak to it when no client has chosen one."""
        return KINDS[self.kind].protocol

    def with_key(self, key: SecretStr | None) -> "Provider":
        """A copy for trying a key. What its calls meet is not noted."""
        return Provider(self.name, self.setting.model_copy(update={"key": key}), self._settings)

    def quirks(self, model: str, protocol: str = "chat") -> Quirks:
        return quirks_of(self.kind, protocol, model[:200])

    def idle_seconds(self, model: str, protocol: str) -> float:
        """How long a chat is quiet before it is folded: sooner than the setting, where the cache would be cold."""
        lifetime = self.quirks(model, protocol).cache.cold_after
        return min(self._settings.idle_seconds, IDLE_SHARE * lifetime) if lifetime else self._settings.idle_seconds

    def warm_seconds(self, model: str, protocol: str) -> float:
        """How long after a chat's last call an idle fold can still count on the cache."""
        return self.quirks(model, protocol).cache.cold_after or self._settings.idle_seconds + 3600

    def successor(self, model: str) -> str | None:
        """The model to use in place of a name that is no longer accepted."""
        return RETIRED.get(model) if self._is_deepseek else None

    def price(self, model: str, at: float, tokens: Tokens) -> Cost:
        """Prices a call at the Unix time `at`: by the user's own prices, this provider's list, or another seller's."""
        billed_as = self.quirks(model).billed_as or model
        seller, name = KINDS[self.kind].price_list, billed_as[:200].removeprefix("models/")
        if rates := self.own_rates(model):
            fees = listed_price(seller, name, at, Tokens(0, 0, 0, searches=tokens.searches)) if tokens.searches else 0
            return self._at_own_rates(rates, tokens, 0 if rates.is_free else fees or 0)
        if self._is_deepseek and billed_as in DEEPSEEK_PEAK_RATES:
            return deepseek_price(billed_as, at, tokens)
        if seller and (usd := listed_price(seller, name, at, tokens)) is not None:
            return self.in_dollars(usd)
        if not self.may_run_at_home(model):
            for seller, listed in ((None, name.rpartition("/")[2]), ("openrouter", name)):
                if (usd := listed_price(seller, listed, at, tokens)) is not None:
                    return self.in_dollars(usd, guessed=True)
        return Cost(None, None)

    def own_rates(self, model: str) -> Rates | None:
        """The price that the user has given."""
        names = f"{self.name}/{model}", model, self.quirks(model).billed_as or model
        return next(filter(None, map(self._settings.prices.get, names)), None)

    def may_run_at_home(self, model: str) -> bool:
        """An open model on the user's own network is probably free, so no seller's price is a fair guess."""
        return self.kind == "compatible" and _is_at_home(self.host) and not self.quirks(model).is_closed

    def _at_own_rates(self, rates: Rates, tokens: Tokens, fees_usd: float) -> Cost:
        amount, rate = at_rates(rates, tokens), self._settings.cny_per_usd
        if (rates.currency or self._settings.currency) == "USD":
            return self.in_dollars(amount + fees_usd)
        return Cost(amount / rate + fees_usd, amount + fees_usd * rate)

    def in_dollars(self, usd: float, guessed: bool = False) -> Cost:
        return Cost(usd, usd * self._settings.cny_per_usd, guessed)

    def post(
        self,
        endpoint: Endpoint,
        body: bytes,
        seconds: float,
        client_gone: Gone | None = None,
        headers: Headers = (),
        query: str = "",
        prefill_path: str | None = None,
    ) -> Call:
        """Calls an endpoint. `headers` and `query` are the client's; `prefill_path` is the quirk, if it is needed."""
        native, path = endpoint in ("messages", "count_tokens"), _PATHS.get(endpoint, endpoint)
        prefix = self._address.messages_path if native else self._address.path
        first = prefix.removesuffix("/v1").removesuffix(prefill_path) + prefill_path if prefill_path else prefix
        sent = self._headers(native, headers)

        def send(prefix: str) -> Call:
            target = self._address.target(f"{prefix}/{path}", query)
            return self._connections.open(target, body, sent, seconds, client_gone)

        try:
            call = send(first)
            # A reseller has no such path, and some answer any unknown one with their home page.
            if prefill_path and (call.status in (404, 405) or call.is_page):
                call.close()
                call = send(prefix)
            # Counting is free, so it works with an empty balance.
            if endpoint != "count_tokens":
                self._note_refusal(call)
        except ProviderError as error:
            if error.code == "provider_unreachable" and not error.sent:
                self._note(self.name, Fault.UNREACHABLE)
            raise
        return call

    def models(self, seconds: float, model: str | None = None, headers: Headers = (), query: str = "") -> Call:
        """The list of models, or the details of one."""
        if model is not None and {"", ".", ".."} & set(model.replace("\\", "/").split("/")):
            raise NotFound("There is no such model.", "model_not_found")
        path = "models" if model is None else f"models/{quote(model, safe='/:@')}"
        return self.get(path, seconds, headers, query)

    def get(self, path: str, seconds: float, headers: Headers = (), query: str = "") -> Call:
        target = self._address.target(f"{self._address.path}/{path}", query)
        sent = self._headers(self.kind == "anthropic", headers)
        return self._connections.open(target, None, sent, seconds, None)

    def judge(self, body: bytes, answer: Completion | None) -> ProviderError | None:
        """Notes how a call with status 200 went, which only its body tells. Returns its failure, if any."""
        failure = failure_in(answer) if answer else refusal(200, body)
        if not failure or failure.fault:
            self._note(self.name, failure.fault if failure else None)
        return failure

    def _note_refusal(self, call: Call) -> None:
        if call.status != 200 and (fault := fault_in(call.status, call.read())):
            self._note(self.name, fault)

    def _headers(self, native: bool, client: Headers) -> dict[str, str]:
        """`native` is for Anthropic's protocol, in which other providers take the key in either header."""
        if self.lacks_key:
            named = f"The provider {self.name} has no key. Enter it on the dashboard. 该模型服务尚未设置密钥。"
            message = NO_KEY if self.name == DEFAULT_PROVIDER else named
            raise ProviderError(message, "no_provider_key", 401, Fault.KEY_REFUSED)
        headers = {"Content-Type": "application/json", "User-Agent": self._settings.user_agent}
        if native:
            headers["anthropic-version"] = _ANTHROPIC_VERSION
        if key := self._key:
            own = KINDS[self.kind].key_header
            names = {own, "x-api-key"} if native else {"Authorization" if own == "x-api-key" else own}
            headers |= {name: f"Bearer {key}" if name == "Authorization" else key for name in names}
        replaced = set(map(str.lower, self._own_headers))
        sent = (headers | passed_on(client)).items()
        return {name: value for name, value in sent if name.lower() not in replaced} | self._own_headers


@lru_cache
def _is_at_home(host: str) -> bool:
    with suppress(ValueError):
        return not ip_address(host).is_global
    # A name with no dot is a neighbour, such as another service of a Compose file.
    return "." not in host or host.endswith((".local", ".lan", ".internal", ".localhost", ".home.arpa"))


class Providers:
    def __init__(self, settings: Settings, note: NoteFault = _ignore) -> None:
        self._settings, self._note = settings, note
        self.by_name: dict[str, Provider] = {}
        self._follow_settings()
        settings.watch(self._follow_settings)

    @property
    def default(self) -> Provider:
        return self.by_name[DEFAULT_PROVIDER]

    def get(self, name: str | None) -> Provider:
        """The provider that a client asks for. None is the default one."""
        if name == SUMMARY_PROVIDER or (provider := self.by_name.get(name or DEFAULT_PROVIDER)) is None:
            message = f"There is no provider named {name!s:.64}. Add it on the dashboard, or to STORYSOFAR_PROVIDERS."
            raise NotFound(message, "unknown_provider")
        return provider

    def build(self, name: str, setting: ProviderSetting) -> Provider:
        """Also serves to try a setting before it is saved."""
        return Provider(name, setting, self._settings, self._note)

    @property
    def has_summariser(self) -> bool:
        settings = self._settings
        return bool(settings.summary_provider or settings.summary_model or SUMMARY_PROVIDER in self.by_name)

    def chosen_summariser(self, own: str | None = None) -> tuple[Provider, str | None] | None:
        """The provider and model that the settings name for the recaps of a chat whose provider is `own`.

        A model of None is the chat's. A model that is named alone is the default provider's, and moves no chat there.
        """
        settings, apart = self._settings, self.by_name.get(SUMMARY_PROVIDER)
        if settings.summary_provider:
            provider = self.get(settings.summary_provider)
            return provider, settings.summary_model or self.usual_model(provider)
        if apart or (settings.summary_model and own in (None, DEFAULT_PROVIDER)):
            return apart or self.default, settings.summary_model
        return None

    def usual_model(self, provider: Provider) -> str | None:
        """The provider's model for recaps, where the settings name none."""
        return KINDS[provider.kind].summary_model or (self._settings.model if provider is self.default else None)

    def _follow_settings(self) -> None:
        """A provider keeps its connections, and what it has learnt, until its own setting changes."""
        settings, before = self._settings, self.by_name
        wanted = {
            DEFAULT_PROVIDER: setting_at(settings.api_base, settings.api_key, settings.api_kind),
            **settings.providers,
        }
        if settings.summary_api_base or settings.summary_api_key:
            base = settings.summary_api_base or settings.api_base
            kind = settings.api_kind if base == settings.api_base else None
            wanted[SUMMARY_PROVIDER] = setting_at(base, settings.summary_api_key, kind)
        self.by_name = {
            name: before[name] if name in before and before[name].setting == setting else self.build(name, setting)
            for name, setting in wanted.items()
        }


def setting_at(base: str, key: SecretStr | None, kind: KindName | None = None) -> ProviderSetting:
    """A host that we know gives the kind. `kind` is for any other, such as a relay."""
    known = kind_at(urlsplit(base).hostname or "")
    return ProviderSetting(kind=kind if kind and known == "compatible" else known, base=base, key=key)

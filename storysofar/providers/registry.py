"""The providers that this server can call, as the settings name them now."""

from urllib.parse import urlsplit

from pydantic import SecretStr

from storysofar.errors import NotFound
from storysofar.providers.provider import NoteFault, Provider, ignore
from storysofar.providers.table import KINDS, kind_at
from storysofar.settings import DEFAULT_PROVIDER, SUMMARY_PROVIDER, KindName, ProviderSetting, Settings


class Providers:
    def __init__(self, settings: Settings, note: NoteFault = ignore) -> None:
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

"""Tests a provider's key, and saves or removes a provider. A name of None is the default provider."""

import re
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import ValidationError

from storysofar.access.keys import OWNER
from storysofar.chats.chats import Chats
from storysofar.config.settings import (
    DEFAULT_PROVIDER,
    PROVIDER_NAME,
    SUMMARY_PROVIDER,
    ProviderSetting,
    Settings,
    variable_name,
)
from storysofar.errors import BadInput, Fault, Forbidden, Refusal
from storysofar.providers.keys import try_key
from storysofar.providers.provider import setting_at
from storysofar.providers.table import KINDS
from storysofar.store.provider_states import forget_provider, read_faults, set_fault

_FAULTS = {"provider_key_refused": Fault.KEY_REFUSED, "provider_unreachable": Fault.UNREACHABLE}
_ADVICE = {
    "key": ("A key is printable ASCII with no spaces. Copy it again.", "bad_provider_key"),
    "headers": ("Write each header on a line of its own, as Name: value, in ASCII.", "bad_provider_headers"),
    "kind": (f"The kind must be one of {', '.join(KINDS)}.", "bad_provider_kind"),
    "base": ("Give the provider's base URL, starting with https:// or http://.", "bad_provider_base"),
}


def key_source(settings: Settings) -> Literal["environment", "file"] | None:
    return "environment" if settings.is_fixed("api_key") else "file" if settings.api_key else None


def can_save_key(settings: Settings, tenant: str, field: str = "api_key") -> bool:
    """Only under `up` does the worker read the same file. The environment would win over what is saved."""
    return tenant == OWNER and settings.supervised and not settings.is_fixed(field)


def save_provider(
    chats: Chats,
    tenant: str,
    name: str | None,
    kind: str | None = None,
    base: str | None = None,
    key: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> bool:
    """Saves nothing if the provider refuses the key. True if the key was proven good, False if it cannot be tested.

    With no kind and no base, those stay. With no key or no headers the old ones stay, but only at the old base.
    """
    name, settings = name or DEFAULT_PROVIDER, chats.settings
    _may_save(settings, tenant, "api_key" if name == DEFAULT_PROVIDER else "providers")
    if not re.fullmatch(PROVIDER_NAME, name):
        message = "A provider's name is up to 40 letters, digits, dots, hyphens and underscores."
        raise BadInput(message, "bad_provider_name")
    old, key = chats.providers.by_name.get(name), (key or "").strip() or None
    if old and not kind and not base:
        kind, base = old.kind, old.setting.base
    setting = _setting(kind=kind or "compatible", base=(base or "").strip() or None, key=key, headers=headers or {})
    base = setting.base or KINDS[setting.kind].base
    if old and old.base.rstrip("/") == base.rstrip("/"):
        own_headers = old.setting.headers if headers is None else setting.headers
        setting = setting.model_copy(update={"key": setting.key or old.setting.key, "headers": own_headers})
    values: dict[str, Any] = {"providers": settings.providers | {name: setting}}
    if name == DEFAULT_PROVIDER:
        # The form starts on DeepSeek, so an address with no key is taken for a server that needs none.
        setting = setting_at(base, setting.key, setting.kind if setting.key else None)
        values = {"api_key": setting.key}
        if base != settings.api_base or setting.kind != chats.providers.default.kind:
            _may_save(settings, tenant, "api_base")
            _may_save(settings, tenant, "api_kind")
            values |= {"api_base": base, "api_kind": setting.kind}
    new = chats.providers.build(name, setting)
    proven = try_key(new, settings.model if name == DEFAULT_PROVIDER else None)
    if old and urlsplit(old.base).netloc != urlsplit(new.base).netloc:
        values |= _without_writer(settings, name)
    settings.save(**values)
    if old and (old.base, old.setting.key) == (new.base, setting.key):
        _clear_disproved_fault(chats, name, proven)
    else:
        chats.database.change(forget_provider, name)
    return proven


def remove_provider(chats: Chats, tenant: str, name: str) -> None:
    """Its chats keep their recaps, and fold again once they talk to another provider."""
    settings = chats.settings
    _may_save(settings, tenant, "providers")
    chats.providers.get(name)
    others = {other: one for other, one in settings.providers.items() if other != name}
    settings.save(providers=others, **_without_writer(settings, name) if name != DEFAULT_PROVIDER else {})
    chats.database.change(forget_provider, name)


def check_provider(chats: Chats, tenant: str, name: str | None = None) -> bool:
    """Tests the key in use, as `save_provider` does. The alarms follow what it finds, but it cannot see a balance."""
    if tenant != OWNER:
        raise Forbidden("Only the owner can test the provider's key.", "cannot_save_key")
    provider = chats.providers.get(name)
    try:
        proven = try_key(provider, chats.settings.model if provider is chats.providers.default else None)
    except Refusal as refusal:
        if fault := _FAULTS.get(refusal.code):
            chats.database.change(set_fault, provider.name, fault)
        raise
    _clear_disproved_fault(chats, provider.name, proven)
    return proven


def _clear_disproved_fault(chats: Chats, name: str, key_is_proven: bool) -> None:
    with chats.database.write() as connection:
        last = read_faults(connection).get(name)
        if last is Fault.UNREACHABLE or (key_is_proven and last is Fault.KEY_REFUSED):
            forget_provider(connection, name)


def _without_writer(settings: Settings, name: str) -> dict[str, None]:
    """The settings to clear when this provider goes or moves, if it writes the recaps: its model may not be there."""
    if (settings.summary_provider or (SUMMARY_PROVIDER if settings.summary_api_base else DEFAULT_PROVIDER)) != name:
        return {}
    return {field: None for field in ("summary_provider", "summary_model") if not settings.is_fixed(field)}


def _may_save(settings: Settings, tenant: str, field: str) -> None:
    if not can_save_key(settings, tenant, field):
        raise Forbidden(f"This cannot be saved from here. Set {variable_name(field)}.", "cannot_save_key")


def _setting(**values: Any) -> ProviderSetting:
    try:
        return ProviderSetting(**values)
    except ValidationError as error:
        raise BadInput(*_ADVICE[str(next(iter(error.errors()[0]["loc"]), "base"))]) from None

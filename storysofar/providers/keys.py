"""Finds out whether a provider takes its key."""

import secrets
from http import HTTPStatus

import orjson
from pydantic import SecretStr

from storysofar.errors import BadInput, Fault
from storysofar.providers.connection import Call
from storysofar.providers.provider import Endpoint, Provider
from storysofar.providers.refusals import fault_in, refusal
from storysofar.providers.table import KINDS

SECONDS = 15


def try_key(provider: Provider, model: str | None) -> bool:
    """Tests the key. True if the provider took it where it refuses a wrong one, and False if that cannot be told.

    Many list their models for anybody, so the list proves a key only if a made-up one does not get it. Failing
    that, an empty chat tells the two apart at no cost, for a provider reads the key before it refuses the body.
    """
    stranger = provider.with_key(SecretStr(f"sk-{secrets.token_hex(16)}"))
    path, empty_chat = KINDS[provider.kind].key_path, orjson.dumps({"model": model or "none", "messages": []})
    call = provider.get(path, SECONDS)
    if call.status == HTTPStatus.LOOP_DETECTED:
        raise BadInput("That address leads back to this server. Give the provider's own.", "own_address")
    listed = _answers(call, 200)
    if listed and _refuses(stranger.get(path, SECONDS)):
        return True
    # A key may be allowed to chat but not to list, and some servers have no list.
    if not listed and _refuses(call) and call.status != 403:
        raise _refused()
    endpoint: Endpoint = "messages" if provider.protocol == "messages" else "chat"
    call = provider.with_key(provider.setting.key).post(endpoint, empty_chat, SECONDS)
    if _refuses(call):
        raise _refused()
    if _answers(call, 200, 400, 422):
        return _refuses(stranger.post(endpoint, empty_chat, SECONDS))
    if listed:
        return False
    if call.is_page:
        raise BadInput("That address answers with a web page, not an API. Check the base URL.", "bad_provider_base")
    raise refusal(call.status, call.read())


def _answers(call: Call, *statuses: int) -> bool:
    return not _refuses(call) and call.status in statuses and not call.is_page


def _refuses(call: Call) -> bool:
    fault = fault_in(call.status, call.read())
    return fault is Fault.KEY_REFUSED or (call.status == 403 and not fault and not call.is_page)


def _refused() -> BadInput:
    return BadInput("The provider refuses this key.", "provider_key_refused")

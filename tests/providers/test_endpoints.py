"""Where each kind's endpoints are, and how it gets its key, as each provider documents."""

from typing import get_args

import pytest

from storysofar.config.settings import KindName, Settings, SettingsError, load_settings
from storysofar.errors import NotFound
from storysofar.providers.provider import Address, Providers
from storysofar.providers.table import KINDS


def provider_at(kind, base=None, **settings):
    return Providers(Settings(providers={"x": {"kind": kind, "base": base, "key": "secret"}}, **settings)).get("x")


@pytest.mark.parametrize(
    ("kind", "base", "path", "messages_path"),
    [
        ("deepseek", "https://api.deepseek.com", "", "/anthropic/v1"),
        ("deepseek", "https://api.deepseek.com/v1/", "/v1", "/anthropic/v1"),
        ("deepseek", "https://api.deepseek.com/beta", "/beta", "/anthropic/v1"),
        ("deepseek", "https://api.deepseek.com/anthropic", "", "/anthropic/v1"),
        ("anthropic", "https://api.anthropic.com", "/v1", "/v1"),
        ("anthropic", "https://relay.example/claude/v1/messages", "/claude/v1", "/claude/v1"),
        ("openrouter", "https://openrouter.ai", "/api/v1", "/api/v1"),
        ("zhipu", "https://api.z.ai/api/paas/v4", "/api/paas/v4", "/api/anthropic/v1"),
        ("zhipu", "https://api.z.ai/api/coding/paas/v4", "/api/coding/paas/v4", "/api/anthropic/v1"),
        ("dashscope", "https://dashscope.aliyuncs.com/apps/anthropic", "/compatible-mode/v1", "/apps/anthropic/v1"),
        ("azure", "https://mine.openai.azure.com/", "/openai/v1", "/openai/v1"),
        *(("compatible", f"http://h{end}", "/v1", "/v1") for end in ("", "/", "/v1/", "/v1/chat/completions")),
        ("compatible", "http://h/api", "/api/v1", "/api/v1"),
        ("compatible", "http://h/v1beta/openai/", "/v1beta/openai", "/v1beta/openai"),
        ("compatible", "http://h/inference/chat/completions", "/inference", "/inference"),
    ],
)
def test_a_base_may_be_given_in_any_usual_form(kind, base, path, messages_path):
    assert Address.of(base, KINDS[kind]) == Address(path, messages_path, "")


def test_each_kind_gets_its_key_in_its_own_header_and_no_secret_of_the_clients(server):
    client = {"Authorization": "Bearer mine", "X-Api-Key": "mine", "Cookie": "mine", "Anthropic-Beta": "b"}
    got = []
    server.script = lambda request: (got.append(request.headers), request.send(200, {}))
    for kind, endpoint, path, keys in (
        ("openai", "responses", "/v1/responses", {"Authorization": "Bearer secret"}),
        ("anthropic", "count_tokens", "/v1/messages/count_tokens", {"x-api-key": "secret"}),
        ("anthropic", "chat", "/v1/chat/completions", {"Authorization": "Bearer secret"}),
        ("deepseek", "messages", "/anthropic/v1/messages", {"Authorization": "Bearer secret", "x-api-key": "secret"}),
        ("azure", "embeddings", "/openai/v1/embeddings", {"api-key": "secret"}),
    ):
        provider_at(kind, server.url).post(endpoint, b"{}", 5, headers=client.items()).read()
        assert (server.seen[-1][0], {name: value for name, value in got[-1].items() if "secret" in value}) == (
            path,
            keys,
        )
        assert (got[-1]["anthropic-beta"], "anthropic-version" in got[-1]) == ("b", "messages" in path)
        assert "mine" not in str(got[-1])


def test_an_azure_url_keeps_its_query(server):
    url = "/openai/deployments/gpt/chat/completions?api-version=2024-10-21"
    provider_at("azure", server.url + url).post("chat", b"{}", 5, query="beta=true").read()
    assert server.seen[0][0] == f"{url}&beta=true"


def test_a_models_name_reaches_no_other_path(server):
    provider = provider_at("openai", server.url)
    provider.models(5, "meta/llama:free?x=%2e").read()
    assert server.seen[0][0] == "/v1/models/meta/llama:free%3Fx%3D%252e"
    for name in ("../files", "a/../../files", "..\\files", ""):
        with pytest.raises(NotFound):
            provider.models(5, name)


def test_a_prefill_gets_past_a_resellers_home_page(server):
    page = (200, b"<html>", {"Content-Type": "text/html; charset=utf-8"})
    server.script = lambda request: request.send(*(page if "beta" in request.path else (200, b"reply")))
    assert provider_at("compatible", server.url).post("chat", b"{}", 5, prefill_path="/beta").read() == b"reply"


def test_a_redirect_does_not_take_the_key_along(server):
    server.script = lambda request: request.send(307, b"", {"Location": f"{server.url}/elsewhere"})
    provider_at("openai", server.url).post("chat", b"{}", 5).read()
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    ("kind", "model", "protocol", "mark", "least", "idle"),
    [
        ("anthropic", "claude-sonnet-4-5", "messages", "cache_control", 1024, 2160),
        ("anthropic", "claude-haiku-4-5", "messages", "cache_control", 4096, 2160),
        ("anthropic", "claude-sonnet-4-5", "chat", None, 0, 7200),
        ("openrouter", "anthropic/claude-opus-5", "chat", "cache_control", 512, 2160),
        ("deepseek", "claude-opus-5", "messages", None, 0, 7200),
        ("openai", "gpt-5.5", "chat", None, 1024, 7200),
        ("openai", "gpt-5.6", "responses", "prompt_cache_breakpoint", 1024, 1080),
        ("moonshot", "kimi-k3", "chat", None, 0, 180),
    ],
)
def test_a_chat_is_folded_before_its_models_cache_goes_cold(kind, model, protocol, mark, least, idle):
    provider = provider_at(kind, idle_seconds=7200)
    cache = provider.quirks(model, protocol).cache
    assert (cache.mark, cache.least_tokens, provider.idle_seconds(model, protocol)) == (mark, least, idle)


def test_every_kind_that_the_settings_take_is_in_the_table():
    assert set(get_args(KindName)) == set(KINDS)


@pytest.mark.parametrize(
    "text",
    [
        '{"a": {"kind": "compatible", "key": "sk-secret"}}',
        '{"a": {"kind": "claude", "key": "sk-secret"}}',
        '{"a": {"kind": "openai", "api_key": "sk-secret"}}',
        '{"default": {"kind": "openai", "key": "sk-secret"}}',
        '{"a b": {"kind": "openai", "key": "sk-secret"}}',
        '{"a": {"kind": "openai", "key": "sk-secret"',
        '["sk-secret"]',
    ],
)
def test_a_bad_list_is_refused_without_quoting_a_key(monkeypatch, text):
    monkeypatch.setenv("STORYSOFAR_PROVIDERS", text)
    with pytest.raises(SettingsError, match=r"(?i)providers") as error:
        load_settings()
    assert "sk-secret" not in str(error.value)

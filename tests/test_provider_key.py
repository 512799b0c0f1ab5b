"""Saving providers and testing their keys."""

import pytest

from storysofar.access.keys import OWNER
from storysofar.config.settings import Settings
from storysofar.errors import Refusal
from storysofar.launch.service import Service
from storysofar.setup.providers import check_provider, remove_provider, save_provider
from tests.providers.scripted import scripted

GOOD = "sk-the-good-key"


@pytest.fixture
def chats(product, tmp_path):
    """As under `up`, with nothing fixed by the environment."""
    service = Service(Settings(home=product().settings.home, supervised=True))
    yield service.chats
    service.database.close()


def guarding(*paths, listing=200):
    """Wants the key at these paths. An empty chat is refused, after the key."""

    def script(request):
        request.server.keys = [*getattr(request.server, "keys", []), request.headers["Authorization"]]
        if request.path.endswith(paths) and request.headers["Authorization"] != f"Bearer {GOOD}":
            return request.send(401, {"error": {"message": "No."}})
        return request.send(400 if request.body else listing, {"data": []})

    return script


def code_of(action, *arguments):
    with pytest.raises(Refusal) as refused:
        action(*arguments)
    return refused.value.code


@pytest.mark.parametrize(
    ("kind", "script"),
    [
        ("openai", guarding("models", "completions")),
        ("openrouter", guarding("key", "completions")),
        ("compatible", guarding("completions")),
        ("compatible", guarding("completions", listing=404)),
        ("openai", guarding("completions", listing=403)),
    ],
    ids=["closed list", "openrouter", "open list", "no list", "a key that may only chat"],
)
def test_a_good_key_is_proven_and_a_bad_one_is_not_saved(chats, server, kind, script):
    server.script = script
    assert code_of(save_provider, chats, OWNER, "x", kind, server.url, "sk-bad") == "provider_key_refused"
    assert chats.settings.providers == {}
    assert save_provider(chats, OWNER, "x", kind, server.url, f" {GOOD}\n") is check_provider(chats, OWNER, "x") is True
    assert all(not body or not body["messages"] for _, body in server.seen)


def test_a_key_that_a_server_never_reads_is_saved_but_not_called_good(chats, server):
    server.script = guarding()
    assert save_provider(chats, OWNER, "x", "compatible", server.url, "anything") is False
    assert chats.providers.get("x").host == "127.0.0.1"


def test_a_web_page_is_no_provider(chats, server):
    server.script = lambda request: request.send(200, b"<html>", {"Content-Type": "text/html"})
    assert code_of(save_provider, chats, OWNER, "x", "compatible", server.url, GOOD) == "bad_provider_base"


@pytest.mark.parametrize("name", [None, "x"])
def test_a_saved_key_stays_with_its_base_and_never_follows_to_another(chats, server, name):
    server.script = guarding("models")
    save_provider(chats, OWNER, name, "compatible", server.url, GOOD)
    assert save_provider(chats, OWNER, name, "compatible", server.url + "/", "") is True
    with scripted() as other:
        other.script = guarding()
        save_provider(chats, OWNER, name, "compatible", other.url, "")
        chats.providers.get(name).models(5).read()
    assert GOOD not in repr(other.keys) + chats.settings.key_file.read_text()


def test_another_process_gets_a_provider_and_loses_it_with_no_restart(chats, server):
    server.script, worker = guarding("models"), Service(Settings(home=chats.settings.home))
    default = (providers := worker.chats.providers).default
    save_provider(chats, OWNER, "x", "compatible", server.url, GOOD)
    chats.settings.save(summary_provider="x", summary_model="small")
    worker.settings.refresh()
    assert (providers.get("x").models(5).read(), providers.default) == (b'{"data": []}', default)
    remove_provider(chats, OWNER, "x")
    worker.settings.refresh()
    assert (code_of(providers.get, "x"), providers.chosen_summariser()) == ("unknown_provider", None)
    worker.database.close()


def test_bad_input_is_named_and_only_the_owner_may_save(chats, server):
    server.script = guarding()
    for arguments, code in (
        ((OWNER, "a/b", "compatible", server.url, GOOD), "bad_provider_name"),
        ((OWNER, "(summaries)", "compatible", server.url, GOOD), "bad_provider_name"),
        ((OWNER, "x", "nobody", server.url, GOOD), "bad_provider_kind"),
        ((OWNER, "x", "compatible", "", GOOD), "bad_provider_base"),
        ((OWNER, "x", "compatible", "http://127.0.0.1:port", GOOD), "bad_provider_base"),
        ((OWNER, "x", "compatible", server.url, "两个 words"), "bad_provider_key"),
        (("guest", "x", "compatible", server.url, GOOD), "cannot_save_key"),
    ):
        assert code_of(save_provider, chats, *arguments) == code


def test_a_key_that_is_refused_inside_a_200_is_not_saved(chats, server):
    server.script = lambda request: request.send(200, {"error": {"code": 401, "message": "No."}})
    assert code_of(save_provider, chats, OWNER, "x", "compatible", server.url, GOOD) == "provider_key_refused"


def test_a_relay_keeps_the_kind_that_was_chosen_and_not_the_old_hosts_model_for_recaps(chats, server):
    def anthropic_relay(request):
        if request.path != "/v1/messages":
            return request.send(404, {})
        return request.send(400 if request.headers["x-api-key"] == GOOD else 401, {"error": {"message": "No."}})

    server.script = anthropic_relay
    chats.settings.save(summary_model="deepseek-v4-pro")
    assert save_provider(chats, OWNER, None, "anthropic", server.url, GOOD)
    assert (chats.providers.default.kind, chats.settings.summary_model) == ("anthropic", None)
    given_a_base = Settings(home=chats.settings.home, api_base=server.url)
    given_a_base.refresh()
    assert given_a_base.api_kind is None

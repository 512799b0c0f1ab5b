"""Each protocol through the whole product."""

import json
from itertools import pairwise

import pytest

from storysofar.store import models
from storysofar.store.activity import last_arrival
from tests.product import prose, said
from tests.steps import rows
from tests.wire.clients import CARD, Client, MessagesClient, ResponsesClient, text

NEW_CLAUDE = "claude-sonnet-5-5"
THINKING = {"type": "enabled", "budget_tokens": 1024}


def signatures(body):
    blocks = [block for turn in body["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
    return [block["signature"] for block in blocks if block["type"] == "thinking"]


def test_a_story_keeps_its_recaps_when_the_player_changes_provider_and_protocol(app, provider):
    client = Client(product := app(), "default", model="deepseek-flash")
    client.play_past_a_fold()
    dialog, recaps = client.response.headers["X-Storysofar-Dialog"], len(provider.summary_calls)
    history = [said(message["role"], message["content"]) for message in client.history]
    for kind, name in ((MessagesClient, "anthropic"), (ResponsesClient, "openai"), (Client, "openrouter")):
        other = kind(product, name, history)
        sent = json.dumps(other.say("And then?"))
        assert "<story_so_far>" in sent and "Turn 2 is" not in sent.rpartition("</story_so_far>")[2]
        assert (other.response.headers["X-Storysofar-Dialog"], len(provider.summary_calls)) == (dialog, recaps)


@pytest.mark.parametrize(("kind", "name"), [(Client, "default"), (MessagesClient, "anthropic")])
def test_roles_alternate_with_recaps_pins_and_recall_and_in_summary_calls(app, provider, kind, name):
    client = kind(product := app(recall_tokens=300), name)
    client.say(), client.say("My parrot is called Quillon and he eats figs.")
    product.dialog("POST", client.response.headers["X-Storysofar-Dialog"], "/pins", {"text": "It is winter."})
    for _ in range(14):
        client.say()
    sent = json.dumps(client.say("What is my parrot called, do you remember?"))
    assert all(tag in sent for tag in ("<story_so_far>", "<pinned>", "<recalled>"))
    for call in provider.calls:
        assert all(one["role"] != other["role"] for one, other in pairwise(call.body["messages"]))


@pytest.mark.parametrize("kind", [MessagesClient, ResponsesClient])
def test_deepseek_renders_each_prompt_and_a_summary_call_starts_as_the_chats_own_did(app, provider, kind):
    recipe = pytest.importorskip("deepseek_recipe")

    def rendered(call):
        request = (recipe.MessagesRequest if kind is MessagesClient else recipe.ResponsesRequest)(call.body)
        conversation = request.convert(recipe.ConversionOptions()).conversation
        return recipe.DeepseekV41Encoding().render_conversation(conversation).prompt

    limit = {"max_tokens": None} if kind is ResponsesClient else {}
    kind(app(), "default", model="DeepSeek-V4.1-Flash", **limit).play_past_a_fold()
    *_, before, summary, folded = map(rendered, provider.calls)
    shared = summary[: summary.index("---\nThe chat stops here")].removesuffix("<｜User｜>").removesuffix("\n\n")
    assert before.startswith(shared) and "Turn 2 is" in shared
    assert "<story_so_far>" in folded and folded.startswith(shared[: shared.index("Turn 0 is")])


def test_thinking_stays_while_it_holds_and_is_never_refused(app, provider):
    client, folds = MessagesClient(app(), "anthropic", model=NEW_CLAUDE, thinking=THINKING), 0
    client.say()
    for turn in range(16):
        client.system = CARD if turn < 13 else f"{CARD} It is night."
        newest, before, folds = client.history[-1]["content"][0]["signature"], folds, len(provider.summary_calls)
        kept = signatures(client.say())
        assert kept[-1:] == ([] if folds > before or turn == 13 else [newest])
        if turn == 2:
            client.history.pop()
            assert signatures(client.ask()) == kept  # a swipe
    assert folds and len(provider.calls) == len(provider.chat_calls) + len(provider.summary_calls)


def test_thinking_signed_under_a_folded_prompt_does_not_block_a_request_that_passes_through(app):
    client = MessagesClient(app(), "anthropic", model=NEW_CLAUDE, thinking=THINKING)
    client.play_past_a_fold()
    client.history.append(said("user", "Go on."))
    assert client.post(**{"X-Storysofar-Fold": "off"}).status_code == 200


def test_deepseek_gets_all_its_thinking_back_as_it_binds_none(app, server):
    product = app(providers={"deep": {"kind": "deepseek", "base": server.url, "key": "k"}})
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "junk"}
    server.script = lambda request: request.send(200, {"content": [thought, text(prose(len(server.seen)))]})
    history = []
    for turn in range(3):
        history.append(said("user", prose(f"Turn {turn}")))
        body = {"model": "claude-opus-5", "system": f"It is {turn} o'clock.", "messages": history}
        history.append(said("assistant", product.ok("POST", "/p/deep/v1/messages", body)["content"]))
    assert (server.seen[-1][0], signatures(server.seen[-1][1])) == ("/anthropic/v1/messages", ["junk"] * 2)


def test_anthropics_headers_and_query_go_on_and_the_access_key_does_not(app, provider):
    product, body = app(access_key="owner-key"), {"max_tokens": 9, "messages": [said("user", "Hi")]}
    headers = {"x-api-key": "owner-key", "anthropic-beta": "new-2027", "anthropic-version": "2023-06-01"}
    assert product.client.post("/p/anthropic/v1/messages?beta=true", json=body, headers=headers).status_code == 200
    call = provider.calls[-1]
    assert (call.path, call.headers["anthropic-beta"]) == ("/v1/messages?beta=true", "new-2027")
    assert "owner-key" not in str(call.headers)
    refused = product.client.post("/v1/messages", json=body, headers={"x-api-key": "other"})
    assert refused.status_code == 401
    assert (refused.json["type"], refused.json["error"]["type"]) == ("error", "authentication_error")


def test_two_end_users_who_say_the_same_get_two_chats(app):
    ann = MessagesClient(product := app(), "anthropic", metadata={"user_id": "ann"})
    ann.say(), ann.say()
    bob = MessagesClient(product, "anthropic", ann.history, metadata={"user_id": "bob"})
    bob.say()
    assert ann.response.headers["X-Storysofar-Dialog"] != bob.response.headers["X-Storysofar-Dialog"]


def test_the_count_is_of_the_folded_prompt_and_stores_nothing(app, provider):
    client = MessagesClient(app(), "anthropic")
    client.play_past_a_fold()
    client.history.append(said("user", "How long is this?"))
    client.post("/count_tokens")
    assert provider.calls[-1].path == "/v1/messages/count_tokens"
    assert "<story_so_far>" in json.dumps(provider.calls[-1].body)
    export = client.app.dialog("GET", client.response.headers["X-Storysofar-Dialog"], "/export")
    assert "How long" not in json.dumps(export)


def test_a_history_on_the_providers_side_passes_through_and_is_billed_but_never_cached(app, provider):
    product, body = app(), {"model": "gpt-5", "input": "Go on.", "previous_response_id": "resp_1", "temperature": 0}
    for _ in range(2):
        product.ok("POST", "/p/openai/v1/responses", body)
    assert [call.body for call in provider.calls] == [body] * 2
    with product.service.database.read() as connection:
        assert connection.exec_driver_sql("select count(*) from storysofar_calls where usd > 0").scalar() == 2


def test_embeddings_pass_through_and_count_against_the_cap(app, server):
    vectors = {"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 10**8}}
    server.script = lambda request: request.send(200, vectors)
    product = app(providers={"x": {"kind": "openai", "base": server.url, "key": "k"}}, daily_cap=1)
    body = {"model": "text-embedding-3-small", "input": ["a"], "dimensions": 1}
    assert product.ok("POST", "/p/x/v1/embeddings", body) == vectors
    assert product.call("POST", "/p/x/v1/embeddings", body).status_code == 402
    assert server.seen == [("/v1/embeddings", body)]
    assert [call.kind for call in rows(product, models.calls)] == ["embeddings"]
    assert "storysofar_added_latency_seconds_count 0.0" in product.call("GET", "/metrics").text
    assert product.service.database.query(last_arrival, "owner") is None


def test_one_models_details_pass_through_and_no_other_path_does(app, provider):
    product = app()
    product.call("GET", "/p/openrouter/v1/models/anthropic/claude-sonnet-4.5")
    for path in ("/v1/files", "/v1/responses/resp_1", "/p/openai/v1/models/%2e%2e/files", "/p/nobody/v1/models"):
        assert product.call("GET", path).status_code == 404
    assert [call.path for call in provider.calls] == ["/v1/models/anthropic/claude-sonnet-4.5"]


@pytest.mark.parametrize("path", ["messages", "responses"])
def test_a_cached_reply_is_kept_for_its_own_provider_and_protocol(app, provider, path):
    product = app()
    body = {"temperature": 0, "max_tokens": 9, "messages" if path == "messages" else "input": [said("user", "Hi")]}
    fresh, cached, other = (product.ok("POST", f"{base}/v1/{path}", body) for base in ("", "", "/p/openai"))
    assert fresh | {"usage": None} == cached | {"usage": None} != other | {"usage": None}
    assert (cached["usage"]["input_tokens"], len(provider.calls)) == (0, 2)

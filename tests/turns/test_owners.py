"""Whose a dialog is, and what work under way may still store."""

import json
from base64 import b64encode

import pytest
from alembic import command
from sqlalchemy import MetaData, Table

from storysofar.config.settings import Settings
from storysofar.errors import Conflict
from storysofar.memory.owner import Owner
from storysofar.store import models
from storysofar.store.database import Database
from storysofar.store.migrate import alembic_config, migrate
from storysofar.store.release import require_this_release
from tests.files.test_restoring import bring, exported
from tests.product import prose, retold, said, text_in
from tests.steps import rows

CARD = [said("system", "Be Odo."), said("assistant", "Welcome.")]


def session(id):
    return json.dumps({"device_id": "d1", "account_uuid": "", "session_id": id})


def meanwhile(app, method, path, body=None):
    """Makes this request while the provider answers the next call."""
    usual = app.provider.reply

    def answer(request):
        app.provider.reply = usual
        assert app.app.test_client().open(path, method=method, json=body, buffered=True).status_code < 300
        return usual(request)

    app.provider.reply = answer


def ids(app, query=""):
    return {dialog["id"] for dialog in app.ok("GET", f"/dialogs?{query}")["dialogs"]}


def test_an_owner_is_every_name_but_a_coding_agents_session():
    def of(name):
        return Owner.of("t", {"metadata": {"user_id": name}}, "messages")

    assert of(session("monday")) == of(session("friday")) != of(session("friday").replace("d1", "d2"))
    assert of("user_ab_account__session_1-a") == of("user_ab_account__session_2-b") != of("user_c_account__session_2-b")
    assert of('{"session_id": "a"}') != of('{"session_id": "b"}')
    assert Owner.of("t", {"user": "a", "user_id": "b"}) != Owner.of("t", {"user": "b", "user_id": "a"})


def test_marks_are_salted_as_the_earlier_releases_salted_them():
    assert Owner("t").salt() == b'["t",null]'
    assert Owner.of("t", {"user": "a", "user_id": "b"}).salt("m") == b'["t","b","a",{"memory":"m"}]'
    assert Owner.of("t", {"user": 42}).old_salt(None) == b'["t",42]'


@pytest.mark.parametrize("name", [None, "main"])
def test_a_chat_that_was_stored_under_an_older_spelling_goes_on(product, monkeypatch, name):
    app, history, headers = product(), [*CARD], {"X-Storysofar-Dialog": name} if name else {}

    def turn():
        history.append(said("user", prose(f"Turn{len(history)}")))
        response = app.proxy(history, headers, user=42)
        history.append(response.json["choices"][0]["message"])
        return response.headers["X-Storysofar-Dialog"]

    app.proxy([*CARD, said("user", "The name is mine.")], headers, user="first")
    with monkeypatch.context() as earlier:
        earlier.setattr(Owner, "salt", lambda owner, memory=None: b'["owner",42]')
        stored = {turn(), turn()}
    assert {turn(), turn()} == stored and len(stored) == 1


def test_an_older_stores_owners_are_read_from_every_field_and_its_tool_tokens_go(database_url):
    def state(scope, **fields):
        last = {"scope": b64encode(json.dumps(scope).encode()).decode(), "fields": fields}
        return json.dumps({"format": 2, "last": last}).encode()

    tool = {"type": "mcp", "server_label": "mail", "authorization": "SECRET"}
    old = [
        ("proxied", "shop", state(["t", "ann", "shop", {"memory": "m"}], user="shop", user_id="ann")),
        ("kept", "shop", state(["t", "shop"], user="shop", user_id="bob")),
        ("named", session("monday"), state(["t", session("monday")], metadata={"user_id": session("monday")})),
        ("proxied", None, state(["t", None], tools=[tool])),
    ]
    settings = Settings(database_url=database_url)
    database = Database(settings)
    with database.write() as connection:
        command.upgrade(alembic_config(connection), "0009")
        chats = Table("storysofar_dialogs", MetaData(), autoload_with=connection)
        blank = {column.name: column.type.python_type() for column in chats.c if not column.nullable}
        for pk, (kind, user, stored) in enumerate(old, 1):
            row = {"pk": pk, "id": str(pk), "tenant": "t", "kind": kind, "end_user": user, "state": stored}
            connection.execute(chats.insert(), blank | row)
    with pytest.raises(Conflict, match="storysofar migrate"):
        require_this_release(settings)
    migrate(settings)
    require_this_release(settings)
    with database.read() as connection:
        new = connection.execute(models.dialogs.select().order_by("pk")).all()
    database.close()
    device = '{"device_id":"d1","account_uuid":""}'
    assert [row.users and json.loads(row.users) for row in new] == [["ann", "shop"], ["bob", "shop"], [device], None]
    assert [json.loads(row.state)["last"]["memory"] for row in new] == ["m", "", "", ""]
    assert b"SECRET" not in new[3].state


def test_two_first_turns_under_one_name_are_two_chats(product):
    app, named = product(), {"X-Storysofar-Dialog": "main"}
    usual = app.provider.reply

    def answer(request):
        app.provider.reply = usual
        body = {"messages": [*CARD, said("user", "Bob's words.")], "user": "bob"}
        app.app.test_client().post("/v1/chat/completions", json=body, headers=named, buffered=True)
        return "Hello."

    app.provider.reply = answer
    history = [*CARD, said("user", "Ann's words.")]
    app.proxy(history, named, user="ann")
    [anns] = ids(app, "user=ann")
    assert ids(app, "user=bob") == {"main"} and ids(app, "q=Ann") == {anns}
    app.dialog("DELETE", "main")
    history += [said("assistant", "Hello."), said("user", "And on.")]
    assert app.proxy(history, named, user="ann").headers["X-Storysofar-Dialog"] == anns


def test_a_restored_chat_that_named_nobody_does_not_go_to_the_next_user_of_its_name(product):
    app, named = product(), {"X-Storysofar-Dialog": "main"}
    app.proxy([*CARD, said("user", "Hello.")], named)
    app.dialog("POST", "main", "/pins", {"text": "SECRET"})
    data = exported(app, "main")
    app.dialog("DELETE", "main")
    bring(app, data)
    app.proxy([*CARD, said("user", "I am Bob.")], named, user="bob")
    assert "SECRET" not in app.sent


def test_a_user_is_listed_and_erased_by_any_of_their_names(product):
    app = product()
    for name in ("ann", "bob"):
        app.chat("Hello.", name, params={"user": "shop", "user_id": name})
    assert (ids(app, "user=shop"), ids(app, "user=ann")) == ({"ann", "bob"}, {"ann"})
    assert app.ok("DELETE", "/users/ann")["erased"] == 1 and ids(app) == {"bob"}


def test_user_holds_for_later_turns_but_a_name_in_params_must_stay(product):
    app = product()
    app.chat("Hello.", user="ann", params={"user": "hash"})
    app.chat("Again.", params={"user": "hash"})
    app.dialog("POST", "test", "/messages", {"role": "user", "content": "Hi.", "user": "ann"})
    other = app.call("POST", "/chat", {"dialog_id": "test", "message": "Me.", "user": "ann", "params": {"user": "x"}})
    assert other.json["error"]["code"] == "another_users_dialog"


def test_a_slow_turn_undoes_neither_a_new_system_prompt_nor_a_move_out_of_a_memory(product):
    app = product()
    app.chat("Hello.", memory="m", system="Old rules.")
    meanwhile(app, "POST", "/chat", {"dialog_id": "test", "message": "Quick.", "system": "New rules."})
    app.chat("Slow.", system="Old rules.")
    meanwhile(app, "PATCH", "/dialog/test", {"memory": None})
    app.chat("Slow again.", memory="m")
    assert app.sent.startswith("New rules.") and not ids(app, "memory=m")


def test_a_removed_message_leaves_a_carried_story_and_the_rest_stays(product):
    app = product()
    app.provider.reply = lambda body: "Hello."
    for text in ("First words.", "My card is SECRET.", "Last words."):
        app.chat(text, "old")
    app.dialog("POST", "new", "/carry", {"source": "old"})
    app.chat("After the carry.", "old")
    app.dialog("DELETE", "old", f"/messages/{app.dialog('GET', 'old', '/messages')['messages'][2]['id']}")
    app.chat("Hi.", "new")
    assert "First words." in app.sent and "Last words." in app.sent
    assert "My card is" not in app.sent and "After the carry." not in app.sent


def test_a_chats_writer_is_not_shown_a_carried_story(product):
    app = product(budget_tokens=800)
    app.provider.reply = lambda body: prose("Reply")
    app.chat("My card is SECRET.", "old")
    app.dialog("POST", "new", "/carry", {"source": "old"})
    app.provider.summarise = lambda body: retold(body, "Retold.")
    for turn in range(8):
        app.chat(prose(f"Turn{turn}"), "new")
    app.dialog("POST", "new", "/summary")
    app.settle()
    assert app.provider.summary_calls and not any("SECRET" in text_in(call) for call in app.provider.summary_calls)


def test_a_carry_keeps_to_the_limit_on_pins(product, monkeypatch):
    monkeypatch.setattr("storysofar.chats.carrying.MOST_PINS", 3)
    app = product()
    app.chat("Hello.", "old")
    for id, text in (("old", "A"), ("old", "B"), ("new", "C")):
        app.dialog("POST", id, "/pins", {"text": text})
    assert app.call("POST", "/dialog/new/carry", {"source": "old"}).json["error"]["code"] == "too_many_pins"
    assert len(app.dialog("GET", "new", "/pins")["pins"]) == 1


def test_the_twin_of_a_swiped_first_reply_is_erased_with_its_chat(on_each_store):
    app, replies = on_each_store(), iter(range(9))
    app.provider.reply = lambda body: prose(f"Reply{next(replies)}")
    first = [*CARD, said("user", prose("SECRET"))]
    app.proxy(first, user="ann")
    bobs = app.proxy(first, user="bob").headers["X-Storysofar-Dialog"]
    history = [*first, app.proxy(first, user="ann").json["choices"][0]["message"], said("user", "Go on.")]
    id = app.proxy(history, user="ann").headers["X-Storysofar-Dialog"]
    assert len(ids(app, "user=ann")) == 2
    app.dialog("DELETE", id)
    assert [row.id for row in rows(app, models.dialogs)] == [bobs]


def test_a_remote_tools_token_is_not_stored(product):
    app = product()
    tool = {
        "type": "mcp",
        "server_label": "mail",
        "server_url": "https://mail.example/SECRET",
        "authorization": "SECRET",
    }
    app.proxy([*CARD, said("user", "Hello.")], tools=[tool])
    [stored] = rows(app, models.dialogs)
    assert b"mail" in stored.state and b"SECRET" not in stored.state


def test_a_summary_model_alone_sends_no_other_providers_chat_to_the_default_one(product, provider):
    local = {"local": {"kind": "compatible", "base": provider.url}}
    providers = product(summary_model="small", providers=local).service.chats.providers
    assert providers.chosen_summariser("local") is None
    assert providers.chosen_summariser(None) == (providers.default, "small")


def test_a_later_recap_goes_with_a_removed_message_only_if_it_repeats_its_words(product):
    app = product()
    app.provider.reply = lambda body: prose(f"Reply{len(app.provider.chat_calls)}")
    app.chat("Hello.")
    for chapter, words in enumerate(["Card zq4111.", "Still zq4111.", "Harmless."]):
        app.provider.summarise = lambda body, words=words: retold(body, words)
        for turn in range(4):
            app.chat(prose("zq4111" if chapter == turn == 0 else f"Turn{chapter}{turn}"))
        app.dialog("POST", "test", "/summary")
        assert app.settle() == []
    app.dialog("DELETE", "test", f"/messages/{app.dialog('GET', 'test', '/messages')['messages'][2]['id']}")
    [left] = rows(app, models.recaps)
    assert "Harmless." in left.text and "zq4111" not in left.text

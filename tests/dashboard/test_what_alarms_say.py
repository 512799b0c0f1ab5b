"""What Set up, the providers' forms and the alarms say, and where they must not."""

import re
from unittest.mock import ANY

import pytest

from storysofar.access import add_key
from storysofar.demo.completions import StandInError
from storysofar.errors import Fault
from storysofar.store import notices, provider_states
from tests.dashboard.visitor import Visitor, at, folded
from tests.product import said
from tests.servers import free_port

KEY = "the-owners-own-access-key"


def ask(app):
    return app.call("POST", "/v1/chat/completions", {"messages": [said("user", "Hi")]}).status_code


def refusing(status):
    def complete(body):
        raise StandInError(status, "Insufficient Balance" if status == 402 else "Authentication Fails")

    return complete


def pose_as(monkeypatch, kind):
    """The stand-in's address would make it a local model, which needs no key."""
    monkeypatch.setattr("storysofar.providers.registry.kind_at", lambda host: kind)


def test_a_healthy_chat_raises_no_notice_on_any_page(product):
    visitor = Visitor(folded(product()))
    for path in ("/", "/setup", "/settings", "/chats", *map(at, ("", "cost", "versions", "rollback/1"))):
        assert not re.search("notice (warning|bad)|state (bad|waiting)|≈", visitor.read(path)), path


@pytest.mark.parametrize("worked_before", [False, True])
def test_a_refused_chat_raises_an_alarm_that_the_next_reply_clears(product, provider, table, worked_before):
    app = product()
    read, complete = Visitor(app).read, provider.complete
    with table() as says:
        says(read("/setup"), "Waiting for the first request")
        assert not worked_before or ask(app) == 200
        provider.complete = refusing(401)
        assert ask(app) == 401
        for path in ("/", "/chats", "/setup"):
            says(read(path), "%(name)s refuses the key", "in the environment or in .env")
        provider.complete = refusing(402)
        assert ask(app) == 402
        says(read("/setup"), "The balance at", "Top it up on the provider's site")
        says(read("/setup/arrival"), "The balance at")
        provider.complete = complete
        assert ask(app) == 200
        says(read("/setup"), "It works")


def test_the_test_button_and_the_alarms_agree(product, provider, table):
    app, good, complete = product(), provider.key, provider.complete
    visitor, provider.key = Visitor(app), "sk-replaced"
    with table() as says:
        says(visitor.post("/providers/check"), "refuses this key", "%(name)s refuses the key")
        provider.key = good
        says(visitor.post("/providers/check"), "The key works.")
        provider.complete = refusing(402)
        ask(app)
        provider.complete = complete
        says(visitor.post("/providers/check"), "The balance at", "only a reply can show")


def test_a_key_is_said_to_work_only_if_that_was_proven(product, provider, table, monkeypatch):
    pose_as(monkeypatch, "deepseek")
    visitor = Visitor(product(api_key=None, supervised=True))
    post = visitor.post

    def add(**changes):
        form = {"new": "1", "name": "second", "kind": "compatible", "base": provider.url, "key": provider.key}
        return post("/providers/save", **form | changes)

    with table() as says:
        says(visitor.read("/settings"), "No key yet", "No key is set for")
        says(post("/providers/save", key="sk-mistyped"), "refuses this key", "No key yet", "No key is set for")
        says(post("/setup/try", text="Hi"), "No provider key is set yet", "No key is set for")
        says(post("/providers/save", key=provider.key), "The key works, and is saved")
        says(post("/providers/check"), "The key works.")
        says(add(name="第二"), "A provider's name has")
        says(add(key=f"Bearer {provider.key}"), "does not look like a key")
        says(add(base=provider.url.removeprefix("http://")), "not an API's base URL")
        says(add(base=f"http://127.0.0.1:{free_port()}"), "The provider cannot be reached")
        says(add(), "The key works, and is saved")
        says(add(), "a provider of that name already")
        says(post("/providers/remove", name="second"), "The provider is removed")
        says(post("/providers/check", name="second"), "There is no such provider")
        provider.key = ANY
        says(post("/providers/save", key="sk-any"), "so send a message to be sure")
        says(post("/providers/check"), "The provider answers, but does not tell")


def test_setup_says_where_the_key_is(product, provider, table, monkeypatch):
    def setup(kind="deepseek", **settings):
        pose_as(monkeypatch, kind)
        return Visitor(product(**settings)).read("/setup")

    with table() as says:
        says(setup(api_key=None), "Set DEEPSEEK_API_KEY for both", "type anything")
        says(setup(api_key=None, supervised=True), "Create a key on", "never shown again", "type anything")
        page = setup("openai", api_key=None, supervised=True)
        says(page, "Paste your key for", "never shown again", "First set a default model", "type anything")
        says(setup(), "The key comes from DEEPSEEK_API_KEY", "type anything")
        app = product(access_key=KEY, supervised=True, api_key=None)
        owner, guest = Visitor(app), Visitor(app)
        owner.log_in(KEY)
        guest.log_in(add_key(app.service.database, "guest"))
        owner.post("/providers/save", key=provider.key)
        says(owner.read("/setup"), "A key is saved", "never shown again", "enter your access key")
        says(guest.read("/setup"), "owner takes care of this", "enter your access key")


def test_each_alarm_has_a_remedy_that_this_user_can_carry_out(product, provider, table):
    app = product(access_key=KEY, supervised=True, api_key=None)
    owner, guest = Visitor(app), Visitor(app)
    owner.log_in(KEY)
    guest.log_in(add_key(app.service.database, "guest"))
    owner.post("/providers/save", key=provider.key)

    def alarmed(visitor, fault):
        app.service.database.change(provider_states.set_fault, "default", fault)
        return visitor.read("/chats")

    with table() as says:
        says(alarmed(owner, Fault.KEY_REFUSED), "%(name)s refuses the key", "Enter a key that works")
        says(alarmed(owner, Fault.FAILING), "keeps failing", "They go on by themselves")
        says(alarmed(owner, Fault.NO_BALANCE), "The balance at", "Top it up on the provider's site")
        says(alarmed(guest, Fault.NO_BALANCE), "The balance at", "Tell the server's owner")
        says(alarmed(owner, None))
        down = product(api_base=f"http://127.0.0.1:{free_port()}", access_key=KEY)
        ask(down)
        says(owner.read("/chats"), "could not be reached", "Check your network")


def test_a_refused_trial_says_why(product, provider, table):
    post = Visitor(product()).post
    with table() as says:
        says(post("/setup/try", text="Hi"))
        provider.complete = refusing(401)
        says(post("/setup/try", text="Hi again"), "Check it under Settings")
        provider.complete = refusing(402)
        says(post("/setup/try", text="Hi again"), "Top it up, then try again")
        provider.complete = refusing(400)
        says(post("/setup/try", text="Hi again"), "did not answer as it should")


def test_troubles_of_the_server_show_only_while_they_last(product, table, monkeypatch):
    app = product(supervised=True)
    visitor = Visitor(app)
    app.chat("Hello")
    with table() as says:
        says(visitor.read("/setup"), "It works")
        visitor.post("/settings", daily_cap="0.0000001")
        says(visitor.read("/setup"), "spending limit is reached", "Chats go on at")
        says(visitor.post("/setup/try", text="Hi"), "spending limit is reached", "Chats go on at")
        says(visitor.post("/settings", daily_cap="", model="deepseek-chat"), "has retired", "instead, in your chat app")
        says(visitor.post("/settings", model=""))
        monkeypatch.setattr("storysofar.reports.alarms.STARTING_SECONDS", -1)
        says(visitor.read("/chats"), "is not running", "prompts keep growing", "Close storysofar's window")
        says(Visitor(product()).read("/chats"), "is not running", "prompts keep growing", "Start one with")
        app.service.database.change(notices.post_notice, notices.PULSE, "alive", 600)
        says(visitor.read("/chats"))
        monkeypatch.setattr(app.service.database.file, "disk_is_full", lambda: True)
        says(visitor.read("/chats"), "cannot be saved at present", "The disk may be full")

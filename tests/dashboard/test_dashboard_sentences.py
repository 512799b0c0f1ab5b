"""Tables of pages in different states: each says the sentences of its own row, and none from the other rows."""

import json
from html import unescape
from io import BytesIO
from unittest.mock import ANY

from sqlalchemy import update

from storysofar.access import add_key
from storysofar.errors import Fault
from storysofar.store import notices, provider_states
from storysofar.store.models import calls
from storysofar.stories.story import clear
from tests.dashboard.test_what_pages_say import refusing
from tests.dashboard.visitor import CHAT, Player, Visitor, at, field, folded, play, recaps_of
from tests.files.test_gathering import export
from tests.product import prose, said

KEY = "the-owners-own-access-key"


def check(*rows):
    """A row is a page or a response, and then what it says. Every sentence must be missing from some row."""
    sentences = {sentence for _, *own in rows for sentence in own}
    assert not sentences.intersection(*(own for _, *own in rows))
    for number, (page, *own) in enumerate(rows):
        text = unescape(getattr(page, "text", page))
        assert {sentence for sentence in sentences if sentence in text} == set(own), f"row {number}"


def upload(label, length=3):
    messages = [said(("user", "assistant")[at % 2], prose(f"{label}{at}")) for at in range(length)]
    return BytesIO(json.dumps(messages).encode()), f"{label}.json"


def pose_as(monkeypatch, kind):
    """The stand-in's address would make it a local model, which needs no key."""
    monkeypatch.setattr("storysofar.providers.registry.kind_at", lambda host: kind)


def test_a_form_reports_only_what_it_did(product):
    app = folded(product(supervised=True))
    play(app, 1, "other")
    visitor, recap = Visitor(app), recaps_of(app)[0]
    post, edit = visitor.post, at(f"recap/{recap['id']}")
    saved, yours, empty = ">Saved.<", "The next reply will use your words", "A name cannot be empty"
    check(
        (post(at("rename"), text="The inn"), saved),
        (post(at("rename"), text=" "), empty),
        (post("/character/name", card="Maren", text=" "), empty),
        (post(at("memory"), budget_tokens="7", remember_hidden=""), "A budget is a whole number"),
        (post("/settings", recall_tokens="9"), "It holds from the next message on"),
        (post("/settings", budget_tokens="7"), "nothing was saved"),
        (post(edit, text=recap["text"]), "Nothing was changed"),
        (post(at(f"rewrite/{recap['id']}"), text="Typed"), "would replace your words"),
        (visitor.read(edit),),
        (post(edit, text="Mine"), yours),
        (post(edit, text="Late"), "That recap is no longer in use", "Here is what you wrote"),
        (post(at("fold")), "There is nothing to fold yet"),
        (post(at("rollback/9")), "This chat has no such version"),
        (post(at("pin"), text=" "), "The text cannot be empty"),
        (page := post(at("pin"), text="Ilya cannot swim."), "It will be in every prompt"),
        (post(at("repin"), pin=(pin := field(page.text, "pin")), text="Ilya can swim."), yours),
        (page := post(at("unpin"), pin=pin), "The pin is removed"),
        (post(at("unpin"), pin=pin), "That pin is already gone"),
        (post(at("restore"), undo=field(page.text, "undo")), "The pin is back"),
        (post(at("start"), position=1), "can be moved only while"),
        (post(at("carry"), to=CHAT), "Choose another chat"),
        (post(at("carry"), to="other"), "The story is carried over to this chat"),
        (post(at("erase")), "Nothing was erased"),
        (post(at("erase"), csrf_token="", sure="on"), "This form has expired"),
        (post(at("erase"), sure="on"), "The chat is erased"),
        (post(at("erase"), sure="on"), "There is no such chat"),
    )


def test_a_key_is_said_to_work_only_if_that_was_proven(product, provider, monkeypatch):
    pose_as(monkeypatch, "deepseek")
    app = product(api_key=None, supervised=True)
    visitor, second = Visitor(app), {"new": "1", "name": "second", "kind": "compatible", "base": provider.url}
    post = visitor.post
    rows = [
        (visitor.read("/settings"), "No key yet", "No key is set for"),
        (post("/providers/save", key="sk-mistyped"), "refuses this key", "No key yet", "No key is set for"),
        (post("/setup/try", text="Hi"), "No provider key is set yet", "No key is set for"),
        (post("/providers/save", key=provider.key), "The key works, and is saved"),
        (post("/providers/check"), "The key works."),
        (post("/providers/save", key=provider.key, **second), "The key works, and is saved"),
        (post("/providers/save", key=provider.key, **second), "a provider of that name already"),
        (post("/providers/remove", name="second"), "The provider is removed"),
        (post("/providers/check", name="second"), "There is no such provider"),
    ]
    provider.key = ANY
    rows.append((post("/providers/save", key="sk-any"), "so send a message to be sure"))
    rows.append((post("/providers/check"), "The provider answers, but does not tell"))
    with app.service.database.write() as connection:
        provider_states.set_fault(connection, "default", Fault.NO_BALANCE)
    check(*rows, (post("/providers/check"), "only a reply can show"))


def test_setup_says_where_the_key_is_and_each_alarm_has_its_own_remedy(product, monkeypatch):
    def setup(kind="deepseek", **settings):
        pose_as(monkeypatch, kind)
        return Visitor(product(**settings)).read("/setup")

    anything, create = "type anything", "Create a key on DeepSeek's site"
    rows = [
        (setup(api_key=None), "Set DEEPSEEK_API_KEY for both", anything),
        (setup(api_key=None, supervised=True), create, anything),
        (setup("openai", api_key=None, supervised=True), "Paste your key for", "First set a default model", anything),
        (setup(), "The key comes from DEEPSEEK_API_KEY", anything),
    ]
    app = product(access_key=KEY, supervised=True, api_key=None)
    owner, guest = Visitor(app), Visitor(app)
    owner.log_in(KEY)
    guest.log_in(add_key(app.service.database, "guest"))
    owner.post("/providers/save", key=app.provider.key)
    check(
        *rows,
        (owner.read("/setup"), "A key is saved", "enter your access key"),
        (guest.read("/setup"), "owner takes care of this", "enter your access key"),
    )

    def alarmed(visitor, fault):
        with app.service.database.write() as connection:
            notices.post_notice(connection, notices.PULSE, "alive", 600)
            provider_states.set_fault(connection, "default", fault)
        return visitor.read("/chats")

    check(
        (alarmed(owner, Fault.FAILING), "keeps failing", "They go on by themselves"),
        (alarmed(owner, Fault.NO_BALANCE), "Top it up"),
        (alarmed(guest, Fault.NO_BALANCE), "Tell the server's owner"),
        (alarmed(owner, Fault.UNREACHABLE), "Check your network"),
        (alarmed(owner, None),),
    )


def test_a_silent_worker_a_full_disk_and_a_refused_trial_each_get_their_own_words(product, provider, monkeypatch):
    app = product()
    visitor = Visitor(app)
    rows = [(visitor.post("/setup/try", text="Hi"),)]
    for status, words in (
        (401, "The provider refuses the key"),
        (402, "The provider's balance is empty"),
        (400, "did not answer as it should"),
    ):
        provider.complete = refusing(status)
        rows.append((visitor.post("/setup/try", text=f"Hi {status}"), words))
    check(*rows)

    monkeypatch.setattr("storysofar.reports.alarms.STARTING_SECONDS", -1)
    rows = [(Visitor(product(supervised=True)).read("/chats"), "Close storysofar's window")]
    monkeypatch.setattr(app.service.database.file, "disk_is_full", lambda: True)
    check(*rows, (visitor.read("/chats"), "Start one with", "The disk may be full"))


def test_a_story_says_how_its_fold_stands(product, provider, monkeypatch):
    app, summarise = product(), provider.summarise
    visitor, unfolded = Visitor(app), "The AI still reads every message"

    def story():
        return visitor.read(at(""))

    def poll():
        return visitor.read(at("work"))

    play(app, 4)
    rows = [(story(), unfolded, "The next fold comes within")]
    rows.append((visitor.post(at("fold")), unfolded, "A fold is under way", "Writing recaps"))
    provider.summarise = lambda body: "In character."
    app.settle()
    rows += [(story(), unfolded, "Waiting to try the recap again"), (poll(), "Waiting to try the recap again")]
    provider.summarise = summarise
    visitor.post(at("fold"))
    app.settle()
    rows += [(story(), "The next fold comes within"), (poll(), "Finished.")]

    monkeypatch.setattr("storysofar.folds.retries.FIRST_BACK_OFF", 0)
    provider.summarise, recap = lambda body: "In character.", recaps_of(app)[0]
    visitor.post(at(f"rewrite/{recap['id']}"), text=recap["text"])
    app.settle()
    rows += [(story(), "could not write a recap again", "The next fold comes within"), (poll(), "Stopped.")]

    for message in ("Hello", prose("Long", 900)):
        app.chat(message, "full")
    visitor.post(at("memory", "full"), budget_tokens="800", remember_hidden="")
    check(*rows, (visitor.read(at("", "full")), unfolded, "as soon as there is enough to fold"))


def test_a_chat_in_the_comparison_group_is_promised_no_pins_and_no_saving(product):
    rows = []
    for share, pinned, story, cost in (
        (0, ["It will be in every prompt"], ["next fold comes"], ["Saving starts with"]),
        (1, ["get no pins or recaps"], ["which is never folded"], []),
    ):
        player = Player(product(unfolded_share=share), f"Keeper{share}")
        id, visitor = player.say("A"), Visitor(player.app)
        rows.append((visitor.post(at("pin", id), text="Ilya cannot swim."), *pinned, *story))
        rows.append((visitor.read(at("cost", id)), *cost))
        player.say("B")
        assert ("Ilya cannot swim." in player.app.sent) == (not share)
    check(*rows)


def test_the_ai_is_not_said_to_read_every_message_once_the_start_is_hidden(product):
    player = Player(product())
    id, visitor = player.say(*"ABCDEF"), Visitor(player.app)
    rows = [(visitor.read(at(tab, id)), "reads every message") for tab in ("", "versions")]
    del player.messages[3:8]
    player.say("G", "H")
    check(*rows, (visitor.read(at("", id)), "no longer sends"), (visitor.read(at("versions", id)),))


def test_the_doctor_names_one_cause_and_amounts_say_what_they_leave_out(product):
    app = product(prices={"dear": {"hit": 10_000, "miss": 10_000, "output": 10_000}})
    visitor, player = Visitor(app), Player(app, model="dear")
    id = player.say(*"ABCD")

    def cost(chat=id):
        return visitor.read(at("cost", chat))

    def diagnosed(cause):
        with app.service.database.write() as connection:
            connection.execute(update(calls).values(cause=cause, lost_tokens=500))
        return cost()

    findings = {
        None: "Nothing is breaking the provider's cache",
        "head": "A line near the top of the prompt keeps changing",
        "fields": "The model or its options changed",
        "window": "The oldest messages were dropped",
        "note": "moves through the newest messages",
        "rules": "Your preset puts long rules",
        "edit": "An earlier message was edited or deleted",
        "fold": "most misses come from folds",
        "recall": "Most misses come from recalling",
        "steady": "steady prefix is at work",
        "expired": "cache went cold",
    }
    check(*((diagnosed(cause), words) for cause, words in findings.items()))

    rows = [(cost(), "Against $", "The dashed line")]
    app.dialog("POST", id, "/summary")
    app.settle()
    rows.append((cost(), "Against $", "The dashed line", "would have saved at least", "A recap is paid for when"))
    unpriced = Player(app, "Pike", model="unheard-of").say("A")
    check(*rows, (cost(unpriced), "Unknown for this model", "no known price", "The plot appears after"))


def test_an_import_says_what_is_new_and_how_it_ended(product, provider, monkeypatch):
    monkeypatch.setattr("storysofar.folds.retries.FIRST_BACK_OFF", 0)
    app = product(budget_tokens=800)
    visitor = Visitor(app)
    post = visitor.post
    check(
        (post("/import"), "Choose a file first"),
        (post("/import", files=(BytesIO(b"{}"), "a.json")), "is an unknown kind of file"),
        (post("/import", files=(BytesIO(b"{oops"), "a.json")), "cannot be read as a chat"),
        (post("/import", folder=(BytesIO(export().encode()), "chats/blank.jsonl")), "There is no chat to import"),
        (post("/import/estimate", files=upload("A")), "Import now"),
        (post("/import", files=upload("A")), "The chat is imported"),
        (post("/import/estimate", files=upload("A")), "All of this is here already"),
        (post("/import", files=[upload("B"), upload("C")]), "The chats are imported"),
    )
    post("/import", files=upload("Long", 19))
    rows = [(visitor.read("/import/progress"), " chapters")]
    app.settle()
    rows.append((visitor.read("/import/progress"), "Done"))
    check(*rows)
    provider.summarise = lambda body: "In character."
    post("/import", files=upload("Failing", 19))
    app.settle()
    check((rows[1][0],), (visitor.read("/import/progress"), "Some recaps are missing"))


def test_a_chat_says_what_kind_it_is_and_where_it_came_from(product, monkeypatch):
    monkeypatch.setattr("storysofar.reports.listing.MOST_FOUND", 1)
    app = product()
    visitor, player = Visitor(app), Player(app)
    read, nothing_yet = visitor.read, visitor.read("/chats")
    trunk = player.say(*"ABCDEFGHIJKL")
    alone = read("/chats")
    del player.messages[12:]
    branch = player.say("Another way")
    imported = visitor.post("/import", files=upload("Old")).request.path.removeprefix("/chats/")
    folded(app)
    check(
        (nothing_yet, "A chat appears here once"),
        (alone,),
        (read(at("", trunk)), ">Branch<"),
        (read(at("", branch)), "Where this one began"),
        (read(at("erase")), "holds the only copy"),
        (read(at("erase", trunk)), "The copy in your chat app is not touched"),
        (read(at("prompt", imported)), "Nothing has been sent"),
        (read(at("prompt", trunk)),),
        (read(at("read")), "The AI reads a recap of these", "Not folded"),
        (read(at("read", trunk)), "Not folded"),
        (read(at("read") + "?q=turn0"), "The AI reads a recap of these"),
    )
    check(
        (visitor.post(at("start", trunk), position=6), "The story now starts there"),
        (visitor.post(at("start", trunk), position=999), "The story must start at"),
    )
    check((read("/chats?q=turn0"),), (read("/chats?q=maren"), "Only the newest"))
    check((read(at("options", trunk)), "will know this story"), (read(at("options", imported)), "has no card"))


def test_a_rollback_says_how_much_of_the_version_is_in_use(product):
    player = Player(product())
    app, visitor = player.app, Visitor(player.app)
    for labels in ("ABCDEF", "GHIJKL"):
        id = player.say(*labels)
        app.dialog("POST", id, "/summary")
        app.settle()
    rows = [(visitor.read(at("versions", id)), "In use"), (visitor.read(at("version/2", id)),)]
    for position, words in ((18, "Only part of version 2"), (6, "No recap of version 2")):
        player.messages[position] = said("user", prose(f"Changed{position}"))
        assert player.say(f"Next{position}") == id
        rows.append((visitor.post(at("rollback/2", id)), words))
    rows.append((visitor.read(at("versions", id)), "Newest, but some of its messages have changed"))
    cleared = clear(app.service.chats, app.service.chats.cache.by_id("owner", id))
    check(*rows, (visitor.read(at(f"version/{cleared}", id) + "?old=0"), "This version has no recaps"))


def test_the_login_page_gives_its_hint_or_its_refusal(product):
    visitor = Visitor(product(access_key=KEY))
    check(
        (visitor.read("/login"), "Use the access key that"),
        (visitor.post(at("fold")), "Your login has ended"),
        (visitor.log_in("wrong"), "unknown or revoked"),
        (visitor.log_in(KEY), "Log out (owner)"),
    )

"""What forms answer, and that no sentence about state is left out of the tables here and beside this file."""

from io import BytesIO

from sqlalchemy.exc import OperationalError

from storysofar.access import add_key
from tests.dashboard import sentences
from tests.dashboard.visitor import CHAT, Player, Visitor, at, field, folded, play, recaps_of, upload
from tests.files.test_gathering import WORDS, export, zipped
from tests.product import prose

KEY = "the-owners-own-access-key"


def test_every_sentence_about_state_has_a_row_that_shows_it_and_one_that_must_not():
    assert sentences.about_state() - sentences.in_a_table() == set()


def test_a_form_about_a_chat_reports_only_what_it_did(product, table):
    app = folded(product())
    visitor, recap = Visitor(app), recaps_of(app)[0]
    post, edit = visitor.post, at(f"recap/{recap['id']}")
    with table() as says:
        says(post(at("rename"), text="The inn"), "Saved.")
        says(post(at("rename"), text=" "), "A name cannot be empty")
        says(post("/character/name", card="Maren", text=" "), "A name cannot be empty")
        says(post(at("memory"), budget_tokens="799", remember_hidden=""), "A budget is a whole number")
        says(post(at("memory"), budget_tokens="800", remember_hidden=""), "Saved.")
        says(post(at("profile"), profile="one that was deleted"), "That did not work")
        says(post(edit, text=recap["text"]), "Nothing was changed")
        says(post(at(f"rewrite/{recap['id']}"), text="Typed"), "would replace your words")
        says(visitor.read(edit))
        says(post(edit, text="Mine"), "The next reply will use your words")
        says(post(edit, text="Late"), "That recap is no longer in use", "Here is what you wrote")
        says(post(at("fold")), "There is nothing to fold yet")
        says(post(at("rollback/3")), "This chat has no such version")
        says(post(at("rollback/1")), "The story is back")
        says(post(at("erase")), "Nothing was erased")
        says(post(at("erase"), csrf_token="", sure="on"), "This form has expired")
        says(post(at("erase"), sure="on"), "The chat is erased")
        says(post(at("erase"), sure="on"), "There is no such chat")


def test_a_pin_is_said_to_be_added_changed_or_gone_only_when_it_is(product, table, monkeypatch):
    monkeypatch.setattr("storysofar.stories.pinning.MOST_PINS", 1)
    app = product()
    app.chat("Hello", CHAT)
    post = Visitor(app).post
    with table() as says:
        says(post(at("pin"), text=" "), "The text cannot be empty")
        pin = field(says(post(at("pin"), text="Ilya cannot swim."), "It will be in every prompt"), "pin")
        says(post(at("pin"), text="One more"), "as many pins as it can hold")
        says(post(at("repin"), pin=pin, text="Ilya can swim."), "The next reply will use your words")
        undo = field(says(post(at("unpin"), pin=pin), "The pin is removed"), "undo")
        says(post(at("unpin"), pin=pin), "That pin is already gone")
        says(post(at("restore"), undo=undo), "The pin is back")


def test_a_story_is_promised_to_another_chat_only_where_it_can_be_given(product, table):
    app = product()
    visitor, player = Visitor(app), Player(app)
    id, read, post = player.say("A", "B"), visitor.read, visitor.post
    app.chat("Hello", CHAT)
    imported = post("/import", files=upload("Old")).request.path.removeprefix("/chats/")
    app.dialog("POST", "blank", "/pins", {"text": "Pinned before the first turn"})
    with table() as says:
        says(read(at("options")))
        says(read(at("options", imported)), "has no card")
        says(post(at("continue", imported)), "has no card")
        says(post(at("carry", "blank"), to=CHAT), "This chat has no story yet")
        says(post(at("carry", id), to=CHAT), "The story is carried over")
        says(read(at("options", id)), "Your next new chat with this card")
        says(post(at("continue", id)), "Now start a new chat", "give it the story by hand")
        says(read(at("options", id)), "Your next new chat with this card", "Waiting for that chat")
        app.provider.reply = lambda body: prose("Long", 2000)
        player.say("C")
        post(at("memory", id), budget_tokens="800", remember_hidden="")
        says(read(at("", id)), "Most of this chat is not folded yet")
        says(post(at("continue", id), cancel="1"))
        says(post(at("continue", id)), "Most of this chat is not folded yet")


def test_the_start_of_the_story_is_said_to_move_only_where_it_does(product, table):
    player = Player(product())
    id, visitor = player.say(*"ABC"), Visitor(player.app)
    player.app.chat("Hello", CHAT)
    with table() as says:
        says(visitor.read(at("read", id) + "?move=1"), "All above this line is sent in full")
        says(visitor.read(at("read") + "?move=1"))
        says(visitor.post(at("start"), position=0), "can be moved only while")
        says(visitor.post(at("start", id), position=6), "The story now starts there")
        says(visitor.post(at("start", id), position=9), "The story must start at")


def test_a_setting_is_said_to_hold_or_else_what_it_must_be(product, provider, table):
    app = product(supervised=True, api_key=None)
    visitor = Visitor(app)
    post = visitor.post
    post("/providers/save", new="1", name="second", kind="compatible", base=provider.url, key=provider.key)
    with table() as says:
        says(post("/settings", budget_tokens="800", recall_tokens="0", daily_cap="1"), "It holds from the next")
        says(post("/settings", budget_tokens="799"), "nothing was saved", "A budget is a whole number")
        says(post("/settings", recall_tokens="-1"), "nothing was saved", "Enter a whole number")
        says(post("/settings", daily_cap="0"), "nothing was saved", "Enter an amount above 0")
        says(post("/settings", summary_provider="second"), "nothing was saved", "Enter the name of a model")
        says(post("/settings", summary_provider="second", summary_model="m"), "It holds from the next")
        says(Visitor(product(supervised=True)).read("/settings"), "Fixed by the environment")
        says(Visitor(product(api_key=None)).read("/settings"), "settings come from its environment")


def test_an_import_says_what_is_new_and_why_it_is_refused(product, table, monkeypatch):
    app = product()
    visitor = Visitor(app)
    post, archive = visitor.post, zipped({"a.jsonl": export(WORDS)})
    app.chat("Hello", CHAT)
    backup = visitor.get(at("export")).data
    post(at("erase"), sure="on")
    app.chat("Another story altogether", CHAT)
    with table() as says:
        says(post("/import"), "Choose a file first")
        says(post("/import", files=(BytesIO(b"{}"), "a.json")), "is an unknown kind of file")
        says(post("/import", files=(BytesIO(b"{oops"), "a.json")), "cannot be read as a chat")
        says(post("/import", files=(BytesIO(backup), "a.json")), "Another chat has this chat's id")
        blank = BytesIO(export().encode()), "chats/blank.jsonl"
        says(post("/import", folder=blank), "There is no chat to import", "Empty chats, which are skipped")
        says(post("/import/estimate", files=upload("A")), "Import now", "Choose the same files again")
        says(post("/import", files=upload("A")), "The chat is imported")
        says(post("/import/estimate", files=upload("A")), "All of this is here already")
        says(post("/import", files=[upload("B"), upload("C")]), "The chats are imported")
        says(post("/import", files=(BytesIO(archive), "a.zip")), "The chat is imported")
        monkeypatch.setattr("web.dashboard.importing.MOST_UNPACKED_BYTES", 10)
        says(post("/import", files=(BytesIO(archive), "a.zip")), "This ZIP holds too much")
        app.app.config["MAX_CONTENT_LENGTH"] = 500
        says(post("/import", files=upload("D")), "too much at once")


def test_an_import_says_how_it_ended(product, provider, table, monkeypatch):
    monkeypatch.setattr("storysofar.folds.retries.FIRST_BACK_OFF", 0)
    app = product(budget_tokens=800)
    visitor = Visitor(app)
    with table() as says:
        visitor.post("/import", files=upload("Long", 19))
        says(visitor.read("/import/progress"), "of %(total)s chapters")
        app.settle()
        says(visitor.read("/import/progress"), "Done")
        provider.summarise = lambda body: "In character."
        visitor.post("/import", files=upload("Failing", 19))
        app.settle()
        says(visitor.read("/import/progress"), "Done", "Some recaps are missing")


def test_a_visitor_is_told_why_a_page_is_not_for_them(product, table, monkeypatch):
    app = product(access_key=KEY)
    owner, guest = Visitor(app), Visitor(app)
    owner.headers["Accept"] = "text/html"
    with table() as says:
        says(owner.read("/login"), "Use the access key that")
        says(owner.post(at("fold")), "Your login has ended")
        says(owner.log_in("wrong"), "unknown or revoked")
        owner.log_in(KEY)
        guest.log_in(add_key(app.service.database, "guest"))
        says(owner.read("/settings"))
        says(guest.get("/settings"), "Only the server's owner can see")
        says(owner.get("/chast"), "There is no such page")
        says(owner.get(at("", "x" * 201)), "There is no such page")
        says(owner.get(at("", "x" * 200)), "There is no such chat")
        says(owner.get("/v1"), "This address is for your chat app")
        for _ in range(9):
            says(guest.log_in("wrong"), "unknown or revoked")
        says(guest.log_in("wrong"), "Too many tries")

        def fail():
            raise OperationalError(None, None, OSError())

        monkeypatch.setattr(app.service.database, "_open", fail)
        says(owner.get("/chats"), "The database cannot be reached")


def test_the_library_says_why_it_shows_what_it_does(product, table, monkeypatch):
    monkeypatch.setattr("storysofar.reports.listing.MOST_FOUND", 1)
    app = product()
    read = Visitor(app).read
    with table() as says:
        says(read("/chats"), "A chat appears here once")
        Player(app).say("Amber")
        Player(app, greeting="waves").say("Birch")
        play(app, 1)
        says(read("/chats"))
        says(read("/chats?q=amber"))
        says(read("/chats?q=ambergris"), "No chat has these words")
        says(read("/chats?q=maren"), "Only the newest")
        says(read("/chats?card=Maren"), "It is a guess from the card", "Each chat with this card")
        says(Visitor(product(simulated=True)).read("/chats"), "the provider is simulated")

"""What a chat's pages say of its folds, its versions and its cost, and where they must not."""

import pytest
from sqlalchemy import update

from storysofar.store.models import calls
from storysofar.stories.story import clear
from tests.dashboard.visitor import CHAT, Player, Visitor, at, field, folded, play, recaps_of, upload
from tests.product import prose, said


def test_a_story_says_how_its_fold_stands(product, provider, table):
    app, summarise = product(), provider.summarise
    visitor = Visitor(app)
    play(app, 4)
    with table() as says:
        says(visitor.read(at("")), "still reads every message", "The next fold comes within")
        says(visitor.post(at("fold")), "still reads every message", "A fold is under way", "Writing recaps")
        provider.summarise = lambda body: "In character."
        app.settle()
        says(visitor.read(at("")), "still reads every message", "Waiting to try the recap again")
        says(visitor.read(at("work")), "Waiting to try the recap again")
        provider.summarise = summarise
        visitor.post(at("fold"))
        app.settle()
        says(visitor.read(at("")), "The next fold comes within")
        says(visitor.read(at("work")), "Finished.")
        for message in ("Hello", prose("Long", 900)):
            app.chat(message, "full")
        visitor.post(at("memory", "full"), budget_tokens="800", remember_hidden="")
        says(visitor.read(at("", "full")), "still reads every message", "as soon as there is enough to fold")


def test_a_failed_fold_and_a_failed_rewrite_each_say_what_follows_until_it_is_over(
    product, provider, table, monkeypatch
):
    app, summarise = product(), provider.summarise
    visitor, provider.summarise = Visitor(app), lambda body: "In character."
    with table() as says:
        page = Visitor(folded(app)).read("/")
        says(page, "could not be written", "the prompt stays longer", "It will be tried again", "may help")
        provider.summarise = summarise
        visitor.post(at("fold"))
        app.settle()
        says(visitor.read("/"))

        monkeypatch.setattr("storysofar.folds.retries.FIRST_BACK_OFF", 0)
        recap, provider.summarise = recaps_of(app)[0], lambda body: "In character."
        visitor.post(at(f"rewrite/{recap['id']}"), text=recap["text"])
        app.settle()
        page = visitor.read(at(""))
        says(page, "could not write a recap again", "The old text stays in use", "Trying has stopped", "may help")
        says(visitor.read(at("work")), "Stopped.")
        says(visitor.post("/dismiss", notice=field(page, "notice")))
        assert "old text" in Visitor(app).read("/")
        app.chat("Go on.", CHAT)
        says(Visitor(app).read("/"))


def test_a_chat_in_the_comparison_group_is_promised_no_pins_and_no_saving(product, table):
    usual, compared = (Player(product(unfolded_share=share), f"Keeper{share}") for share in (0, 1))

    def pin(player, words):
        return Visitor(player.app).post(at("pin", player.say(words)), text="Ilya cannot swim.")

    with table() as says:
        says(pin(usual, "Amber"), "It will be in every prompt", "The next fold comes within")
        says(Visitor(usual.app).read(at("cost", usual.id)), "Saving starts with")
        says(pin(compared, "Birch"), "get no pins or recaps", "which is never folded")
        says(Visitor(compared.app).read(at("cost", compared.id)))
    for player in (usual, compared):
        player.say("B")
        assert ("Ilya cannot swim." in player.app.sent) == (player is usual)


def test_a_hidden_start_is_pointed_out_until_it_is_remembered(product, table):
    player = Player(product())
    id, visitor = player.say("Amber", *"BCDEF"), Visitor(player.app)
    with table() as says:
        says(visitor.read(at("", id)), "still reads every message")
        del player.messages[3:8]
        player.say("G", "H")
        says(visitor.read(at("", id)), "no longer sends", "No recap yet.")
        says(visitor.read(at("versions", id)), "No recap yet.")
        assert "Amber" not in player.app.sent
        visitor.post(at("memory", id), budget_tokens="", remember_hidden="on")
        player.say("I")
        says(visitor.read(at("", id)), "still reads every message")
        assert "Amber" in player.app.sent


def test_a_chat_says_what_kind_it_is_and_where_it_came_from(product, table):
    app = folded(product())
    visitor, player = Visitor(app), Player(app)
    read, trunk = visitor.read, player.say(*"ABCDEFGHIJKL")
    del player.messages[12:]
    branch = player.say("Another way")
    imported = visitor.post("/import", files=upload("Old")).request.path.removeprefix("/chats/")
    with table() as says:
        says(read(at("", trunk)), "Branch")
        says(read(at("", branch)), "Where this one began")
        says(read(at("erase")), "holds the only copy")
        says(read(at("erase", trunk)), "The copy in your chat app is not touched")
        says(read(at("prompt", imported)), "Nothing has been sent")
        says(read(at("prompt", trunk)))
        says(read(at("read")), "The AI reads a recap of these", "Not folded")
        says(read(at("read", trunk)), "Not folded")
        says(read(at("read") + "?q=turn1"), "The AI reads a recap of these")


@pytest.mark.parametrize("mend", ["pin", "copy"])
def test_an_edit_is_missed_only_until_it_is_pinned_or_made_again(product, table, mend):
    player = Player(product(budget_tokens=800))
    app, id, visitor = player.app, player.say(*"ABCDEFGHIJKL"), Visitor(player.app)

    def edit(text):
        return visitor.post(at(f"recap/{recaps_of(app, id)[0]['id']}", id), text=text)

    app.settle()
    with table() as says:
        says(edit("The key is silver."), "Edited by you")
        player.messages[6] = said("user", prose("Changed"))
        assert player.say("Next") == id
        app.settle()
        says(visitor.read(at("", id)), "is no longer used", "The messages behind it have changed")
        if mend == "pin":
            says(visitor.post(at("pin", id), text="It rains. The key is silver."))
        else:
            says(edit("It rains. The key is silver."), "Edited by you")


def test_a_rollback_says_before_and_after_what_is_really_in_use(product, table):
    player = Player(product())
    app, visitor = player.app, Visitor(player.app)
    for labels in ("ABCDEF", "GHIJKL"):
        id = player.say(*labels)
        app.dialog("POST", id, "/summary")
        app.settle()
    visitor.post(at(f"recap/{recaps_of(app, id)[0]['id']}", id), text="Mine")
    rollback = at("rollback/2", id)
    with table() as says:
        says(visitor.read(rollback), "Your later edits leave")
        says(visitor.post(rollback), "The story is back")
        says(visitor.read(at("versions", id)), "In use")
        says(visitor.read(at("version/2", id)))
        says(visitor.read(at("rollback/1", id)))
        visitor.post(at("memory", id), budget_tokens="800", remember_hidden="")
        says(visitor.read(at("rollback/1", id)), "over this chat's budget")
        visitor.post(at("memory", id), budget_tokens="", remember_hidden="")
        player.messages[18] = said("user", prose("Changed"))
        assert player.say("Next") == id
        says(visitor.read(rollback), "Recaps of that version that cannot be used")
        says(visitor.post(rollback), "Only part of version")
        player.messages[6] = said("user", prose("Changed too"))
        assert player.say("And next") == id
        says(visitor.post(rollback), "No recap of version")
        says(visitor.read(at("versions", id)), "Newest, but some of its messages have changed")
        cleared = clear(app.service.chats, app.service.chats.cache.by_id("owner", id))
        says(visitor.read(at(f"version/{cleared}", id) + "?old=0"), "This version has no recaps")


def test_amounts_say_why_nothing_is_saved_and_what_they_leave_out(product, provider, table):
    app = product(prices={"dear": {"hit": 10_000, "miss": 10_000, "output": 10_000}})
    player, complete = Player(app, model="dear"), provider.complete

    def cost(id):
        return Visitor(app).read(at("cost", id))

    with table() as says:
        id = player.say(*"ABCD")
        says(cost(id), "Against", "The dashed line", "Nothing is saved yet")
        app.dialog("POST", id, "/summary")
        app.settle()
        says(cost(id), "Against", "The dashed line", "would have saved at least", "Extra cost", "A recap pays back")
        unpriced = Player(app, "Pike", model="unheard-of").say("A")
        says(cost(unpriced), "Unknown for this model", "no known price", "The plot appears after")
        provider.complete = lambda body: (*complete(body)[:2], None)
        app.chat("Hello", CHAT)
        assert "≈$" in says(cost(CHAT), "Against", "Nothing is saved yet", "marks an estimate", "The plot appears")


def test_the_doctor_names_one_cause_with_its_remedy(product, table):
    app = product()
    id = Player(app).say("A", "B")

    def with_cause(cause):
        with app.service.database.write() as connection:
            connection.execute(update(calls).values(cause=cause, lost_tokens=500))
        return Visitor(app).read(at("cost", id))

    with table() as says:
        says(with_cause(None), "Nothing is breaking the provider's cache")
        says(with_cause("head"), "A line near the top", "Remove the macro")
        says(with_cause("fields"), "The model or its options changed", "Keep the model")
        says(with_cause("window"), "The oldest messages were dropped", "Raise the context limit")
        says(with_cause("note"), "moves through the newest messages", "Lower its depth")
        says(with_cause("rules"), "puts long rules", "There they are paid for in full")
        says(with_cause("edit"), "An earlier message was edited", "needs no remedy")
        says(with_cause("fold"), "most misses come from folds", "A fold is paid for once")
        says(with_cause("recall"), "Most misses come from recalling", "the price of remembering")
        says(with_cause("steady"), "steady prefix is at work", "The changing lines sit")
        says(with_cause("expired"), "cache went cold", "That is normal")


def test_the_doctor_offers_steady_prefix_only_where_it_would_pay_and_until_it_is_on(product, table):
    app = product()
    visitor = Visitor(app)

    def with_a_clock(player, turns, card):
        for turn in turns:
            player.messages[0] = said("system", card.format(f"It is 10:{turn:02}."))
            player.say(f"Turn{turn}")
        return visitor.read(at("cost", player.id))

    with table() as says:
        player, card = Player(app), f"Mood: calm.\n{{}}\n{prose('Card', 900)}"
        with_a_clock(player, range(5), card)
        page = with_a_clock(player, [5], card := card.replace("calm", "angry"))
        assert "It is 10:04." in says(page, "A line near the top", "It would have saved")
        visitor.post(at("steady", player.id), steady="on")
        says(with_a_clock(player, range(6, 10), card))

        one_paragraph = Player(app, "Pike")
        del one_paragraph.messages[1:3]
        says(with_a_clock(one_paragraph, range(20, 26), f"{{}} {prose('Card', 900)}"), "A line near the top")

        ruled = Player(app, "Odo", after=[said("system", "\n".join(prose(f"Rule{n}") for n in range(40)))])
        says(visitor.read(at("cost", ruled.say(*"ABCDEF"))), "puts long rules", "It would have saved")
        visitor.post(at("steady", ruled.id), steady="on")
        says(visitor.read(at("cost", ruled.say(*"GHIJ"))))

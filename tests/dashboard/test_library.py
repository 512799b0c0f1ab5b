"""Chats by character, and what a card's next new chat starts with."""

import re
from io import BytesIO
from pathlib import Path

import pytest
from sqlalchemy import update

from storysofar.chores.cataloguing import name_chats
from storysofar.store.models import dialogs
from tests.dashboard.visitor import Player, Visitor, at, field
from tests.product import prose, said


def shelf(app, visitor):
    name_chats(app.service.database)
    return dict(re.findall(r'<span dir="auto">(.*?)</span> <span class="meta">(\d+)', visitor.read("/chats")))


def test_chats_are_grouped_and_found_by_their_character_and_not_by_their_hidden_id(product, database_url):
    app = product(database_url=database_url)
    first = Player(app).say("Морской")
    Player(app, greeting="mends a net").say("B")
    Player(app, "Pike").say("C")
    visitor = Visitor(app)
    assert shelf(app, visitor) == {"Maren": "2", "Pike": "1"}
    assert "status" not in visitor.read("/chats?card=Maren") and "Pike" not in visitor.read("/chats?card=Maren")

    visitor.post("/character/name", card="Maren", text="Gull Rock's keeper")
    Player(app, greeting="waves").say("D")
    assert shelf(app, visitor) == {"Gull Rock's keeper": "3", "Pike": "1"}
    for words, count in (("GULL", 3), ("морской", 1), (first, 0), ("chat", 0)):
        page = visitor.read(f"/chats?q={words}")
        assert (page.count('class="row"'), "No chat has these words" in page) == (count, not count)


def test_an_imported_chat_stands_with_the_live_ones_of_its_character(product):
    app = product()
    visitor, export = Visitor(app), Path(__file__).parents[1] / "data/sillytavern/export-solo.jsonl"
    visitor.post("/import", files=(BytesIO(export.read_bytes()), export.name))
    name = next(iter(shelf(app, visitor)))
    Player(app, name).say("A")
    assert f'"name":"{name}"' in export.read_text("utf-8").replace(": ", ":") and shelf(app, visitor) == {name: "2"}


@pytest.fixture
def old(product):
    player = Player(product(), user="ann")
    player.say("Amber", "Birch")
    Visitor(player.app).post(at("pin", player.id), text="Ilya cannot swim.")
    return player


def knows_the_story(player, *labels):
    player.say(*labels or ["Hello"])
    return "Amber" in player.app.sent and "Ilya cannot swim." in player.app.sent


def test_a_story_goes_on_in_the_next_new_chat_with_its_card_and_its_end_user_only(old):
    app, visitor = old.app, Visitor(old.app)
    assert "Now start a new chat" not in visitor.read(at("", old.id))
    assert not knows_the_story(Player(app, user="ann"), "Too early")
    assert "Now start a new chat" in visitor.post(at("continue", old.id)).text
    for stranger in (Player(app, "Pike", user="ann"), Player(app, user="bob"), Player(app)):
        assert not knows_the_story(stranger)

    old.say("Cedar")
    assert knows_the_story(Player(app, user="ann"), "A first try") and "Cedar" in app.sent
    sequel = Player(app, greeting="lights the lamp", user="ann")
    assert knows_the_story(sequel, "Other first words") and knows_the_story(sequel, "And on")
    assert not knows_the_story(Player(app, greeting="sleeps", user="ann"))
    assert "Now start a new chat" not in visitor.read(at("", old.id))
    assert at("", sequel.id) in visitor.read(at("options", old.id)).partition("Continued in")[2]


def test_continuing_can_be_cancelled(old):
    visitor = Visitor(old.app)
    visitor.post(at("continue", old.id))
    assert "Waiting for that chat" in visitor.read(at("options", old.id))
    visitor.post(at("continue", old.id), cancel="1")
    assert not knows_the_story(Player(old.app, greeting="waves", user="ann"))
    assert not re.search("Waiting for that chat|Continued in", visitor.read(at("options", old.id)))


def test_a_characters_chats_share_a_memory_while_its_switch_is_on(old):
    app, visitor = old.app, Visitor(old.app)

    def gets_the_pin(player):
        player.say("Hello")
        return "Ilya cannot swim." in app.sent

    name_chats(app.service.database)
    card = field(visitor.read("/chats?card=Maren"), "card")
    assert 'aria-checked="true"' in visitor.post("/character/memory", card=card, share="on").text
    new = Player(app, greeting="waves", user="ann")
    assert gets_the_pin(new) and gets_the_pin(new)
    assert "Pinned in other chats" in visitor.read(at("", new.id))
    assert not gets_the_pin(Player(app, "Pike", user="ann")) and not gets_the_pin(Player(app, user="bob"))
    assert 'aria-checked="false"' in visitor.post("/character/memory", card=card, share="off").text
    assert not gets_the_pin(new) and "Pinned in other chats" not in visitor.read(at("", new.id))


def test_a_story_goes_on_under_a_preset_that_ends_in_make_believe_turns_but_not_in_a_chat_under_way(product):
    app, after = product(), [said("assistant", prose("I will obey")), said("user", prose("Now write"))]
    old = Player(app, after=after)
    old.say("Amber", "Birch", "Cedar")
    Visitor(app).post(at("pin", old.id), text="Ilya cannot swim.")
    Visitor(app).post(at("continue", old.id))
    under_way = Player(app, greeting="sleeps", after=after)
    under_way.messages += [said(("user", "assistant")[at % 2], prose(f"Earlier{at}")) for at in range(12)]
    assert not knows_the_story(under_way) and not knows_the_story(Player(app, "Pike", after=after))
    assert knows_the_story(Player(app, after=after), "The same greeting")
    assert knows_the_story(Player(app, greeting="waves", after=after), "Another", "And on")


def test_a_removed_pin_cannot_be_brought_back_from_a_chat_that_is_erased(old):
    visitor, sequel = Visitor(old.app), Player(old.app, greeting="waves", user="ann")
    visitor.post(at("continue", old.id))
    pins = re.findall(r'name="pin" value="(\w+)"', visitor.read(at("", sequel.say("A"))))
    undos = [field(visitor.post(at("unpin", sequel.id), pin=pin).text, "undo") for pin in set(pins)]
    visitor.post(at("erase", old.id), sure="on")
    assert len(undos) == 2
    assert not any("cannot swim" in visitor.post(at("restore", sequel.id), undo=undo).text for undo in undos)


def with_lore(app, line="The tide is high.", **options):
    player = Player(app, **{"greeting": "waves", "user": "ann"} | options)
    player.messages.insert(3, said("system", line))
    return player


def test_a_story_is_offered_to_a_new_chat_whose_card_is_not_proven(old):
    visitor, new, stranger = Visitor(old.app), with_lore(old.app), with_lore(old.app, user="bob")
    visitor.post(at("continue", old.id))
    assert not knows_the_story(new, "Ahoy", "Avast") and not knows_the_story(stranger, "Ahoy", "Avast")
    assert re.findall(r'name="to" value="(.+?)"', visitor.read(at("", old.id))) == [new.id]
    assert "Continue its story here" not in visitor.read(at("", stranger.id))
    visitor.post(at("take-up", old.id), to=field(visitor.read(at("", new.id)), "to"))
    assert knows_the_story(new, "And on") and "Now start a new chat" not in visitor.read(at("", old.id))
    assert at("", new.id) in visitor.read(at("erase", old.id)).partition("will lose its story")[2]


def has_the_pin(player):
    player.say("Again")
    return "Ilya cannot swim." in player.app.sent


def test_a_namesake_joins_a_memory_only_when_the_user_says_so_and_can_be_moved_out(old):
    app, visitor, namesake = old.app, Visitor(old.app), with_lore(old.app)
    namesake.say("Ahoy", "Avast")
    assert shelf(app, visitor) == {"Maren": "2"}
    page = visitor.post("/character/memory", card="Maren", share="on").text
    assert re.findall(r'name="chat" value="(.+?)" checked', page) == [namesake.id] and not has_the_pin(namesake)
    assert not has_the_pin(with_lore(app, greeting="sleeps"))
    assert "Share the memory of Maren" in visitor.read(at("", namesake.id))
    visitor.post(at("card", namesake.id), card="Maren")
    assert has_the_pin(namesake) and has_the_pin(with_lore(app, greeting="sings"))
    visitor.post(at("card", namesake.id), card="")
    assert not has_the_pin(namesake) and has_the_pin(Player(app, greeting="hums", user="ann"))


def test_an_imported_chat_neither_joins_a_memory_nor_turns_it_on(old):
    app, visitor = old.app, Visitor(old.app)
    other = Player(app, greeting="waves", user="ann")
    other.say("Ahoy", "Avast")
    shelf(app, visitor)
    visitor.post("/character/memory", card="Maren", share="on")
    export = visitor.get(at("export", other.id)).data
    visitor.post(at("erase", other.id), sure="on")
    visitor.post("/character/memory", card="Maren", share="off")
    visitor.post("/import", files=(BytesIO(export), "chat.json"))
    assert shelf(app, visitor) == {"Maren": "2"} and 'aria-checked="false"' in visitor.read("/chats?card=Maren")


def test_chats_that_an_older_release_joined_by_a_guess_are_shown_to_confirm(product, database_url):
    app = product(database_url=database_url)
    first, same, namesake = Player(app, user="ann"), Player(app, greeting="hums", user="ann"), with_lore(app)
    for player in (first, same, namesake):
        player.say("Amber", "Birch")
    with app.service.database.write() as connection:
        connection.execute(update(dialogs).values(card="Maren", character="Maren", memory="card:Maren"))
        connection.execute(update(dialogs).filter_by(id=first.id).values(card_proof="head"))
    visitor = Visitor(app)
    name_chats(app.service.database)
    assert "by a guess" in visitor.read("/chats")
    assert re.findall(r'name="chat" value="(.+?)" checked', visitor.read("/chats?card=Maren")) == [namesake.id]
    visitor.post("/character/chats", card="Maren", chat=namesake.id, apart="1")
    assert "by a guess" not in visitor.read("/chats")
    assert {chat["id"] for chat in app.ok("GET", "/dialogs?memory=card:Maren")["dialogs"]} == {first.id, same.id}


@pytest.mark.parametrize("merged", [False, True])
def test_a_card_that_the_preset_puts_after_the_history_is_told_from_another(product, merged):
    app = product()

    def player(place, greeting):
        new = Player(app, after=[said("user" if merged else "system", prose(place))])
        new.messages[2:] = [said("assistant", greeting)]
        return new

    old = player("a drowned city", "it rains.")
    old.say("Amber", "Birch", "Cedar")
    Visitor(app).post(at("pin", old.id), text="Ilya cannot swim.")
    Visitor(app).post(at("continue", old.id))
    assert not knows_the_story(player("a desert", "it is hot."))
    assert knows_the_story(player("a drowned city", "it snows."), "Another start")


def test_a_character_counts_the_chats_that_its_page_lists_and_has_no_page_without_them(product):
    app = product()
    visitor, one_off = Visitor(app), Player(app)
    id = Player(app).say("A", "B")
    del one_off.messages[3]
    one_off.say("Name this chat")
    assert shelf(app, visitor) == {"Maren": "1"}
    visitor.post(at("erase", id), sure="on")
    assert visitor.get("/chats?card=Maren&q=a").location == "/chats?q=a"

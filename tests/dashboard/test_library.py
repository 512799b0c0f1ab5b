"""Chats by character, and what a card's next new chat starts with."""

import re
from io import BytesIO
from pathlib import Path

import pytest

from storysofar.chats.naming import name_chats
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


def test_another_card_with_the_same_name_stands_apart_and_gets_no_story(old):
    visitor, namesake = Visitor(old.app), Player(old.app, greeting="draws a sword", user="ann")
    namesake.messages[2] = said("system", "Maren is a pirate queen.\nNo fleet has outrun Maren.")
    visitor.post(at("continue", old.id))
    assert not knows_the_story(namesake, "Ahoy", "Avast")
    assert re.findall(r'>Maren</span> <span class="meta">(\d+)', visitor.read("/chats")) == ["1", "1"]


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


def test_a_chat_that_was_under_way_when_first_seen_goes_on_in_a_new_one(product):
    old = Player(product())
    for label in ("First", "Second", "Third"):
        old.messages += [said("user", prose(label)), said("assistant", f"Maren nods. {prose(f'{label} reply')}")]
    old.say("Amber", "Birch")
    Visitor(old.app).post(at("pin", old.id), text="Ilya cannot swim.")
    Visitor(old.app).post(at("continue", old.id))
    assert not knows_the_story(Player(old.app, "Pike")) and knows_the_story(Player(old.app))


def test_a_character_counts_the_chats_that_its_page_lists_and_has_no_page_without_them(product):
    app = product()
    visitor, one_off = Visitor(app), Player(app)
    id = Player(app).say("A", "B")
    del one_off.messages[3]
    one_off.say("Name this chat")
    assert shelf(app, visitor) == {"Maren": "1"}
    visitor.post(at("erase", id), sure="on")
    assert visitor.get("/chats?card=Maren&q=a").location == "/chats?q=a"

"""What the pages let a user know: how requests end, what is wrong, and what to do about it."""

import re

import pytest
from sqlalchemy.exc import OperationalError

from storysofar.access.keys import add_key
from storysofar.demo.completions import StandInError
from storysofar.errors import Fault
from storysofar.reports.changes import changes
from storysofar.store import notices, provider_states
from tests.dashboard.visitor import CHAT, Player, Visitor, at, field, folded, play, recaps_of
from tests.product import prose, said

KEY = "the-owners-own-access-key"
TROUBLE = re.compile("notice (warning|bad)|state (bad|waiting)")


def ask(app, path="/v1/chat/completions", **options):
    body = {"message": "Hi", "dialog_id": "a"} if path == "/chat" else {"messages": [said("user", "Hi")]}
    return app.call("POST", path, body, **options).status_code


def refusing(status, message="No."):
    def complete(body):
        raise StandInError(status, message)

    return complete


def test_a_healthy_chat_raises_no_notice_on_any_page(product):
    visitor = Visitor(folded(product()))
    for path in ("/", "/setup", "/settings", "/spending", "/chats", *map(at, ("", "cost", "versions"))):
        assert not TROUBLE.search(visitor.read(path)), path


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/chat"])
def test_set_up_shows_how_the_last_request_ended(product, provider, path):
    app, complete = product(), provider.complete
    visitor, other_process = Visitor(app), Visitor(product())
    assert "state waiting" in visitor.read("/setup")
    for status in (400, 403, 429, 503):
        provider.complete = refusing(status, "Quoting <Maren>")
        assert ask(app, path) == status
        page, elsewhere = visitor.read("/setup/arrival"), other_process.read("/setup/arrival")
        assert "state bad" in page and f"HTTP {status} · Quoting &lt;Maren" in page
        assert f"HTTP {status}" in elsewhere and "Maren" not in elsewhere
        provider.complete = complete
        assert ask(app, path) == 200 and "state ok" in visitor.read("/setup/arrival")


def test_set_up_shows_a_request_that_we_refused_to_its_own_key_only(product):
    app = product(access_key=KEY)
    owner, guest = Visitor(app), Visitor(app)
    owner.log_in(KEY)
    guest.log_in(add_key(app.service.database, "guest"))
    assert ask(app, "/p/nobody/v1/chat/completions") == 404
    assert "no provider named nobody" in owner.read("/setup") and "state waiting" in guest.read("/setup")


def test_a_synced_chat_counts_as_a_request_that_arrived(product):
    app = product()
    app.dialog("POST", "inn", "/sync", {"messages": [said("user", "Hi")]})
    page = Visitor(app).read("/setup/arrival")
    assert "state ok" in page and at("", "inn") in page


def test_an_empty_balance_is_shown_until_a_reply_and_no_longer(product, provider):
    app, complete = product(api_key=None, supervised=True), provider.complete
    visitor = Visitor(app)
    visitor.post("/providers/save", key=provider.key)
    provider.complete = refusing(402)
    assert ask(app) == 402
    app.service.database.change(provider_states.pause, "default", Fault.NO_BALANCE)
    provider.complete = complete
    for form in ("/providers/check", "/providers/save"):
        visitor.post(form, key=provider.key)
        assert "balance" in visitor.read("/chats")
    assert ask(app) == 200 and not TROUBLE.search(visitor.read("/setup"))


def test_a_refused_key_is_shown_with_a_remedy_for_this_user_until_a_test_passes(product, provider):
    app, good = product(access_key=KEY), provider.key
    owner, guest = Visitor(app), Visitor(app)
    owner.log_in(KEY)
    guest.log_in(add_key(app.service.database, "guest"))
    provider.key = "sk-replaced"
    assert ask(app) == 401
    assert "DEEPSEEK_API_KEY" in owner.read("/chats")
    assert TROUBLE.search(page := guest.read("/chats")) and "DEEPSEEK_API_KEY" not in page
    provider.key = good
    owner.post("/providers/check")
    assert not TROUBLE.search(owner.read("/chats"))


def test_troubles_of_the_server_show_only_while_they_last(product, monkeypatch):
    app = product(supervised=True)
    visitor = Visitor(app)
    assert "retired" in visitor.post("/settings", model="deepseek-chat").text
    assert not TROUBLE.search(visitor.post("/settings", model="").text)
    monkeypatch.setattr("storysofar.reports.alarms.STARTING_SECONDS", -1)
    assert "worker" in visitor.read("/chats")
    app.service.database.change(notices.post_notice, notices.PULSE, "alive", 600)
    assert not TROUBLE.search(visitor.read("/chats"))
    monkeypatch.setattr(app.service.database.file, "disk_is_full", lambda: True)
    assert "disk" in visitor.read("/chats")

    def fail():
        raise OperationalError(None, None, OSError())

    monkeypatch.setattr(app.service.database, "_open", fail)
    assert "database cannot be reached" in visitor.get("/chats").text


def test_only_the_owner_sees_which_keys_have_spent_the_servers_cap(product):
    app = product(access_key=KEY, daily_cap=0.5, prices={"deepseek-flash": {"hit": 1e6, "miss": 1e6, "output": 0}})
    owner, guest, key = Visitor(app), Visitor(app), add_key(app.service.database, "guest")
    owner.log_in(KEY)
    guest.log_in(key)
    assert [ask(app, headers={"Authorization": f"Bearer {key}"}), ask(app)] == [200, 402]
    assert 'href="/spending"' in owner.read("/chats") and "whole server" in guest.read("/chats")
    assert re.search(r"\$0\.50.*<td>guest</td><td>\$[1-9]", owner.read("/spending"), re.DOTALL)
    assert guest.get("/spending").status_code == 403


def test_the_login_page_tells_the_owner_how_to_get_in(product):
    app = product()
    add_key(app.service.database, "guest")
    assert "storysofar key add owner" in Visitor(product()).read("/login")
    assert "STORYSOFAR_ACCESS_KEY" in Visitor(product(access_key=KEY)).read("/login")


def test_a_failed_fold_is_shown_until_a_recap_is_written(product, provider):
    app, summarise = product(), provider.summarise
    visitor, provider.summarise = Visitor(app), lambda body: "In character."
    assert "could not be written" in Visitor(folded(app)).read("/")
    provider.summarise = summarise
    visitor.post(at("fold"))
    app.settle()
    assert not TROUBLE.search(visitor.read("/"))


def test_a_chat_in_the_comparison_group_is_promised_no_pins(product):
    player = Player(product(unfolded_share=1))
    assert "notice warning" in Visitor(player.app).post(at("pin", player.say("A")), text="Ilya cannot swim.").text


def test_an_edit_that_goes_out_of_use_is_pointed_out_until_it_is_pinned(product):
    player = Player(product(budget_tokens=800))
    app, id, visitor = player.app, player.say(*"ABCDEFGHIJKL"), Visitor(player.app)
    app.settle()
    visitor.post(at(f"recap/{recaps_of(app, id)[0]['id']}", id), text="The key is silver.")
    player.messages[6] = said("user", prose("Changed"))
    player.say("Next")
    app.settle()
    assert field(visitor.read(at("", id)), "text") == "The key is silver."
    assert "no longer used" not in visitor.post(at("pin", id), text="The key is silver.").text


def test_the_doctor_gives_no_all_clear_where_the_provider_reports_no_cache(product, provider):
    app, complete = product(), provider.complete
    id = Player(app).say("A", "B")
    assert "state ok" in Visitor(app).read(at("cost", id))
    provider.complete = lambda body: (*complete(body)[:2], {"prompt_tokens": 500, "completion_tokens": 9})
    page = Visitor(app).read(at("cost", Player(app, "Pike").say("C", "D")))
    assert "cannot tell" in page and "state ok" not in page


def test_the_doctor_quotes_a_changing_line_and_offers_steady_prefix_until_it_is_on(product):
    player = Player(product())
    visitor = Visitor(player.app)

    def with_a_clock(turns):
        for turn in turns:
            player.messages[0] = said("system", f"Mood: calm.\nIt is 10:{turn:02}.\n{prose('Card', 900)}")
            player.say(f"Turn{turn}")
        return visitor.read(at("cost", player.id))

    assert re.search(r"It is 10:0\d.*would have saved", with_a_clock(range(6)), re.DOTALL)
    visitor.post(at("steady", player.id), steady="on")
    assert "would have saved" not in with_a_clock(range(6, 10))


def test_the_last_prompt_says_when_the_chat_has_changed_since(product):
    player = Player(product())
    id, visitor = player.say(*"ABC"), Visitor(player.app)

    def is_outdated():
        return 'id="outdated"' in visitor.read(at("prompt", id))

    assert not is_outdated()
    visitor.post(at("pin", id), text="Ilya cannot swim.")
    assert is_outdated()
    player.say("D")
    assert not is_outdated()
    visitor.post(at("start", id), position=6)
    assert "no longer kept" in visitor.read(at("prompt", id))


def test_a_chat_found_by_words_that_lie_apart_opens_on_them(product):
    app = product()
    play(app, 1, words="Under the *walnut* tree. ")
    play(app, 1, words="An apple tree. ")
    app.dialog("PATCH", CHAT, json={"title": "Maren"})
    assert "<mark>Maren</mark>" in Visitor(app).read("/chats?q=Maren walnut tree")
    page = Visitor(app).read(at("read") + "?q=Maren walnut tree")
    assert page.index("*<mark>walnut</mark>* <mark>tree</mark>") < page.index("apple <mark>tree</mark>")


@pytest.mark.parametrize("clauses", [40, 2000])
@pytest.mark.parametrize("comma", ["，", ""])
def test_one_changed_character_is_all_that_a_long_paragraph_shows_as_changed(clauses, comma):
    start, end = (f"{words}{comma}" * clauses for words in ("她提着灯走过石桥", "雨一直没有停"))
    assert changes(f"{start}铜{end}", f"{start}银{end}") == [
        [("same", start), ("removed", "铜"), ("added", "银"), ("same", end)]
    ]

import json
import os
import re
import shutil
import threading
from types import SimpleNamespace

import pytest
import requests
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from storysofar.access.keys import add_key
from storysofar.demo.provider import StandIn, StandInError
from storysofar.errors import Fault
from storysofar.store import provider_states
from tests.dashboard.visitor import CHAT, Player, at, folded, pages_of, play, recaps_of
from tests.product import prose, retold, said, text_in
from tests.servers import wait_until

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HTML = """'"></textarea></title><script>alert(1)</script><img id=planted src=x onerror=alert(1)>{{ 7*7 }} %(x)s """

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed (Debian: chromium)")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Serves an app and opens a page on it. A policy violation is a console error, and any of those fails the test."""
    faults, opened = [], []

    def open_page(app, path="/", refusals=(), **options):
        server = make_server("127.0.0.1", 0, app.app, threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        page = browser.new_page(base_url=f"http://127.0.0.1:{server.port}", **{"locale": "en-US", **options})
        opened.append((page, server))

        def note(message):
            # Chromium logs the status of a refused form as an error.
            if message.type == "error" and not any(f"status of {status}" in message.text for status in refusals):
                faults.append(message.text)

        page.on("console", note)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(path)
        return page

    yield open_page
    for page, server in opened:
        page.close()
        server.shutdown()
        server.server_close()
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).or_(page.get_by_role("link", name=name, exact=True)).first.click()


def test_the_first_run_goes_from_a_key_to_the_first_request(product, provider, visit):
    app = product(api_key=None, supervised=True)
    with app.service.database.write() as connection:
        provider_states.pause(connection, "default", Fault.KEY_REFUSED)
    page = visit(app, refusals=[400], permissions=["clipboard-read", "clipboard-write"])
    page.get_by_label("Provider key").fill("sk-mistyped")
    press(page, "Test and save")
    expect(page.get_by_role("alert")).to_contain_text("refuses this key")
    assert app.settings.api_key is None

    page.get_by_label("Provider key").fill(f" {provider.key} ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The key works, and is saved.")).to_be_visible()
    assert provider.key not in page.content() and "paused" not in page.content()
    assert os.name == "nt" or app.settings.key_file.stat().st_mode & 0o077 == 0

    expect(page.get_by_text("Copied")).to_have_count(0)
    press(page, "Copy")
    expect(page.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == page.url.replace("/setup", "/v1")
    expect(page.locator("#arrival")).to_contain_text("Waiting for the first request")
    app.proxy([said("user", "Hi")])
    expect(page.locator("#arrival")).to_contain_text("It works.")

    provider.reply = lambda body: "Well met."
    page.get_by_label("Your message").fill("Good evening")
    page.keyboard.press("Enter")
    expect(page.locator("#trial .said")).to_have_text(["Good evening", "Well met."])
    expect(page.get_by_label("Your message")).to_be_focused()

    expect(page.get_by_text("The server did not answer")).to_have_count(0)
    page.route("**/setup/try", lambda route: route.fulfill(body=""))
    page.get_by_label("Your message").fill("Are you there?")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The server did not answer")).to_be_visible()


def test_an_edit_reaches_the_next_prompt_and_a_rollback_takes_it_out(product, visit):
    app = folded(product(access_key="the-owners-own-access-key"))
    before = app.dialog("GET", CHAT, "/recaps")
    page = visit(app, at(""))
    expect(page.locator("[autofocus]")).to_be_focused()  # a browser gives the focus a frame after the page has loaded
    page.keyboard.type("the-owners-own-access-key\n")
    press(page, "Edit")
    expect(page.locator("#source")).to_contain_text(prose("Turn0"))
    page.get_by_label("Edit this recap").fill("The key is silver.\n钥匙是银的。")
    press(page, "Save")
    expect(page.locator("#story")).to_contain_text("Edited by you")
    app.chat("What is the key made of?", CHAT)
    assert "The key is silver.\n钥匙是银的。" in app.sent

    press(page, "Versions")
    press(page, "What changed")
    expect(page.locator("#changes ins").first).to_have_text("The key is silver.")
    page.go_back()
    press(page, f"Roll back to version {before['version']}")
    press(page, "Roll back")
    expect(page.get_by_text("The story is back at version")).to_be_visible()
    app.chat("And now?", CHAT)
    assert "silver" not in app.sent and before["recaps"][0]["text"] in app.sent


def test_an_import_shows_its_cost_then_its_progress_then_the_story(product, provider, visit, tmp_path):
    app, file = product(budget_tokens=800), tmp_path / "灯塔.json"
    file.write_text(json.dumps([said(("user", "assistant")[at % 2], prose(f"Line{at}")) for at in range(30)]))
    page = visit(app, "/import")
    page.get_by_label("Chat files").set_input_files(file)
    press(page, "Check the cost")
    expect(page.locator("#estimate")).to_contain_text(re.compile(r"New messages\s*30.*\$0\.0", re.DOTALL))
    assert app.announced == []
    press(page, "Import now")
    expect(page.locator("#work")).to_contain_text(re.compile(r"0 of \d chapters"))
    app.settle()
    expect(page.locator(".recap").first).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("灯塔")


def test_an_estimate_never_stands_beside_other_files_than_its_own(product, visit):
    page, held = visit(product(), "/import"), []

    def choose(length):
        data = json.dumps([said("user", f"Line{at}") for at in range(length)]).encode()
        page.get_by_label("Chat files").set_input_files({"name": f"{length}.json", "mimeType": "", "buffer": data})

    page.route("**/estimate", lambda route: held.append(route), times=1)
    choose(3)
    press(page, "Check the cost")
    expect(page.locator("#estimate")).to_have_attribute("aria-busy", "true")
    choose(5)
    press(page, "Check the cost")
    expect(page.locator("#estimate")).to_contain_text(re.compile(r"New messages\s*5"))
    choose(7)
    expect(page.locator("#estimate")).to_be_empty()


def test_a_fold_that_ends_does_not_reload_a_page_with_unsaved_text(product, visit):
    app = product()
    play(app, 4)
    page = visit(app, at(""))
    press(page, "Fold now")
    expect(page.locator("#work")).to_contain_text("Writing recaps")
    page.locator("#pin").fill("Half a thought")
    app.settle()
    expect(page.locator("#work")).to_contain_text("Finished")
    expect(page.locator("#pin")).to_have_value("Half a thought")


@pytest.mark.slow
def test_html_in_a_chat_stays_text_on_every_page_and_all_fit_a_phone(product, provider, visit):
    app, id = product(), "'\"><img id=planted>"
    provider.reply, provider.summarise = lambda body: HTML + "W" * 200, lambda body: retold(body, HTML)
    folded(app, id, HTML)
    app.dialog("POST", id, "/pins", {"text": HTML})
    app.dialog("PATCH", id, json={"title": HTML})
    page = visit(app, locale="zh-CN", color_scheme="dark", viewport={"width": 360, "height": 700})
    expect(page.locator(".plot canvas")).to_have_count(2)
    for path in ("/", "/chats", "/setup", *pages_of(app, id), "/import", "/reference"):
        page.goto(path)
        assert HTML.strip() in page.locator("main").inner_text() or path in ("/import", "/reference"), path
        assert page.locator("#planted").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    page.goto(at(f"recap/{recaps_of(app, id)[0]['id']}", id))
    expect(page.locator("#text")).to_have_value(recaps_of(app, id)[0]["text"])


class ChatApp:
    """Talks to a running server, at an address copied from a page."""

    def __init__(self, base):
        self.base = base

    def proxy(self, messages):
        response = requests.post(f"{self.base}/chat/completions", json={"model": "m", "messages": messages}, timeout=60)
        assert response.status_code == 200, response.text
        return SimpleNamespace(json=response.json(), headers=response.headers)


@pytest.mark.slow
def test_a_new_user_gets_to_a_second_provider_a_corrected_memory_and_a_sequel_with_no_file(up, provider, browser):
    server = up(DEEPSEEK_API_BASE=None, DEEPSEEK_API_KEY=None)
    with StandIn() as second, browser.new_page(base_url=server.url, locale="en-US") as page:

        def enter(form, stand_in):
            form.get_by_label("Provider", exact=True).select_option("compatible")
            form.get_by_label("The provider's base URL").fill(stand_in.url)
            form.get_by_label("Provider key").fill(stand_in.key)
            press(form, "Test and save")
            expect(page.get_by_text("The key works, and is saved.")).to_be_visible()

        page.goto("/")
        enter(page, provider)
        press(page, "Settings")
        page.get_by_text("Add a provider").click()
        page.get_by_label("A short name").fill("second")
        enter(page.locator("#add-provider"), second)
        page.get_by_label("Budget, in tokens").fill("800")
        press(page, "Save")
        expect(page.get_by_text("It holds from the next message on.")).to_be_visible()

        app = ChatApp(page.locator("#address-second").input_value())
        Player(app, "Pike").say("Flour")
        player = Player(app)
        player.say("Ahoy", "The Schlüssel is brass", *"CDEFGHIJKLMN")
        wait_until(lambda: server.call("GET", f"/dialog/{player.id}/recaps").json()["recaps"])
        server.settle()
        assert second.summary_calls and not provider.summary_calls

        press(page, "Chats")
        page.get_by_label("Search names and messages").fill("SCHLÜSSEL")
        page.keyboard.press("Enter")
        expect(page.locator(".row")).to_have_count(1)
        page.get_by_role("link", name="Maren ·").click()
        page.get_by_text("The AI reads a recap of these").first.click()
        press(page, "Edit")
        page.get_by_label("Edit this recap").fill("The key is silver.")
        press(page, "Save")
        expect(page.locator("#story")).to_contain_text("Edited by you")
        player.say("And the key?")
        assert "The key is silver." in text_in(second.chat_calls[-1])

        press(page.get_by_role("navigation", name="This chat"), "Settings")
        press(page, "Continue in a new chat")
        expect(page.locator("#sequel")).to_be_visible()
        Player(app, greeting="lights the lamp").say("A first try")
        Player(app, greeting="lights the lamp").say("Other first words", "And on")
        assert "The key is silver." in text_in(second.chat_calls[-1])
        page.reload()
        expect(page.locator("#sequel")).to_have_count(0)


PHONE = {"viewport": {"width": 360, "height": 700}}


@pytest.mark.slow
def test_what_the_pages_say_stays_true_through_failures_and_changes(product, provider, visit):
    app, complete = product(), provider.complete
    page, player = visit(app, "/setup", **PHONE), Player(app)

    def fail(status, message):
        def refuse(body):
            raise StandInError(status, message)

        provider.complete = refuse
        app.call("POST", "/v1/chat/completions", {"messages": [said("user", "Hi")]})
        provider.complete = lambda body: (*complete(body)[:2], {"prompt_tokens": 500, "completion_tokens": 9})

    fail(400, "Model Not Exist")
    expect(page.locator("#arrival")).to_contain_text("Model Not Exist")
    player.say("A")
    expect(page.locator("#arrival .ok")).to_be_visible()
    fail(503, "Overloaded")
    expect(page.locator("#arrival")).to_contain_text("503")
    fail(402, "Insufficient Balance")
    expect(page.locator("#arrival")).to_contain_text("balance")
    player.say("B", "C")
    page.locator("#arrival a").click()
    expect(page.locator(".notice.warning")).to_have_count(0)

    page.locator("#pin").fill("Ilya cannot swim.")
    press(page, "Pin it")
    press(page, "Last prompt")
    expect(page.locator("#outdated")).to_be_visible()
    player.say("D")
    page.reload()
    expect(page.locator("#outdated")).to_have_count(0)
    expect(page.locator(".prompt")).to_contain_text("Ilya cannot swim.")
    press(page, "Cost")
    expect(page.locator("#doctor")).to_contain_text("cannot tell")


@pytest.mark.slow
def test_nothing_that_the_user_entered_is_lost_on_the_way(product, provider, visit):
    app = product(supervised=True)
    page = visit(app, "/settings", **PHONE)
    page.get_by_label("Budget, in tokens").fill("9000")
    page.get_by_label("Daily cap").fill("0.20")
    page.get_by_text("Add a provider").click()
    page.get_by_label("A short name").fill("relay")
    page.get_by_label("The provider's base URL").fill(provider.url)
    page.get_by_label("Provider", exact=True).select_option("anthropic")
    page.get_by_label("Provider key").fill(provider.key)
    press(page, "Test and save")
    page.get_by_label("Provider that writes recaps").select_option("relay")
    page.get_by_label("Model that writes recaps").fill("claude-haiku-4-5")
    press(page, "Save")
    expect(page.locator(".notice.good")).to_be_visible()
    assert (app.settings.budget_tokens, app.settings.daily_cap, app.settings.summary_provider) == (9000, 0.2, "relay")
    assert app.settings.providers["relay"].base == provider.url

    page.get_by_label("Currency").select_option("CNY")
    page.get_by_text("Change", exact=True).click()
    press(page, "Remove this provider")
    expect(page.get_by_text("It writes the recaps now")).to_be_visible()
    assert "relay" in app.settings.providers
    press(page, "Remove this provider")
    press(page, "Save")
    expect(page.get_by_label("Daily cap")).to_have_value("1.4")
    assert (app.settings.providers, app.settings.summary_model) == ({}, None)

    play(app, 4)
    app.dialog("POST", CHAT, "/pins", {"text": "Ilya cannot swim."})
    page.goto(at(""))
    press(page, "Fold now")
    press(page, "Remove")
    app.settle()
    expect(page.locator("#work")).to_contain_text("Finished")
    page.locator("#pin").fill("Half a thought")
    press(page, "Undo")
    expect(page.locator("ul.pins")).to_contain_text("Ilya cannot swim.")
    expect(page.locator("#pin")).to_have_value("Half a thought")
    press(page, "Remove")
    expect(page.locator("#undo")).to_be_visible()
    assert page.reload().request.method == "GET"


@pytest.mark.slow
def test_every_step_leads_on_from_a_wrong_address_a_loose_search_and_a_spent_cap(product, provider, visit):
    app = product(supervised=True, prices={"deepseek-flash": {"hit": 1000, "miss": 1000, "output": 0}})
    player = Player(app)
    player.say("Ahoy", "Under the *walnut* tree", "她说：「核桃树下，埋着钥匙。」")
    guest = {"Authorization": f"Bearer {add_key(app.service.database, 'guest')}"}
    app.settings.save(daily_cap=5)
    wait_until(lambda: app.call("GET", "/dialogs").status_code == 401)
    app.ok("POST", "/chat", {"dialog_id": "long", "message": prose("Long", 5000)}, guest)

    page = visit(app, refusals=[400], **PHONE)
    page.get_by_text("Is this your own server?").click()
    expect(page.get_by_text("storysofar key add owner")).to_be_visible()
    page.get_by_label("Access key").fill(add_key(app.service.database, "owner"))
    press(page, "Log in")
    press(page.locator(".notice.warning"), "See what the whole server has spent")
    expect(page.locator("#keys td").first).to_have_text("guest")
    press(page, "Daily cap")
    page.get_by_label("Daily cap").fill("50")
    press(page, "Save")
    expect(page.locator(".notice.warning")).to_have_count(0)

    page.get_by_text("Add a provider").click()
    page.get_by_label("The provider's base URL").fill(page.locator("#address-default").input_value())
    page.get_by_label("Provider key").fill(provider.key)
    press(page, "Test and save")
    expect(page.get_by_role("alert")).to_contain_text("own address")

    for words, match in (("Maren walnut tree?", "walnut"), ("「钥匙」，核桃树", "核桃树")):
        press(page, "Chats")
        page.get_by_label("Search names and messages").fill(words)
        page.keyboard.press("Enter")
        page.locator(".row").click()
        expect(page.locator("#reader .said mark", has_text=match).first).to_be_visible()


@pytest.mark.slow
@pytest.mark.parametrize("locale", ["en-US", "zh-CN"])
def test_every_page_about_the_server_fits_a_phone(product, visit, locale):
    page = visit(folded(product(supervised=True)), locale=locale, **PHONE)
    for path in ("/", "/spending", "/chats", "/import", "/settings", "/prices", "/setup", "/extension", "/connect"):
        assert page.goto(path).ok and page.evaluate("document.documentElement.scrollWidth") == 360, path

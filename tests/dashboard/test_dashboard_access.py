import re

import pytest
from sqlalchemy import select

from storysofar.access import keys
from storysofar.access.keys import add_key, hash_of, revoke_key
from storysofar.store.models import logins
from tests.dashboard.visitor import CHAT, Visitor, at, folded, pages_of, recaps_of
from web.dashboard.blueprint import Pages
from web.dashboard.language import CATALOGUES

KEY = "the-owners-own-access-key"


def routes(app, method):
    """Every route of the dashboard that takes this method, filled in for the sample chat."""
    pages = [name for name, blueprint in app.app.blueprints.items() if isinstance(blueprint, Pages)]
    values = {"id": CHAT, "recap_id": recaps_of(app)[0]["id"], "number": 1}
    rules = [rule for rule in app.app.url_map.iter_rules() if rule.endpoint.partition(".")[0] in pages]
    return [rule.build({name: values[name] for name in rule.arguments})[1] for rule in rules if method in rule.methods]


@pytest.fixture
def locked(product):
    return folded(product(access_key=KEY))


def test_with_a_key_every_page_and_form_needs_a_login(locked):
    visitor = Visitor(locked)
    for path in set(routes(locked, "GET")) - {"/login"}:
        assert visitor.get(path).location.startswith("/login"), path
    for path in set(routes(locked, "POST")) - {"/login", "/logout"}:
        assert visitor.post(path).status_code == 401, path


def test_a_login_leads_back_to_the_page_asked_for_and_never_to_another_site(locked):
    visitor = Visitor(locked)
    assert "The story so far" in visitor.post(visitor.get(at("")).location, key=KEY).text
    for elsewhere in ("//example.invalid", "/%5Cexample.invalid", "https://example.invalid", "/%09/example.invalid"):
        assert visitor.post(f"/login?next={elsewhere}", key=KEY).history[0].location == "/"


def test_wrong_keys_are_refused_and_soon_limited(locked):
    visitor = Visitor(locked)
    assert [visitor.log_in("wrong").status_code for _ in range(11)] == [401] * 10 + [429]


def test_a_tenant_sees_and_changes_only_its_own_chats(locked):
    guest = Visitor(locked)
    guest.log_in(add_key(locked.service.database, "guest"))
    for path in ("/", "/chats?all=1", "/setup", "/import"):
        assert "Turn0" not in guest.read(path)
    for path in routes(locked, "GET"):
        assert guest.get(path).status_code == 404 or not path.startswith(("/story/", "/chats/")), path
    for path in routes(locked, "POST"):
        assert not path.startswith("/story/") or guest.post(path, text="x", sure="on").status_code == 404, path


def test_a_login_holds_in_another_process_until_logout(locked, product):
    here, there = Visitor(locked), Visitor(product(access_key=KEY))
    here.log_in(KEY)
    cookie = here.client.get_cookie(locked.app.session_interface.get_cookie_name(locked.app))
    assert cookie.key.startswith("storysofar_") and cookie.http_only and cookie.same_site == "Lax"
    there.client.set_cookie(cookie.key, cookie.value)
    assert "Turn0" in there.read("/chats")
    here.post("/logout")
    assert there.get("/chats").status_code == 302


def test_revoking_or_changing_a_key_ends_its_logins(locked, product, monkeypatch):
    monkeypatch.setattr(keys, "FRESH_SECONDS", 0)
    guest, owner = Visitor(locked), Visitor(locked)
    guest.log_in(add_key(locked.service.database, "guest"))
    owner.log_in(KEY)
    assert guest.get("/chats").status_code == owner.get("/chats").status_code == 200
    revoke_key(locked.service.database, "guest")
    owner.client.application = product(access_key="another-key-altogether").app
    assert guest.get("/chats").status_code == owner.get("/chats").status_code == 302


def test_what_the_database_holds_is_not_enough_for_a_login(locked):
    guest_key = add_key(locked.service.database, "guest")
    Visitor(locked).log_in(KEY)
    Visitor(locked).log_in(guest_key)
    with locked.service.database.read() as connection:
        rows = connection.execute(select(logins)).all()
    assert hash_of(KEY) not in str(rows)
    dashboard, reader = locked.app, Visitor(locked)
    for stored in (row.hash for row in rows):
        for ticket in (stored, f"{hash_of(guest_key)}.{stored}"):
            signed = dashboard.session_interface.get_signing_serializer(dashboard).dumps({"ticket": ticket})
            reader.client.set_cookie(dashboard.session_interface.get_cookie_name(dashboard), signed)
            assert reader.get("/chats").status_code == 302


def test_a_login_does_not_open_the_api(locked):
    visitor = Visitor(locked)
    visitor.log_in(KEY)
    assert visitor.get("/v1/models").status_code == 401


def test_every_form_needs_its_token_and_our_own_origin(product):
    app = folded(product())
    visitor, before = Visitor(app), recaps_of(app)
    for path in set(routes(app, "POST")) - {"/logout"}:
        refused = visitor.post(path, csrf_token="", text="my words", sure="on")
        assert (refused.status_code, "form has expired" in refused.text) == (400, True), path
        assert app.client.post(path, headers={"Origin": "http://example.invalid"}).status_code == 403
    assert app.client.get("/", headers={"Host": "example.invalid"}).status_code == 403
    assert recaps_of(app) == before


@pytest.mark.parametrize("odd", ["", "\0", "../\n", "9" * 60_000], ids=["empty", "NUL", "path", "long"])
def test_odd_input_never_breaks_a_page_or_a_form(product, odd):
    app = folded(product(supervised=True))
    forms = "".join(path.read_text("utf-8") for path in (CATALOGUES.parent / "templates").iterdir())
    named = set(re.findall(r'(?:name=|hidden\()"(\w+)"', forms)) - {"csrf_token", "sure"}
    visitor, fields = Visitor(app), named | {"page", "days", "lang", "message", "model", "daily_cap"}
    for path in routes(app, "GET"):
        assert visitor.get(path, query_string=dict.fromkeys(fields, odd[:100])).status_code < 500, path
    for path in routes(app, "POST"):
        assert visitor.post(path, **dict.fromkeys(fields, odd)).status_code < 500, path


def test_every_page_has_a_strict_policy_and_is_not_cached(locked):
    visitor = Visitor(locked)
    visitor.log_in(KEY)
    for path in ("/", "/login", "/chats/none", *pages_of(locked)):
        headers = visitor.get(path).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["Cache-Control"] == "no-store"


def test_the_chat_box_is_rate_limited_and_gives_its_stream_back(product):
    visitor = Visitor(product(access_key=KEY, rate_limit=3, max_streams=1))
    visitor.log_in(KEY)
    assert [visitor.post("/setup/try", text="Hello").status_code for _ in range(4)] == [200, 200, 200, 429]


@pytest.mark.parametrize(
    "settings", [{"supervised": False, "api_key": None}, {"supervised": True}], ids=["not under up", "set already"]
)
def test_a_provider_key_is_saved_only_where_it_would_take_effect(product, provider, settings):
    app = product(**settings)
    visitor = Visitor(app)
    assert 'name="key"' not in visitor.read("/setup")
    assert visitor.post("/providers/save", key=provider.key).status_code == 403
    assert not app.settings.key_file.exists()


def test_only_the_owner_may_save_a_provider_key_or_see_the_link_to_flower(product, provider):
    app = product(access_key=KEY, supervised=True, api_key=None, flower_url="http://127.0.0.1:5555")
    guest, owner = Visitor(app), Visitor(app)
    assert "Flower" not in guest.log_in(add_key(app.service.database, "guest")).text
    assert "Flower" in owner.log_in(KEY).text
    assert guest.post("/providers/save", key=provider.key).status_code == 403
    assert owner.post("/providers/save", key="two words").status_code == 400
    assert not app.settings.key_file.exists()


def test_logging_out_works_from_a_tab_older_than_the_login(locked):
    visitor = Visitor(locked)
    visitor.log_in(KEY)
    assert "Access key" in visitor.post("/logout", csrf_token="of an earlier login").text
    assert visitor.get("/chats").status_code == 302


@pytest.mark.parametrize("key", [None, KEY])
def test_a_browser_gets_a_page_at_a_wrong_address_and_a_program_gets_json(product, key):
    app, browser = product(access_key=key), {"Accept": "text/html,*/*;q=0.8"}
    assert "There is no such page." in app.client.get("/chast", headers=browser).text
    for path in ("/v1", "/v1/chat/completions"):
        assert "This address is for your chat app." in app.client.get(path, headers=browser).text
        assert "error" in app.client.get(path, headers={"Accept": "*/*"}).json
    assert "Set-Cookie" not in app.call("GET", "/v1/models").headers

from hashlib import sha256

import pytest

from storysofar.access.keys import add_key, revoke_key
from tests.dashboard.visitor import Visitor
from tests.product import said
from tests.synced.teller import Teller

pytestmark = pytest.mark.usefixtures("no_waiting")

TAVERN, TOKEN = "http://127.0.0.1:8000", "a token that the client made"
CODE = sha256(TOKEN.encode()).hexdigest()
PAGE = {"Origin": TAVERN, "Authorization": f"Bearer {TOKEN}"}
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}


def connected(app, key=None):
    visitor = Visitor(app)
    if key:
        visitor.post("/login", key=key)
    assert "127.0.0.1 will read" in visitor.read(f"/connect?origin={TAVERN}&code={CODE}")
    assert TAVERN in visitor.post("/connect", origin=TAVERN, code=CODE).text
    return visitor


def test_a_page_gets_nothing_until_it_is_approved_and_nothing_once_that_is_taken_back(on_each_store):
    app = on_each_store()

    def answers():
        asked = app.call("OPTIONS", "/dialog/tale/sync", headers={"Origin": TAVERN} | PREFLIGHT)
        synced = app.call("POST", "/dialog/tale/sync", {"messages": []}, PAGE)
        return [(each.status_code, each.headers.get("Access-Control-Allow-Origin")) for each in (asked, synced)]

    assert answers() == [(403, None)] * 2
    visitor = connected(app)
    assert answers() == [(204, TAVERN), (200, TAVERN)]
    assert app.chat("The server still needs no key.")
    visitor.post("/connect/remove", code=CODE)
    assert answers() == [(403, None)] * 2


@pytest.mark.parametrize("key", [None, "mine"])
def test_a_token_reaches_only_synced_chats(product, key):
    app = product(access_key=key)
    app.chat("A secret.", "kept")
    app.dialog("PATCH", "pinned-only", json={"title": "Not yet begun"})
    Teller(app, id="anns", user="ann").play(1)
    shared = Teller(app, id="shared", memory="team").play(1)
    app.dialog("POST", "shared", "/pins", {"text": "For the team."})
    connected(app, key)
    Teller(app, headers=PAGE).play(1)
    shared.headers = PAGE
    assert "For the team." not in "".join(shared.branch("branch", 3, parent="shared").sync())
    allowed = [
        ("GET", "/dialog/tale/summary", None),
        ("POST", "/dialog/tale/pins", {"text": "Green."}),
        ("PATCH", "/dialog/tale", {"remember_hidden": True}),
        ("POST", "/dialog/sequel/carry", {"source": "tale"}),
        ("POST", "/dialog/sequel/sync", {"messages": []}),
        ("DELETE", "/dialog/sequel", None),
    ]
    assert [call for call in allowed if app.call(*call, PAGE).status_code >= 300] == []
    refused = [
        *(
            ("GET", f"/dialog/{id}/{part}", None)
            for id in ("kept", "anns", "shared")
            for part in ("summary", "pins", "export")
        ),
        *(("POST", f"/dialog/{id}/sync", {"messages": []}) for id in ("kept", "anns", "pinned-only")),
        ("POST", "/dialog/tale/carry", {"source": "kept"}),
        ("POST", "/dialog/kept/carry", {"source": "tale"}),
        ("POST", "/dialog/tale/sync", {"messages": [], "memory": "shared"}),
        ("PATCH", "/dialog/tale", {"memory": "shared"}),
        ("DELETE", "/dialog/kept", None),
        ("GET", "/dialogs", None),
        ("POST", "/v1/chat/completions", {"messages": [said("user", "Spend.")]}),
        ("GET", "/settings", None),
    ]
    assert [call for call in refused if app.call(*call, PAGE).status_code not in (401, 403)] == []


def test_a_token_works_only_from_its_own_origin_and_an_origin_only_with_its_token(product):
    app = product(access_key="mine")
    connected(app, "mine")
    for headers in (PAGE | {"Origin": "http://127.0.0.1:9000"}, PAGE | {"Authorization": "Bearer another"}):
        assert app.call("GET", "/sync/client", headers=headers).status_code == 401
    assert app.call("DELETE", "/sync/client", headers=PAGE).status_code == 200
    assert app.call("GET", "/sync/client", headers=PAGE).status_code == 401


def test_a_valid_key_is_served_from_any_origin_and_a_cookie_from_none(product):
    app = product(access_key="mine")
    answer = app.call("GET", "/dialogs", headers={"Origin": "app://notes"})
    assert (answer.status_code, answer.headers["Access-Control-Allow-Origin"]) == (200, "app://notes")
    assert "Access-Control-Allow-Credentials" not in answer.headers
    visitor = Visitor(app)
    visitor.post("/login", key="mine")
    statuses = [visitor.client.get(path, headers={"Origin": TAVERN}).status_code for path in ("/", "/dialogs")]
    assert statuses == [403, 401]


def test_revoking_a_key_disconnects_its_clients(product):
    app = product(access_key="mine")
    connected(app, add_key(app.service.database, "shop"))
    assert app.call("GET", "/sync/client", headers=PAGE).status_code == 200
    revoke_key(app.service.database, "shop")
    assert app.call("GET", "/sync/client", headers=PAGE).status_code == 401


def test_a_broken_link_is_explained(product):
    assert "Press Connect" in Visitor(product()).get("/connect?origin=<b>&code=1").text


def test_a_restart_keeps_the_owners_clients_unless_the_key_has_changed(product):
    connected(product(access_key="mine"), "mine")
    statuses = [
        product(access_key=key).call("GET", "/sync/client", headers=PAGE).status_code for key in ("mine", "new")
    ]
    assert statuses == [200, 401]

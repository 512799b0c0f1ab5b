import re

import pytest

from storysofar.access.keys import add_key
from storysofar.demo.provider import StandIn
from tests.dashboard.visitor import CHAT, Visitor, at, field, play, recaps_of
from tests.product import said


@pytest.fixture
def app(product):
    return product(supervised=True, first_fold_tokens=0)


def test_a_saved_budget_holds_at_once_here_and_in_the_worker_and_a_chat_can_have_its_own(app, product):
    worker, visitor = product(supervised=True, first_fold_tokens=0), Visitor(app)
    assert "It holds from the next message" in visitor.post("/settings", budget_tokens="800", remember_hidden="on").text
    worker.settings.refresh()
    assert (worker.settings.budget_tokens, worker.settings.remember_hidden) == (800, True)

    app.chat("Hello", "roomy")
    visitor.post(at("memory", "roomy"), budget_tokens="9000", remember_hidden="off")
    for id in (CHAT, "roomy"):
        play(app, 10, id)
    assert recaps_of(app) and not recaps_of(app, "roomy")


def test_a_bad_value_saves_nothing_and_the_form_comes_back_as_typed(app):
    page = Visitor(app).post("/settings", recall_tokens="7", budget_tokens="12")
    assert page.status_code == 400 and 'value="7"' in page.text and "nothing was saved" in page.text
    assert app.settings.recall_tokens == 1500 and "nothing was saved" not in Visitor(app).read("/settings")


def test_what_the_environment_has_set_is_shown_as_fixed_and_nothing_else(product):
    app = product(supervised=True, recall_tokens=9)
    page = Visitor(app).read("/settings")
    assert re.findall(r"environment: ([\w, ]+)", page) == ["DEEPSEEK_API_KEY", "STORYSOFAR_RECALL_TOKENS"]
    assert re.findall(r'name="(\w+)"[^>]* disabled', page) == ["recall_tokens"] and "only under" not in page
    Visitor(app).post("/settings", recall_tokens="0")
    Visitor(app).post("/settings", access_key="taken-over-from-a-page", api_base="http://127.0.0.1:1")
    assert (app.settings.recall_tokens, app.settings.access_key) == (9, None)


def test_only_the_owner_changes_settings_and_only_where_the_worker_would_follow(product):
    assert "only under" in Visitor(product()).read("/settings")
    assert Visitor(product()).post("/settings", budget_tokens="900").status_code == 403
    app = product(supervised=True, access_key="the-owners-own-access-key")
    guest = Visitor(app)
    guest.log_in(add_key(app.service.database, "guest"))
    for path in ("/settings", "/providers/save", "/providers/remove", "/providers/check"):
        assert guest.post(path, budget_tokens="900", name="x").status_code == 403
    assert guest.get("/settings").status_code == 403 and not app.settings.key_file.exists()


def test_chinese_pages_show_yuan_until_a_currency_is_chosen(app):
    app.chat("Hello")
    chinese = Visitor(app, "zh")
    assert "¥0.0" in chinese.read("/") and "¥" not in Visitor(app).read("/")
    chinese.post("/settings", currency="USD")
    assert "$0.0" in chinese.read("/") and "¥" not in chinese.read("/")


def test_a_provider_is_added_used_and_removed_and_its_key_is_never_shown_or_in_the_store(app):
    visitor, body = Visitor(app), {"model": "any", "messages": [said("user", "Hi")]}
    with StandIn() as second:
        form = {"new": "1", "name": "second", "kind": "compatible", "base": second.url}
        refused = visitor.post("/providers/save", key="sk-mistyped", **form).text
        assert "refuses this key" in refused and second.url in refused and "sk-mistyped" not in refused
        page = visitor.post("/providers/save", key=second.key, **form).text
        assert "/p/second/v1" in page and second.key not in page
        assert "of that name already" in visitor.post("/providers/save", key=second.key, **form).text
        assert visitor.post("/settings", summary_provider="second", summary_model="").status_code == 400
        app.ok("POST", "/p/second/v1/chat/completions", body)
        assert len(second.chat_calls) == 1
    assert not any(second.key.encode() in file.read_bytes() for file in app.settings.home.glob("*.db*"))
    visitor.post("/providers/remove", name="second")
    assert app.call("POST", "/p/second/v1/chat/completions", body).status_code == 404


def test_an_amount_keeps_its_worth_in_another_currency_unless_it_is_typed_anew(app):
    visitor = Visitor(app)
    visitor.post("/settings", currency="USD", daily_cap="0.20", daily_alert="0.1")
    visitor.post("/settings", currency="CNY", daily_cap="0.2", daily_alert="1")
    assert (app.settings.daily_cap, app.settings.daily_alert) == (1.4, 1)
    visitor.post("/settings", currency="USD")
    assert app.settings.daily_cap == 0.2


def test_recaps_are_never_left_to_a_removed_provider_or_to_another_providers_model(app, provider):
    visitor = Visitor(app)
    visitor.post("/providers/save", new="1", name="second", kind="compatible", base=provider.url, key=provider.key)
    visitor.post("/settings", summary_provider="second", summary_model="small")
    old_page = {name: field(visitor.read("/settings"), name) for name in ("shown_provider", "shown_model")}
    visitor.post("/providers/remove", name="second")
    for writer in ("second", ""):
        refused = visitor.post("/settings", summary_provider=writer, summary_model="small", **old_page)
        assert (refused.status_code, app.settings.summary_provider, app.settings.summary_model) == (400, None, None)
    warned = {name: field(refused.text, name) for name in old_page}
    visitor.post("/settings", summary_provider="", summary_model="small", **warned)
    assert app.settings.summary_model == "small"


def test_a_gateways_headers_are_saved_unseen_and_stay_only_at_their_base(app, server):
    def save(**fields):
        page = Visitor(app).post(
            "/providers/save", **{"name": "gate", "kind": "compatible", "base": server.url, **fields}
        )
        assert "harbour-secret" not in page.text
        return page.status_code, list(app.settings.providers["gate"].headers)

    assert save(new="1", headers="X-Team: harbour-secret\r\n\r\nX-Url: a:b") == (200, ["X-Team", "X-Url"])
    assert save(headers="") == (200, ["X-Team", "X-Url"])
    assert save(headers="X-Team harbour-secret") == (400, ["X-Team", "X-Url"])
    assert save(drop_headers="1") == (200, [])
    assert save(headers="X-Team: harbour-secret") == (200, ["X-Team"])
    assert save(base=f"{server.url}/other") == (200, [])

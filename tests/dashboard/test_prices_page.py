"""Asking the user for a model's price, and what the figures say until then."""

import pytest

from storysofar.chores.sweep import do_chores
from storysofar.demo.completions import PrefixCache
from tests.dashboard.visitor import Visitor, folded
from tests.product import prose, said

MILLION = 1_000_000
AT_HOME = {"supervised": True, "first_fold_tokens": 0}


def total(app, by="day"):
    return app.ok("GET", f"/report?by={by}")["total"]


def give(app, model, **fields):
    return Visitor(app).post("/prices", **{"provider": "default", "model": model, "currency": "USD", **fields})


def test_a_model_on_this_machine_is_never_billed_at_a_made_up_price(product):
    app = product(model="my-llama", **AT_HOME)
    assert [app.chat(prose(label))["cost"] for label in "abc"] == [None] * 3
    assert 'href="/prices"' in Visitor(app).read("/")
    assert "We know no price" in Visitor(app).read("/prices")
    assert "marked it as free" in give(app, "my-llama", free="1").text
    assert (total(app)["cost"], total(app)["unpriced"]) == (0, 0)
    assert app.chat(prose("d"))["cost"] == 0


def test_an_unpriced_writer_hides_the_saving_until_its_price_shows_the_loss(on_each_store, provider):
    app = folded(on_each_store(summary_model="my-writer", supervised=True))
    before = total(app)
    assert before["unpriced"] == len(provider.summary_calls) > 0
    assert before["saved"] is None
    assert "figure gain" not in Visitor(app).read("/")

    give(app, "my-writer", miss="1000", output="0")
    read = sum(PrefixCache().bill(call, said("assistant", ""))["prompt_tokens"] for call in provider.summary_calls)
    for after in (total(app), total(app, "chat")):
        assert after["unpriced"] == 0
        assert after["cost"] == pytest.approx(before["cost"] + 1000 * read / MILLION)
        assert after["saved"] < 0


def test_a_price_keeps_its_currency_and_can_be_removed(product):
    app = product(model="my-llama", cny_per_usd=8, **AT_HOME)
    assert "¥16 for output" in give(app, "my-llama", miss="0", output="16", currency="CNY").text
    answer = app.chat("Hello")
    assert answer["cost"] == pytest.approx(2 * answer["usage"]["completion_tokens"] / MILLION)
    give(app, "my-llama", remove="1")
    assert app.chat("Again")["cost"] is None


@pytest.mark.parametrize("typed", [{"miss": "-1"}, {"miss": "nan"}, {"miss": "inf"}, {"output": ""}, {"model": " "}])
def test_a_bad_price_saves_nothing_and_comes_back_as_typed(product, typed):
    app = product(**AT_HOME)
    page = give(app, **{"model": "<b>", "other": "1", "hit": "0.125", "miss": "1", "output": "2", **typed})
    assert (page.status_code, app.settings.prices) == (400, {})
    assert 'value="0.125"' in page.text
    assert "<b>" not in page.text


def test_prices_from_the_environment_cannot_be_changed_and_reach_earlier_calls(product):
    product(model="my-llama").chat("Hello")
    app = product(prices={"my-llama": {"hit": 0, "miss": 0, "output": MILLION}}, **AT_HOME)
    assert give(app, "my-llama", free="1").status_code == 403
    do_chores(app.service.chats)
    assert total(app)["cost"] == total(app)["direct_cost"] == total(app)["output"]

import pytest

from storysofar.reports.report import report
from tests.product import prose, said
from tests.talk import CARD, MODEL, PRICES, SMALL, Talk, about, spent, watch_bill

NOTE = said("system", "[Keep it tense.]")
TOOL_TOKENS = 5000


@pytest.mark.parametrize(
    "arrange",
    [lambda history: history, lambda history: history[-21:], lambda history: [*history[:-3], NOTE, *history[-3:]]],
    ids=["full history", "sliding window", "note"],
)
def test_the_ledger_equals_the_providers_bill_and_the_estimate_is_near_the_direct_one(product, provider, arrange):
    bill, talk = watch_bill(provider), Talk(product(**SMALL))
    talk.arrange = arrange
    talk.turn(16).go_cold()
    talk.turn(8)
    row = spent(talk.product)
    assert provider.summary_calls
    assert (row.calls, row.cost) == (len(bill), about(sum(bill)))
    assert row.direct_cost == about(talk.direct_cost, within=0.03)
    assert row.saved == about(row.direct_cost - row.cost)


def test_a_chat_that_was_never_folded_saves_exactly_nothing(product):
    assert spent(Talk(product(**PRICES)).turn(4).product).saved == 0


def test_a_fold_that_has_not_paid_yet_shows_as_a_loss(product):
    talk = Talk(product(**PRICES)).turn(6)
    talk.product.dialog("POST", talk.id, "/summary", {})
    talk.product.settle()
    assert spent(talk.turn().product).saved < 0


@pytest.mark.parametrize(
    "rewrite",
    [lambda usage: None, lambda usage: {name: usage[name] for name in ("prompt_tokens", "completion_tokens")}],
    ids=["no usage", "no cache fields"],
)
def test_a_provider_that_hides_its_cache_never_inflates_savings(product, provider, rewrite):
    bill = watch_bill(provider, rewrite)
    talk = Talk(product(**SMALL)).turn(24)
    assert provider.summary_calls
    assert spent(talk.product).saved <= talk.direct_cost - sum(bill)
    assert talk.doctor()["verdict"] is None


def test_tools_in_the_providers_count_do_not_scale_up_the_history(product, provider):
    def with_tools(usage):
        return usage | {name: usage[name] + TOOL_TOKENS for name in ("prompt_tokens", "prompt_cache_hit_tokens")}

    watch_bill(provider, with_tools)
    talk = Talk(product(**SMALL)).turn(24)
    assert spent(talk.product).direct_cost == about(talk.direct_cost + 24 * TOOL_TOKENS * 20 / 1e6, within=0.03)


def test_a_provider_with_another_tokeniser_scales_the_estimate(product, provider):
    watch_bill(provider, lambda usage: {name: 2 * count for name, count in usage.items() if isinstance(count, int)})
    talk = Talk(product(**SMALL)).turn(24)
    assert spent(talk.product).direct_cost == about(2 * talk.direct_cost, within=0.03)


def test_streams_cut_by_stop_are_estimated_from_what_is_cached_and_marked(product, provider):
    talk = Talk(app := product(**PRICES)).turn(16)
    before, provider.chunk_pause, usages = spent(app), 0.01, []
    watch_bill(provider, lambda usage: usages.append(usage) or usage)
    for number in range(3):
        talk.history.append(said("user", prose(f"Go on {number}", 20)))
        body = {"messages": [*talk.head, *talk.history], "stream": True}
        with app.client.post("/v1/chat/completions", json=body) as response:
            next(response.iter_encoded())
        talk.history.append(said("assistant", "It was"))
    after = spent(app)
    assert (after.estimated, talk.doctor()["requests"][-1]["estimated"]) == (3, True)
    assert after.hit - before.hit == about(sum(usage["prompt_cache_hit_tokens"] for usage in usages), within=0.03)
    assert after.miss - before.miss == about(sum(usage["prompt_cache_miss_tokens"] for usage in usages), within=0.3)


def test_a_cached_reply_is_free_and_saves_only_hits_and_output(product):
    app, messages = product(**PRICES), [said("system", CARD), said("user", "Who are you?")]
    usage = app.proxy(messages, temperature=0).json["usage"]
    first = spent(app)
    app.proxy(messages, temperature=0)
    assert (spent(app).calls, spent(app).cost, spent(app).miss) == (2, first.cost, first.miss)
    assert spent(app).saved == about((20 * usage["prompt_tokens"] + 4000 * usage["completion_tokens"]) / 1e6)


@pytest.mark.parametrize("by", ["day", "chat", "key"])
def test_an_unknown_model_has_tokens_and_no_price(product, by):
    app = product(**PRICES)
    app.chat(prose("first"), params={"model": "mystery"})
    [row] = report(app.service.database, "USD", None, by)
    assert row.miss > 60
    assert (row.cost, row.direct_cost, row.saved, row.unpriced) == (None, None, None, 1)
    app.chat(prose("second"), params={"model": MODEL})
    [row] = report(app.service.database, "USD", None, by)
    assert (row.calls, row.unpriced) == (2, 1)
    assert row.cost > 0


def test_the_same_calls_can_be_read_in_either_currency(product):
    product().chat("Hello")
    assert spent(product(currency="CNY")).cost / spent(product()).cost == about(2 / 0.3)


def test_an_erased_chat_keeps_its_cost_and_loses_its_name(product):
    app = product(**PRICES)
    app.chat("Hello", "secret")
    before = spent(app)
    app.dialog("DELETE", "secret")
    assert [(row.label, row.cost) for row in report(app.service.database, "USD", None, "chat")] == [("", before.cost)]


def test_recaps_for_a_back_end_that_calls_the_model_itself_are_spent_but_no_loss(product):
    app, history = product(budget_tokens=800), [said("system", "Be brief.")]
    for turn in range(12):
        history.append(said("user", prose(f"Turn {turn}")))
        app.ok("POST", "/v1/context", {"messages": history}, {"X-Storysofar-Dialog": "own"})
        history.append(said("assistant", prose(f"Reply {turn}")))
        app.settle()
    total = app.ok("GET", "/report")["total"]
    assert total["cost"] > 0 and total["saved"] == 0

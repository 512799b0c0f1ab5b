from datetime import datetime

import pytest

from storysofar.config.settings import Settings
from storysofar.providers.prices import Cost, Tokens
from storysofar.providers.provider import Providers

MILLION = 1_000_000
PEAK = "2027-01-04 09:00"
OWN = {"hit": 1, "miss": 10, "output": 100}


def provider_of(kind="deepseek", base=None, **settings):
    return Providers(Settings(providers={"mine": {"kind": kind, "base": base}}, **settings)).get("mine")


def cost(model, beijing_time=PEAK, tokens=(MILLION, MILLION, MILLION), **provider):
    at = datetime.fromisoformat(f"{beijing_time}+08:00").timestamp()
    return provider_of(**provider).price(model, at, Tokens(*tokens))


@pytest.mark.parametrize(
    ("model", "tokens", "expected"),
    [
        ("deepseek-flash", (MILLION, 0, 0), (0.006, 0.04)),
        ("deepseek-flash", (0, MILLION, 0), (0.30, 2)),
        ("deepseek-flash", (0, 0, MILLION), (1.20, 8)),
        ("deepseek-v4-pro", (MILLION, 0, 0), (0.044, 0.30)),
        ("deepseek-v4-pro", (0, MILLION, 0), (1.32, 9)),
        ("deepseek-v4-pro", (0, 0, MILLION), (3.96, 27)),
    ],
)
def test_peak_prices_are_deepseeks(model, tokens, expected):
    found = cost(model, tokens=tokens)
    assert (found.usd, found.cny) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("beijing_time", "share"),
    [
        ("2027-01-04 08:59:59", 0.5),
        ("2027-01-04 11:59:59", 1),
        ("2027-01-04 12:00", 0.5),
        ("2027-01-04 13:59:59", 0.5),
        ("2027-01-04 14:00", 1),
        ("2027-01-08 17:59:59", 1),
        ("2027-01-08 18:00", 0.5),
        pytest.param("2027-01-09 10:00", 0.5, id="Saturday"),
        pytest.param("2027-01-31 10:00", 0.5, id="a Sunday that China works"),
        pytest.param("2027-02-08 10:00", 0.5, id="Spring Festival"),
        pytest.param("2027-10-07 10:00", 0.5, id="a day off by decree"),
        pytest.param("2030-10-01 10:00", 0.5, id="a later National Day"),
    ],
)
def test_off_peak_is_half(beijing_time, share):
    peak = cost("deepseek-flash")
    assert cost("deepseek-flash", beijing_time) == Cost(peak.usd * share, peak.cny * share)


@pytest.mark.parametrize("model", ["deepseek-v4-flash", "deepseek-v4-flash-vision-exp"])
def test_old_flash_names_still_work_and_are_billed_as_flash(model):
    assert cost(model) == cost("deepseek-flash")
    assert cost(model, prices={"deepseek-flash": OWN}) == Cost(111, 777)


@pytest.mark.parametrize("model", ["llama", "deepseek-r1:8b", "qwen/qwen3-32b", "", "x" * 5000])
def test_a_model_on_this_machine_has_no_price(model):
    assert cost(model, kind="compatible", base="http://localhost:11434") == Cost(None, None)


@pytest.mark.parametrize(
    ("kind", "base", "model", "guessed"),
    [
        ("anthropic", None, "claude-sonnet-4-5", False),
        ("openrouter", None, "anthropic/claude-sonnet-4.5", False),
        ("compatible", "https://reseller.example", "claude-sonnet-4-5-20250929", True),
        ("compatible", "https://reseller.example", "anthropic/claude-sonnet-4.5", True),
    ],
)
def test_claude_is_priced_with_its_write_surcharges_in_both_currencies(kind, base, model, guessed):
    # Anthropic's list: $3 for input, 0.1 for a read, 1.25 times for five minutes, twice for an hour, $15 for output.
    usd = (10_000 * 0.3 + 1000 * 3 + 2000 * 3.75 + 4000 * 6 + 500 * 15) / MILLION
    found = cost(model, tokens=(10_000, 7000, 500, 6000, 4000), kind=kind, base=base, cny_per_usd=7.2)
    assert (found.usd, found.cny, found.guessed) == (pytest.approx(usd), pytest.approx(7.2 * usd), guessed)


def test_deepseeks_table_is_not_taken_for_another_sellers():
    assert not cost("deepseek-flash").guessed
    assert cost("deepseek-flash", kind="dashscope").guessed


def test_deepseek_bills_claudes_names_as_the_models_that_serve_them():
    assert (cost("claude-opus-5"), cost("claude-sonnet-5")) == (cost("deepseek-v4-pro"), cost("deepseek-flash"))


def test_an_own_price_can_be_for_one_provider_and_writes_are_surcharged():
    prices = {"mine/llama": OWN, "llama": {"hit": 0, "miss": 0, "output": 0}}
    assert cost("llama", tokens=(0, 3 * MILLION, 0, 2 * MILLION, MILLION), prices=prices).usd == 10 + 12.5 + 20


def test_own_prices_hold_at_every_hour_in_the_chosen_currency():
    assert cost("llama", "2027-01-09 03:00", prices={"llama": OWN}) == Cost(111, 777)
    assert cost("deepseek-flash", prices={"deepseek-flash": OWN}, currency="CNY") == Cost(111 / 7, 111)


def test_retired_models_have_a_successor_only_at_deepseek():
    assert provider_of().successor("deepseek-chat") == provider_of().successor("deepseek-reasoner") == "deepseek-flash"
    assert provider_of().successor("deepseek-v4-flash") is provider_of("dashscope").successor("deepseek-chat") is None

from benchmarks.cost import FULL, OURS, SYNCED, play
from benchmarks.meter import Bill, Meter
from benchmarks.scripts import Script
from benchmarks.strategies import Synced, served
from storysofar.reports.report import report, total
from tests.product import prose, said
from tests.talk import CARD, about

TURNS = [(prose(f"u{number}", 20), prose(f"r{number}", 80)) for number in range(24)]


def test_the_harsher_reading_serves_a_prefix_only_once_two_prompts_have_parted_there():
    meter = Meter()
    calls = [meter.call([said("system", CARD), said("user", text)], "") for text in "BCD"]
    assert [(call.kind_hits > 0, call.harsh_hits > 0) for call in calls] == [
        (False, False),
        (True, False),
        (True, True),
    ]
    meter.go_cold()
    assert meter.call([said("system", CARD)], "").kind_hits == 0


def test_a_million_tokens_of_each_kind_cost_the_peak_prices():
    bill = Bill(input=2_000_000, kind_hits=1_000_000, summaries=1_000_000, replies=1_000_000)
    assert bill.cents() == about((150.6, 180))
    assert bill.cents(with_replies=True) == about((270.6, 300))


def test_a_chat_under_the_budget_costs_what_its_full_history_does():
    script = Script(CARD, TURNS[:6])
    assert play(OURS, script) == play(SYNCED, script) == play(FULL, script)


def test_the_meter_and_the_ledger_agree_through_folds_and_a_night():
    with served(CARD, budget_tokens=1500) as chat:
        for number, turn in enumerate(TURNS):
            chat.turn(*turn)
            if number == 18:
                chat.night()
        row, bill = total(report(chat.product.service.database, "USD", None, "day")), chat.meter.bill
    assert bill.summary_calls > 1
    assert (row.hit, row.hit + row.miss, row.output) == (bill.harsh_hits, bill.input, bill.summaries + bill.replies)


def test_a_synced_chat_is_billed_for_its_folded_prompts_and_its_recaps():
    with served(CARD, Synced, budget_tokens=1500) as chat:
        for turn in TURNS:
            chat.turn(*turn)
        row, bill = total(report(chat.product.service.database, "USD", None, "day")), chat.meter.bill
    assert (row.calls, row.output) == (bill.summary_calls, bill.summaries) and row.calls > 1
    assert bill.input < play(FULL, Script(CARD, TURNS))[-1].input

import pytest

from storysofar.demo.completions import simulated_recap
from storysofar.store import models
from tests.product import prose, text_in
from tests.steps import let_pass, make_due, rows

pytestmark = pytest.mark.usefixtures("no_waiting")


def refuse(body):
    return "<recap>I would rather stay in character.</recap>"


def test_a_model_that_always_refuses_is_sent_only_a_few_spans_of_a_long_chat(product, provider):
    server, provider.summarise = product(budget_tokens=800), refuse
    make_due(server, turns=150)
    for _ in range(8):
        server.settle()
        let_pass(server, 3600)
    assert len({text_in(call) for call in provider.summary_calls}) == len(provider.summary_calls) <= 4
    assert [job.status for job in rows(server, models.jobs)] == ["failed"]


def test_a_refused_first_span_does_not_keep_the_rest_from_being_folded(product, provider):
    server = product(budget_tokens=800)
    provider.summarise = lambda body: (refuse if "story-2 " in text_in(body) else simulated_recap)(body)
    make_due(server, turns=40)
    for _ in range(2):
        server.settle()
        let_pass(server, 60)
    assert int(make_due(server, turns=40).headers["X-Storysofar-Folded"]) > 50


def talk(server, turns, **fields):
    """With an hour between turns, so that no back-off holds a fold. Returns the last failure."""
    failures = [None]
    for number in turns:
        server.chat(prose(f"line {number}", 150), **fields)
        failures += server.settle()
        let_pass(server, 3600)
    return failures[-1]


def tokens(server, kind):
    return sum(call.hit / 10 + call.miss for call in rows(server, models.calls) if call.kind == kind)


def test_failing_summaries_stop_being_paid_for_until_the_user_asks_or_picks_another_model(product, provider):
    server, provider.summarise = product(budget_tokens=800, first_fold_tokens=0), refuse
    assert "held back" in talk(server, range(25))
    assert 3 * 800 < tokens(server, "summary") < 6 * 800 + tokens(server, "chat") / 10
    provider.summarise = simulated_recap
    assert talk(product(budget_tokens=800, summary_model="another"), [25]) is None
    assert server.chat("Go on.")["used_summary"]


def test_summaries_that_no_prompt_uses_stop_and_go_on_once_one_does(product, provider):
    server = product(budget_tokens=800, first_fold_tokens=0)
    assert "held back" in talk(server, range(40), use_summary=False)
    assert talk(server, range(40, 43)) is None


def test_recaps_that_were_used_before_an_edit_voided_them_are_no_waste(player):
    client = player(turns=60)
    client.history[1] = client.write("user")  # every writer has seen the opening
    for _ in range(3):
        client.turn()
    assert "<story_so_far>" in "".join(message["content"] for message in client.turn())

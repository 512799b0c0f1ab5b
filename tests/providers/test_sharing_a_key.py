"""A key that allows only a few calls at a time. Each product that a test builds stands for another process."""

import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from storysofar.demo.completions import simulated_recap
from tests.product import prose, said, text_in
from tests.providers.playing import play
from tests.providers.scripted import answer

BUSY = {"error": {"message": "This key's quota of concurrent requests is used up."}}


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("storysofar.accounts.slots.HOLD_SECONDS", 0.2)
    monkeypatch.setattr("storysofar.accounts.slots.LOOK_SECONDS", 0.02)
    monkeypatch.setattr("storysofar.turns.turn.FIRST_PAUSE_SECONDS", 0.05)


class Reseller:
    """Refuses a call when all its slots are taken, and frees a slot when the caller hangs up."""

    def __init__(self, slots, refusal=BUSY):
        self.slots, self.refusal = threading.Semaphore(slots), refusal
        self.writing, self.summary_seconds = threading.Event(), 0.1
        self.refused = self.recaps = self.dropped = 0

    def __call__(self, request):
        if not self.slots.acquire(blocking=False):
            self.refused += 1
            return request.send(429, self.refusal)
        text = prose(f"Reply {len(request.server.seen)}", 20)
        if "<recap>" in text_in({"messages": request.body["messages"][-1:]}):
            self.writing.set()
            hung_up = select.select([request.connection], [], [], self.summary_seconds)[0]
            self.dropped, self.recaps = self.dropped + bool(hung_up), self.recaps + (not hung_up)
            text = simulated_recap(request.body)
        self.slots.release()
        return request.send(200, answer(text))


def next_turn(app, messages):
    body = {"messages": [*messages, said("user", "And then?")]}
    return app.call("POST", "/v1/chat/completions", body, {"X-Storysofar-Dialog": "story"})


def test_a_summary_call_gives_way_to_the_chat_and_is_made_later(on_each_store, server):
    web, worker = (on_each_store(api_base=server.url) for _ in range(2))
    server.script = reseller = Reseller(slots=1)
    messages, reseller.summary_seconds = play(web), 60
    with ThreadPoolExecutor() as pool:
        folding = pool.submit(worker.settle)
        assert reseller.writing.wait(30)
        reseller.summary_seconds = 0
        assert next_turn(web, messages).status_code == 200
        folding.result()
    while not reseller.recaps:
        time.sleep(0.05)
        worker.settle()
    assert reseller.dropped == 1
    assert web.dialog("GET", "story", "/recaps")["recaps"]
    # Five turns, the call that was dropped, and the one that wrote the recap.
    assert web.ok("GET", "/report")["total"]["calls"] == 5 + 1 + reseller.recaps


def test_a_limit_over_time_reaches_the_chat_at_once_and_stops_no_summary_call(product, server):
    app = product(api_base=server.url, budget_tokens=800)
    server.script = reseller = Reseller(1, {"error": {"message": "Rate limit reached on tokens per min (TPM)."}})
    messages, reseller.summary_seconds = play(app), 0.6
    with ThreadPoolExecutor() as pool:
        pool.submit(app.settle)
        assert reseller.writing.wait(30)
        assert next_turn(app, messages).status_code == 429
    assert (reseller.refused, reseller.dropped) == (1, 0)


def test_a_429_that_no_call_of_ours_explains_is_passed_on(product, server):
    server.script = Reseller(slots=0)
    assert next_turn(product(api_base=server.url), []).status_code == 429
    assert len(server.seen) == 1


@pytest.mark.parametrize("slots", [1, 3])
def test_a_long_chat_is_folded_whole_in_one_attempt_and_the_limit_is_learnt(product, server, slots):
    app = product(api_base=server.url, budget_tokens=800)
    server.script = reseller = Reseller(slots)
    reseller.summary_seconds = 0.05
    messages = play(app, turns=30)
    assert app.settle() == []
    assert int(next_turn(app, messages).headers["X-Storysofar-Folded"]) >= len(messages) - 10
    assert 0 < reseller.refused < reseller.recaps

"""A real model server. The model is tiny, so this tests the protocol and the cache, never the quality."""

import pytest
from openai import OpenAI
from sqlalchemy import select

from storysofar.config.settings import Settings
from storysofar.store.database import Database
from storysofar.store.models import calls, jobs
from tests.product import prose, said
from tests.servers import wait_until

pytestmark = pytest.mark.slow

CARD = said("system", "You keep a lighthouse on a rocky island. Answer in one short sentence.")


def rows(server, query):
    database = Database(Settings(home=server.home))
    try:
        with database.read() as connection:
            return connection.execute(query).all()
    finally:
        database.engine.dispose()


def test_a_chat_streams_hits_the_cache_and_goes_on_when_its_recaps_are_rejected(up, llama):
    server = up(DEEPSEEK_API_BASE=llama, DEEPSEEK_API_KEY=None, budget_tokens=800)
    messages = [CARD]

    def turn():
        messages.append(said("user", prose(f"Log entry {len(messages)}:", 80) + " What is a lighthouse for?"))
        with OpenAI(base_url=f"{server.url}/v1", api_key="any", max_retries=0) as client:
            stream = client.chat.completions.create(model="small", messages=messages, max_tokens=24, stream=True)
            pieces = [text for chunk in stream if (text := chunk.choices[0].delta.content)]
        messages.append(said("assistant", "".join(pieces)))
        assert pieces
        return pieces, stream.response.headers

    assert len(turn()[0]) > 1
    while not rows(server, select(jobs)):
        turn()
        assert len(messages) < 30
    (reason,) = wait_until(lambda: rows(server, select(jobs.c.error).where(jobs.c.error.is_not(None))), 300)[0]
    assert "<recap>" in reason or "ended with 'length'" in reason

    ledger = rows(server, select(calls.c["kind", "hit", "miss", "estimated"]).order_by(calls.c.at))
    first, second, *_ = (row for row in ledger if row.kind == "chat")
    aligned, stand_alone, *_ = (row for row in ledger if row.kind == "summary")
    print("hit and miss:", *(f"{row.kind} {row.hit}/{row.miss}" for row in ledger), reason, sep="\n")
    assert not any(row.estimated for row in ledger)
    assert second.hit >= first.miss > first.hit
    assert aligned.hit > aligned.miss and stand_alone.hit < stand_alone.miss

    _, headers = turn()
    assert (headers["X-Storysofar-Folded"], headers["X-Storysofar-Left-Out"]) == ("0", "0")
    assert server.call("GET", f"/dialog/{headers['X-Storysofar-Dialog']}/summary").json()["cached_summary"] is None
    assert "ERROR" not in server.output


def test_the_context_size_is_learnt_from_the_real_overflow_error(product, llama):
    messages = [CARD, *(said("assistant" if at % 2 else "user", prose(f"Line {at}:")) for at in range(41))]
    app = product(api_base=f"{llama}/v1", api_key=None)
    response = app.proxy(messages, model="small", max_tokens=8)
    assert int(response.headers["X-Storysofar-Left-Out"]) > 0
    assert 1700 < response.json["usage"]["prompt_tokens"] < 2048

"""What tests do to a running product."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy import select, update

from storysofar.access.keys import OWNER
from storysofar.chats.owning import new_dialog
from storysofar.demo.completions import simulated_reply
from storysofar.demo.provider import StandInError
from storysofar.memory.dialog import Kind, LastRequest
from storysofar.memory.message import Message
from storysofar.memory.recognise.overlap import imported_habits
from storysofar.memory.transcript import Transcript
from storysofar.store import models
from storysofar.store.dialogs import save_dialog
from tests.product import prose, said


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def history(label, turns):
    """A card, and then messages of about 75 tokens named `label-0`, `label-1` and so on. It ends with the user's."""
    lines = [said(("user", "assistant")[n % 2], prose(f"{label}-{n} ")) for n in range(2 * turns - 1)]
    return [said("system", "You keep the lighthouse."), *lines]


def make_due(product, label="story", turns=6):
    """A turn that takes a chat just over a budget of 800 tokens, so that one chapter is due. More turns extend it."""
    provider, messages = product.provider, history(label, turns)
    if label not in (known := vars(provider).setdefault("labels", set())):
        known.add(label)
        have_heard(product, label, messages[:-1])
    usual = provider.reply
    if usual is simulated_reply:
        provider.reply = lambda body: history(label, turns + 1)[-2]["content"]
    try:
        return product.proxy(messages, {"X-Storysofar-Dialog": label})
    finally:
        provider.reply = usual


def play(product, messages, start=1, headers=None, **fields):
    """Has the replies from `start` on relayed one by one, folding as it goes. Returns the chat's id."""
    for at in (at for at in range(start, len(messages)) if messages[at]["role"] == "assistant"):
        product.provider.reply = lambda body, at=at: messages[at]["content"]
        answer = product.proxy(messages[:at], headers, **fields)
        product.settle()
    return answer.headers["X-Storysofar-Dialog"]


def have_heard(product, id, messages, tenant=OWNER):
    """Stores a named chat as an import does, so that its replies count as relayed."""
    card, *story = map(Message.of, messages)
    blank, transcript = new_dialog(product.settings, tenant, Kind.NAMED, id), Transcript.of(story)
    heard = replace(blank, transcript=transcript, habits=imported_habits(transcript), last=LastRequest(head=(card,)))
    with product.service.database.write() as connection:
        save_dialog(connection, blank, replace(heard, seen_at=time.time()))


def rows(product, table):
    with product.service.database.read() as connection:
        return connection.execute(select(table)).all()


def let_pass(product, seconds):
    """Moves the store's times back, which is the same as the clock moving on."""
    jobs, dialogs, notices = models.jobs.c, models.dialogs.c, models.notices.c
    earlier = {name: dialogs[name] - seconds for name in ("retry_at", "seen_at", "created_at")}
    with product.service.database.write() as connection:
        connection.execute(
            update(models.jobs).values(due_at=jobs.due_at - seconds, created_at=jobs.created_at - seconds)
        )
        connection.execute(update(models.dialogs).values(**earlier, options_stamp=dialogs.options_stamp + 1))
        connection.execute(update(models.notices).values(since=notices.since - seconds, until=notices.until - seconds))


def failing(status):
    def fail(body):
        raise StandInError(status, "The provider says no.")

    return fail


@contextmanager
def held(provider, hook, work):
    """Runs `work` beside the block, with its first call to the provider's `hook` held until the block ends."""
    arrived, go, answer = threading.Event(), threading.Event(), getattr(provider, hook)

    def hold(body):
        setattr(provider, hook, answer)
        arrived.set()
        go.wait(60)
        return answer(body)

    setattr(provider, hook, hold)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        try:
            assert arrived.wait(20)
            yield future
        finally:
            go.set()

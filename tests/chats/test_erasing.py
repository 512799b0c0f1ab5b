import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import update

from storysofar.chats import erasing
from storysofar.chats.erasing import Erasures, erase_all
from storysofar.chores.sweep import do_chores, expire
from storysofar.store import erase as erase_rows
from storysofar.store import jobs, models
from storysofar.store.ledger import DAY
from tests.product import prose, said
from tests.steps import held, history, let_pass, make_due, play, rows

pytestmark = pytest.mark.usefixtures("no_waiting")

COLD = {"temperature": 0}


def stored(server):
    """Every table, and on SQLite every byte of its files."""
    database = server.service.database
    values = [value for table in models.metadata.sorted_tables for row in rows(server, table) for value in row]
    files = Path(database.url.database).parent.glob("test.db*") if database.embedded else []
    texts = (value if isinstance(value, bytes) else str(value).encode() for value in values)
    return b"\n".join([*texts, *(file.read_bytes() for file in files if not file.name.endswith("-shm"))])


def in_memory(server):
    dialogs = [entry.dialog for entry in server.service.chats.cache._entries.values()]
    held = [(*dialog.transcript.messages, *dialog.last.sent, dialog.recaps, dialog.pins) for dialog in dialogs]
    return repr([held, list(server.service.chats.replies._own.values())])


def in_redis(redis):
    return b"".join(redis.get(key) for key in redis.scan_iter() if redis.type(key) == b"string")


def tell_secrets(server):
    """Leaves text in each place that holds any."""
    for number in range(8):
        body = {"dialog_id": "test", "message": prose(f"SECRET {number}"), "system": f"SECRET card {number}"}
        server.ok("POST", "/chat", body | {"params": COLD}, {"Idempotency-Key": str(number)})
    server.dialog("POST", "test", "/summary")
    assert server.settle() == []
    server.dialog("POST", "test", "/pins", {"text": "SECRET pin"})
    recap = server.dialog("GET", "test", "/recaps")["recaps"][0]["id"]
    server.dialog("PUT", "test", f"/recaps/{recap}", {"text": "SECRET recap"})
    server.dialog("PATCH", "test", json={"title": "SECRET title"})


@pytest.fixture
def with_redis(redis_server, monkeypatch):
    monkeypatch.setattr("storysofar.store.redis.WAIT_SECONDS", 10)
    return {"redis_url": redis_server.url}


def test_erasing_leaves_no_text_in_the_store_in_redis_or_in_any_process(on_each_store, with_redis):
    server, other = on_each_store(**with_redis), on_each_store(**with_redis)
    tell_secrets(server)
    other.chat("SECRET again", params=COLD)
    server.chat("Harmless.", "bystander")
    bill = rows(server, models.days)
    assert b"SECRET" in stored(server) and b"SECRET" in in_redis(server.service.chats.redis.client)
    assert "SECRET" in in_memory(server) and "SECRET" in in_memory(other)

    server.dialog("DELETE", "test")
    assert b"SECRET" not in stored(server) + in_redis(server.service.chats.redis.client)
    assert "SECRET" not in in_memory(server)
    Erasures(other.service.chats).follow()
    assert "SECRET" not in in_memory(other)
    assert b"Harmless." in stored(server) and rows(server, models.days) == bill


def test_redis_is_cleared_later_if_it_could_not_be_reached(product, with_redis, redis_server):
    server = product(**with_redis)
    server.chat("SECRET", params=COLD)
    redis, erasures = server.service.chats.redis.client, Erasures(server.service.chats)
    saved = {key: redis.dump(key) for key in redis.scan_iter()}
    redis_server.stop()
    server.dialog("DELETE", "test")
    let_pass(server, 600)
    erasures.follow()
    redis_server.start()
    for key, value in saved.items():
        redis.restore(key, 0, value)
    assert b"SECRET" in in_redis(redis)
    erasures.follow()
    assert b"SECRET" not in in_redis(redis)


def test_the_sqlite_log_is_cleared_later_if_a_reader_needed_it(product, tmp_path):
    server = product(database_url=f"sqlite:///{tmp_path / 'test.db'}")
    server.chat("SECRET")
    with closing(sqlite3.connect(tmp_path / "test.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM storysofar_messages").fetchall()
        server.dialog("DELETE", "test")
    assert b"SECRET" in stored(server)
    Erasures(server.service.chats).follow()
    assert b"SECRET" not in stored(server)


def test_a_job_that_is_running_writes_nothing_back(on_each_store, provider):
    web, worker = on_each_store(), on_each_store()
    make_due(web, "SECRET")
    with held(provider, "summarise", worker.settle) as job:
        web.dialog("DELETE", "SECRET")
    assert job.result() == []
    assert b"SECRET" not in stored(web)
    assert [call.kind for call in rows(web, models.calls)] == ["chat", "summary"]


def test_a_turn_that_is_running_writes_nothing_back(on_each_store, provider):
    server, messages = on_each_store(), history("SECRET", 3)
    id = server.proxy(messages[:-2]).headers["X-Storysofar-Dialog"]
    with held(provider, "reply", lambda: server.proxy(messages, **COLD)) as turn:
        server.dialog("DELETE", id)
    assert turn.result().status_code == 200
    assert b"SECRET" not in stored(server) and "SECRET" not in in_memory(server)


def test_erasing_spares_what_a_branch_holds(on_each_store):
    server, shared = on_each_store(), history("TRUNK", 13)
    ending = [said(("assistant", "user")[n % 2], prose(f"SECRET {n}")) for n in range(29)]
    parent = play(server, [*shared, said("assistant", prose("fork")), *ending[1:]])
    other_way = [
        *shared,
        said("assistant", prose("fork")),
        said("user", prose("north")),
        said("assistant", prose("Cold.")),
    ]
    branch = play(server, other_way, start=len(other_way) - 1)
    other_way.append(said("user", prose("onward")))
    assert branch != parent
    server.dialog("DELETE", parent)
    assert b"SECRET" not in stored(server)
    after = on_each_store().proxy(other_way).headers
    assert after["X-Storysofar-Dialog"] == branch and int(after["X-Storysofar-Folded"]) > 0
    server.dialog("DELETE", branch)
    assert b"TRUNK" not in stored(server)


def test_erasing_takes_back_a_story_that_was_carried_over(on_each_store, provider):
    server = on_each_store()
    server.chat("SECRET")
    server.dialog("POST", "test", "/pins", {"text": "SECRET pin"})
    for source, heir in (("test", "sequel"), ("sequel", "third")):
        server.dialog("POST", heir, "/carry", {"source": source})
        server.dialog("POST", heir, "/pins", {"text": f"Its own pin in {heir}"})
        server.chat("Go on.", heir)
        assert "SECRET pin" in server.sent
    server.dialog("DELETE", "test")
    assert b"SECRET" not in stored(server)
    server.chat("Go on.", "third")
    assert "Its own pin in sequel" in server.sent and "Its own pin in third" in server.sent


@pytest.mark.parametrize("path", ["/dialog/first", "/users/ann"])
def test_an_erase_during_a_chats_first_turn_reaches_it(on_each_store, provider, path):
    server, other = on_each_store(), on_each_store()

    def talk():
        return server.proxy(history("SECRET", 1), {"X-Storysofar-Dialog": "first"}, user="ann", **COLD)

    with held(provider, "reply", talk) as turn:
        other.call("DELETE", path)
    assert turn.result().status_code == 200
    assert b"SECRET" not in stored(server) and "SECRET" not in in_memory(server)
    talk()
    assert len(provider.chat_calls) == 2 and b"SECRET" in stored(server)


def test_the_cached_reply_to_a_lone_first_message_goes_with_the_chat_that_it_began(product, provider):
    server, first = product(), [said("user", "SECRET")]
    reply = server.proxy(first, **COLD).json["choices"][0]["message"]
    assert server.proxy(first, **COLD).headers["X-Storysofar-Cache"] == "hit"
    server.dialog("DELETE", server.proxy([*first, reply, said("user", "And?")]).headers["X-Storysofar-Dialog"])
    assert "SECRET" not in in_memory(server)
    assert "X-Storysofar-Cache" not in server.proxy(first, **COLD).headers


def test_quiet_chats_expire_only_if_retention_is_set(on_each_store):
    server, keeper = on_each_store(retention_days=30), on_each_store()
    server.chat("SECRET", "old")
    let_pass(server, 2 * DAY)
    server.chat("Recent.", "new")
    let_pass(server, 29 * DAY)
    expire(keeper.service.chats)
    assert len(rows(server, models.dialogs)) == 2
    do_chores(server.service.chats)
    assert [dialog.id for dialog in rows(server, models.dialogs)] == ["new"]
    assert b"SECRET" not in stored(server)


def test_a_chat_that_speaks_just_before_it_expires_is_kept(on_each_store):
    server = on_each_store()
    server.chat("Just in time.")
    [dialog] = rows(server, models.dialogs)
    erase_all(server.service.chats, [(dialog.pk, dialog.family)], unless_seen_since=dialog.seen_at - 1)
    assert rows(server, models.dialogs) == [dialog]


def test_closed_jobs_are_deleted_after_a_week_and_open_ones_stay(on_each_store):
    server = on_each_store()
    make_due(server, "done")
    server.settle()
    make_due(server, "waiting")
    expire(server.service.chats)
    assert len(rows(server, models.jobs)) == 2
    let_pass(server, jobs.KEPT_SECONDS)
    expire(server.service.chats)
    assert [job.status for job in rows(server, models.jobs)] == ["queued"]
    assert server.dialog("GET", "done", "/summary")["cached_summary"]


def test_rewound_endings_do_not_pile_up(on_each_store, monkeypatch):
    monkeypatch.setattr(erase_rows, "MOST_DORMANT", 2)
    server, trunk = on_each_store(budget_tokens=16_000), history("trunk", 20)
    play(server, trunk)
    for attempt in range(6):
        ending = [said(("user", "assistant")[n % 2], prose(f"try{attempt} {n}")) for n in range(6)]
        play(server, [*trunk[:-1], *ending], start=len(trunk))
    assert sum(dialog.dormant for dialog in rows(server, models.dialogs)) == 5
    with server.service.database.write() as connection:
        connection.execute(update(models.dialogs).values(tidy_at=1))
    do_chores(server.service.chats)
    assert sorted(dialog.dormant for dialog in rows(server, models.dialogs)) == [False, True, True]
    texts = b"".join(message.json for message in rows(server, models.messages))
    assert [attempt for attempt in range(6) if b"try%d " % attempt in texts] == [3, 4, 5]


@pytest.mark.parametrize("at_once", [True, False], ids=["a small file", "a large file"])
def test_no_copy_of_an_erased_row_stays_in_sqlites_pages(product, tmp_path, monkeypatch, at_once):
    """SQLite leaves copies behind as it moves rows between pages. A row deleted without overwriting stands for one."""
    server = product(database_url=f"sqlite:///{tmp_path / 'test.db'}")
    server.chat("Hello")
    with closing(sqlite3.connect(tmp_path / "test.db")) as careless:
        careless.executescript(
            "PRAGMA secure_delete = OFF; CREATE TABLE moved (text); "
            "INSERT INTO moved VALUES ('SECRET, and more'), ('kept'); DELETE FROM moved WHERE text != 'kept'"
        )
    if not at_once:
        monkeypatch.setattr(erasing, "REWRITE_AT_ONCE_BYTES", 0)
    server.dialog("DELETE", "test")
    assert (b"SECRET" not in stored(server)) == at_once
    do_chores(server.service.chats)
    assert b"SECRET" not in stored(server)

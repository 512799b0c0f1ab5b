import csv
import io
import json
import time
from dataclasses import replace

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from storysofar.cli import main
from storysofar.reports.report import report, total
from storysofar.store.ledger import DAY, Entry, add_entry, day_of
from tests.product import said
from tests.talk import CARD, PRICES, SMALL, Talk, about, key_for, spent

GUARDED = PRICES | {"access_key": "owner-key"}


def cells(data):
    assert data.startswith(b"\xef\xbb\xbf")
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"))))


def scrape(app):
    response = app.call("GET", "/metrics")
    samples = (sample for family in text_string_to_metric_families(response.text) for sample in family.samples)
    return {" ".join([s.name.removeprefix("storysofar_"), *s.labels.values()]): s.value for s in samples}


@pytest.fixture
def command(tmp_path):
    def run(*arguments, **variables):
        variables["STORYSOFAR_HOME"] = str(tmp_path / "data")
        return CliRunner().invoke(main, ["report", *arguments], env=variables)

    return run


def test_every_grouping_adds_up_to_the_same_total(product, database_url):
    app = product(**GUARDED, database_url=database_url)
    cheap, dear = Talk(app, "a").turn(1), Talk(app, "b").turn(3)
    app.ok("POST", "/chat", {"dialog_id": "hers", "message": "Hi"}, key_for(app, "ann"))
    whole = spent(app)
    for by in ("chat", "key"):
        summed = total(report(app.service.database, "USD", None, by))
        assert (summed.calls, summed.hit, summed.cost) == (5, whole.hit, about(whole.cost))
    assert [row["label"] for row in app.ok("GET", "/report?by=chat")["rows"]] == [dear.id, cheap.id]
    one = app.ok("GET", f"/report?dialog={dear.id}")["rows"]
    assert [(row["label"], row["calls"]) for row in one] == [(day_of(time.time()), 3)]
    dear.go_cold()
    assert dear.turn().doctor()["verdict"]["cause"] == "expired"
    assert app.ok("GET", "/report/groups")["groups"][0]["requests"] == 5
    assert scrape(app)["provider_calls_total"] == 6


@pytest.mark.parametrize("by", ["day", "chat", "key"])
def test_days_are_whole_utc_days_that_end_with_today(product, by):
    app, midnight = product(), time.time() // DAY * DAY
    entry = Entry("owner", None, midnight, "chat", "model", 0, 1, 0, False, 1.0, None)
    with app.service.database.write() as connection:
        for at in (midnight, midnight - 1, midnight - DAY - 1):
            add_entry(connection, replace(entry, at=at))
    assert [total(report(app.service.database, "USD", "owner", by, days)).cost for days in (1, 2, 10**30, None)] == [
        1,
        2,
        3,
        3,
    ]


def test_a_key_sees_only_its_own_and_the_owner_sees_each_keys_total(product):
    app = product(**GUARDED)
    ann = key_for(app, "ann")
    app.chat("Hi", "mine")
    app.ok("POST", "/chat", {"dialog_id": "hers", "message": "Hi"}, ann)

    def labels(query, key=None):
        return {row["label"] for row in app.ok("GET", f"/report?{query}", headers=key)["rows"]}

    assert (labels("by=key", ann), labels("by=chat", ann)) == ({"ann"}, {"hers"})
    assert (labels("by=key"), labels("by=chat")) == ({"ann", "owner"}, {"mine"})
    assert app.ok("GET", "/report?all_keys=true")["total"]["calls"] == 2
    assert app.call("GET", "/report?by=chat&all_keys=true").status_code == 403
    for path in ("/metrics", "/report?all_keys=true", "/report/groups?all_keys=true"):
        assert app.call("GET", path, headers=ann).status_code == 403
    for path in ("/dialog/mine/doctor", "/report?dialog=mine"):
        assert app.call("GET", path, headers=ann).status_code == 404
    assert app.call("POST", "/dialog/mine/feedback", {"rating": 1}, ann).status_code == 404
    assert app.client.get("/metrics").status_code == 401


@pytest.mark.parametrize("query", ["by=week", "days=0", "days=many", "format=xml"])
def test_a_bad_query_is_refused_by_name(product, query):
    response = product().call("GET", f"/report?{query}")
    assert response.status_code == 400
    assert query.partition("=")[0] in response.json["error"]["message"]


def test_csv_keeps_text_as_text_and_a_loss_as_a_number(product):
    app, formulas, plain = product(**PRICES), ["=1+1", "+1", "-1", "@SUM(A1)", "＝1+1"], ['云南,"一";=1']
    for id in (*formulas, *plain):
        app.chat("Hi", id)
    with app.service.database.write() as connection:
        add_entry(connection, Entry("owner", None, time.time(), "summary", "model", 0, 1, 0, False, 9.0, None))
    heading, loss, *rows = cells(app.call("GET", "/report?by=chat&format=csv").data)
    assert {row[0] for row in rows} == {*(f"'{id}" for id in formulas), *plain}
    assert float(loss[heading.index("saved")]) == -9


def test_the_command_prints_a_table_json_and_csv(product, command, tmp_path):
    app = product()
    assert "No calls" in command().output
    app.chat("Hi", "[bold]云南")
    app.chat("Hi", "other", params={"model": "mystery"})
    table = command("--by", "chat").output.splitlines()
    assert [line.split()[0] for line in table[:4]] == ["chat", "[bold]云南", "other", "total"]
    assert table[2].split()[-3:] == ["?"] * 3
    assert "STORYSOFAR_PRICES" in table[4]
    assert json.loads(command("--format", "json").output) == app.ok("GET", "/report")
    command("--by", "key", "--format", "csv", "-o", str(tmp_path / "bill.csv"))
    assert (tmp_path / "bill.csv").read_bytes() == app.call("GET", "/report?by=key&format=csv").data
    assert "No key is named" in command("--key-name", "nobody").output


def test_the_command_gives_a_chats_verdict(product, command):
    talk = Talk(product())
    for minute in range(4):
        talk.head = [said("system", f"\x1b[2JIt is 10:0{minute}.\n{CARD}")]
        talk.turn()
    output = command("--dialog", talk.id).output
    assert r"'\x1b[2JIt is 10:03.'" in output
    assert "Steady prefix would have saved" in output


def test_the_two_groups_are_compared_with_their_sample_sizes(product, provider, command):
    unfolded = Talk(product(**SMALL, unfolded_share=1), "a").turn(16)
    assert not provider.summary_calls
    assert provider.chat_calls[-1]["messages"] == [*unfolded.head, *unfolded.history[:-1]]
    alone = spent(unfolded.product).cost
    folded = Talk(app := product(**SMALL), "b").turn(16)
    for talk, rating in ((unfolded, 1), (unfolded, 2), (folded, 5)):
        app.dialog("POST", talk.id, "/feedback", {"rating": rating})
    folded.swipe()
    app.dialog("POST", folded.id, "/feedback", {"rating": 4})
    groups = app.ok("GET", "/report/groups")["groups"]
    names = ("name", "chats", "requests", "replies", "swipes_per_reply", "ratings", "mean_rating")
    assert [tuple(group[name] for name in names) for group in groups] == [
        ("folded", 1, 17, 16, 1 / 16, 2, 4.5),
        ("unfolded", 1, 16, 16, 0, 1, 2),
    ]
    assert [group["cost_per_request"] for group in groups] == [about((spent(app).cost - alone) / 17), about(alone / 16)]
    assert all(group["mean_ms"] > group["mean_added_ms"] > 0 for group in groups)
    assert "swipes a reply" in command(STORYSOFAR_UNFOLDED_SHARE="0.5").output


@pytest.mark.parametrize("body", [{}, {"rating": 0}, {"rating": 6}, {"rating": "5"}, {"rating": True}])
def test_a_rating_is_a_whole_number_from_one_to_five(product, body):
    app = product()
    app.chat("Hi")
    assert app.call("POST", "/dialog/test/feedback", body).status_code == 400


def test_every_process_gives_the_same_metrics_and_erasing_lowers_none(product, provider):
    first, second = product(**PRICES), product(**PRICES)
    talk = Talk(first).turn(6)
    for _ in range(2):
        second.proxy([said("user", "Hi")], temperature=0)
    first.dialog("POST", talk.id, "/summary", {})
    assert scrape(second)["jobs_pending"] == 1
    first.settle()
    provider.summarise = lambda body: "*She smiles.*"
    first.dialog("POST", talk.id, "/summary", {"mode": "full"})
    assert first.settle()
    first.dialog("DELETE", talk.id)
    found, row = scrape(second), spent(first)
    assert found == scrape(first)
    expected = {
        "provider_calls_total": 7 + len(provider.summary_calls),
        "reply_cache_hits_total": 1,
        "tokens_total hit": row.hit,
        "cost_total USD": about(row.cost),
        "added_latency_seconds_count": 8,
        "added_latency_seconds_bucket +Inf": 8,
        "fold_seconds_count": 1,
        "fold_failures_total": 1,
        "jobs_pending": 0,
    }
    assert {name: found[name] for name in expected} == expected

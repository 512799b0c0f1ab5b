"""A store written by each release must open whole. `python -m tests.test_released_stores` adds this release's."""

import json
import shutil
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import quote

import pytest

from storysofar.access.keys import add_key
from storysofar.chores.cataloguing import index_quiet_chats
from storysofar.config.settings import Settings
from storysofar.demo.provider import StandIn
from storysofar.store.migrate import migrate
from tests.product import Product, prose, said
from tests.roleplayer import Quirks, Roleplayer, Scribe, through
from tests.synced.teller import Teller

STORES = Path(__file__).parent / "data" / "stores"
SETTINGS = {"budget_tokens": 800, "recall_tokens": 0, "idle_seconds": 0, "access_key": "fixture-owner"}


def holds(now, then):
    """A later release may add fields, and nothing else."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    # From 3.43 on, SQLite adds amounts with less rounding error.
    return now == (pytest.approx(then, rel=1e-12) if isinstance(then, float) else then)


@pytest.mark.parametrize("store", sorted(STORES.glob("*.db")), ids=lambda path: path.stem)
def test_a_released_store_opens_whole_and_its_chats_go_on(store, product, provider, tmp_path):
    expected = json.loads(store.with_suffix(".json").read_text(encoding="utf-8"))
    (tmp_path / "data").mkdir()
    shutil.copy(store, tmp_path / "data" / "storysofar.db")
    migrate(Settings(home=tmp_path / "data"))
    built = product(**SETTINGS)
    assert [path for path, answer in expected["answers"].items() if not holds(built.ok("GET", path), answer)] == []
    assert built.call("GET", "/v1/models", headers={"Authorization": f"Bearer {expected['key']}"}).status_code == 200
    response = built.proxy(expected["request"])
    assert response.headers["X-Storysofar-Dialog"] == expected["dialog"]
    assert provider.chat_calls[-1]["messages"] == expected["prompt"]
    assert built.chat("然后呢？", "云南")["used_summary"]


@pytest.fixture
def misread(product, tmp_path):
    """Chats of 0.1.0, which folded one's card away and did not hash the other's reasoning."""
    (tmp_path / "data").mkdir()
    shutil.copy(STORES / "misread" / "0.1.0.db", tmp_path / "data" / "storysofar.db")
    migrate(Settings(home=tmp_path / "data"))
    return product(budget_tokens=1000, recall_tokens=0), json.loads((STORES / "misread" / "0.1.0.json").read_text())


@pytest.mark.parametrize("name", ["preset", "reasoning"])
@pytest.mark.parametrize("swipe", [False, True])
def test_a_misread_chat_goes_on_with_its_pins_and_corrections_and_gets_its_card_back(misread, provider, name, swipe):
    built, chat = misread[0], misread[1][name]
    history = chat["history"][:-1] if swipe else [*chat["history"], said("user", "Go on.")]
    for turn in range(8):
        provider.reply = lambda body, turn=turn: prose(f"Later {turn}")
        response = built.proxy([*chat["head"], *history, *chat["trailer"]], **chat["fields"])
        wanted = [
            f"A pin of {name}.",
            f"A correction of {name}.",
            *(m["content"] for m in chat["head"] + chat["trailer"]),
        ]
        assert [built.sent.count(text) for text in wanted] == [1] * len(wanted)
        assert response.headers["X-Storysofar-Dialog"] == chat["id"]
        history = [*history, response.json["choices"][0]["message"], said("user", prose(f"Then {turn}", 20))]
        assert built.settle() == []


def test_a_presets_make_believe_lines_in_an_old_store_prove_nothing(misread):
    built, chat = misread[0], misread[1]["preset"]
    response = built.proxy([*chat["head"], said("user", "Hello."), *chat["trailer"]])
    assert (response.headers["X-Storysofar-Dialog"] != chat["id"], "A pin" in built.sent) == (True, False)


def write_store():
    with StandIn() as provider, TemporaryDirectory() as home:
        product, scribe = Product(provider, home, **SETTINGS), Scribe()
        player = Roleplayer(through(product, scribe), scribe, Quirks(window=14, note_role="system", tools=True))
        for _ in range(30):
            player.turn()
        player.branch(len(player.history) - 6).turn()
        for _ in range(4):
            player.turn()
        id = player.send.response.headers["X-Storysofar-Dialog"]
        provider.reply = lambda body: f"第{len(body['messages'])}站。" + prose(f"Stop {len(body['messages'])}", 90)
        for day in range(8):
            product.chat(f"第{day}天去哪里？", "云南", user="旅人", memory="旅行")
            product.settle()
        first = product.dialog("GET", "云南", "/recaps")["recaps"][0]
        product.dialog("PUT", "云南", f"/recaps/{first['id']}", {"text": "先去昆明。"})
        product.dialog("POST", id, "/pins", {"text": "The oil lasts nine nights."})
        provider.summarise = lambda body: (
            f"<recap>{prose('Then', 20)}<facts>- ! Maren: has the lamp | light</facts></recap>"
        )
        teller = Teller(product, SimpleNamespace(labels=count()), "synced", character={"id": "maren", "name": "Maren"})
        teller.play(2).messages[1]["hidden"] = True
        teller.messages[2]["sent_length"] = 40
        teller.play(10)
        fact = product.dialog("GET", "synced", "/facts")["facts"][0]
        product.dialog("PATCH", "synced", f"/facts/{fact['id']}", {"text": "has the green lamp"})
        paths = [
            f"/dialog/{quote(each)}/{part}"
            for each in (id, "云南", "synced")
            for part in ("summaries", "recaps", "pins", "export")
        ]
        with patch("storysofar.chores.cataloguing.QUIET_SECONDS", 0):
            index_quiet_chats(product.service.database)
        paths += [
            "/dialog/synced/facts",
            "/report?by=chat",
            *(f"/dialogs?q={quote(words)}" for words in ("去哪里", '"stop 2" harb')),
        ]
        answers = {path: product.ok("GET", path) for path in paths}
        expected = {"answers": answers, "key": add_key(product.service.database, "second"), "dialog": id}
        (store := STORES / f"{version('storysofar')}.db").unlink(missing_ok=True)
        with product.service.database.read() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(store),))
        player.history.append(player.write("user"))
        expected |= {"request": player.request()[0], "prompt": player.ask()}
        store.with_suffix(".json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", encoding="utf-8")
        product.close()


if __name__ == "__main__":
    write_store()

"""Times every dashboard page over HTTP, with 10,000 chats and a 20,000-message chat. It calls no model.

    python benchmarks/pages.py

benchmarks/README.md describes the method.
"""

import argparse
import os
import random
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import requests
from sqlalchemy import Connection

from storysofar.chats.owning import new_dialog
from storysofar.chores.cataloguing import index_quiet_chats, name_chats
from storysofar.config.settings import Settings
from storysofar.launch.service import Service
from storysofar.memory.dialog import Dialog, Kind, LastRequest
from storysofar.memory.fold.policy import Cause
from storysofar.memory.message import HASH_SIZE, Message
from storysofar.memory.recap import Recap
from storysofar.memory.transcript import Transcript
from storysofar.store import jobs
from storysofar.store.dialogs import save_dialog
from storysofar.store.ledger import DAY, Entry, add_entry
from storysofar.store.migrate import migrate
from storysofar.store.versions import add_version

CHATS, MESSAGES, CHAPTER, MOST_RECAPS = 10_000, 20_000, 160, 5
WORDS = [f"{start}{end}" for start in ("riv", "harb", "cand", "thund", "mark") for end in ("er", "our", "le", "et")]
CARDS, LATER_VIEWS = 300, 10

chance = random.Random(0)


def prose(words: int) -> str:
    return " ".join(chance.choices(WORDS, k=words))


def add_chat(service: Service, connection: Connection, id: str, length: int) -> Dialog:
    """With a call in the ledger for each turn, spread over 90 days."""
    transcript = Transcript.of([Message.said(("user", "assistant")[at % 2], prose(50)) for at in range(length)])
    blank, seen_at = new_dialog(service.settings, "owner", Kind.KEPT, id), time.time() - chance.uniform(0, 90 * DAY)
    card = Message.said("system", f"Write Keeper{chance.randrange(CARDS)}'s next reply.\n{prose(200)}")
    last = LastRequest(head=(card,), sent=transcript.messages[-CHAPTER:])
    dialog = save_dialog(connection, blank, replace(blank, transcript=transcript, last=last, seen_at=seen_at))
    for turn in range(length // 2):
        call = Entry("owner", dialog.pk, seen_at, "chat", "deepseek-flash", 9000, 300, 100, False, 3e-4, 2e-3, 9e-4)
        folds = 2 * turn % CHAPTER == 0
        missed = {"cause": "fold", "lost_tokens": 2000, "lost_usd": 6e-4} if folds else {}
        add_entry(connection, replace(call, direct_tokens=200 * turn, version=2 * turn // CHAPTER, **missed))
    job = jobs.queue(connection, dialog.pk, Cause.BUDGET, seen_at)
    assert job
    jobs.change_held(connection, job, status=jobs.Status.DONE, due_at=None)
    return dialog


def fold(connection: Connection, dialog: Dialog) -> Dialog:
    """A version for each chapter, with the oldest recaps merged into a volume as they pile up."""
    recaps: list[Recap] = []
    for start in range(0, len(dialog.transcript) - CHAPTER, CHAPTER):
        span = dialog.transcript.fingerprints[start * HASH_SIZE : (start + CHAPTER) * HASH_SIZE]
        recaps.append(Recap.chapter(f"c{start}", prose(400), span))
        if len(recaps) > MOST_RECAPS:
            recaps[:3] = [Recap.volume(f"v{start}", prose(400), recaps[:3])]
        dialog = replace(dialog, version=add_version(connection, dialog, recaps, Cause.BUDGET), recaps=tuple(recaps))
    return dialog


def fill(home: Path) -> Dialog:
    settings = Settings(home=home, database_url=None, redis_url=None)
    migrate(settings)
    service = Service(settings)
    with service.database.write() as connection:
        for number in range(CHATS):
            add_chat(service, connection, f"short-{number}", 4)
        dialog = fold(connection, add_chat(service, connection, "long", MESSAGES))
    name_chats(service.database, seconds=3600)
    index_quiet_chats(service.database, seconds=3600)
    service.database.close()
    return dialog


@contextmanager
def serving(home: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    ours = ("STORYSOFAR_", "DEEPSEEK_", "DATABASE_URL", "REDIS_URL")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    command = [sys.executable, "-m", "storysofar", "web", "--port", str(port)]
    server = subprocess.Popen(command, cwd=home, env=environment | {"STORYSOFAR_HOME": str(home)})
    try:
        while server.poll() is None:
            with suppress(requests.ConnectionError):
                view(f"http://127.0.0.1:{port}/healthz")
                break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()


def view(url: str) -> float:
    """Milliseconds until the last byte. Chinese is the slower language, as its catalogue must be read."""
    with requests.Session() as session:
        session.trust_env = False
        started = time.perf_counter()
        session.get(url, headers={"Accept-Language": "zh"}, timeout=60).raise_for_status()
        return 1000 * (time.perf_counter() - started)


def cpu_ms() -> float:
    """What the server has used, in steps of about 10 ms. Other work on the machine adds little to it."""
    return 1000 * sum(sum(process.cpu_times()[:2]) for process in psutil.Process().children(recursive=True))


def timed(url: str, views: int = 1) -> tuple[float, float]:
    before = cpu_ms()
    return statistics.median(view(url) for _ in range(views)), (cpu_ms() - before) / views


def measure(home: Path, path: str) -> tuple[float, ...]:
    """A new server's very first page, then this page's first view, then its later views."""
    with serving(home) as url:
        return *timed(f"{url}/story/erase/short-0"), *timed(url + path), *timed(url + path, LATER_VIEWS)


def medians(runs: list[tuple[float, ...]]) -> list[str]:
    return [f"{statistics.median(column):.0f}" for column in zip(*runs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=3, help="how many new servers to time each page on")
    starts = parser.parse_args().starts
    with TemporaryDirectory() as folder:
        long = fill(Path(folder))
        pages = {
            "Overview, 90 days": "/?days=90",
            "Chats": "/chats",
            "Chats, last page": "/chats?page=401",
            "Chats, searched": "/chats?q=river+candle",
            "Chats, a word that none has": "/chats?q=lighthouse",
            "Chats, a name": "/chats?q=keeper299",
            "One character": "/chats?card=Keeper7",
            "Settings": "/settings",
            "Set up": "/setup",
            "Import": "/import",
            "API reference": "/reference",
            "Story": "/chats/long",
            "Messages": "/story/read/long?page=250",
            "Messages, searched": "/story/read/long?q=lighthouse",
            "Edit a volume": f"/story/recap/{long.recaps[0].id}/long",
            "Versions": "/story/versions/long",
            "What changed": f"/story/version/{long.version}/long",
            "Roll back": "/story/rollback/1/long",
            "Cost": "/story/cost/long",
            "Last prompt": "/story/prompt/long",
            "A chat's settings": "/story/options/long",
            "Erase": "/story/erase/long",
        }
        print("| Page | First view | Its CPU | Later views | Their CPU |\n| --- | --- | --- | --- | --- |")
        every_run = []
        for name, path in pages.items():
            every_run += (runs := [measure(Path(folder), path) for _ in range(starts)])
            print(f"| {name} | {' | '.join(medians(runs)[2:])} |", flush=True)
        print("\nIn ms. A new server's very first page took {} ms ({} ms of CPU).".format(*medians(every_run)))


if __name__ == "__main__":
    main()

"""Each measure yields the rows of one table, its heading first."""

import itertools
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median, quantiles

import orjson

from benchmarks.speed import contenders
from benchmarks.speed.chats import Chat, Text
from benchmarks.speed.contenders import Contender, ask
from benchmarks.speed.provider import HELD, HELD_SECONDS, PACED, PACED_CHUNKS
from tests.servers import STORYSOFAR

Rows = Iterator[Sequence[object]]

SAMPLES = {10: 100, 100: 24, 1000: 50, 10_000: 15}
# Between a chat's turns, as between a person's, the last turn gets recorded.
PAUSE = 0.02
CLIENTS, LOAD_SECONDS = 8, 10
OPEN_STREAMS, LONG_RUN = 300, 100_000


@dataclass(frozen=True)
class Field:
    provider: Contender
    base: str
    texts: dict[str, Text]
    sqlite: Contender
    postgres: Contender
    relay: Contender
    litellm: Contender

    def chat(self, contender: Contender, interface: str, size: int, language: str = "en") -> Chat:
        return Chat(contender, self.provider, self.texts[language], interface, size)


def _in_turns(chats: list[Chat], samples: int) -> list[list[float]]:
    """Milliseconds. The chats take turns, so that all meet the same machine."""
    for chat in chats:
        chat.begin()
    times: list[list[float]] = [[] for _ in chats]
    for _, (chat, taken) in itertools.product(range(samples), zip(chats, times, strict=True)):
        chat.through.close()
        chat.through = chat.contender.connect()
        taken.append(1000 * chat.added_seconds())
        time.sleep(PAUSE + chat.size / 100_000)
    return times


def added(field: Field) -> Rows:
    """Time added to a call of `/v1/chat/completions`, median ms"""
    yield "Messages", "Text", "Streamed", "SQLite", "PostgreSQL", "Bare relay", "LiteLLM", "× relay", "÷ LiteLLM"
    for size, language, interface in itertools.product((10, 1000, 10_000), field.texts, ("proxy", "stream")):
        racers = (field.sqlite, field.postgres, field.relay, field.litellm)
        times = [
            median(each)
            for each in _in_turns([field.chat(r, interface, size, language) for r in racers], SAMPLES[size])
        ]
        to_relay, to_litellm = (
            f"{times[0] / times[2]:.2f}, {times[1] / times[2]:.2f}",
            f"{times[3] / times[0]:.1f}, {times[3] / times[1]:.1f}",
        )
        yield (
            f"{size:,}",
            language,
            "yes" if interface == "stream" else "no",
            *(f"{t:.1f}" for t in times),
            to_relay,
            to_litellm,
        )


def interfaces(field: Field) -> Rows:
    """`/chat` (time added) and `/v1/context` (whole time), median ms"""
    sizes = (10, 100, 1000, 10_000)
    yield "Interface", "Store", "Text", *(f"{size:,}" for size in sizes), "10,000 ÷ 100"
    stores = {"SQLite": field.sqlite, "PostgreSQL": field.postgres}
    for interface, store, language in itertools.product(("chat", "context"), stores, field.texts):
        times = [
            median(each)
            for each in _in_turns([field.chat(stores[store], interface, s, language) for s in sizes], SAMPLES[100])
        ]
        yield interface, store, language, *(f"{t:.1f}" for t in times), f"{times[3] / times[1]:.2f}"


def busy(field: Field) -> Rows:
    """Time added at 10 messages while the worker folds another chat again and again, ms"""
    yield "Store", "Median", "99th percentile", "LiteLLM's median, with nothing else running"
    (calm,) = _in_turns([field.chat(field.litellm, "proxy", 10)], 100)
    for store, contender in (("SQLite", field.sqlite), ("PostgreSQL", field.postgres)):
        (long := field.chat(contender, "chat", 100)).begin()
        done = threading.Event()

        def keep_folding(contender: Contender = contender, id: str = long.id, done: threading.Event = done) -> None:
            while not done.is_set():
                ask(contender.connect(), "POST", f"/dialog/{id}/summary", b'{"mode": "full"}')
                contender.settle()

        with ThreadPoolExecutor(1) as pool:
            folding = pool.submit(keep_folding)
            (times,) = _in_turns([field.chat(contender, "proxy", 10)], 500)
            done.set()
            folding.result()
        yield store, f"{median(times):.1f}", f"{quantiles(times, n=100)[-1]:.1f}", f"{median(calm):.1f}"


def _load(field: Field, contender: Contender, going_on: Callable[[], bool]) -> int:
    """Chats of 2 to 20 messages, each client sending its next turn as soon as it has an answer."""

    def client(_: int) -> int:
        chat, turns = field.chat(contender, "proxy", 10), 0
        while going_on():
            if not 0 < len(chat.messages) < 20:
                chat.messages = [{"role": "system", "content": chat.text.head}]
            chat.turn()
            turns += 1
        return turns

    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(client, range(CLIENTS)))


def throughput(field: Field) -> Rows:
    """Requests a second, from 8 clients on the same cores"""
    rates = []
    for contender in (field.sqlite, field.postgres, field.relay, field.litellm):
        end = time.monotonic() + LOAD_SECONDS
        rates.append(_load(field, contender, lambda end=end: time.monotonic() < end) / LOAD_SECONDS)
    yield "SQLite", "PostgreSQL", "Bare relay", "LiteLLM", "× LiteLLM"
    yield *(f"{rate:.0f}" for rate in rates), f"{rates[0] / rates[3]:.1f}, {rates[1] / rates[3]:.1f}"


def _stream_body(word: str, number: int = 0) -> bytes:
    messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": f"Hello {number}. {word}"}]
    return orjson.dumps({"model": "deepseek-flash", "stream": True, "messages": messages})


def chunks(field: Field) -> Rows:
    """Relaying a stream whose chunks come a millisecond apart"""
    yield "Proxy", "CPU µs a chunk", "Chunks that arrived alone"
    for name, contender, module in (
        ("storysofar", field.sqlite, "web"),
        ("Bare relay", field.relay, ""),
        ("LiteLLM", field.litellm, ""),
    ):
        before, reads, rounds = contender.cpu_seconds(module), 0, 5
        for _ in range(rounds):
            connection = contender.connect()
            connection.request("POST", "/v1/chat/completions", _stream_body(PACED), contenders.HEADERS)
            response = connection.getresponse()
            reads += sum(piece.count(b'"word') == 1 for piece in iter(lambda r=response: r.read1(65536), b""))
        time.sleep(0.2)
        count = rounds * PACED_CHUNKS
        yield name, f"{1e6 * (contender.cpu_seconds(module) - before) / count:.0f}", f"{reads / count:.1%}"


def memory(field: Field) -> Rows:
    """Memory of all processes (PSS), MB"""

    def with_streams_open(contender: Contender) -> str:
        with ThreadPoolExecutor(OPEN_STREAMS) as pool:
            bodies = [_stream_body(HELD, number) for number in range(OPEN_STREAMS)]
            answers = pool.map(lambda body: ask(contender.connect(), "POST", "/v1/chat/completions", body), bodies)
            time.sleep(0.7 * HELD_SECONDS)
            megabytes = contender.megabytes()
            list(answers)
        return f"{megabytes:.0f}"

    yield "When", "storysofar up", "LiteLLM"
    with contenders.product(field.base) as fresh:
        yield f"{OPEN_STREAMS} streams open", with_streams_open(fresh), with_streams_open(field.litellm)
        for step in range(1, 6):
            left = itertools.count(LONG_RUN // 5, -1)
            _load(field, fresh, lambda left=left: next(left) > 0)
            yield f"After {step * LONG_RUN // 5:,} requests", f"{fresh.megabytes():.0f}", ""
        yield f"Then {OPEN_STREAMS} streams open", with_streams_open(fresh), ""


def importing(field: Field) -> Rows:
    """`storysofar import`, with its recaps written by the running worker"""
    yield "Store", "Text", "Messages", "Seconds in all", "Worker's CPU seconds"
    stores = {"SQLite": field.sqlite, "PostgreSQL": field.postgres}
    for store, language, size in itertools.product(stores, field.texts, (10, 1000, 10_000)):
        contender = stores[store]
        (file := contender.folder / "import.json").write_bytes(orjson.dumps(field.texts[language].history(size)))
        started, cpu = time.monotonic(), contender.cpu_seconds("worker")
        contender.command("import", "--yes", file)
        contender.settle()
        yield (
            store,
            language,
            f"{size:,}",
            f"{time.monotonic() - started:.1f}",
            f"{contender.cpu_seconds('worker') - cpu:.2f}",
        )


def storage(field: Field) -> Rows:
    """The SQLite store after 1,000 turns, with a sliding window and a note glued in at depth 4"""
    yield "Text", "The chat, KB", "The store and its log, KB", "Ratio"
    for language, text in field.texts.items():
        with contenders.product(field.base) as fresh:
            history, connection = [], fresh.connect()
            for _ in range(1000):
                history.append(text.history(2)[0])
                window = [{"role": "system", "content": text.head}, *history[-41:]]
                if len(window) > 5:
                    window[-5] = window[-5] | {"content": f"{window[-5]['content']}\n\n[Note: keep the mood tense.]"}
                answer = ask(connection, "POST", "/v1/chat/completions", orjson.dumps({"messages": window}))
                history.append(orjson.loads(answer)["choices"][0]["message"])
                fresh.settle()
            chat = sum(len(message["content"].encode()) for message in history)
            store = sum(file.stat().st_size for file in (fresh.folder / "data").glob("storysofar.db*"))
        yield language, f"{chat / 1024:,.0f}", f"{store / 1024:,.0f}", f"{store / chat:.2f}"


def start(field: Field) -> Rows:
    """Starting, median seconds"""

    def seconds(action: Callable[[], object]) -> float:
        started = time.monotonic()
        action()
        return time.monotonic() - started

    def until_ready() -> float:
        started = time.monotonic()
        with contenders.product(field.base):
            return time.monotonic() - started

    helps = [
        seconds(lambda: subprocess.run([*STORYSOFAR, "--help"], capture_output=True, check=True)) for _ in range(9)
    ]
    yield "`storysofar --help`", "`storysofar up`, until ready"
    yield f"{median(helps):.2f}", f"{median(until_ready() for _ in range(3)):.1f}"


ALL = {
    measure.__name__: measure
    for measure in (added, interfaces, busy, throughput, chunks, importing, storage, memory, start)
}

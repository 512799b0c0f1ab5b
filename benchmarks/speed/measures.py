"""Each measure yields the rows of one table, its heading first."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean, median

from benchmarks.speed.chats import SHORT, Case, Chat, Text
from benchmarks.speed.contenders import Contender, ask
from benchmarks.speed.provider import HELD, HELD_SECONDS, PATHS
from benchmarks.speed.synced import SyncedChat

Rows = Iterator[Sequence[object]]

CASES = [
    *(
        Case(protocol, size, language, streamed)
        for protocol, size in itertools.product(PATHS, (10, 1000))
        for language, streamed in (("en", False), ("zh", True))
    ),
    Case("chat", 200, "zh", True, "preset"),
    Case("chat", 200, "zh", True, "merged preset"),
]
SAMPLES = {10: 60, 200: 30, 1000: 24}
SYNCED_SIZES, SYNCED_SAMPLES = (50, 5000), 24
# Between a chat's turns, as between a person's, the last turn gets recorded.
PAUSE = 0.02
CLIENTS, LOAD_ROUNDS, LOAD_SECONDS = 8, 3, 4
OPEN_STREAMS = 300


@dataclasses.dataclass(frozen=True)
class Field:
    provider: Contender
    texts: dict[str, Text]
    sqlite: Contender
    postgres: Contender
    relay: Contender
    litellm: Contender
    fresh_memory: list[object] = dataclasses.field(default_factory=list)  # its row, once that is measured

    @property
    def all(self) -> tuple[Contender, ...]:
        return self.sqlite, self.postgres, self.relay, self.litellm

    def chat(self, contender: Contender, case: Case) -> Chat:
        return Chat(contender, self.provider, self.texts[case.language], case)


def added(field: Field) -> Rows:
    """Time added to a proxied call, median ms"""
    yield "Protocol", "Messages", "Prompt", "Streamed", "SQLite", "PostgreSQL", "Bare relay", "LiteLLM", "× relay"
    for case in CASES:
        times = _medians(field, field.all, case)
        described = case.interface, f"{case.size:,}", f"{case.prompts}, {case.language}", ["no", "yes"][case.streamed]
        yield *described, *(f"{each:.1f}" for each in times), f"{times[0] / times[2]:.2f}, {times[1] / times[2]:.2f}"


def interfaces(field: Field) -> Rows:
    """`/chat` (time added) and `/v1/context` (whole time), median ms"""
    yield "Interface", "Messages", "SQLite", "PostgreSQL"
    for interface, size in itertools.product(("/chat", "/v1/context"), (10, 1000)):
        times = _medians(field, (field.sqlite, field.postgres), Case(interface, size))
        yield f"`{interface}`", f"{size:,}", *(f"{each:.1f}" for each in times)


def synced(field: Field) -> Rows:
    """Synced chats and facts, mean ms"""
    yield "Call", *(f"{size:,} messages" for size in SYNCED_SIZES), "Long against short"
    places = list(itertools.product(SYNCED_SIZES, (field.sqlite, field.postgres)))

    def begun(cuts: bool) -> list[SyncedChat]:
        with ThreadPoolExecutor() as pool:  # the two stores fold side by side
            return list(pool.map(lambda at: SyncedChat(at[1], field.provider, field.texts["en"], at[0], cuts), places))

    def timed(call: Callable[[SyncedChat], float], chats: Sequence[SyncedChat], samples: int) -> list[float]:
        """The mean, since some work is done only every few turns."""
        for chat in chats:
            call(chat)
        return _turn_about(field, [partial(call, chat) for chat in chats], samples, average=fmean)

    whole, cut = begun(cuts=False), begun(cuts=True)
    for name, call, chats in (
        ("A sync with `since` and `keep`", SyncedChat.sync_seconds, whole),
        ("The same, where `sent_length` cuts old replies", SyncedChat.sync_seconds, cut),
        ("A synced chat's proxied call (time added)", SyncedChat.call_seconds, whole),
    ):
        times = timed(call, chats, SYNCED_SAMPLES)
        ratios = [long / short for short, long in zip(times[:2], times[2:], strict=True)]
        yield name, _pair(times[:2]), _pair(times[2:]), _pair(ratios)
    for name, call in (
        (f"Listing all {len(whole[2].facts()):,} facts", SyncedChat.listing_seconds),
        ("Searching the facts", SyncedChat.search_seconds),
        ("Correcting a fact", SyncedChat.correction_seconds),
    ):
        yield name, "", _pair(timed(call, whole[2:], SYNCED_SAMPLES // 3)), ""


def _pair(figures: Sequence[float]) -> str:
    return ", ".join(f"{figure:.1f}" for figure in figures)


def _medians(field: Field, contenders: Sequence[Contender], case: Case) -> list[float]:
    turns = [field.chat(contender, case).added_seconds for contender in contenders]
    return _turn_about(field, turns, SAMPLES[case.size], PAUSE + case.size / 100_000)


def _turn_about(
    field: Field,
    turns: Sequence[Callable[[], float]],
    samples: int,
    pause: float = PAUSE,
    average: Callable[[list[float]], float] = median,
) -> list[float]:
    """Milliseconds. The contenders take turns, so that all meet the same machine."""
    times: list[list[float]] = [[] for _ in turns]
    for _, (turn, taken) in itertools.product(range(samples), zip(turns, times, strict=True)):
        taken.append(1000 * turn())
        time.sleep(pause)
    for contender in (field.sqlite, field.postgres):
        contender.settle()
    return list(map(average, times))


def throughput(field: Field) -> Rows:
    """Requests a second, from 8 clients on the same cores"""
    rounds = [[_requests_a_second(field, contender) for contender in field.all] for _ in range(LOAD_ROUNDS)]
    rates = list(map(median, zip(*rounds, strict=True)))
    yield "SQLite", "PostgreSQL", "Bare relay", "LiteLLM", "× LiteLLM"
    yield *(f"{rate:.0f}" for rate in rates), f"{rates[0] / rates[3]:.1f}, {rates[1] / rates[3]:.1f}"


def _requests_a_second(field: Field, contender: Contender) -> float:
    """Chats of up to 20 messages, each client sending its next turn as soon as it has an answer."""
    started = time.monotonic()

    def client(_: int) -> int:
        chat, turns = field.chat(contender, Case("chat", SHORT)), 0
        while time.monotonic() < started + LOAD_SECONDS:
            if len(chat.history) >= SHORT:
                chat.history.clear()
            chat.turn()
            turns += 1
        return turns

    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(client, range(CLIENTS))) / (time.monotonic() - started)


def memory(field: Field) -> Rows:
    """Memory of all processes (PSS) with 300 streams open, MB"""
    yield "When", "`storysofar up`", "LiteLLM", "Share"
    yield "Freshly started", *field.fresh_memory
    yield "After all the work above", *memory_now(field)


def memory_now(field: Field) -> list[object]:
    ours, theirs = (_with_streams_open(field, contender) for contender in (field.sqlite, field.litellm))
    return [f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.0%}"]


def _with_streams_open(field: Field, contender: Contender) -> float:
    case, text = Case("chat", 2, streamed=True), field.texts["en"]

    def stream(question: dict[str, str]) -> None:
        messages = case.dress(text)([question | {"content": f"{question['content']} {HELD}"}])
        with contender.connect() as connection:
            ask(connection, "POST", PATHS["chat"], case.body(messages))

    with ThreadPoolExecutor(OPEN_STREAMS) as pool:
        answers = pool.map(stream, text.history(2 * OPEN_STREAMS)[::2])
        time.sleep(0.8 * HELD_SECONDS)
        megabytes = contender.megabytes()
        list(answers)
    return megabytes


ALL = {measure.__name__: measure for measure in (throughput, added, interfaces, synced, memory)}

"""Doubles each kind of input twice, and flags a cost that grows faster than its job.

    python -m benchmarks.growth [NAME...] [--scale 2]

The product runs in this process on SQLite, and the provider is simulated. It exits with 1 if anything is flagged.
"""

import gc
import itertools
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import click
import orjson

from benchmarks.speed.provider import recap_with_facts
from storysofar.access.keys import OWNER
from storysofar.chores import cataloguing
from storysofar.demo.provider import Handler, StandIn
from storysofar.files.exporting import export_chat
from storysofar.files.gathering import Gathering
from storysofar.files.importing import estimate, import_chats
from storysofar.stories.story import get_dialog
from tests.product import Product, prose, said

Json = dict[str, Any]
# A job prepares its input, yields the work to be measured, and then does so again with other text.
Works = Iterator[Callable[[], object]]
Job = Callable[[Product, int], Works]

FACTORS = (1, 2, 4)
TIMED_RUNS = 3
# Four times the input costs 4 times as much if growth is linear, and 16 times if it is quadratic.
LINEAR, FLAT = 6, 2
# Below these, a ratio is noise.
LEAST_MS, LEAST_MB = 10, 1
SMALL_BUDGET = 4000

_labels = itertools.count()


@dataclass(frozen=True)
class Cost:
    ms: float
    mb: float


@dataclass(frozen=True)
class Kind:
    job: Job
    size: int
    most_growth: float


KINDS: dict[str, Kind] = {}


def cost_of(works: Works) -> Cost:
    """The least CPU time of this thread in a few runs, and the peak of Python's memory in one more."""
    seconds = inf
    for work in itertools.islice(works, TIMED_RUNS):
        gc.collect()
        started = time.thread_time()
        work()
        seconds = min(seconds, time.thread_time() - started)
    work = next(works)
    tracemalloc.start()
    try:
        work()
        return Cost(1000 * seconds, tracemalloc.get_traced_memory()[1] / 2**20)
    finally:
        tracemalloc.stop()


def flags(costs: list[Cost], most_growth: float = LINEAR) -> list[str]:
    first, last = costs[0], costs[-1]
    measures = {"CPU": (first.ms, last.ms, LEAST_MS), "memory": (first.mb, last.mb, LEAST_MB)}
    return [name for name, (small, large, least) in measures.items() if large > max(least, most_growth * small)]


def doubled(size: int, most_growth: float = LINEAR) -> Callable[[Job], Job]:
    def register(job: Job) -> Job:
        KINDS[job.__name__] = Kind(job, size, most_growth)
        return job

    return register


def _text(words: int = 30) -> str:
    return str(prose(f"n{next(_labels)}", words))


def _story(length: int) -> list[Json]:
    """It ends with the user's words."""
    return [said(("user", "assistant")[at % 2], _text()) for at in range(length // 2 * 2 + 1)]


def _post(product: Product, path: str, body: Json) -> Callable[[], Any]:
    return partial(product.ok, "POST", path, body)


def _two_turns(product: Product, head: Callable[[], list[Json]], story: list[Json], **fields: object) -> None:
    """A chat's first sight, and the turn that is recognised from it."""
    for _ in range(2):
        reply = product.proxy([*head(), *story], **fields).json["choices"][0]["message"]
        story = [*story, reply, said("user", _text())]


def _card(text: str) -> Callable[[], list[Json]]:
    return lambda: [said("system", text)]


def _folded(product: Product, story: list[Json]) -> str:
    """The id of a synced chat that has this story, with recaps and facts."""
    id = f"chat-{next(_labels)}"
    product.dialog("POST", id, "/sync", {"messages": story[:1]})
    product.dialog("PATCH", id, "", {"budget_tokens": SMALL_BUDGET})
    product.dialog("POST", id, "/sync", {"messages": story})
    if failures := product.settle():
        raise RuntimeError(failures)
    return id


def _import(product: Product, chats: list[list[Json]], id: str | None = None) -> Callable[[], object]:
    file = product.settings.home / "chats.jsonl"
    file.write_bytes(b"\n".join(orjson.dumps({"messages": messages}) for messages in chats))

    def work() -> object:
        (found := Gathering(None)).add_path(file)
        estimate(product.service.chats, OWNER, found.chats, id, None)
        return sum(1 for _ in import_chats(product.service.chats, OWNER, found.chats, id, None))

    return work


@doubled(500)
def messages_in_a_request(product: Product, size: int) -> Works:
    while True:
        yield partial(_two_turns, product, _card(_text()), _story(size))


@doubled(500)
def identical_messages(product: Product, size: int) -> Works:
    while True:
        story = [*_story(1), *_story(2)[1:] * (size // 2)]
        yield partial(_two_turns, product, _card(_text()), story)


@doubled(250)
def edited_messages(product: Product, size: int) -> Works:
    """Every other message differs from the stored one."""
    while True:
        name, story = {"X-Storysofar-Dialog": f"chat-{next(_labels)}"}, _story(size)
        product.proxy(story, name)
        edited = [said("assistant", _text()) if at % 2 else message for at, message in enumerate(story)]
        yield partial(product.proxy, edited, name)


@doubled(500)
def head_lines(product: Product, size: int) -> Works:
    """One line in ten changes with each request."""

    def head(lines: list[str]) -> list[Json]:
        return [said("system", "\n".join(line if at % 10 else _text(8) for at, line in enumerate(lines)))]

    while True:
        yield partial(_two_turns, product, partial(head, [_text(8) for _ in range(size)]), _story(4))


@doubled(200)
def head_messages(product: Product, size: int) -> Works:
    while True:
        yield partial(_two_turns, product, [said("system", _text()) for _ in range(size)].copy, _story(4))


@doubled(20_000)
def words_in_a_message(product: Product, size: int) -> Works:
    while True:
        yield partial(_two_turns, product, _card(_text()), [*_story(4)[:-1], said("user", _text(size))])


@doubled(50_000)
def one_repeated_character(product: Product, size: int) -> Works:
    while True:
        words = said("user", _text() + chr(ord("一") + next(_labels) % 1000) * size)
        yield partial(_two_turns, product, _card(_text()), [*_story(4)[:-1], words])


@doubled(250)
def tools(product: Product, size: int) -> Works:
    while True:
        functions = [{"name": f"f{at}", "description": _text(), "parameters": {}} for at in range(size)]
        offered = [{"type": "function", "function": function} for function in functions]
        yield partial(_two_turns, product, _card(_text()), _story(4), tools=offered)


@doubled(250)
def tool_calls_in_a_turn(product: Product, size: int) -> Works:
    while True:
        ids = [f"call{next(_labels)}" for _ in range(size)]
        calls = [{"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}} for id in ids]
        run = [said("assistant", "", tool_calls=calls), *(said("tool", _text(), tool_call_id=id) for id in ids)]
        yield partial(_two_turns, product, _card(_text()), [*_story(4), *run])


class _Trickling(Handler):
    """An event arrives in many pieces, as a large one does over a network."""

    def _chunk(self, data: bytes, last: bool = False) -> None:
        for start in range(0, len(data), 1024):
            super()._chunk(data[start : start + 1024], last and start + 1024 >= len(data))


@doubled(1_000_000)
def bytes_in_a_stream_event(product: Product, size: int) -> Works:
    delta = {"role": "assistant", "content": "Here.", "images": [{"image_url": {"url": "A" * size}}]}
    with patch("storysofar.demo.completions.deltas", lambda _: [delta]):
        while True:
            yield partial(product.proxy, [said("system", _text()), *_story(1)], stream=True)


@doubled(1000)
def words_in_a_stream(product: Product, size: int) -> Works:
    product.provider.reply = lambda _: _text(size)
    while True:
        yield partial(product.proxy, [said("system", _text()), *_story(1)], stream=True)


@doubled(500)
def first_sync(product: Product, size: int) -> Works:
    while True:
        yield _post(product, f"/dialog/chat-{next(_labels)}/sync", {"messages": _story(size)})


@doubled(500)
def hidden_messages(product: Product, size: int) -> Works:
    """Every third one, so that each makes a gap of its own."""
    while True:
        story = [message | {"hidden": at % 3 == 1} for at, message in enumerate(_story(size))]
        yield _post(product, f"/dialog/chat-{next(_labels)}/sync", {"messages": story})


@doubled(500)
def messages_cut_by_a_script(product: Product, size: int) -> Works:
    while True:
        story = [message | {"sent_length": 20} for message in _story(size)]
        yield _post(product, f"/dialog/chat-{next(_labels)}/sync", {"messages": story})


@doubled(500)
def synced_turn_of_a_long_chat(product: Product, size: int) -> Works:
    path = f"/dialog/{_folded(product, story := _story(size))}/sync"
    answer = product.ok("POST", path, {"messages": story})
    for keep in itertools.count(len(story), 2):
        body = {"messages": _story(2)[1:], "since": answer["cursor"], "keep": keep}
        yield lambda body=body: answer.update(product.ok("POST", path, body))  # type: ignore[misc]


@doubled(500)
def kept_turn_of_a_long_chat(product: Product, size: int) -> Works:
    _import(product, [_story(size)[:-1]], "test")()
    product.settle()
    while True:
        yield partial(product.chat, _text())


@doubled(250)
def folding_a_past(product: Product, size: int) -> Works:
    while True:
        yield partial(_folded, product, _story(size))


@doubled(40)
def pins(product: Product, size: int) -> Works:
    product.chat(_text())
    for _ in range(size):
        product.dialog("POST", "test", "/pins", {"text": _text(8)})
    while True:
        yield partial(product.chat, _text())


@doubled(500)
def facts(product: Product, size: int) -> Works:
    """Listing, searching and correcting those of a chat of that many messages."""
    id = _folded(product, _story(size))

    def work() -> None:
        first = product.dialog("GET", id, "/facts")["facts"][0]
        product.dialog("GET", id, "/facts?q=river+lamp")
        product.dialog("PATCH", id, f"/facts/{first['id']}", {"text": _text(8)})

    yield from itertools.repeat(work)


@doubled(25)
def chats_in_a_memory(product: Product, size: int) -> Works:
    def begin() -> Callable[[], object]:
        return _post(product, f"/dialog/chat-{next(_labels)}/sync", {"messages": _story(10), "memory": "ours"})

    for _ in range(size):
        begin()()
    while True:
        yield begin()


@doubled(15)
def chats_in_an_import(product: Product, size: int) -> Works:
    """They all open alike, as chats on one card do."""
    while True:
        opening = _story(2)[:2]
        yield _import(product, [[*opening, *_story(6)] for _ in range(size)])


@doubled(500)
def messages_in_an_import(product: Product, size: int) -> Works:
    while True:
        yield _import(product, [_story(size)])


@doubled(500)
def messages_in_an_export(product: Product, size: int) -> Works:
    dialog = get_dialog(product.service.chats.cache, OWNER, _folded(product, _story(size)))
    yield from itertools.repeat(partial(export_chat, product.service.database, dialog))


@doubled(500)
def messages_to_index_for_search(product: Product, size: int) -> Works:
    with patch.object(cataloguing, "QUIET_SECONDS", 0):
        while True:
            _import(product, [_story(size)])()
            yield partial(cataloguing.index_quiet_chats, product.service.database, inf)


@doubled(100, FLAT)
def edit_in_a_store_of_chats(product: Product, size: int) -> Works:
    """The other chats, of 50 kB each, should not matter."""
    _import(product, [[said("user", _text()), said("assistant", _text(50) * 150)] for _ in range(size)])()
    product.chat(_text())
    first = product.dialog("GET", "test", "/messages")["messages"][0]
    while True:
        yield partial(product.dialog, "PATCH", "test", f"/messages/{first['id']}", {"content": _text()})


def _measured(job: Job, size: int) -> Cost:
    provider = StandIn(record=False)
    provider.handler, provider.summarise, provider.reply = _Trickling, recap_with_facts, lambda _: _text()
    with TemporaryDirectory() as home, provider, closing(Product(provider, Path(home))) as product:
        return cost_of(job(product, size))


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(KINDS)))
@click.option("--scale", default=1.0, help="Multiplies every size.")
def main(names: tuple[str, ...], scale: float) -> None:
    print("| Input | Sizes | CPU, ms | Growth | Peak, MB | Growth | Flagged |\n|" + " --- |" * 7)
    _measured(first_sync, 1)  # loads what every job needs
    gc.freeze()
    flagged = []
    for name in names or KINDS:
        kind = KINDS[name]
        sizes = [round(kind.size * scale) * factor for factor in FACTORS]
        costs = [_measured(kind.job, size) for size in sizes]
        cells = [name, f"{sizes[0]:,} to {sizes[-1]:,}"]
        for figures in ([cost.ms for cost in costs], [cost.mb for cost in costs]):
            cells += [", ".join(f"{figure:.1f}" for figure in figures), f"{figures[-1] / figures[0]:.1f}"]
        flagged += (own := flags(costs, kind.most_growth))
        print(f"| {' | '.join(cells)} | {', '.join(own)} |", flush=True)
    raise SystemExit(bool(flagged))


if __name__ == "__main__":
    main()

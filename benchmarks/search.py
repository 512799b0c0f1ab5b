"""Times listing and searching in a growing store of chats cut from the public sets. It calls no model.

python -m benchmarks.search DATA_FOLDER [--database-url URL] [--chats N ...]
"""

import argparse
import random
import statistics
import time
import timeit
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import func, select

from benchmarks.data import data_set
from storysofar.chats.chats import Chats
from storysofar.chats.owning import new_dialog
from storysofar.chores.cataloguing import index_quiet_chats
from storysofar.config.settings import Settings
from storysofar.launch.service import Service
from storysofar.memory.dialog import Kind
from storysofar.memory.message import Message
from storysofar.memory.transcript import Transcript
from storysofar.store.dialogs import save_dialog
from storysofar.store.migrate import migrate
from storysofar.stories.catalogue import list_dialogs

LENGTH, LONGEST, PAGE, TRIES = 40, 20_000, 25, 5
SEARCHES = (
    "",
    "the",
    "dragon",
    "Hestur",
    "pottery class",
    '"of the"',
    '"the the dragon"',
    "dragon 喜欢",
    "喜欢",
    "不知道",
    "林黛玉",
    "我们你们",
    "%",
)


def fill(chats: Chats, folder: Path, numbers: range) -> None:
    """Each chat is a run of messages from one of the sets, and the oldest chat is a very long one."""
    sets = [[m for chat in data_set(folder, name) for m in chat["messages"]] for name in ("crd3", "locomo", "zh4o")]
    pools, chance = [list(map(Message.of, each)) for each in sets], random.Random(numbers.start)
    with chats.database.write() as connection:
        for number in numbers:
            pool = pools[number % len(pools)]
            start, length = (chance.randrange(len(pool) - LENGTH), LENGTH) if number else (0, LONGEST)
            blank, transcript = new_dialog(chats.settings, "owner", Kind.KEPT), Transcript.of(pool[start:][:length])
            save_dialog(connection, blank, replace(blank, transcript=transcript, seen_at=number))


def first_page(chats: Chats, words: str) -> str:
    """The median milliseconds, and the chats on the page."""
    ask = partial(list_dialogs, chats.database, "owner", {}, words, None, PAGE)
    return f"{1000 * statistics.median(timeit.repeat(ask, number=1, repeat=TRIES)):.0f} ({len(ask().dialogs)})"


def megabytes(chats: Chats) -> float:
    if chats.database.file:
        chats.database.empty_log()
        return chats.database.file.size() / 1e6
    with chats.database.read() as connection:
        connection.exec_driver_sql("VACUUM ANALYZE")  # as autovacuum would have by now
        return float(connection.scalar(select(func.pg_database_size(func.current_database()))) or 0) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--database-url", help="an empty database on this machine; by default a new SQLite file")
    parser.add_argument("--chats", type=int, nargs="+", default=[1_000, 10_000])
    options = parser.parse_args()
    with TemporaryDirectory() as home:
        migrate(settings := Settings(home=home, database_url=options.database_url, redis_url=None))
        chats, columns = Service(settings).chats, []
        for before, count in pairwise([0, *options.chats]):
            fill(chats, options.folder, range(before, count))
            size, started = megabytes(chats), time.perf_counter()
            index_quiet_chats(chats.database, seconds=3600)
            seconds, grown = time.perf_counter() - started, megabytes(chats) - size
            print(
                f"Indexing {count - before:,} more chats took {seconds:.0f} s, and added {grown:.0f} MB to {size:.0f}."
            )
            columns.append([f"{count:,} chats", "---", *(first_page(chats, words) for words in SEARCHES)])
        for row in zip(["Search", "---", *(f"`{words}`" for words in SEARCHES)], *columns, strict=True):
            print("|", " | ".join(row), "|")
        chats.database.close()


if __name__ == "__main__":
    main()

"""Measures what a turn and a fold cost in CPU time, storage and memory, on PostgreSQL and Redis.

    python -m benchmarks.sizing

Proxied, streamed chats run at the default settings, each turn going to the other of two web processes.
The provider is simulated. CPU time is counted, not the clock's, so other load on the machine matters little.
"""

import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import patch

import click
import psutil
import requests
from sqlalchemy import func, select

from benchmarks.cluster import Cluster, cluster
from storysofar.chores import cataloguing
from storysofar.demo.provider import StandIn
from storysofar.memory.tokens import encoding
from storysofar.store import models

CARD_TOKENS, USER_TOKENS, REPLY_TOKENS, RECAP_TOKENS = 1000, 50, 250, 600
AT_ONCE = 12
WARM_UP_CHATS = 2
IDLE_SECONDS = 5


@cache
def _words() -> list[str]:
    """Words of one token each, the commonest first."""
    pieces = (encoding().decode([token]) for token in range(200, 20_000))
    return [piece for piece in pieces if piece[0] == " " and piece.isascii() and piece[1:].isalpha()]


def text(tokens: int) -> str:
    """Words drawn by Zipf's law, so that it neither compresses nor indexes better than prose."""
    words = _words()
    return "".join(words[int(len(words) ** random.random()) - 1] for _ in range(tokens)).strip()


def recap(body: dict) -> str:
    """The words just before the request, as a recap must be about its source."""
    story = "\n".join(message["content"] for message in body["messages"]).rpartition("\n")[0].replace("<", " ")
    words = story.split()[:-100]
    return f"<recap>{' '.join(words[-min(RECAP_TOKENS, len(words) // 4) :])}</recap>"


def turn(url: str, messages: list[dict[str, str]]) -> None:
    messages.append({"role": "user", "content": text(USER_TOKENS)})
    body, key = {"messages": messages, "stream": True}, {"Authorization": "Bearer benchmark-owner"}
    response = requests.post(f"{url}/v1/chat/completions", json=body, headers=key, timeout=60)
    response.raise_for_status()
    events = [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]
    reply = "".join(event["choices"][0]["delta"].get("content", "") for event in events)
    messages.append({"role": "assistant", "content": reply})


def cpu_ms(servers: Cluster) -> Counter[str]:
    groups = {
        "web": [process for web in servers.webs for process in web.family()],
        "worker": servers.workers[0].family(),
        "PostgreSQL": servers.postgres_processes(),
        "Redis": [psutil.Process(servers.redis.process.pid)],
    }
    # With the time of children that have ended, such as closed database connections.
    return Counter({name: 1000 * sum(sum(p.cpu_times()[:4]) for p in group) for name, group in groups.items()})


def stored_bytes(servers: Cluster) -> int:
    with servers.service.database.read() as connection:
        connection.exec_driver_sql("VACUUM")
        return connection.exec_driver_sql("SELECT pg_database_size(current_database())").scalar()


def indexing_ms(servers: Cluster) -> tuple[float, float]:
    """The worker's job and PostgreSQL's. It is done here, as the worker would wait for the chats to go quiet."""
    started, before = time.process_time(), cpu_ms(servers)
    with patch.object(cataloguing, "QUIET_SECONDS", 0):
        cataloguing.index_quiet_chats(servers.service.database, seconds=3600)
    return 1000 * (time.process_time() - started), (cpu_ms(servers) - before)["PostgreSQL"]


def memory(servers: Cluster) -> str:
    web, worker = (commands[0].family()[-1].memory_info().rss / 1e6 for commands in (servers.webs, servers.workers))
    return f"web process {web:.0f} MB, worker {worker:.0f} MB"


def measure_warm(servers: Cluster, chats: list[list[dict[str, str]]], turns: int) -> None:
    def talk(messages: list[dict[str, str]]) -> None:
        for number in range(turns):
            turn(servers.urls[number % 2], messages)

    before, size, started = cpu_ms(servers), stored_bytes(servers), time.monotonic()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(talk, chats))
    servers.settle()
    after, seconds, total = cpu_ms(servers), time.monotonic() - started, len(chats) * turns
    time.sleep(IDLE_SECONDS)
    spent, idle = after - before, (cpu_ms(servers) - after)["worker"] / IDLE_SECONDS
    with servers.service.database.read() as connection:
        folds = connection.scalar(select(func.count()).select_from(models.versions))
    click.echo(f"{total:,} turns and {folds} folds: one fold in {total / max(1, folds):.0f} turns")
    click.echo("CPU a turn: " + ", ".join(f"{n} {spent[n] / total:.1f} ms" for n in ("web", "PostgreSQL", "Redis")))
    a_fold = (spent["worker"] - idle * seconds) / max(1, folds)
    click.echo(f"CPU a fold: worker {a_fold:.0f} ms, besides {idle:.0f} ms a second when idle")
    own, server = (ms / total for ms in indexing_ms(servers))
    click.echo(f"CPU a turn for search's index: worker {own:.1f} ms, PostgreSQL {server:.1f} ms")
    said = sum(len(message["content"]) for messages in chats for message in messages[1:])
    click.echo(f"Stored a turn: {(stored_bytes(servers) - size) / total:,.0f} bytes, for {said / total:,.0f} of text")
    click.echo(f"Memory with every chat at hand: {memory(servers)}")


def measure_cold(servers: Cluster, chats: list[list[dict[str, str]]]) -> None:
    """Turns in a process that has never seen the chat, and must read it and index it first."""
    for web in servers.webs:
        web.kill()
        web.start()
    servers.wait_until_served()
    for number, messages in enumerate(chats):
        if number == WARM_UP_CHATS:
            before = cpu_ms(servers)
        for url in servers.urls:
            turn(url, messages)
    spent, total = cpu_ms(servers) - before, len(servers.urls) * (len(chats) - WARM_UP_CHATS)
    click.echo("CPU a cold turn: " + ", ".join(f"{n} {spent[n] / total:.1f} ms" for n in ("web", "PostgreSQL")))


@click.command(help=__doc__)
@click.option("--chats", type=click.IntRange(WARM_UP_CHATS + 1), default=12, show_default=True)
@click.option("--turns", type=click.IntRange(1), default=150, show_default=True)
def main(chats: int, turns: int) -> None:
    with StandIn(record=False) as provider, cluster(provider, 2, 1, rate_limit=1_000_000) as servers:
        provider.reply = lambda body: text(REPLY_TOKENS)
        provider.summarise = recap
        provider.chunk_pause = 0.001  # so that the events arrive one by one
        card = {"role": "system", "content": text(CARD_TOKENS)}
        histories = [[card] for _ in range(chats)]
        time.sleep(IDLE_SECONDS)  # The worker is still starting.
        click.echo(f"Memory at the start: {memory(servers)}")
        measure_warm(servers, histories, turns)
        measure_cold(servers, histories)


if __name__ == "__main__":
    main()

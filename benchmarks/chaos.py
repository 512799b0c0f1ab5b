"""Holds 50 chats against 2 web and 2 worker processes while everything is killed in turn.

    python -m benchmarks.chaos

It needs PostgreSQL and Redis installed, takes about three minutes, and exits with 1 if a check fails.
The provider is simulated.
"""

import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from statistics import median

import click
import psutil
import requests
from sqlalchemy import func, select

from benchmarks.audit import Audit, Speaker
from benchmarks.cluster import Cluster, cluster
from benchmarks.marked_chat import Attempt, MarkedChat
from storysofar.access.keys import add_key
from storysofar.broker.publishing import FOLD_TASK, celery_app
from storysofar.chats.policy import fold_status
from storysofar.demo.provider import StandIn
from storysofar.store.models import dialogs, jobs
from tests.servers import wait_until

TENANTS, CHATS_EACH = 5, 10
OUTAGE_SECONDS = 6
MOST_SLOWER_MS = 100
LONGEST_STALL_SECONDS = 5
OUR_ERROR = re.compile(r'"level": "(error|critical)", "logger": "(storysofar|web|worker)')
FAULTS = (
    *("lost turn", "doubled turn", "wrong order", "gap", "stale text"),
    *("text across chats", "text across tenants", "fold paid twice at once"),
)


class Run:
    def __init__(self, servers: Cluster, audit: Audit, seed: int) -> None:
        self.servers, self.audit, self.failed = servers, audit, False
        self.keys = {
            tenant: add_key(servers.service.database, tenant) for tenant in map("tenant{}".format, range(TENANTS))
        }
        # Every tenant uses the same dialog ids.
        self.chats = [
            MarkedChat(Speaker(tenant, f"chat{n}", kept=n % 2 == 0), key, servers.urls, audit, f"{seed} {tenant} {n}")
            for tenant, key in self.keys.items()
            for n in range(CHATS_EACH)
        ]

    def check(self, holds: object, line: str) -> None:
        self.failed |= not holds
        click.echo(f"{'ok  ' if holds else 'FAIL'}  {line}")

    @contextmanager
    def chatting(self) -> Iterator[None]:
        stop = threading.Event()

        def talk(chat: MarkedChat) -> None:
            while not stop.wait(chat.random.uniform(0.5, 3)):
                chat.turn()

        with ThreadPoolExecutor(len(self.chats)) as pool:
            talks = [pool.submit(talk, chat) for chat in self.chats]
            try:
                yield
            finally:
                stop.set()
        for each in talks:
            each.result()

    def attempts(self, since: float = 0) -> list[Attempt]:
        return [attempt for chat in self.chats for attempt in chat.attempts if attempt.started >= since]

    def count_jobs(self, *conditions: object) -> int:
        with self.servers.service.database.read() as connection:
            return connection.scalar(select(func.count()).select_from(jobs).where(*conditions))

    def kill_workers(self) -> None:
        """One after the other, and then both, each time while a fold is running."""
        for victims in ([0], [1], [0, 1]):
            wait_until(lambda: self.count_jobs(jobs.c.status == "running", jobs.c.due_at > time.time() + 9.8))
            for number in victims:
                self.servers.workers[number].kill()
            time.sleep(2)
            for number in victims:
                self.servers.workers[number].start()
            time.sleep(OUTAGE_SECONDS)

    def kill_webs(self) -> None:
        for web in self.servers.webs * 2:
            web.kill()
            web.start()
            self.servers.wait_until_served()
            time.sleep(1)

    def kill_redis(self) -> None:
        since = time.monotonic()
        self.servers.redis.stop()
        time.sleep(OUTAGE_SECONDS)
        statuses = Counter(attempt.status for attempt in self.attempts(since))
        self.servers.redis.start()
        self.check(set(statuses) == {200}, f"Redis killed: {statuses[200]} of {statuses.total()} requests answered")

    def break_postgres(self, how: str) -> None:
        for url in self.servers.urls:
            for key in self.keys.values():
                requests.get(f"{url}/v1/models", headers={"Authorization": f"Bearer {key}"}, timeout=60)
        with _frozen(self.servers.postgres_processes()) if how == "frozen" else _crashed(self.servers):
            since = time.monotonic()
            time.sleep(2 * OUTAGE_SECONDS)
            until = time.monotonic()
        self.servers.wait_until_served()
        time.sleep(OUTAGE_SECONDS)
        proxied = [attempt for attempt in self.attempts(since) if not attempt.kept and attempt.started < until]
        answered, slowest = sum(a.status == 200 for a in proxied), max((a.seconds for a in proxied), default=0)
        self.check(
            answered == len(proxied) > 0 and slowest < LONGEST_STALL_SECONDS,
            f"PostgreSQL {how}: {answered} of {len(proxied)} proxied requests answered, the slowest in {slowest:.1f} s",
        )

    def time_without_redis(self) -> None:
        """One request at a time, or the queue for the cores would hide what Redis costs."""
        self._timed_round()  # The first turns after an outage have catching up to do.
        usual, redis = self._timed_round(), self.servers.redis
        with _frozen([psutil.Process(redis.process.pid)]):
            rounds = {"frozen": self._timed_round()}
        redis.stop()
        rounds["killed"] = self._timed_round()
        redis.start()
        for how, times in rounds.items():
            self.check(
                max(times) - max(usual) <= MOST_SLOWER_MS,
                f"Redis {how}: median {median(times):.0f} ms, slowest {max(times):.0f} ms "
                f"(with Redis: {median(usual):.0f} and {max(usual):.0f} ms)",
            )

    def _timed_round(self) -> list[float]:
        since = time.monotonic()
        for chat in self.chats:
            chat.turn()
        return [1000 * attempt.seconds for attempt in self.attempts(since)]

    def see_workers_take_tasks(self) -> None:
        """By Celery's own count, for the sweeper would get the folds done even if the workers stayed deaf."""
        with celery_app(self.servers.service.settings) as app:

            def counts() -> dict[str, int]:
                answers = app.control.inspect(timeout=2, limit=2).stats() or {}
                return {name: stats["total"].get(FOLD_TASK, 0) for name, stats in answers.items()}

            before, busy = {}, set()
            with suppress(TimeoutError):
                wait_until(lambda: before.update(counts()) or len(before) == 2)
                wait_until(lambda: busy.update(n for n, c in counts().items() if c > before[n]) or len(busy) == 2)
        self.check(len(busy) == 2, f"workers that take tasks again once Redis is back: {len(busy)} of 2")

    def see_folds_done(self) -> None:
        service = self.servers.service
        with suppress(TimeoutError):
            self.servers.settle()
            wait_until(lambda: not self.count_jobs(jobs.c.due_at.is_not(None)))
        with service.database.read() as connection:
            awake = connection.scalars(select(dialogs.c.pk).filter_by(dormant=False)).all()
        due = sum(bool(fold_status(service.settings, service.chats.cache.by_pk(pk), retry=True).due()) for pk in awake)
        done, undone = self.count_jobs(jobs.c.status == "done"), self.count_jobs(jobs.c.status != "done")
        self.check(done and not undone and not due, f"jobs done: {done}; not done: {undone}; folds still due: {due}")
        with service.database.read() as connection:
            for error in set(connection.scalars(select(jobs.c.error).where(jobs.c.status != "done"))):
                click.echo(f"      {error}")

    def see_histories_whole(self) -> None:
        kept, whole = [chat for chat in self.chats if chat.speaker.kept], 0
        for chat in kept:
            chat.turn(use_summary=False)
            whole += self.audit.last_verbatim[chat.speaker] == [text.split()[0] for text in chat.history[:-1]]
        self.check(
            whole == len(kept), f"/chat histories that are exactly the acknowledged turns: {whole} of {len(kept)}"
        )

    def report(self) -> None:
        audit, statuses = self.audit, Counter(attempt.status for attempt in self.attempts())
        for kind in FAULTS:
            chats = [chat for found, chat in audit.faults if found == kind]
            self.check(not chats, f"{kind}: {len(chats)} {' '.join(sorted(set(chats)))}")
        self.check(
            audit.folded_prompts, f"prompts audited: {audit.prompts}, {audit.folded_prompts} of them with recaps"
        )
        logs = "".join(command.output for command in self.servers.webs + self.servers.workers)
        errors = [line for line in logs.splitlines() if OUR_ERROR.search(line)]
        self.check(not errors, "\n".join([f"unexpected errors in the logs: {len(errors)}", *errors[:3]]))
        self.check(
            set(statuses) <= {200, 503, None},
            f"turns: {statuses.pop(200)}, {sum(chat.edits for chat in self.chats)} after an edit, deletion or swipe; "
            f"retried after a lost connection: {statuses.pop(None, 0)}, after a status: {dict(statuses)}",
        )
        click.echo(
            f"      summary calls: {len(audit.recaps)}; repeated for /chat after a crash: {audit.repeated_calls}"
        )


@contextmanager
def _frozen(processes: list[psutil.Process]) -> Iterator[None]:
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


@contextmanager
def _crashed(servers: Cluster) -> Iterator[None]:
    servers.postgres.stop()
    try:
        yield
    finally:
        servers.postgres.start()


@click.command(help=__doc__)
@click.option("--seed", default=1, show_default=True)
def main(seed: int) -> None:
    audit = Audit(recap_seconds=0.5)
    with StandIn(record=False) as provider, cluster(provider, 2, 2, budget_tokens=800, rate_limit=6000) as servers:
        provider.reply, provider.summarise = audit.reply, audit.summarise
        run = Run(servers, audit, seed)
        with run.chatting():
            run.kill_workers()
            run.kill_webs()
            run.kill_redis()
            run.break_postgres("crashed")
            run.break_postgres("frozen")
        servers.settle()
        run.time_without_redis()
        with run.chatting():
            run.see_workers_take_tasks()
        run.see_folds_done()
        run.see_histories_whole()
        run.report()
    raise SystemExit(run.failed)


if __name__ == "__main__":
    main()

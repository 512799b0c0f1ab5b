import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from storysofar.errors import FoldFailed
from storysofar.folds.runner import Runner
from storysofar.folds.sweeper import Sweeper
from tests.servers import wait_until
from worker.sweeping import keep_sweeping


class World:
    """A runner of two threads, whose jobs last until `done`. The world itself stands in for the broker."""

    def __init__(self):
        self.is_down, self.offered, self.begun, self.done = False, [], [], threading.Event()
        self.runner = Runner(chats=None, threads=2)
        self.sweeper = Sweeper(self, self.runner)

    def announce(self, job):
        self.offered.append(job)

    def run_job(self, chats, job, task):
        self.begun.append(job)
        self.done.wait()

    def sweep(self, due, times=1):
        """Returns the jobs that the sweeper has started by itself."""
        for _ in range(times):
            self.sweeper.see_to(due)
            wait_until(lambda: len(self.begun) >= len(fold_threads()))
        return sorted(self.begun)


def fold_threads():
    return [thread for thread in threading.enumerate() if thread.name == "fold"]


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr("storysofar.folds.runner.run_job", world.run_job)
    yield world
    world.done.set()
    wait_until(lambda: not fold_threads())


def test_a_job_whose_message_is_on_its_way_gets_no_second_one(world):
    world.sweep("a")
    assert world.sweep("") == world.offered == []


def test_a_job_that_nobody_took_is_offered_once_and_again_when_it_is_next_due(world):
    assert (world.sweep("a", times=8), world.offered) == ([], ["a"])
    world.sweep("")
    assert (world.sweep("a", times=8), world.offered) == ([], ["a", "a"])


def test_with_the_broker_deaf_a_job_runs_here_once(world):
    assert (world.sweep("a", times=30), world.offered) == (["a"], ["a"])


def test_a_broker_that_was_down_is_tried_again_before_a_job_runs_here(world):
    world.is_down = True
    assert (world.sweep("a", times=2), world.offered) == ([], ["a"])
    assert world.sweep("a") == ["a"]


def test_a_busy_worker_neither_offers_nor_runs_waiting_jobs(world):
    world.is_down = True
    assert world.sweep("abc", times=30) == world.offered == ["a", "b"]


def test_tasks_and_the_sweepers_jobs_share_the_limit_on_threads(world):
    world.is_down = True
    world.sweep("ab", times=3)
    with ThreadPoolExecutor() as celery:
        celery.submit(world.runner.run, "c", "task")
        wait_until(lambda: "c" in world.runner.running)
        begun = world.sweep("d", times=3)
        world.done.set()
    assert (begun, world.begun[2:]) == (["a", "b"], ["c"])


def test_flower_is_not_told_what_an_unexpected_error_says(monkeypatch):
    monkeypatch.setattr("storysofar.folds.runner.run_job", lambda *given: {}["Ilya's secret"])
    runner = Runner(chats=None, threads=1)
    for _ in range(2):
        with pytest.raises(FoldFailed, match="KeyError") as raised:
            runner.run("a", "task")
    assert "Ilya" not in str(raised.value) and raised.value.__suppress_context__
    assert runner.could_start("a") == ["a"]


def test_sweeping_outlives_a_database_that_is_down(product, monkeypatch, caplog):
    chats, stop, sweeps = product().service.chats, threading.Event(), []

    def sweep(chats):
        sweeps.append(1)
        if len(sweeps) == 3:
            stop.set()
        raise ConnectionError

    monkeypatch.setattr("worker.sweeping.SWEEP_SECONDS", 0)
    monkeypatch.setattr("worker.sweeping.sweep", sweep)
    keep_sweeping(chats, Runner(chats, 1), stop)
    assert (len(sweeps), caplog.text.count("Cannot look for due jobs")) == (3, 1)

import threading
from queue import SimpleQueue

from storysofar.folds.sweeper import DEAF_SECONDS, GRACE_SECONDS, Sweeper


class World:
    def __init__(self, due=("a",), broker_up=True, free=4):
        self.due, self.broker_up, self.free = list(due), broker_up, free
        self.offered, self.ran = [], SimpleQueue()
        self.sweeper = Sweeper(lambda: self.due, self.publish, self.run, lambda: self.free)

    def publish(self, job):
        self.offered.append(job)
        return self.broker_up

    def run(self, job):
        self.ran.put(job)

    def sweep_at(self, *times):
        """Returns the jobs that the sweeper ran by itself."""
        for now in times:
            self.sweeper.step(now)
        for thread in threading.enumerate():
            if thread.name == "fold":
                thread.join()
        return sorted(self.ran.get() for _ in range(self.ran.qsize()))


def test_a_job_whose_message_is_on_its_way_gets_no_second_one():
    world = World()
    world.sweep_at(0)
    world.due = []
    assert world.sweep_at(1) == world.offered == []


def test_a_job_that_nobody_took_is_offered_once():
    world = World()
    assert world.sweep_at(0, 1, 2, 3) == []
    assert world.offered == ["a"]


def test_a_job_that_comes_due_again_is_offered_again():
    world = World()
    world.sweep_at(0, 1)
    world.due = []
    world.sweep_at(2)
    world.due = ["a"]
    assert world.sweep_at(10, 11) == []
    assert world.offered == ["a", "a"]


def test_with_the_broker_down_jobs_run_here_after_one_try():
    world = World(due="abc", broker_up=False)
    assert world.sweep_at(0, GRACE_SECONDS) == ["a", "b", "c"]
    assert world.offered == ["a"]


def test_with_the_broker_deaf_a_job_runs_here():
    assert World().sweep_at(0, 1, 1 + DEAF_SECONDS) == ["a"]


def test_a_busy_worker_neither_repeats_nor_runs_waiting_jobs():
    world = World(free=0)
    assert world.sweep_at(0, 100, 200) == world.offered == []


def test_it_runs_no_more_jobs_than_it_has_threads():
    assert World(due="abc", broker_up=False, free=2).sweep_at(0, 1) == ["a", "b"]


def test_it_outlives_a_database_that_is_down(monkeypatch):
    monkeypatch.setattr("storysofar.folds.sweeper.SWEEP_SECONDS", 0)
    stop, sweeps = threading.Event(), []

    def find_due():
        sweeps.append(1)
        if len(sweeps) == 3:
            stop.set()
        raise ConnectionError

    Sweeper(find_due, publish=None, run=None, free_threads=None).run_until(stop)
    assert len(sweeps) == 3

"""Keeps child processes running, and stops them all."""

import logging
import subprocess
import sys
import time
from contextlib import suppress
from typing import Self

import psutil

from storysofar.launch.processes import environment

STOP_SECONDS = 3
# A child that lived this long was healthy, and comes back at once.
STEADY_SECONDS = 10
LONGEST_PAUSE_SECONDS = 30

log = logging.getLogger(__name__)


class Child:
    def __init__(self, name: str, command: list[str], stdout: int | None) -> None:
        self.name = name
        self.command = command
        self._pause = 0.0
        self._restart_at: float | None = None
        self._start(stdout)

    def _start(self, stdout: int | None) -> None:
        # In a group of its own, Ctrl-C reaches only the supervisor, which then stops it quietly.
        flags = 0
        if sys.platform == "win32":
            flags = subprocess.CREATE_NEW_PROCESS_GROUP
        self.process = subprocess.Popen(
            self.command,
            env=environment(),
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            start_new_session=True,
            creationflags=flags,
        )
        self._started = time.monotonic()

    def restart_if_dead(self) -> None:
        if self.process.poll() is None:
            return
        now = time.monotonic()
        if self._restart_at is None:
            if now - self._started > STEADY_SECONDS:
                self._pause = 0
            log.warning("%s stopped with code %d. Starting it again.", self.name, self.process.returncode)
            self._restart_at = now + self._pause
            self._pause = min(2 * self._pause + 1, LONGEST_PAUSE_SECONDS)
        if now >= self._restart_at:
            self._restart_at = None
            self._start(subprocess.DEVNULL)


class Supervisor:
    def __init__(self) -> None:
        self._children: list[Child] = []

    def __enter__(self) -> Self:
        return self

    def start(self, name: str, command: list[str], stdout: int | None = None) -> Child:
        self._children.append(Child(name, command, stdout))
        return self._children[-1]

    def restart_the_dead(self) -> None:
        for child in self._children:
            child.restart_if_dead()

    def __exit__(self, *exception: object) -> None:
        family = psutil.Process().children(recursive=True)
        for child in self._children:
            child.process.terminate()
        try:
            psutil.wait_procs(family, timeout=STOP_SECONDS)
        finally:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            for child in self._children:
                child.process.wait()

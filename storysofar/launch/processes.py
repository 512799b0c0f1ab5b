"""Runs our modules as processes of their own."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import storysofar
from storysofar.config.settings import Settings
from storysofar.errors import Unavailable
from storysofar.launch.address import is_loopback
from storysofar.launch.heap import GLIBC_SETTINGS


def command(module: str, *arguments: object) -> list[str]:
    # -P keeps the current folder off the import path: a `web` or `worker` there is somebody else's.
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def environment() -> dict[str, str]:
    """Ours, less what another project has set for its own Celery, Flower or imports."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("CELERY_", "FLOWER_"))}
    if "PYTHONPATH" in kept and Path.cwd() != Path(storysofar.__file__).resolve().parents[1]:
        folders = kept["PYTHONPATH"].split(os.pathsep)
        kept["PYTHONPATH"] = os.pathsep.join(folder for folder in folders if Path(folder).resolve() != Path.cwd())
    return GLIBC_SETTINGS | kept


def become(module: str, *arguments: object) -> NoReturn:
    """Hands this process over to the module, so that signals reach it directly."""
    if sys.platform == "win32":
        # There, exec would give the shell its prompt back while the new process runs on.
        sys.exit(subprocess.call(command(module, *arguments), env=environment()))
    os.execve(sys.executable, command(module, *arguments), environment())


def run_step(*arguments: object) -> str:
    """Runs one of `steps` and returns its line. The memory that the store needs goes with the process."""
    step = subprocess.run(
        command("storysofar.launch.steps", *arguments),
        env={**environment(), "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if step.returncode:
        raise Unavailable(step.stderr.strip().removeprefix("Error: "), "cannot_start")
    return step.stdout.strip()


def require_key_beyond_loopback(settings: Settings, host: str) -> None:
    if not (is_loopback(host) or settings.access_key):
        run_step("require-key", host)

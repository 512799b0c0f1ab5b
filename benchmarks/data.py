"""Reads the public chat sets, which do not ship with storysofar."""

import gzip
import json
from pathlib import Path
from typing import Any

Chat = dict[str, Any]


def read_chats(path: Path) -> list[Chat]:
    """A file with one chat a line, compressed if its name ends in `.gz`."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return [json.loads(line) for line in file if line.strip()]


def data_set(folder: Path, name: str) -> list[Chat]:
    return read_chats(folder / f"{name}.jsonl.gz")

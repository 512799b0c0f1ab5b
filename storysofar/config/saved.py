"""The file that holds saved settings, in the form of `.env`. It has keys in it, so only its owner can read it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from typing import Any

from dotenv import dotenv_values
from filelock import FileLock
from pydantic import BaseModel, SecretStr

Texts = dict[str, str]  # by the variable's name; an empty text is no value


def read_file(path: Path) -> Texts:
    if not os.access(path, os.F_OK):  # also in a folder that cannot be entered, which `up` reports in its own words
        return {}
    content = path.read_text(encoding="utf-8-sig", errors="replace")
    return {name: text for name, text in dotenv_values(stream=StringIO(content), interpolate=False).items() if text}


@contextmanager
def rewriting(path: Path) -> Iterator[Texts]:
    """Yields the texts to change. Readers see the old file or the new one, and an error leaves the old one."""
    with FileLock(path.with_suffix(".lock")):
        texts = read_file(path)
        yield texts
        draft = path.with_suffix(".new")
        draft.touch(mode=0o600)
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(f"{name}={_quoted(text)}\n" for name, text in texts.items() if text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return value.get_secret_value() if isinstance(value, SecretStr) else json.dumps(value, default=_plain)


def from_text(text: str, default: Any) -> Any:
    """A table is JSON. All else, and bad JSON too, is left for the settings to convert or refuse."""
    try:
        return json.loads(text) if isinstance(default, dict) else text
    except ValueError:
        return text


def _plain(value: BaseModel | SecretStr) -> Any:
    return value.get_secret_value() if isinstance(value, SecretStr) else dict(value)


def _quoted(text: str) -> str:
    return "'{}'".format(text.replace("\\", "\\\\").replace("'", "\\'"))

"""Kombu's filesystem transport, made safe for several processes.

Kombu creates a file before it locks it, so a reader can take an empty message or an empty table of bindings.
It also moves each message through the system's temporary folder.
"""

import time
import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from filelock import FileLock
from kombu.transport import filesystem
from kombu.utils.json import dumps, loads

# A killed listener leaves its queue bound, and heartbeats would fill it for ever.
MESSAGE_LIFE_NS = 60 * 10**9


class Channel(filesystem.Channel):  # type: ignore[misc]
    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        self._messages = Path(self.data_folder_in)
        self._bindings_lock = FileLock(self.control_folder / "bindings.lock")

    def get_table(self, exchange: str) -> Any:
        with self._bindings_lock:
            return super().get_table(exchange)

    def _queue_bind(self, *binding: Any) -> None:
        with self._bindings_lock:
            super()._queue_bind(*binding)

    def _delete(self, *binding: Any, **options: Any) -> None:
        with self._bindings_lock:
            super()._delete(*binding, **options)

    def _put(self, queue: str, payload: Any, **options: Any) -> None:
        name = f"{time.time_ns()}_{uuid.uuid4().hex[:8]}"
        draft = self._messages / name
        draft.write_text(dumps(payload), encoding="utf-8")
        draft.replace(self._messages / f"{name}.{queue}.msg")

    def _get(self, queue: str) -> Any:
        oldest = str(time.time_ns() - MESSAGE_LIFE_NS)
        for file in sorted(self._messages.iterdir()):
            # Of two readers, only one can remove the file.
            with suppress(OSError):
                if file.name < oldest:
                    file.unlink()
                elif file.name.partition(".")[2] == f"{queue}.msg":
                    text = file.read_text(encoding="utf-8")
                    file.unlink()
                    return loads(text)
        raise Empty


class Transport(filesystem.Transport):  # type: ignore[misc]
    Channel = Channel
    polling_interval = 0.05

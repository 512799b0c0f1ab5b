"""Log lines that hold no keys and no chat text.

An exception's message may quote either, so only our own messages are shown. So may the values that a library
puts into its lines, so those are left out.
"""

import io
import json
import logging
import os
import queue
import sys
import threading
import traceback
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

from storysofar.config.settings import Settings
from storysofar.errors import FoldFailed, Refusal

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

OURS = ("storysofar", "web", "worker")

MOST_WAITING_LINES = 10_000
LAST_LINES_SECONDS = 1

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure_logging(settings: Settings) -> None:
    tolerate_any_console()
    text = (settings.log_format or ("text" if settings.supervised else "json")) == "text"
    handler = Console(sys.stderr)
    handler.setFormatter(TextFormatter(settings.simulated) if text else JsonFormatter(settings.simulated))
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.captureWarnings(True)
    for name in OURS:
        logging.getLogger(name).setLevel(logging.INFO)
    logging.getLogger("celery.app.trace").setLevel(logging.CRITICAL)  # The worker has logged each failed task itself.
    sys.excepthook = lambda kind, error, frames: _log_crash(error)
    threading.excepthook = lambda crash: _log_crash(crash.exc_value)


def tolerate_any_console() -> None:
    """A GBK console has no emoji and a Western one no Chinese; neither may stop the program."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")


def printable(text: str) -> str:
    """A dialog id, a title or a file's name is the user's text, and must not forge a line or steer the terminal."""
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)


def _log_crash(error: BaseException | None) -> None:
    if isinstance(error, Exception):
        logging.getLogger(__name__).critical("Stopped by an unexpected error.", exc_info=error)


class Console(logging.Handler):
    """Writes from a thread of its own, for a console blocks while text in it is selected, and so does a full pipe."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._pid = self._dropped = 0
        self._lines: queue.Queue[str | threading.Event] = queue.Queue()

    def emit(self, record: logging.LogRecord) -> None:
        if self._pid != os.getpid():  # A forked process has no thread yet, and the waiting lines are its parent's.
            self._pid, self._lines = os.getpid(), queue.Queue()
            threading.Thread(target=self._write_forever, name="console", daemon=True).start()
        if self._lines.qsize() >= MOST_WAITING_LINES:
            self._dropped += 1
            return
        if self._dropped:
            said, self._dropped = f"{self._dropped} lines were dropped while the console was blocked.", 0
            self.emit(logging.LogRecord(__name__, logging.WARNING, "", 0, said, None, None))
        try:
            self._lines.put(self.format(record))
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        """Runs at exit, and gives up on a console that is still blocked."""
        if self._pid == os.getpid():
            self._lines.put(written := threading.Event())
            written.wait(LAST_LINES_SECONDS)

    def _write_forever(self) -> None:
        while True:
            if isinstance(line := self._lines.get(), threading.Event):
                line.set()
                continue
            with suppress(OSError, ValueError):  # The console is gone, and chats go on.
                self._stream.write(f"{line}\n")
                self._stream.flush()


class TextFormatter(logging.Formatter):
    def __init__(self, simulated: bool = False) -> None:
        super().__init__()
        self._label = "[simulated] " if simulated else ""

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname} " if record.levelno > logging.INFO else ""
        line = f"{self.formatTime(record, '%H:%M:%S')} {self._label}{level}{_message(record)}"
        lines = [printable(line)]
        for error in _errors(record):
            lines += [f"  {_name(error)}", *(f"    {frame}" for frame in _frames(error))]
        return "\n".join(lines)


class JsonFormatter(logging.Formatter):
    def __init__(self, simulated: bool = False) -> None:
        super().__init__()
        self._label = {"simulated": True} if simulated else {}

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
            "request_id": request_id.get(),
            **self._label,
        }
        if _is_ours(record):
            line |= {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if errors := _errors(record):
            line["errors"] = [{"error": _name(error), "frames": _frames(error)} for error in errors]
        return json.dumps(line, default=lambda value: str(_shown(value, ours=True)))


def _is_ours(record: logging.LogRecord) -> bool:
    return record.name.partition(".")[0] in OURS


def _message(record: logging.LogRecord) -> str:
    ours = _is_ours(record)
    template = str(_shown(record.msg, ours=True))
    if isinstance(record.args, tuple):
        values: object = tuple(_shown(value, ours) for value in record.args)
    else:
        values = {name: _shown(value, ours) for name, value in (record.args or {}).items()}
    try:
        return template % values if values else template
    except (TypeError, ValueError, KeyError):
        return template


def _shown(value: object, ours: bool) -> object:
    if isinstance(value, BaseException):
        return _name(value)
    return value if ours or isinstance(value, int | float) else "..."


def _name(error: BaseException) -> str:
    name = type(error).__name__
    return f"{name}: {error}" if isinstance(error, Refusal | FoldFailed) else name


def _errors(record: logging.LogRecord) -> list[BaseException]:
    """The record's exception, then its causes."""
    errors: list[BaseException] = []
    error = record.exc_info[1] if record.exc_info else None
    while error is not None and error not in errors:
        errors.append(error)
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    return errors


def _frames(error: BaseException) -> list[str]:
    return [
        f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{line} in {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]

import json
import logging
import threading

import pytest

from storysofar.config import logs
from storysofar.config.logs import Console, JsonFormatter, TextFormatter, request_id
from storysofar.errors import BadInput

SECRET = "sk-secret and what the user said"


def record(message, *values, name="storysofar.turn", error=None, **extra):
    caught = error and (type(error), error, error.__traceback__)
    return logging.getLogger(name).makeRecord(name, logging.INFO, "", 0, message, values, caught, extra=extra)


def chained_error():
    try:
        try:
            raise KeyError(SECRET)
        except KeyError as cause:
            raise ValueError(SECRET) from cause
    except ValueError as error:
        return error


def test_a_json_line_has_the_request_id_and_the_extra_fields():
    token = request_id.set("r1")
    line = json.loads(JsonFormatter().format(record("%d tokens", 12, dialog="故事")))
    request_id.reset(token)
    assert line.items() >= {"message": "12 tokens", "request_id": "r1", "dialog": "故事", "level": "info"}.items()


@pytest.mark.parametrize("formatter", [TextFormatter(), JsonFormatter()], ids=["text", "json"])
class TestEitherFormat:
    def test_an_exception_shows_its_types_and_frames_and_never_its_message(self, formatter):
        error = chained_error()
        line = formatter.format(record("failed: %s", error, error=error, cause=error))
        assert SECRET not in line
        assert all(word in line for word in ("ValueError", "KeyError", "chained_error"))

    def test_our_own_refusal_keeps_its_words(self, formatter):
        assert "Send a message." in formatter.format(record("%s", BadInput("Send a message.", "empty")))

    def test_a_library_loses_the_text_that_it_quotes(self, formatter):
        line = formatter.format(record("%d rows: %s", 3, SECRET, name="sqlalchemy.engine", data=SECRET))
        assert "3 rows" in line
        assert SECRET not in line

    def test_a_dialog_id_cannot_forge_a_line(self, formatter):
        assert formatter.format(record("%s", "a\nb\x1b[2J")).isprintable()

    def test_simulated_turns_are_labelled(self, formatter):
        assert "simulated" in type(formatter)(simulated=True).format(record("turn"))


def test_a_blocked_console_holds_nobody_up_and_says_what_it_missed(monkeypatch):
    class Selected(list):
        entered, released = threading.Event(), threading.Event()

        def write(self, text):
            self.entered.set()
            self.released.wait(60)
            self.append(text)

        def flush(self):
            pass

    monkeypatch.setattr(logs, "MOST_WAITING_LINES", 5)
    monkeypatch.setattr(logs, "LAST_LINES_SECONDS", 60)
    console = Console(shown := Selected())
    for number in range(20):
        console.handle(record("turn %d", number))
        shown.entered.wait(60)
    assert shown == []
    shown.released.set()
    console.flush()
    console.handle(record("later"))
    console.flush()
    assert shown[5:] == ["turn 5\n", "14 lines were dropped while the console was blocked.\n", "later\n"]

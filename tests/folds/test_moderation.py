import json
import socket
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from storysofar.config.settings import Settings
from storysofar.errors import Unavailable
from storysofar.folds import moderation
from storysofar.folds.moderation import objection


class Moderator(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], body))
        status, answer = self.server.answer or (200, json.dumps({"results": [{"flagged": "刀" in body["input"]}]}))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(answer.encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def endpoint():
    with HTTPServer(("127.0.0.1", 0), Moderator) as server:
        server.seen, server.answer, server.base = [], None, f"http://127.0.0.1:{server.server_port}/v1"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def words(tmp_path):
    path = tmp_path / "words.txt"
    path.write_bytes("\ufeffCat\r\n\r\n  red  herring \r\n赌博\r\nc++\r\nstraße\r\nкот\r\ndon't".encode())
    return path


def test_nothing_is_checked_by_default():
    assert objection(Settings(), "anything") is None


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("A CAT.", 1),
        ("scatter the _cat_", 1),
        ("我的ｃａｔ很好", 1),
        ("a Red\nherring", 3),
        ("他去赌博了", 4),
        ("in C++20", 5),
        ("STRASSE", 6),
        ("Кот спит", 7),
        ("Don’t", 8),
    ],
)
def test_a_blocked_word_is_named_by_its_line_alone(words, text, line):
    assert objection(Settings(blocked_words=words), text) == f"it holds the entry on line {line} of the blocked words"


@pytest.mark.parametrize("text", ["", "category", "bobcat", "который", "cccc", "赌气"])
def test_part_of_a_word_is_not_blocked(words, text):
    assert objection(Settings(blocked_words=words), text) is None


def test_an_unreadable_list_lets_nothing_through(words):
    with pytest.raises(Unavailable, match="cannot be read"):
        objection(Settings(blocked_words=words.with_name("gone.txt")), "a")
    words.write_bytes("赌博".encode("gbk"))
    with pytest.raises(Unavailable, match="not UTF-8"):
        objection(Settings(blocked_words=words), "a")


@pytest.mark.parametrize("slash", ["", "/"])
def test_the_endpoint_decides(endpoint, slash):
    settings = Settings(moderation_api_base=endpoint.base + slash, moderation_api_key="own")
    assert objection(settings, "茶") is None
    assert objection(settings, "刀") == "the moderation endpoint flagged it"
    assert endpoint.seen[0] == ("/v1/moderations", "Bearer own", {"input": "茶"})


def test_the_endpoint_never_gets_the_providers_key_or_text_already_blocked(endpoint, words):
    settings = Settings(moderation_api_base=endpoint.base, api_key="provider", blocked_words=words)
    assert objection(settings, "cat")
    assert objection(settings, "tea") is None
    assert endpoint.seen == [("/v1/moderations", None, {"input": "tea"})]


@pytest.mark.parametrize(
    "answer", [(500, "secret"), (307, ""), (200, "secret"), (200, '{"results": []}'), (200, '{"results": [{}]}')]
)
def test_an_answer_without_a_verdict_lets_nothing_through(endpoint, answer):
    endpoint.answer = answer
    with pytest.raises(Unavailable) as caught:
        objection(Settings(moderation_api_base=endpoint.base), "secret")
    assert "secret" not in caught.value.message


def test_a_silent_endpoint_lets_nothing_through(monkeypatch):
    monkeypatch.setattr(moderation, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(Unavailable, match="did not answer"):
        objection(Settings(moderation_api_base=f"http://127.0.0.1:{silent.getsockname()[1]}"), "a")

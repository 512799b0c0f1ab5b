"""A provider that answers at once without reading the prompt, so that what is timed is the proxy in front of it.

A stream whose prompt ends in `HELD` stays open for a while.
"""

import itertools
import sys
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import orjson

from benchmarks.scripts import Json, role_play
from storysofar.demo.completions import simulated_recap
from storysofar.wire import PROTOCOLS
from storysofar.wire.protocol import Protocol
from storysofar.wire.request import Request

TEXTS = {"en": "crd3", "zh": "zh4o"}
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
HELD, HELD_SECONDS = "[held]", 15
ENDING_BYTES = 3000


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request: object, client_address: object) -> None:
        """Contenders are killed with their connections open."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    replies: dict[str, Iterator[str]]
    numbers = itertools.count()

    def log_message(self, *arguments: object) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        protocol = next(PROTOCOLS[name] for name, path in PATHS.items() if self.path.endswith(path[3:]))
        ending = body[-ENDING_BYTES:]
        is_chinese = len(ending.decode(errors="ignore")) < 0.9 * len(ending)
        # A reply that two chats have had proves neither, so each has a number.
        reply = f"{next(self.numbers)}: {next(self.replies['zh' if is_chinese else 'en'])}"
        if b"<recap>" in ending:
            reply = recap_with_facts({"messages": list(Request.read(protocol, body).messages or ())})
        document = _document(protocol, reply)
        if b'"stream":true' not in (body[:200] + ending).replace(b" ", b""):
            data = orjson.dumps(document)
            self._start(b"application/json\r\nContent-Length: %d" % len(data), data)
            return
        first, *rest = map(_chunk, [*protocol.as_stream(document), b""])
        self._start(b"text/event-stream\r\nTransfer-Encoding: chunked", first)
        time.sleep(HELD_SECONDS * (HELD.encode() in ending))
        self.wfile.write(b"".join(rest))

    def _start(self, content: bytes, data: bytes) -> None:
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\n\r\n%b" % (content, data))


def recap_with_facts(body: Json) -> str:
    """The simulated recap, with each of its scraps listed as a fact too, so that recall has facts to search."""
    recap = simulated_recap(body)
    scraps = recap.removeprefix("<recap>(Simulated) ").partition("<")[0].split(" / ")
    lines = [f"- {'!' * (at % 4 == 0)} {scrap[:6]}: {scrap} | {scrap[-8:]}" for at, scrap in enumerate(scraps)]
    return recap.replace("<facts>", "\n".join(["<facts>", *lines]))


def _document(protocol: Protocol, text: str) -> Json:
    said, usage = {"role": "assistant"}, {"input_tokens": 1, "output_tokens": 1}
    if protocol.name == "messages":
        reply = {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "usage": usage}
        return {"id": "msg_1", "type": "message", "model": "claude-sonnet-4-5"} | said | reply
    if protocol.name == "responses":
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = said | {"id": "msg_1", "type": "message", "status": "completed", "content": content}
        reply = {"status": "completed", "output": [item], "usage": usage | {"total_tokens": 2}}
        return {"id": "resp_1", "object": "response", "created_at": 0, "model": "gpt-5"} | reply
    choice = {"index": 0, "message": said | {"content": text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2, "prompt_cache_hit_tokens": 0}
    envelope = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": "deepseek-flash"}
    return envelope | {"choices": [choice], "usage": usage}


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


if __name__ == "__main__":
    scripts = {language: role_play(Path(sys.argv[2]), name, 701, start=0.5) for language, name in TEXTS.items()}
    Handler.replies = {language: itertools.cycle([reply for _, reply in s.turns]) for language, s in scripts.items()}
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

"""A stand-in provider over real HTTP, for the demo, the tests and the benchmarks. Its chat is DeepSeek's."""

import json
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from storysofar.demo import completions
from storysofar.demo.completions import Json, StandInError

__all__ = ["Call", "Handler", "StandIn", "StandInError"]

Hook = Callable[[Json], str | Json]

MODELS = ("deepseek-flash", "deepseek-v4-pro")
KEEP_ALIVE_SECONDS = 0.2


@dataclass(frozen=True)
class Call:
    path: str
    headers: dict[str, str]
    body: Any


class StandIn:
    """Serves on a free loopback port inside a `with` block. Set the attributes at any time to steer it.

    `reply` and `summarise` return text, or a whole message with an optional "finish_reason". They run before
    the status line is sent, so they may block or raise `StandInError`.
    """

    key = "sk-stand-in-provider-key"

    def __init__(self, record: bool = True) -> None:
        self.reply: Hook = completions.simulated_reply
        self.summarise: Hook = completions.simulated_recap
        self.delay = 0.0  # Seconds of keep-alives between the headers and the answer.
        self.chunk_pause = 0.0
        self.context_tokens = 1_048_576
        self.hung_up = 0
        self.record = record  # Off keeps the three lists empty, for long runs.
        self.calls: list[Call] = []
        self.chat_calls: list[Json] = []
        self.summary_calls: list[Json] = []
        self.handler = Handler
        self._cache = completions.PrefixCache()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def go_cold(self) -> None:
        """Forgets every cached prompt."""
        self._cache.clear()

    def note_hang_up(self) -> None:
        with self._lock:
            self.hung_up += 1

    def complete(self, body: Any) -> tuple[Json, str, Json]:
        """Returns the message, its finish reason and the usage."""
        completions.check(body)
        summary = completions.is_summary_call(body)
        if self.record:
            (self.summary_calls if summary else self.chat_calls).append(body)
        prompt, room = sum(map(completions.tokens_of, body["messages"])), body.get("max_tokens") or 0
        if prompt + room > self.context_tokens:
            raise StandInError(
                400,
                f"This model's maximum context length is {self.context_tokens} tokens. However, you requested "
                f"{prompt + room} tokens ({prompt} in the messages, {room} in the completion). "
                "Please reduce the length of the messages or completion.",
            )
        answer = (self.summarise if summary else self.reply)(body)
        answer = completions.in_form(answer, body) if isinstance(answer, str) else answer
        message = {"role": "assistant", "content": "", **({"content": answer} if isinstance(answer, str) else answer)}
        reason = message.pop("finish_reason", "tool_calls" if message.get("tool_calls") else "stop")
        return message, reason, self._cache.bill(body, message)


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, stand_in: StandIn) -> None:
        super().__init__(("127.0.0.1", 0), stand_in.handler)
        self.stand_in = stand_in
        self.connections: set[socket.socket] = set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with suppress(ConnectionError):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        stand_in = self.server.stand_in
        body: Any = None
        with suppress(ValueError):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        if stand_in.record:
            stand_in.calls.append(Call(self.path, dict(self.headers), body))
        try:
            if stand_in.key not in (self.headers["x-api-key"], self.headers.get("Authorization", "")[len("Bearer ") :]):
                raise StandInError(401, "Authentication Fails, Your api key is invalid")
            self.route(re.sub(r"^(/beta|/anthropic)?(/v1)?|\?.*", "", self.path), body)
        except StandInError as error:
            kind = "server_error" if error.status >= 500 else "invalid_request_error"
            self._send(error.status, {"error": {"message": error.message, "type": kind, "param": None, "code": kind}})
        except (AttributeError, LookupError, TypeError) as error:
            # A provider checks a body against its schema. Here, one of another shape shows by failing.
            self._send(400, {"error": {"message": f"Invalid body: {error!r}", "type": "invalid_request_error"}})
        except ConnectionError:
            stand_in.note_hang_up()
            raise

    do_POST = do_GET

    def route(self, path: str, body: Any) -> None:
        match self.command, path:
            case "GET", "/models":
                models = [{"id": model, "object": "model", "owned_by": "simulated"} for model in MODELS]
                self._send(200, {"object": "list", "data": models})
            case "POST", "/chat/completions":
                self._answer(body, *self.server.stand_in.complete(body))
            case _:
                raise StandInError(404, "Not Found")

    def _answer(self, body: Json, message: Json, reason: str, usage: Json) -> None:
        stand_in = self.server.stand_in
        about = {"id": str(uuid.uuid4()), "created": int(time.time()), "model": body.get("model", MODELS[0])}
        end = {"index": 0, "finish_reason": reason}
        if body.get("stream"):
            about["object"] = "chat.completion.chunk"
            self._open("text/event-stream", keep_alive=b": keep-alive\n\n")
            for delta in completions.deltas(message):
                self._event({**about, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
                self._pause(stand_in.chunk_pause)
            self._event({**about, "choices": [{**end, "delta": {"content": ""}}], "usage": usage})
            self._chunk(b"data: [DONE]\n\n", last=True)
            return
        whole = {**about, "object": "chat.completion", "choices": [{**end, "message": message}], "usage": usage}
        if stand_in.delay:
            self._open("application/json", keep_alive=b"\n")
            self._chunk(_encode(whole), last=True)
        else:
            self._send(200, whole)

    def _send(self, status: int, document: Json) -> None:
        data = _encode(document)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _open(self, content_type: str, keep_alive: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        deadline = time.monotonic() + self.server.stand_in.delay
        while (left := deadline - time.monotonic()) > 0:
            self._chunk(keep_alive)
            self._pause(min(left, KEEP_ALIVE_SECONDS))

    def _event(self, document: Json) -> None:
        self._chunk(b"data: " + _encode(document) + b"\n\n")

    def _chunk(self, data: bytes, last: bool = False) -> None:
        self.wfile.write(b"%x\r\n%s\r\n%s" % (len(data), data, b"0\r\n\r\n" if last else b""))

    def _pause(self, seconds: float) -> None:
        """Waits on the socket, so that a hang-up is seen at once and not two writes later."""
        if not seconds:
            return
        self.connection.settimeout(seconds)
        with suppress(TimeoutError):
            if not self.connection.recv(1, socket.MSG_PEEK):
                raise ConnectionResetError
        self.connection.settimeout(None)


def _encode(document: Json) -> bytes:
    # A lone surrogate becomes its JSON escape.
    return json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace")

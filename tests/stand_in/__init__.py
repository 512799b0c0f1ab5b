"""The demo's simulated provider, which here also speaks Anthropic's Messages and OpenAI's Responses."""

import json

from storysofar.demo.provider import Handler, StandIn
from tests.stand_in import messages, responses


class _Handler(Handler):
    def route(self, path, body):
        stand_in = self.server.stand_in
        if (self.command, path) == ("POST", "/messages"):
            message, reason, usage = stand_in.complete(messages.as_chat(body))
            whole = messages.answer(body, message, reason, stand_in.marked_cache.bill(body, usage["completion_tokens"]))
            self._answer_typed(body, whole, messages.events(whole))
        elif (self.command, path) == ("POST", "/responses"):
            whole = responses.answer(body, *stand_in.complete(responses.as_chat(body)))
            self._answer_typed(body, whole, responses.events(whole))
        else:
            super().route(path, body)

    def _answer_typed(self, body, whole, events):
        if not body.get("stream"):
            self._send(200, whole)
            return
        self._open("text/event-stream", keep_alive=b": keep-alive\n\n")
        for event in events:
            data = json.dumps(event, ensure_ascii=False).encode(errors="backslashreplace")
            self._chunk(b"event: %b\ndata: %b\n\n" % (event["type"].encode(), data))
            self._pause(self.server.stand_in.chunk_pause)
        self.wfile.write(b"0\r\n\r\n")


class FullStandIn(StandIn):
    """The hooks, `chat_calls` and `summary_calls` get every request in the chat protocol's shape."""

    def __init__(self, record=True):
        super().__init__(record)
        self.handler = _Handler
        self.marked_cache = messages.MarkedCache()  # Serves the Messages protocol.

    def go_cold(self):
        super().go_cold()
        self.marked_cache.clear()

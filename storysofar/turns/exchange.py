"""One request on its way to the provider, and its answer on the way back."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from storysofar.errors import ProviderError
from storysofar.memory.message import Json, Message
from storysofar.providers.connection import Call
from storysofar.providers.provider import Provider
from storysofar.providers.refusals import billed, refusal
from storysofar.providers.watch import Gone
from storysofar.turns.turn import Turn
from storysofar.wire.chat import ASK_FOR_USAGE, CHAT, without_usage_event
from storysofar.wire.completion import Completion
from storysofar.wire.events import documents, whole_events
from storysofar.wire.protocol import BROKE_OFF, NO_REPLY
from storysofar.wire.request import Request


@dataclass(frozen=True)
class Caller:
    tenant: str
    gone: Gone | None = None
    reply_cache: bool | None = None  # None leaves it to the temperature
    started: float = field(default_factory=time.time)
    provider: str | None = None  # by name; None is the default one


@dataclass
class Exchange:
    """One request and its answer. After `close`, `completion` is set if the call may have been billed."""

    caller: Caller
    provider: Provider
    request: Request
    turn: Turn | None  # None if the request only passes through
    prompt: Sequence[Message]
    as_it_came: bool = False  # the provider refused the turn's prompt, and got the client's own
    marked_long: bool = False  # our last cache mark asked for an hour
    call: Call | None = None
    body: bytes = b""  # the whole answer, unless it streams
    failure: ProviderError | None = None
    overflowed: bool = False
    completion: Completion | None = None
    cached: bool = False
    cache_key: str | None = None
    sent_at: float = 0
    ended_at: float = 0
    _hides_usage: bool = False
    _judged: bool = False
    _streamed: list[bytes] = field(default_factory=list)

    @property
    def fields(self) -> Json:
        return self.turn.fields if self.turn and not self.as_it_came else self.request.fields

    @property
    def streams(self) -> bool:
        """Some providers stream unasked, and some do not when asked."""
        return not self.failure and (self.call.streams if self.call else self.fields.get("stream") is True)

    def fields_with_usage(self) -> Json:
        """Most providers report the usage of a chat stream only when asked. The client is not shown what we asked."""
        fields = self.fields
        silent = self.request.protocol is CHAT and not self.provider.quirks(fields["model"]).streams_usage
        self._hides_usage = silent and fields.get("stream") is True and "stream_options" not in fields
        return fields | ASK_FOR_USAGE if self._hides_usage else fields

    def post(self, body: bytes, seconds: float) -> None:
        """Leaves a stream open, a whole answer, or a failure."""
        request, self.call, self.failure = self.request, None, None
        self._hides_usage &= not self.as_it_came
        self.sent_at = self.sent_at or time.time()
        prefill = b'"prefix":true' in self.prompt[-1].json and self.prompt[-1].fields.get("prefix")
        path = self.provider.quirks(self.fields["model"], request.protocol.name).prefill_path if prefill else None
        try:
            headers = request.headers.items()
            self.call = self.provider.post(
                request.protocol.name, body, seconds, self.caller.gone, headers, request.query, path
            )
            if not self.call.streams:
                self.body = self.call.read()
                self._read_body(self.call)
                self.ended_at = time.time() if self.completion else 0
        except ProviderError as error:
            self.failure = error
            if self.call.status == 200 if self.call else error.sent:
                self.completion = Completion.missing(error.message)

    def events(self) -> Iterator[bytes]:
        """The stream for a client of the same protocol. `ended_at` is set before its last event is given."""
        protocol = self.request.protocol
        if not self.call:
            assert self.completion
            self.ended_at = time.time()
            yield from protocol.as_stream(self.completion.document)
            return
        try:
            for events in map(self.call.masked, whole_events(self.call.chunks())):
                self._streamed.append(events)
                if not self.ended_at and protocol.last_event.search(events):
                    self.ended_at = time.time()
                    events = protocol.with_failure_shown(events, b"".join(self._streamed))
                if shown := without_usage_event(events) if self._hides_usage else events:
                    yield shown
            if not self.ended_at and not any(documents(b"".join(self._streamed))):
                raise ProviderError(NO_REPLY, "no_reply")
        except ProviderError as error:
            self.failure = error
            yield b"\n\n" + protocol.error_event(error)

    def deltas(self) -> Iterator[str]:
        """The reply's text as it comes, streamed or not. Closes the exchange, and raises unless the reply is whole."""
        protocol, streams = self.request.protocol, self.streams
        try:
            if streams:
                half_emoji: list[bytes] = []
                for events in self.events():
                    yield from filter(None, map(protocol.text_in, documents(events, half_emoji)))
            ended = bool(self.ended_at)
        finally:
            self.close()
        if self.failure:
            raise self.failure
        assert self.completion
        if streams and not ended and not self.completion.finish_reason:
            self.failure = ProviderError(BROKE_OFF, "broken_reply")
            raise self.failure
        if not streams and self.completion.text:
            yield self.completion.text

    def conclude(self) -> None:
        """Reads the reply out of what has been streamed."""
        self.ended_at = self.ended_at or time.time()
        if self.call and self.call.streams and not self._judged:
            self._judge(self.request.protocol.read_stream(b"".join(self._streamed)))
        # Only Anthropic's own protocol says for how long it wrote to the cache.
        usage = self.completion.usage if self.completion else None
        if self.completion and usage and self.marked_long and self.request.protocol is CHAT and not self.as_it_came:
            self.completion = replace(self.completion, usage=replace(usage, written_long=usage.written))

    def close(self) -> None:
        if self.call:
            self.call.close()
        self.conclude()

    def _read_body(self, call: Call) -> None:
        if call.status != 200:
            self.failure = refusal(call.status, self.body)
        elif completion := self.request.protocol.read_reply(self.body):
            self._judge(completion)
        elif self.body.lstrip().startswith(b"<"):
            message = f"{self.provider.host} answered with a web page. Check the base URL. 返回的是网页，请检查地址。"
            self.failure = ProviderError(message, "no_reply")
        elif self.body.strip():
            self._judge(None)
        else:
            self.failure, self.completion = ProviderError(NO_REPLY, "no_reply"), Completion.missing(NO_REPLY)

    def _judge(self, answer: Completion | None) -> None:
        failure, self._judged = self.provider.judge(self.body, answer), True
        self.failure, self.completion = self.failure or failure, billed(answer, failure)

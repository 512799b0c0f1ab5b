"""One request on its way to the provider, and its answer on the way back."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from storysofar.errors import ProviderError
from storysofar.memory.message import Json, Message, total_tokens
from storysofar.providers.connection import Call
from storysofar.providers.fields import tool_tokens
from storysofar.providers.overflow import is_overflow
from storysofar.providers.provider import Provider
from storysofar.providers.refusals import billed, error_body, refusal
from storysofar.providers.watch import Gone
from storysofar.turns.turn import Turn, reserved_tokens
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
    _coming: Iterator[bytes] = field(default_factory=lambda: iter(()))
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
        self.completion, self._judged = None, False
        self._hides_usage &= not self.as_it_came
        self.sent_at = self.sent_at or time.time()
        prefill = b'"prefix":true' in self.prompt[-1].json and self.prompt[-1].fields.get("prefix")
        path = self.provider.quirks(self.fields["model"], request.protocol.name).prefill_path if prefill else None
        try:
            headers = request.headers.items()
            self.call = self.provider.post(
                request.protocol.name, body, seconds, self.caller.gone, headers, request.query, path
            )
            if self.call.streams:
                self._open_stream(self.call)
            else:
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
            for events in self._coming:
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

    def _open_stream(self, call: Call) -> None:
        """Some providers refuse a long prompt in a stream's first event. The client has got nothing yet."""
        coming = map(call.masked, whole_events(call.chunks()))
        first = list(islice(coming, 1))
        self._coming = chain(first, coming)
        if first and b"error" in first[0]:
            answer = self.request.protocol.read_stream(first[0])
            if answer.error and not answer.text and is_overflow(200, body := error_body(answer)):
                call.close()
                self.body, self._judged = body, True
                self._refuse(400)

    def _refuse(self, status: int) -> None:
        self.failure = refusal(status, self.body)
        self._learn_from(status, self.body)

    def _learn_from(self, status: int, error: bytes) -> None:
        """An overflow also tells how much would fit."""
        fields, family = self.fields, self.turn.identity.dialog.family if self.turn else None
        size, contexts = total_tokens(self.prompt) + tool_tokens(fields), self.provider.contexts
        self.overflowed = contexts.learn(fields["model"], status, error, size, reserved_tokens(fields), family)

    def _read_body(self, call: Call) -> None:
        if call.status != 200:
            self._refuse(call.status)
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
        if failure:
            self._learn_from(200, error_body(answer) if answer else self.body)
        self.failure, self.completion = self.failure or failure, billed(answer, failure, self.overflowed)

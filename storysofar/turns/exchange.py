"""One call to the provider: writing the request as that provider needs it, and reading its answer."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from storysofar.errors import ProviderError
from storysofar.memory.message import Json, Message, total_tokens
from storysofar.providers.connection import Call, Gone
from storysofar.providers.fields import tool_tokens
from storysofar.providers.provider import Provider
from storysofar.providers.refusals import billed, error_body, is_overflow, refusal
from storysofar.providers.table import Cache, Quirks
from storysofar.turns.planning import Turn, reserved_tokens
from storysofar.wire.chat import ASK_FOR_USAGE, CHAT, without_usage_event
from storysofar.wire.decoding import documents, loads, whole_events
from storysofar.wire.marks import HOUR, Marks, chat_marks, client_marks_suffice, same_start, with_own_marks
from storysofar.wire.protocol import BROKE_OFF, NO_REPLY, Completion, write_body
from storysofar.wire.repairs import (
    alternates,
    found_tools,
    is_signed,
    placed,
    with_referenced_tools,
    with_valid_thinking,
    without_thinking,
)
from storysofar.wire.request import Request


@dataclass(frozen=True)
class Caller:
    tenant: str
    gone: Gone | None = None  # tells whether the client has hung up
    reply_cache: bool | None = None  # whether to use it; if None, the request's temperature decides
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
    as_it_came: bool = False  # we fell back from the turn's prompt to the client's own
    has_hour_mark: bool = False  # our last cache mark asked the provider to keep the prefix for an hour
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
    _checked: bool = False
    _unread: Iterator[bytes] = field(default_factory=lambda: iter(()))
    _streamed: list[bytes] = field(default_factory=list)

    @property
    def fields(self) -> Json:
        return self.turn.fields if self.turn and not self.as_it_came else self.request.fields

    @property
    def streams(self) -> bool:
        """Is the answer a stream? Some providers stream unasked, and some do not when asked."""
        return not self.failure and (self.call.streams if self.call else self.fields.get("stream") is True)

    def fields_with_usage(self) -> Json:
        """The fields to send. Most providers report a stream's usage only if asked, so we ask, and hide the event."""
        fields = self.fields
        omits_usage = self.request.protocol is CHAT and not self.provider.quirks(fields["model"]).streams_usage
        self._hides_usage = omits_usage and fields.get("stream") is True and "stream_options" not in fields
        return fields | ASK_FOR_USAGE if self._hides_usage else fields

    def post(self, body: bytes, seconds: float) -> None:
        """Sends the body. Afterwards the exchange has an open stream, a whole answer, or a failure."""
        request, self.call, self.failure = self.request, None, None
        self.completion, self._checked = None, False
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
        """The stream's events, in the request's protocol. `ended_at` is set before the last one is yielded."""
        protocol = self.request.protocol
        if not self.call:
            assert self.completion
            self.ended_at = time.time()
            yield from protocol.as_stream(self.completion.document)
            return
        try:
            for events in self._unread:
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
        """Sets `completion` from what has been streamed so far."""
        self.ended_at = self.ended_at or time.time()
        if self.call and self.call.streams and not self._checked:
            self._check_answer(self.request.protocol.read_stream(b"".join(self._streamed)))
        # Only Anthropic's own protocol reports one-hour cache writes, so otherwise we go by the mark that we set.
        usage = self.completion.usage if self.completion else None
        if self.completion and usage and self.has_hour_mark and self.request.protocol is CHAT and not self.as_it_came:
            self.completion = replace(self.completion, usage=replace(usage, written_long=usage.written))

    def close(self) -> None:
        if self.call:
            self.call.close()
        self.conclude()

    def _open_stream(self, call: Call) -> None:
        """Peeks at the first event. Some providers report an overflow there, and we can still retry unseen."""
        events = map(call.masked, whole_events(call.chunks()))
        first = list(islice(events, 1))
        self._unread = chain(first, events)
        if first and b"error" in first[0]:
            answer = self.request.protocol.read_stream(first[0])
            if answer.error and not answer.text and is_overflow(200, body := error_body(answer)):
                call.close()
                self.body, self._checked = body, True
                self._note_refusal(400)

    def _note_refusal(self, status: int) -> None:
        self.failure = refusal(status, self.body)
        self._learn_context(status, self.body)

    def _learn_context(self, status: int, error: bytes) -> None:
        """Sets `overflowed`, and learns the size of the model's context if the error is an overflow."""
        fields, family = self.fields, self.turn.identity.dialog.family if self.turn else None
        size, contexts = total_tokens(self.prompt) + tool_tokens(fields), self.provider.contexts
        self.overflowed = contexts.learn(fields["model"], status, error, size, reserved_tokens(fields), family)

    def _read_body(self, call: Call) -> None:
        if call.status != 200:
            self._note_refusal(call.status)
        elif completion := self.request.protocol.read_reply(self.body):
            self._check_answer(completion)
        elif self.body.lstrip().startswith(b"<"):
            message = f"{self.provider.host} answered with a web page. Check the base URL. 返回的是网页，请检查地址。"
            self.failure = ProviderError(message, "no_reply")
        elif self.body.strip():
            self._check_answer(None)
        else:
            self.failure, self.completion = ProviderError(NO_REPLY, "no_reply"), Completion.missing(NO_REPLY)

    def _check_answer(self, answer: Completion | None) -> None:
        failure, self._checked = self.provider.judge(self.body, answer), True
        if failure:
            self._learn_context(200, error_body(answer) if answer else self.body)
        self.failure, self.completion = self.failure or failure, billed(answer, failure, self.overflowed)


def fit_for_provider(turn: Turn, quirks: Quirks) -> Turn:
    """Repairs what our changes could break for this provider: loaded tools, the order of roles, signed thinking."""
    dialog = turn.identity.dialog
    if is_changed := bool(turn.left_out) or any(message.is_ours for message in turn.prompt):
        turn = _in_valid_order(_with_tools_loaded(turn), quirks)
    # Signed thinking can be invalid because of us only if we changed this prompt or sent an earlier one.
    if quirks.binds_thinking and (is_changed or dialog.last.sent):
        turn = replace(turn, prompt=with_valid_thinking(turn.prompt, turn.fields, dialog, quirks.keeps_run_thinking))
    return turn


def _with_tools_loaded(turn: Turn) -> Turn:
    """Keeps the tools that the model found by tool search, even when the search itself is folded."""
    request, prompt, head = turn.identity.request, turn.prompt, turn.head_length
    if not any(message.role == "tool" for message in request) and not turn.fields.get("tools"):
        return turn
    found = found_tools(request, prompt)
    return replace(
        turn,
        fields=with_referenced_tools(turn.fields, request, prompt),
        prompt=[*prompt[:head], *found, *prompt[head:]],
        head_length=head + len(found),
        cacheable_length=turn.cacheable_length + len(found),
    )


def _in_valid_order(turn: Turn, quirks: Quirks) -> Turn:
    prompt = placed(turn.prompt, quirks.no_user_after)
    if prompt == turn.prompt:
        return turn
    ends = turn.head_length, turn.cacheable_length
    head, settled = (len(placed(turn.prompt[:end], quirks.no_user_after)) for end in ends)
    return replace(turn, prompt=prompt, head_length=head, cacheable_length=settled)


def planned_body(exchange: Exchange) -> bytes:
    """The request's body, with our prompt and cache marks."""
    request, turn, fields = exchange.request, exchange.turn, exchange.fields_with_usage()
    if turn is None:
        return write_body(fields, request.history)
    marks = _cache_marks(request, turn, exchange.provider.quirks(fields["model"], request.protocol.name).cache)
    exchange.has_hour_mark = bool(marks.places) and marks.places[max(marks.places)] >= HOUR
    prompt = turn.prompt if marks.places or not request.marked else with_own_marks(turn.prompt, request.marked)
    # Leaving messages out can bring two of one speaker together.
    must_alternate = turn.left_out and alternates([message["role"] for message in request.messages or ()])
    return request.protocol.write_request(fields, prompt, marks, range(len(prompt)) if must_alternate else ())


def fallback_bodies(exchange: Exchange, refused: bytes) -> Iterator[bytes]:
    """The bodies to try after a refusal: the client's own request, and then the same without its thinking."""
    request = exchange.request
    body = write_body(request.fields, request.history)
    if exchange.overflowed and len(body) >= len(refused):
        return
    if loads(body) != loads(refused):
        exchange.prompt = exchange.turn.identity.request if exchange.turn else exchange.prompt
        yield body
    # Thinking that was signed for a prompt of ours is not valid with the client's own.
    if b"thinking" in exchange.body and any(map(is_signed, exchange.prompt)):
        exchange.prompt = [without_thinking(message) for message in exchange.prompt]
        yield request.protocol.write_request(request.fields, with_own_marks(exchange.prompt, request.marked))


def _cache_marks(request: Request, turn: Turn, cache: Cache) -> Marks:
    """Chooses where to set cache marks. A cache write costs extra, so we mark only a prefix that has repeated."""
    sent, head = turn.identity.dialog.last.sent, turn.head_length
    if not (cache.mark and sent) or turn.identity.dialog.in_control_group:
        return Marks(cache.mark)
    steady = same_start(sent[:head], turn.prompt[:head])
    settled = turn.cacheable_length if steady == head else steady
    marks = chat_marks(cache.mark, cache.lifetimes, turn.prompt, head, settled)
    needless = marks.places and client_marks_suffice(marks, turn.prompt, request.fields, request.marked)
    return Marks(cache.mark) if needless else marks

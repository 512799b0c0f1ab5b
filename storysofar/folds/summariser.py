"""The provider and model that write one chat's recaps: what a call asks, what it costs, and when calls pause."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from storysofar.accounts.slots import KeyBusy, Slots
from storysofar.chats.chats import Chats
from storysofar.errors import Fault, ProviderError
from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.summary_call import Junk, Prompt
from storysofar.memory.message import Json, total_tokens
from storysofar.memory.tokens import count_tokens
from storysofar.money.spending import call_entry, check_caps
from storysofar.providers import fields as rules
from storysofar.providers.connection import Gone
from storysofar.providers.fields import mended
from storysofar.providers.provider import Provider
from storysofar.providers.refusals import (
    BAD_PROMPT,
    billed,
    error_body,
    failure_in,
    is_outage,
    is_overflow,
    is_too_many_calls,
    refusal,
)
from storysofar.providers.table import KEPT_HEADERS, ROOMY_TOKENS, Quirks
from storysofar.providers.wordings import ENDINGS
from storysofar.store.database import Database
from storysofar.store.provider_states import Pause, pause, read_pauses
from storysofar.wire import PROTOCOLS
from storysofar.wire.chat import ASK_FOR_USAGE
from storysofar.wire.decoding import are_events
from storysofar.wire.marks import reading_marks
from storysofar.wire.protocol import Completion, Protocol, Usage
from storysofar.wire.repairs import placed, with_valid_thinking

# Chats, not calls: one whose text breaks the provider may fail many calls, and must not stop all the others.
MOST_FAILING_CHATS = 5


# Of the context that the prompt leaves. The model may count the prompt as more than we do.
SPARE_SHARE = 0.8
LEAST_ANSWER_TOKENS = 1024
# A local model that counts less than this share of our prompt has cut it. Ollama keeps half of its context.
LEAST_READ_SHARE = 0.6
# No context is so small, so a lower count is only a relay's placeholder.
LEAST_CUT_PROMPT_TOKENS = 1000
# Greek, Cyrillic, Arabic, Indic scripts, Korean and others, for which one vocabulary may need half of another's tokens.
_UNEVENLY_COUNTED = re.compile("[\u0370-\u1fff\uac00-\ud7af]+")
# A gateway stopped waiting, but the model behind it went on.
GATEWAY_TIMEOUTS = (504, 524)


class Paused(Exception):
    """No fault of the chat's, so it is not counted against it."""

    def __init__(self, pause: Pause) -> None:
        super().__init__(pause.reason)
        self.until = pause.until


@contextmanager
def unless_paused(database: Database, provider: Provider, family: int) -> Iterator[None]:
    """Goes round one summary call."""
    if standing := database.query(read_pauses).get(provider.name):
        raise Paused(standing)
    try:
        yield
    except ProviderError as error:
        if error.fault in (Fault.KEY_REFUSED, Fault.NO_BALANCE):
            raise Paused(database.change_unflushed(pause, provider.name, error.fault)) from None
        if is_outage(error):
            provider.failing_chats.add(family)
            if len(provider.failing_chats) >= MOST_FAILING_CHATS:
                database.change_unflushed(pause, provider.name, Fault.FAILING)
        raise
    provider.failing_chats.clear()


@dataclass(frozen=True)
class Summariser:
    chats: Chats
    dialog: Dialog
    provider: Provider
    model: str
    protocol: Protocol
    is_chats_own: bool  # so it has the chat's prompt cached, and takes the chat's fields

    @classmethod
    def of(cls, chats: Chats, dialog: Dialog) -> Self:
        """Picks who writes. Raises NotFound if the provider has been removed: the text goes to no other."""
        providers, fields = chats.providers, dialog.last.fields or {}
        own_model, chosen = str(fields.get("model", chats.settings.model)), providers.chosen_summariser(dialog.provider)
        own_name = dialog.provider or providers.default.name
        if chosen is None or (chosen[0].name != own_name and rules.restricts_hosts(fields)):
            chosen = providers.get(dialog.provider), None
        provider, model = chosen[0], chosen[1] or own_model
        protocol = dialog.protocol if provider.name == own_name else provider.protocol
        is_chats_own = (provider.name, model) == (own_name, fields.get("model"))
        return cls(chats, dialog, provider, model, PROTOCOLS[protocol], is_chats_own)

    @property
    def context(self) -> int | None:
        learnt = self.provider.contexts.size(self.model, self.dialog.family)
        return min(filter(None, [learnt, self.dialog.last.context if self.is_chats_own else None]), default=None)

    def size(self, prompt: Prompt) -> int:
        return total_tokens(prompt.messages) + (rules.tool_tokens(self._chat_fields) if prompt.aligned else 0)

    def ask(self, prompt: Prompt, wanted_tokens: int) -> Completion:
        """Makes one summary call, or raises Junk if refused. No error quotes the provider, who may quote the chat."""
        check_caps(self.chats, self.dialog.tenant, self.provider, self.model)
        fields = self._fields(prompt)
        least = rules.thinking_budget(fields) + max(LEAST_ANSWER_TOKENS, 3 * wanted_tokens)
        with unless_paused(self.chats.database, self.provider, self.dialog.family):
            status, body, answer = self._post_in_turn(fields, prompt, wanted_tokens)
            for _ in range(3):
                if status not in BAD_PROMPT or (other := mended(fields, body, least)) is None:
                    break
                fields = other
                status, body, answer = self._post_in_turn(fields, prompt, wanted_tokens)
            if answer and not answer.error:
                self._check_all_was_read(prompt, answer.usage)
                return replace(answer, finish_reason="stop") if self._is_whole(answer, body) else answer
            [limit] = rules.picked(fields, rules.LIMITS).values()
            overflowed = self.provider.contexts.learn(
                self.model, status, error_body(answer) if answer else body, self.size(prompt), limit, self.dialog.family
            )
            refused = (answer and failure_in(answer)) or refusal(status, body)
            if overflowed or (refused.status in BAD_PROMPT and not refused.fault):
                raise Junk(f"the provider refused the summary call with HTTP {refused.status}")
            message = f"the provider answered HTTP {status} without a completion"
            raise ProviderError(message, "summary", refused.status, refused.fault)

    def _check_all_was_read(self, prompt: Prompt, usage: Usage | None) -> None:
        """Ollama cuts a prompt that is too long, with no error. Its recap would cover messages that it never saw."""
        if not (usage and self.provider.may_run_at_home(self.model)):
            return
        uneven = (run for message in prompt.messages for run in _UNEVENLY_COUNTED.findall(message.text))
        sure_tokens = self.size(prompt) - count_tokens(" ".join(uneven))
        if LEAST_CUT_PROMPT_TOKENS <= usage.prompt < LEAST_READ_SHARE * sure_tokens:
            # The chat's own prompt may only have lost its old reasoning, which many templates drop.
            if not prompt.aligned:
                self.provider.contexts.keep(self.model, self.dialog.family, usage.prompt + LEAST_ANSWER_TOKENS)
            raise Junk("the model read only a part of the summary call, since its context is too small")

    @property
    def _chat_fields(self) -> Json:
        return self.dialog.last.fields or {}

    @property
    def _quirks(self) -> Quirks:
        return self.provider.quirks(self.model, self.protocol.name)

    def _fields(self, prompt: Prompt) -> Json:
        """What works for the chat is known to work, so its ways come before the table's."""
        chat, quirks = self._chat_fields, self._quirks
        ways = chat if self.is_chats_own else {}
        at_home = self.provider.name == (self.dialog.provider or self.chats.providers.default.name)
        fields = {"model": self.model} | rules.picked(chat, rules.PRIVACY if at_home else quirks.privacy_fields)
        if prompt.aligned:
            fields |= rules.cache_fields(chat)
        else:
            fields = (quirks.no_thinking or rules.little_reasoning(ways)) | quirks.unstored | fields
        if ways.get("stream") is True:
            fields |= {"stream": True} | ({} if quirks.streams_usage or self.protocol.name != "chat" else ASK_FOR_USAGE)
        limits = {name: limit for name, limit in rules.picked(ways, rules.LIMITS).items() if isinstance(limit, int)}
        name, allowed = next(iter(limits.items()), (quirks.limit_field, 0))
        room = rules.thinking_budget(fields) + 3 * self.chats.settings.recap_tokens
        limit = max(quirks.output_tokens, min(allowed, ROOMY_TOKENS), room)
        if self.context is not None:
            limit = max(1, min(limit, int(SPARE_SHARE * (self.context - self.size(prompt)))))
        return fields | {name: limit}

    def _is_whole(self, answer: Completion, body: bytes) -> bool:
        """Some relays give no finish reason. A recap that was cut short still shows by its missing end tag."""
        if answer.finish_reason:
            return answer.finish_reason in ENDINGS
        return not are_events(body) or bool(self.protocol.last_event.search(body))

    def _post_in_turn(self, fields: Json, prompt: Prompt, wanted_tokens: int) -> tuple[int, bytes, Completion | None]:
        """Makes the call once the key has a slot for it. Raises KeyBusy if a chat needs that slot."""
        slots = Slots(self.chats.database, self.provider.account)
        while True:
            with slots.take(self.chats.settings.summary_seconds) as slot:
                try:
                    status, body, answer = self._post(fields, prompt, wanted_tokens, slot.is_wanted)
                except ProviderError:
                    if slot.stopped:
                        raise KeyBusy from None
                    raise
                if answer or not (is_too_many_calls(refusal(status, body)) and slot.was_one_too_many()):
                    return status, body, answer

    def _post(
        self, fields: Json, prompt: Prompt, wanted_tokens: int, stop: Gone
    ) -> tuple[int, bytes, Completion | None]:
        """One call, entered in the ledger if it may have been billed."""
        protocol, seconds, started = self.protocol, self.chats.settings.summary_seconds, time.time()
        headers = rules.picked(self._chat_fields if prompt.aligned else {}, KEPT_HEADERS).items()
        # Nobody knows how far a call got that gave no answer.
        unknown = replace(Completion.missing("no answer"), usage=Usage(self.size(prompt), wanted_tokens, None))
        try:
            call = self.provider.post(protocol.name, self._body(fields, prompt), seconds, stop, headers)
            body = call.read()
        except ProviderError as error:
            if error.sent:
                self._enter(prompt, started, unknown, estimated=True)
            raise
        answer, may_be_billed = None, call.status in GATEWAY_TIMEOUTS
        if call.status == 200:
            answer = protocol.read_stream(body) if call.streams else protocol.read_reply(body)
            failure = self.provider.judge(body, answer)
            overflowed = bool(failure) and is_overflow(200, error_body(answer) if answer else body)
            may_be_billed = bool(billed(answer, failure, overflowed)) and bool(answer or not call.is_page)
        if may_be_billed:
            self._enter(prompt, started, answer or unknown, estimated=not answer)
        return call.status, body, answer

    def _body(self, fields: Json, prompt: Prompt) -> bytes:
        """An aligned prompt is written as the chat's own was, so that it is read from the cache."""
        quirks = self._quirks
        messages = placed(prompt.messages, quirks.no_user_after)
        if quirks.binds_thinking:
            messages = with_valid_thinking(messages, fields, self.dialog)
        sent = self.dialog.last.sent if prompt.aligned else ()
        marks = reading_marks(quirks.cache.mark, quirks.cache.lifetimes, messages, sent)
        return self.protocol.write_request(fields, messages, marks, seams=[len(messages) - 1])

    def _enter(self, prompt: Prompt, started: float, answer: Completion, estimated: bool = False) -> None:
        entry = call_entry(self.provider, self.dialog.tenant, "summary", self.model, started, prompt.messages, answer)
        took = 1000 * (time.time() - started)
        entry = replace(entry, dialog=self.dialog.pk, total_ms=took, estimated=estimated or entry.estimated)
        if self.dialog.last.is_billed_elsewhere:
            # We cannot price what this recap saves, so its cost is no loss either.
            entry = replace(entry, direct_usd=entry.usd, direct_cny=entry.cny)
        self.chats.backlog.enter(entry)

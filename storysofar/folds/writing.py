"""Makes the summary calls for one chat, and turns their answers into recaps."""

import secrets
import time
from dataclasses import dataclass, replace

from storysofar.errors import ProviderError
from storysofar.folds.moderation import objection
from storysofar.folds.profiles import load_profile
from storysofar.memory.dialog import Dialog
from storysofar.memory.mask import mask
from storysofar.memory.message import Json, total_tokens
from storysofar.memory.recap import Recap
from storysofar.memory.steady import steadied
from storysofar.memory.summary_call import Commission, Desk, Junk, Prompt, recap_text
from storysofar.money.accounting import call_entry
from storysofar.money.spending import check_caps
from storysofar.provider import dialect
from storysofar.provider.client import refusal
from storysofar.provider.completion import Completion, from_body
from storysofar.service import Service
from storysofar.store.ledger import add_entry
from storysofar.turns.turn import keeps_steady

# Reasoning counts against the limit. Not every provider accepts more than the second figure.
THINKING_LIMIT = 16_384
OUTPUT_LIMIT = 4096
# Of the context that the prompt leaves. The model may count the prompt as more than we do.
SPARE_SHARE = 0.8
# The provider refuses this prompt, and may take another.
BAD_PROMPT = (400, 403, 404, 413, 422, 451)


@dataclass(frozen=True)
class Writer:
    service: Service
    dialog: Dialog

    @property
    def model(self) -> str:
        settings = self.service.settings
        return settings.summary_model or str((self.dialog.last.fields or {}).get("model", settings.model))

    @property
    def context(self) -> int | None:
        sizes = [self.service.contexts.size(self.model), None if self._is_separate else self.dialog.last.context]
        return min(filter(None, sizes), default=None)

    def desk(self, fresh: bool = False) -> Desk:
        """A `fresh` desk never shows the writer the earlier recaps."""
        settings, dialog, fields = self.service.settings, self.dialog, self.dialog.last.fields
        profile = load_profile(settings, dialog.profile or settings.profile)
        if fresh or fields is None or self._is_separate or _forbids_prose(fields):
            return Desk(profile, settings.recap_tokens, None)
        drifting = dialog.last.drifting if keeps_steady(self.service, dialog.steady_prefix) else {}
        head, _ = steadied(dialog.last.head, drifting)
        return Desk(profile, settings.recap_tokens, head, dialog.pins, dialog.habits.opening, dialog.habits.restless)

    def write(self, commission: Commission) -> Recap:
        """Role-play models may stay in character, so junk gets one more try, with the stand-alone prompt."""
        *first, stand_alone = commission.prompts
        for prompt in first:
            if self.context is None or self._size(prompt) + 2 * commission.wanted_tokens < self.context:
                try:
                    return self._write(commission, prompt)
                except Junk:
                    break
        return self._write(commission, stand_alone)

    @property
    def _is_separate(self) -> bool:
        return bool(self.service.settings.summary_model) or self.service.summariser is not self.service.provider

    def _write(self, commission: Commission, prompt: Prompt) -> Recap:
        settings, answer = self.service.settings, self._ask(prompt)
        text = recap_text(answer.text, answer.finish_reason, commission.source_tokens)
        text = mask(text) if settings.mask else text
        if reason := objection(settings, text):
            raise Junk(reason)
        return commission.recap(secrets.token_hex(8), text, prompt)

    def _ask(self, prompt: Prompt) -> Completion:
        service, settings = self.service, self.service.settings
        check_caps(service, self.dialog.tenant)
        fields, started = self._fields(prompt), time.time()
        with service.breaker.guard(self.dialog.family):
            call = service.summariser.chat(dialect.request_body(fields, prompt.messages), settings.summary_seconds)
            body = call.read()
            if call.status in BAD_PROMPT:
                service.contexts.learn(self.model, call.status, body, self._size(prompt), self._limit(prompt))
                raise Junk(f"the provider refused the summary call with HTTP {call.status}")
            if (answer := from_body(body) if call.status == 200 else None) is None:
                # The provider's own message may quote the chat, and this one is shown in logs and in Flower.
                status = refusal(call.status, body).status
                raise ProviderError(f"the provider answered HTTP {call.status} without a completion", "summary", status)
        entry = call_entry(settings, self.dialog.tenant, "summary", self.model, started, prompt.messages, answer)
        with service.database.write() as connection:
            add_entry(connection, replace(entry, dialog=self.dialog.pk, total_ms=1000 * (time.time() - started)))
        return answer

    def _fields(self, prompt: Prompt) -> Json:
        if prompt.aligned:
            fields = self.dialog.last.fields or {}
        else:
            fields = {"model": self.model} | (dialect.NO_THINKING if dialect.is_deepseek(self.model) else {})
        return fields | dialect.output_limit(self.service.summariser.host, self._limit(prompt))

    def _limit(self, prompt: Prompt) -> int:
        roomy = dialect.is_deepseek(self.model) or self.service.summariser.host == dialect.OPENAI_HOST
        limit = max(THINKING_LIMIT if roomy else OUTPUT_LIMIT, 3 * self.service.settings.recap_tokens)
        if self.context is None:
            return limit
        return max(1, min(limit, int(SPARE_SHARE * (self.context - self._size(prompt)))))

    def _size(self, prompt: Prompt) -> int:
        return total_tokens(prompt.messages) + (dialect.tool_tokens(self.dialog.last.fields) if prompt.aligned else 0)


def _forbids_prose(fields: Json) -> bool:
    wants_json = fields.get("response_format") not in (None, {"type": "text"})
    return wants_json or fields.get("tool_choice") not in (None, "auto", "none")

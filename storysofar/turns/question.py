"""The input of one `/chat` call, and how it becomes a request to the provider."""

import re
from dataclasses import dataclass, field, replace

from storysofar.chats.owning import kept_for
from storysofar.config.settings import DEFAULT_PROVIDER, Settings
from storysofar.errors import BadInput, Conflict
from storysofar.memory import history
from storysofar.memory.dialog import Dialog
from storysofar.memory.message import Json, Message
from storysofar.memory.owner import Owner
from storysofar.memory.recognise.match import kept_turn
from storysofar.memory.transcript import Transcript
from storysofar.providers.fields import thinking_budget
from storysofar.providers.provider import Provider
from storysofar.providers.table import ROOMY_TOKENS
from storysofar.turns.identify import Identity
from storysofar.wire.chat import CHAT
from storysofar.wire.messages import MESSAGES
from storysofar.wire.request import Request
from storysofar.wire.translation import check_parts, for_messages

_NEW_TOPIC = re.compile(
    r"\W*(?:(?:ok(?:ay)?|anyway|好的?|那)\W*)?"
    r"(?:let(?:['’]?s| us) change the (?:subject|topic)|(?:我们|咱们)?换一?个话题)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Question:
    """The input of one call. An option that is None keeps the value that the dialog has."""

    dialog_id: str  # empty to start a dialog whose new id also names its end user
    message: str | list[Json] | None = None
    tool_results: list[Json] = field(default_factory=list)  # each with its `tool_call_id` and `content`
    regenerate: bool = False
    use_summary: bool = True
    new_topic: bool = False
    params: Json = field(default_factory=dict)
    system: str | None = None
    user: str | None = None
    memory: str | None = None
    provider: str | None = None

    @property
    def changes_topic(self) -> bool:
        if self.message is None:
            return False
        return self.new_topic or (isinstance(self.message, str) and bool(_NEW_TOPIC.match(self.message[:100])))

    def provider_for(self, dialog: Dialog) -> str | None:
        """The name of the provider to call, or None for the default one."""
        return None if self.provider == DEFAULT_PROVIDER else self.provider or dialog.provider

    def identity(self, settings: Settings, dialog: Dialog) -> Identity:
        """The dialog with this question at its end. Raises if the two do not go together."""
        dialog = kept_for(dialog, self._owner(dialog))
        if self.memory is not None and dialog.memory not in (None, self.memory):
            message = f"The dialog {dialog.id!r} is in another memory. Use another id, or move it with PATCH."
            raise Conflict(message, "another_memorys_dialog")
        head, transcript = self._head(settings, dialog), self._transcript(dialog.transcript)
        match = replace(kept_turn(dialog, head, transcript), swipe=self.regenerate)
        return Identity(replace(dialog, memory=self.memory or dialog.memory), match, (*head, *transcript.messages))

    def request(self, settings: Settings, dialog: Dialog, provider: Provider, stream: bool) -> Request:
        """Builds the request's fields. With a provider other than the default, the dialog keeps its last model."""
        last = dialog.last.fields if provider.name == dialog.provider else None
        fields = {"model": (last or {}).get("model", settings.model)} | self.params
        if stream:
            fields["stream"] = True
        # Anthropic's protocol needs an output limit, and ours must not crowd the history out of a small context.
        usual_limit = thinking_budget(fields) + min(ROOMY_TOKENS, (settings.context_tokens or 10**9) // 4)
        if provider.protocol == MESSAGES.name:
            check_parts(self.message)
            if native := for_messages(fields, usual_limit):
                return Request(MESSAGES, native)
        no_thinking = {} if "reasoning_effort" in fields else provider.quirks(fields["model"]).no_thinking
        return Request(CHAT, no_thinking | fields)

    def _owner(self, dialog: Dialog) -> Owner:
        """Who is asking. The dialog remembers `user`, so a later call may leave it out."""
        in_params = Owner.of(dialog.tenant, self.params).users
        as_before = in_params == Owner.of(dialog.tenant, dialog.last.fields or self.params).users
        # The last of a dialog's users came from `user`, and the others from `params`.
        if self.user is None and as_before and in_params == dialog.users[:-1]:
            return dialog.owner
        return Owner.named(dialog.tenant, *in_params, self.user)

    def _head(self, settings: Settings, dialog: Dialog) -> tuple[Message, ...]:
        head = dialog.last.head
        if self.system is None and (head or dialog.last.fields is not None):
            return head
        system = settings.system_prompt if self.system is None else self.system
        if [message.text for message in head] == [system]:
            return head
        return (Message.said("system", system),) if system else ()

    def _transcript(self, held: Transcript) -> Transcript:
        added = [Message.of({"role": "tool", **result}) for result in self.tool_results]
        added += [] if self.message is None else [Message.of({"role": "user", "content": self.message})]
        if self.regenerate:
            held = history.before_last_turn(held) if added else history.before_last_reply(held)
        transcript = history.appended(held, added)
        if waiting := history.open_calls(transcript):
            raise BadInput(f"`tool_results` lacks the result of {', '.join(waiting)}.", "tool_result_missing")
        return transcript

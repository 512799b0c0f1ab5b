"""A provider's answer, in the same terms whichever protocol it came in."""

from dataclasses import dataclass, field

from storysofar.memory.message import Json, Message, text_of
from storysofar.wire.usage import Usage

# Beside its content, a reply may have words in these.
TEXT_FIELDS = ("reasoning_content", "reasoning", "refusal")
# Providers need these back with the results of the calls.
_WITH_CALLS = ("tool_calls", "reasoning_content", "reasoning_details", "extra_content")


@dataclass(frozen=True)
class Completion:
    message: Json  # in the shape of a chat message
    finish_reason: str | None  # in the chat protocol's words: stop, length, tool_calls, error, ...
    usage: Usage | None
    model: str | None = None
    error: str | None = None  # why it failed, although its status was 200
    document: Json = field(default_factory=dict)  # the whole reply as it came; for a stream, put together

    @classmethod
    def missing(cls, error: str, document: Json | None = None) -> "Completion":
        """For a call that may have been billed, and gave no reply."""
        return cls({"role": "assistant", "content": ""}, None, None, error=error, document=document or {})

    @property
    def text(self) -> str:
        return text_of(self.message)

    @property
    def cause(self) -> object:
        """The provider's own error, with its code."""
        match self.document:
            case {"error": error} | {"choices": [{"error": error}, *_]} if error:
                return error
        return None

    def reply(self) -> Message | None:
        """The message as a client will send it back."""
        calls = self.message.get("tool_calls")
        if self.error or not (self.text or calls):
            return None
        needed = {name: self.message[name] for name in _WITH_CALLS if calls and self.message.get(name)}
        return Message.of({"role": "assistant", "content": self.text} | needed)

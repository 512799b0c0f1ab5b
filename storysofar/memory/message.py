"""One chat message: the shapes that we take, its size, and the two hashes by which it is known."""

import re
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any, Self, cast

import orjson
from msgspec import Struct
from msgspec.structs import replace

from storysofar.errors import BadInput, TooLarge
from storysofar.memory.tokens import count_tokens, memoised

Json = dict[str, Any]

# Stored with every chat. A change to any hash below needs a new tag and a migration.
ALGORITHM = "blake2b-64/2"
HASH_SIZE = 8
INSTRUCTION_ROLES = frozenset({"system", "developer"})
FRAMING_TOKENS = 2
ATTACHMENT_TOKENS = 400
# Fields beside the content that a provider renders into the prompt, and so bills.
BILLED_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "refusal", "function_call")

# Under these names a part holds data, such as an image or a signature, which is not billed by its length.
_DATA = frozenset({"data", "file_data", "file_id", "url", "image_url", "signature", "encrypted_content"})
_LABELS = frozenset({"type", "id", "detail", "format", "media_type", "cache_control"})

# What a synced client tells of a message beside its words. It goes first in the JSON, where it is found without
# parsing. Neither changes the fingerprint, so a recap outlasts a script's cut, or being hidden and remembered.
TOLD_FIELDS = ("unsent", "hidden")
UNSENT, HIDDEN = b'{"unsent":', b'{"hidden":'
_UNSENT_TOKENS = re.compile(re.escape(UNSENT) + rb"(-?\d+)[,}]")


MAX_MESSAGES = 100_000


class Message(Struct, frozen=True, gc=False):
    """Not a dataclass, since a long chat is read as thousands of these, and a struct is built many times faster."""

    json: bytes  # exactly as the client sent it, unknown fields included
    role: str
    tokens: int
    key: bytes  # the same for the same bytes
    fingerprint: bytes  # the same for the same words

    @classmethod
    def of(cls, fields: Json) -> Self:
        json = tight_json(fields)
        tokens = count_tokens(text_of(fields)) + count_tokens(_tool_calls(fields))
        tokens += FRAMING_TOKENS + sum(map(_tokens_in, (*_attachments(fields), *_billed(fields))))
        return cls(json, fields["role"], tokens, digest(json), fingerprint_of(fields))

    @classmethod
    def said(cls, role: str, content: str) -> Self:
        return cls.of({"role": role, "content": content})

    @classmethod
    def ours(cls, content: str, tokens: int, role: str = "user") -> Self:
        """Text of our own, already counted. Providers move system messages, so it is never one of those."""
        json = tight_json({"role": role, "content": content})
        key = digest(json)
        return cls(json, role, tokens + FRAMING_TOKENS, key, key)

    @classmethod
    def uncounted(cls, fields: Json) -> Self:
        """For a request that only passes through: its size is a guess, and it is never compared or stored."""
        json = orjson.dumps(fields)
        return cls(json, fields["role"], len(json) // 4, b"", b"")

    def with_fields(self, fields: Json) -> Self:
        """A protocol may give a message another role for us than its fields have."""
        return replace(self.of(fields), role=self.role)

    @property
    def fields(self) -> Json:
        fields: Json = orjson.loads(self.json)
        return fields

    @property
    def text(self) -> str:
        return text_of(self.fields)

    @property
    def is_instruction(self) -> bool:
        return self.role in INSTRUCTION_ROLES

    @property
    def is_ours(self) -> bool:
        return self.key == self.fingerprint

    @property
    def sent_tokens(self) -> int:
        """Its size after a synced client's scripts."""
        unsent = _UNSENT_TOKENS.match(self.json)
        return max(0, self.tokens - int(unsent[1])) if unsent else self.tokens

    @property
    def line(self) -> str:
        """The message as plain text, with its speaker and its tool calls."""
        fields = self.fields
        words = "\n".join(filter(None, [text_of(fields), _tool_calls(fields)]))
        return f"{fields.get('name') or self.role}: {words}"


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=HASH_SIZE).digest()


def unpack(hashes: bytes) -> list[bytes]:
    return [hashes[start : start + HASH_SIZE] for start in range(0, len(hashes), HASH_SIZE)]


def total_tokens(messages: Iterable[Message]) -> int:
    return sum([message.tokens for message in messages])


def text_of(fields: Json) -> str:
    content = fields.get("content")
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in _parts(fields) if isinstance(part.get("text"), str))


@memoised(lambda fields: hash(orjson.dumps(fields)), most=10_000)
def fingerprint_of(fields: Json) -> bytes:
    identity = [fields["role"], fields.get("name"), fields.get("tool_call_id"), " ".join(text_of(fields).split())]
    extras = [_tool_calls(fields), _attachments(fields), *_billed(fields)]
    return digest(orjson.dumps(identity + extras, option=orjson.OPT_SORT_KEYS))


def other_parts(fields: Json) -> list[str]:
    """Its tool calls, or else a hash of each attachment."""
    if calls := _tool_calls(fields):
        return calls.split("\n")
    return [digest(orjson.dumps(part, option=orjson.OPT_SORT_KEYS)).hex() for part in _attachments(fields)]


def tight_json(fields: Json) -> bytes:
    """orjson's result keeps a buffer many times its size, which adds up over a chat's messages."""
    return bytes(memoryview(orjson.dumps(fields)))


def _parts(fields: Json) -> list[Json]:
    content = fields.get("content")
    return content if isinstance(content, list) else []


def _attachments(fields: Json) -> list[Json]:
    return [part for part in _parts(fields) if not isinstance(part.get("text"), str)]


def _billed(fields: Json) -> list[Any]:
    return [fields[name] for name in BILLED_FIELDS if fields.get(name)]


def _tokens_in(part: Any) -> int:
    """Of a part of any shape: its text, and a usual image's tokens for any data in it."""
    strings = list(_strings(part))
    has_data = any(name in _DATA - {"signature"} for name, _ in strings)
    return count_tokens("\n".join(text for name, text in strings if name not in _DATA)) + ATTACHMENT_TOKENS * has_data


def _strings(value: Any) -> Iterator[tuple[str, str]]:
    """Each text within a JSON value, with the name under which it stands."""
    waiting = [("", value)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, str):
            yield name, value
        elif isinstance(value, dict):
            waiting += [item for item in reversed(value.items()) if item[0] not in _LABELS]
        elif isinstance(value, list):
            waiting += [(name, item) for item in reversed(value)]


def _tool_calls(fields: Json) -> str:
    return "\n".join(map(_tool_call, fields.get("tool_calls") or ()))


def _tool_call(call: Json) -> str:
    if isinstance(function := call.get("function"), dict):
        return f"[{call.get('id')}] {function.get('name')}({function.get('arguments')})"
    return f"[{call.get('id')}] {' '.join(text for _, text in _strings(call))}"


def check_count(count: int) -> None:
    if not count:
        raise BadInput("messages must be a list with at least one message.", "invalid_messages")
    if count > MAX_MESSAGES:
        raise TooLarge(f"There are {count:,} messages; send at most {MAX_MESSAGES:,}.", "too_many_messages")


def check_message(index: int, fields: Any) -> Json:
    """Unknown fields and roles pass: they are the provider's to judge."""
    if fault := fault_in(fields):
        raise BadInput(f"messages[{index}]: {fault}.", "invalid_messages")
    return cast(Json, fields)


def fault_in(fields: Any) -> str | None:
    """What is wrong with one message, in words that quote none of it."""
    if not isinstance(fields, dict):
        return "a message must be an object with a role and content"
    role, content = fields.get("role"), fields.get("content")
    if not (isinstance(role, str) and role):
        return 'role must be a non-empty string, such as "user"'
    if not (isinstance(content, str) or content is None or _are_objects(content)):
        return "content must be a string, null or a list of objects"
    if fault := _fault_in_extras(fields):
        return fault
    try:
        orjson.dumps(fields)
    except orjson.JSONEncodeError:
        return "it is nested too deeply, or holds broken Unicode or a number over 64 bits"
    return None


def _fault_in_extras(fields: Json) -> str | None:
    for key in ("name", "tool_call_id"):
        if (value := fields.get(key)) is not None and not isinstance(value, str):
            return f"{key} must be a string or null"
    if (calls := fields.get("tool_calls")) is None:
        return None
    if not _are_objects(calls):
        return "tool_calls must be a list of objects"
    for index, call in enumerate(calls):
        if (function := call.get("function")) is not None and not isinstance(function, dict):
            return f"tool_calls[{index}].function must be an object"
    return None


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)

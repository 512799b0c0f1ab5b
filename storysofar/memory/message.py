"""One chat message, and the three hashes by which it is known."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Self

import orjson

from storysofar.memory.tokens import count_tokens

Json = dict[str, Any]

# Stored with every chat. A change to any hash below needs a new tag and a migration.
ALGORITHM = "blake2b-64/1"
HASH_SIZE = 8
INSTRUCTION_ROLES = frozenset({"system", "developer"})
FRAMING_TOKENS = 2
ATTACHMENT_TOKENS = 400
GIST_LENGTH = 80

_SPEAKER = re.compile(r"\s*(?:[^\W\d][^\n:：]{0,23}(?::\s|：))?\s*")


@dataclass(frozen=True, slots=True)
class Message:
    json: bytes  # exactly as the client sent it, unknown fields included
    role: str
    tokens: int
    key: bytes  # the same for the same bytes
    fingerprint: bytes  # the same for the same words
    gist: bytes  # the same for the same opening, so it survives most trimming and gluing

    @classmethod
    def of(cls, fields: Json) -> Self:
        json = _tight_json(fields)
        tokens = count_tokens(text_of(fields)) + count_tokens(_tool_calls(fields))
        tokens += FRAMING_TOKENS + ATTACHMENT_TOKENS * len(_attachments(fields))
        return cls(json, fields["role"], tokens, digest(json), fingerprint_of(fields), gist_of(fields))

    @classmethod
    def said(cls, role: str, content: str) -> Self:
        return cls.of({"role": role, "content": content})

    @classmethod
    def aside(cls, content: str, tokens: int) -> Self:
        """Text of our own, already counted. Providers move system messages, so it is a user message."""
        json = _tight_json({"role": "user", "content": content})
        key = digest(json)
        return cls(json, "user", tokens + FRAMING_TOKENS, key, key, key)

    @classmethod
    def uncounted(cls, fields: Json) -> Self:
        """For a request that only passes through: its size is a guess, and it is never compared or stored."""
        json = orjson.dumps(fields)
        return cls(json, fields["role"], len(json) // 4, b"", b"", b"")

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
    def is_aside(self) -> bool:
        return self.key == self.fingerprint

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


def fingerprint_of(fields: Json) -> bytes:
    identity = [fields["role"], fields.get("name"), fields.get("tool_call_id"), " ".join(text_of(fields).split())]
    return digest(orjson.dumps([*identity, _tool_calls(fields), _attachments(fields)], option=orjson.OPT_SORT_KEYS))


def gist_of(fields: Json) -> bytes:
    """Hashes the start of the first paragraph, less any `Name:` that the client added or removed."""
    start = text_of(fields)[: 4 * GIST_LENGTH]
    paragraph = _SPEAKER.sub("", start, count=1).partition("\n\n")[0]
    return digest((" ".join(paragraph.split())[:GIST_LENGTH] or _tool_calls(fields)).encode())


def _tight_json(fields: Json) -> bytes:
    """orjson's result keeps a buffer many times its size, and a message is kept for long."""
    return bytes(memoryview(orjson.dumps(fields)))


def _parts(fields: Json) -> list[Json]:
    content = fields.get("content")
    return content if isinstance(content, list) else []


def _attachments(fields: Json) -> list[Json]:
    return [part for part in _parts(fields) if not isinstance(part.get("text"), str)]


def _tool_calls(fields: Json) -> str:
    calls = ((call.get("id"), call.get("function") or {}) for call in fields.get("tool_calls") or ())
    return "\n".join(f"[{id}] {function.get('name')}({function.get('arguments')})" for id, function in calls)

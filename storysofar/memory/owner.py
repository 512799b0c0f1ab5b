"""Whose chat it is: a tenant and an end user. Nothing passes from one owner's chats to another's."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self, TypeVar

import orjson

from storysofar.memory.message import Json

T = TypeVar("T")

# How Claude Code wrote its user before it moved to JSON.
_WITH_SESSION = re.compile(r"(user_\w+_account_[\w-]*?)_session_[\w-]+")


@dataclass(frozen=True)
class Owner:
    """Two owners that differ in any part are two people."""

    tenant: str
    users: tuple[str, ...] = ()  # each different name of the end user, with the field `user` last; empty for nobody
    # The names that releases up to 0.3.0 read from the same request. The marks that they stored are hashed with these.
    old_names: tuple[object, ...] | None = field(default=None, compare=False)

    @classmethod
    def named(cls, tenant: str, *names: object) -> Self:
        return cls(tenant, _distinct(_as_text(name) for name in names if name))

    @classmethod
    def of(cls, tenant: str, fields: Json, protocol: str = "chat") -> Self:
        """Reads every field of a request that names an end user."""
        metadata, safety = fields.get("metadata"), fields.get("safety_identifier")
        in_metadata = metadata.get("user_id") if isinstance(metadata, dict) else None
        common = fields.get("user_id"), fields.get("user")
        old_names = _distinct((in_metadata if protocol == "messages" else safety, *common))
        return cls(tenant, cls.named(tenant, in_metadata, safety, *common).users, old_names)

    @property
    def user(self) -> str | None:
        """The one name to show for the end user."""
        return self.users[-1] if self.users else None

    def salt(self, memory: str | None = None) -> bytes:
        """What the marks of the owner's chats in this memory are hashed with. A change here needs a migration."""
        return self._salt(self.users, memory)

    def old_salt(self, memory: str | None) -> bytes | None:
        """The salt that releases up to 0.3.0 used, if it was another."""
        return None if self.old_names in (None, self.users) else self._salt(self.old_names or (), memory)

    def _salt(self, names: Sequence[object], memory: str | None) -> bytes:
        return orjson.dumps([self.tenant, *(names or [None]), *([{"memory": memory}] if memory else [])])


def _distinct(names: Iterable[T]) -> tuple[T, ...]:
    """A name that is given twice keeps its last place."""
    given = [name for name in names if name]
    return tuple(name for at, name in enumerate(given) if name not in given[at + 1 :])


def _as_text(name: object) -> str:
    """Claude Code adds the id of its session to its user. That is left out, or each session would be another person."""
    text = name if isinstance(name, str) else orjson.dumps(name).decode()
    if text.startswith("{") and '"device_id"' in text:
        with suppress(ValueError):
            parts = orjson.loads(text).items()
            return orjson.dumps({key: value for key, value in parts if not key.endswith("session_id")}).decode()
    return found[1] if (found := _WITH_SESSION.fullmatch(text[:300])) else text

"""Answers to identical prompts, in this process and then in Redis."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import msgspec
import orjson
from cachetools import TLRUCache

from storysofar.memory.message import Json, Message
from storysofar.store.redis import OptionalRedis
from storysofar.wire.protocol import Completion

if TYPE_CHECKING:
    from redis import Redis
CAPACITY_BYTES = 16 << 20
PREFIX = "storysofar:reply:"


@dataclass(frozen=True)
class CachedReply:
    document: Json  # the provider's whole reply
    dialog: int  # the chat that it was written for; it dies with that chat
    until: float


def reply_key(scope: object, fields: Json, prompt: Sequence[Message], asked: bool | None) -> str | None:
    """A reply's key, or None if it must be new. A swipe repeats its prompt, so only temperature 0 is cached unasked.

    `scope` is whatever else two requests must share to share a reply.
    """
    wanted = fields.get("temperature") == 0 if asked is None else asked
    if not wanted or fields.get("n") not in (None, 1) or fields.get("logprobs"):
        return None
    same_reply = {name: fields[name] for name in sorted(fields) if name not in ("stream", "stream_options")}
    return sha256(b"\0".join([orjson.dumps([scope, same_reply]), *(message.json for message in prompt)])).hexdigest()


class ReplyCache:
    def __init__(self, seconds: int, redis: OptionalRedis) -> None:
        self._seconds = seconds
        self._redis = redis
        self._lock = threading.Lock()
        self._own: TLRUCache[str, tuple[float, int, bytes]] = TLRUCache(
            CAPACITY_BYTES, lambda _key, entry, _now: entry[0], time.time, lambda entry: len(entry[2])
        )

    def get(self, key: str) -> CachedReply | None:
        if not self._seconds:
            return None
        with self._lock:
            entry = self._own.get(key)
        data: Any = entry[2] if entry else self._redis.ask(lambda redis: redis.get(PREFIX + key))
        if not data:
            return None
        reply = msgspec.json.decode(data, type=CachedReply)
        self._keep(key, reply, data)
        return reply

    def put(self, key: str, completion: Completion, dialog: int) -> None:
        if not self._seconds or completion.error or completion.finish_reason not in ("stop", "tool_calls", "length"):
            return
        reply = CachedReply(completion.document, dialog, time.time() + self._seconds)
        self._keep(key, reply, data := msgspec.json.encode(reply))

        def store(redis: "Redis") -> None:
            pipeline = redis.pipeline(transaction=False)
            pipeline.set(PREFIX + key, data, ex=self._seconds)
            # A busy owner's list never expires, so the replies that have are taken off it.
            pipeline.zremrangebyscore(listing := f"{PREFIX}for:{dialog}", 0, time.time())
            pipeline.zadd(listing, {PREFIX + key: reply.until})
            pipeline.expire(listing, self._seconds)
            pipeline.execute()

        self._redis.ask(store)

    def forget(self, dialog: int) -> None:
        with self._lock:
            self._own.expire()
            for key in [key for key, entry in self._own.items() if entry[1] == dialog]:
                self._own.pop(key, None)
        listing = f"{PREFIX}for:{dialog}"
        self._redis.ask(
            lambda redis: redis.delete(listing, *(key for key, _ in redis.zscan_iter(listing))), insist=True
        )

    def _keep(self, key: str, reply: CachedReply, data: bytes) -> None:
        if len(data) <= CAPACITY_BYTES:
            with self._lock:
                self._own[key] = (reply.until, reply.dialog, data)

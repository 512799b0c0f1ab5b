"""A client that tells us its story, as the SillyTavern extension does, and times each kind of call."""

import secrets
from typing import Any
from urllib.parse import quote

import orjson

from benchmarks.speed.chats import Case, Text, timed
from benchmarks.speed.contenders import Contender
from benchmarks.speed.provider import PATHS

Json = dict[str, Any]

# A script leaves this many characters of each reply that is at least this deep.
CUT_LENGTH, CUT_DEPTH = 200, 6
SHORTEST_FOLDED = 1000


class SyncedChat:
    """Once it has outgrown its size, another is begun."""

    def __init__(self, contender: Contender, provider: Contender, text: Text, size: int, cuts: bool) -> None:
        self.contender, self.provider, self.text, self.size = contender, provider, text, size
        self.cuts = cuts
        self._begin()

    def sync_seconds(self) -> float:
        if len(self.story) > 1.5 * self.size:
            self._begin()
        self.story += self.text.history(4)[1:3]
        keep = len(self.story) - 2
        if self.cuts:
            keep = len(self.story) - CUT_DEPTH
            self.story[keep]["sent_length"] = CUT_LENGTH
        seconds = self._sync({"messages": self.story[keep:], "keep": keep, "since": self.plan["cursor"]})
        if self.size >= SHORTEST_FOLDED and not self.plan["omit"]:
            raise RuntimeError("The long synced chat was not folded.")
        return seconds

    def call_seconds(self) -> float:
        """A turn's proxied call, less the same request sent straight to the provider."""
        self.sync_seconds()
        omitted = {at for start, end in self.plan["omit"] for at in range(start, end)}
        prompt = [{"role": "system", "content": self.text.head}]
        for at, message in enumerate(self.story):
            prompt += [{"role": "user", "content": new["text"]} for new in self.plan["insert"] if new["before"] == at]
            prompt += [] if at in omitted else [message]
        body, path = Case("chat", self.size).body(prompt), PATHS["chat"]
        (_, headers), seconds = timed(self.contender, "POST", f"/synced/{self.id}{path}", body)
        if headers.get("X-Storysofar-Dialog") != self.id:
            raise RuntimeError("The synced chat's call only passed through.")
        return seconds - timed(self.provider, "POST", path, body)[1]

    def facts(self) -> list[Json]:
        return list(self._ask("GET", "facts")[0]["facts"])

    def listing_seconds(self) -> float:
        return self._ask("GET", "facts")[1]

    def search_seconds(self) -> float:
        return self._ask("GET", f"facts?q={quote(max(next(self.text.turns)[1].split(), key=len))}")[1]

    def correction_seconds(self) -> float:
        id = secrets.choice(self.facts())["id"]
        return self._ask("PATCH", f"facts/{id}", {"text": f"was corrected to {secrets.token_hex(4)}"})[1]

    def _begin(self) -> None:
        """Untimed: the first sync, and the folds that follow it."""
        self.id = secrets.token_hex(8)
        self.story: list[Json] = [*self.text.history(self.size)[:-1]]
        for reply in self.story[1 : 1 - CUT_DEPTH : 2] if self.cuts else ():
            reply["sent_length"] = CUT_LENGTH
        self._sync({"messages": self.story})
        self.contender.settle()

    def _sync(self, body: Json) -> float:
        self.plan, seconds = self._ask("POST", "sync", body)
        return seconds

    def _ask(self, method: str, action: str, body: Json | None = None) -> tuple[Json, float]:
        data = orjson.dumps(body) if body else None
        (answer, _), seconds = timed(self.contender, method, f"/dialog/{self.id}/{action}", data)
        return orjson.loads(answer), seconds

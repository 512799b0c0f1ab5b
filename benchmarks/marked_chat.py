"""One user of the chaos run, who retries until answered and tells the audit what each prompt must hold."""

import json
import random
import time
from dataclasses import dataclass

import requests

from benchmarks.audit import Audit, Speaker

# The same for every chat of every tenant, as for users of one character card.
OPENING = [
    {"role": "system", "content": "You keep the lighthouse."},
    {"role": "assistant", "content": "Welcome, traveller. The stairs are steep."},
]
GIVE_UP_SECONDS = 90


@dataclass(frozen=True)
class Attempt:
    kept: bool
    started: float
    seconds: float
    status: int | None  # None if the connection failed


class MarkedChat:
    def __init__(self, speaker: Speaker, key: str, urls: list[str], audit: Audit, seed: str) -> None:
        self.speaker = speaker
        self.history: list[str] = []  # the user's and the model's messages by turns
        self.attempts: list[Attempt] = []
        self.turns = self.edits = 0
        self.random = random.Random(seed)
        self._urls, self._audit = urls, audit
        self._headers = {"Authorization": f"Bearer {key}"}

    def turn(self, use_summary: bool = True) -> None:
        if self.speaker.kept or not self._meddle():
            self.history.append(self._audit.message(self.speaker))
        self._audit.expect(self.history)
        if self.speaker.kept:
            body = {"dialog_id": self.speaker.name, "message": self.history[-1], "use_summary": use_summary}
            reply = self._post("/chat", body | {"params": {"temperature": 0}}).json()["reply"]
        else:
            said = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(self.history)]
            response = self._post("/v1/chat/completions", {"messages": [*OPENING, *said], "stream": True})
            events = [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]
            reply = "".join(event["choices"][0]["delta"].get("content", "") for event in events)
        self.history.append(reply)
        self.turns += 1

    def _meddle(self) -> bool:
        """Sometimes edits or deletes old messages, or swipes. True for a swipe, which adds no message."""
        if len(self.history) < 10 or self.random.random() > 0.15:
            return False
        self.edits += 1
        at, act = self.random.randrange(2, len(self.history) - 2), self.random.choice(["edit", "delete", "swipe"])
        if act == "edit":
            self.history[at] = self._audit.message(self.speaker)
        elif act == "delete":
            del self.history[at : at + 2]
        else:
            self.history.pop()
        return act == "swipe"

    def _post(self, path: str, body: dict[str, object]) -> requests.Response:
        headers = self._headers | {"Idempotency-Key": self.history[-1].split()[0]}
        give_up_at = time.monotonic() + GIVE_UP_SECONDS
        while (started := time.monotonic()) < give_up_at:
            try:
                response = requests.post(self.random.choice(self._urls) + path, json=body, headers=headers, timeout=60)
                status = response.status_code
            except requests.RequestException:
                status = None
            self.attempts.append(Attempt(self.speaker.kept, started, time.monotonic() - started, status))
            if status == 200:
                return response
            time.sleep(0.5)
        raise TimeoutError(f"{self.speaker} got no answer in {GIVE_UP_SECONDS} seconds")

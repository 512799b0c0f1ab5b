"""Clients that hold a chat of a given length, and time its turns."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import orjson

from benchmarks.scripts import role_play
from benchmarks.speed.contenders import MODELS, Contender, ask
from benchmarks.speed.dress import Dress, Messages, card, merged, preset
from benchmarks.speed.provider import PATHS, TEXTS
from storysofar.wire import PROTOCOLS

SCRIPT_TURNS = 3000
# A chat of more messages than this starts with a made-up past, and is folded before it is timed.
SHORT = 20
UNTIMED_TURNS, MOST_UNTIMED_TURNS = 4, 16
MOST_STARTS = 4

_numbers = itertools.count()


class Text:
    def __init__(self, data: Path, language: str) -> None:
        script = role_play(data, TEXTS[language], SCRIPT_TURNS, start=0.2)
        self.head = script.head
        self.turns: Iterator[tuple[str, str]] = itertools.cycle(script.turns)

    def history(self, size: int) -> Messages:
        """Each message is numbered, so that no two chats are one although the text repeats."""
        turns = itertools.islice(self.turns, size // 2)
        said = (pair for turn in turns for pair in zip(("user", "assistant"), turn, strict=True))
        return [{"role": role, "content": f"{next(_numbers)}. {text}"} for role, text in said]


@dataclass(frozen=True)
class Case:
    interface: str  # a protocol's name, "/chat" or "/v1/context"
    size: int
    language: str = "en"
    streamed: bool = False
    prompts: str = "card"  # or "preset", or "merged preset"

    def dress(self, text: Text) -> Dress:
        if self.prompts == "card":
            return card(text.head)
        heavy = preset(reply for _, reply in text.turns)
        return heavy if self.prompts == "preset" else merged(heavy)

    def body(self, messages: Messages) -> bytes:
        fields = {"model": MODELS.get(self.interface, MODELS["chat"]), "stream": self.streamed}
        head, story = messages[0]["content"], messages[1:]
        own = {
            "messages": {"max_tokens": 1000, "system": head, "messages": story},
            "responses": {"store": False, "instructions": head, "input": story},
        }
        return orjson.dumps(fields | own.get(self.interface, {"messages": messages}))


class Chat:
    """A chat that sends each reply back, as its recognition needs. Once it has outgrown its size, another is begun."""

    def __init__(self, contender: Contender, provider: Contender, text: Text, case: Case) -> None:
        self.contender, self.provider, self.text, self.case = contender, provider, text, case
        self.dress = case.dress(text)
        self.history: Messages = []
        self.name, self.headers = "", dict[str, str]()

    def added_seconds(self) -> float:
        """One turn's time, less that of the same request sent straight to the provider."""
        if not 0 < len(self.history) <= 1.5 * self.case.size:
            # The text repeats, and a past whose every reply has been said before can stay unproven.
            any(self.begin() for _ in range(MOST_STARTS))
        dialog = self.headers.get("X-Storysofar-Dialog")
        body, seconds = self.turn()
        if self.contender.is_product and self.case.interface != "/chat":
            self._check_work(dialog)
        if self.case.interface == "/v1/context":
            return seconds
        return seconds - self._timed(self.provider, PATHS.get(self.case.interface, PATHS["chat"]), body)[1]

    def begin(self) -> bool:
        """Untimed: the first sight of a chat, and the folds that follow it. False if none came."""
        is_long = self.case.size > SHORT
        self.name, self.history = f"dialog-{next(_numbers)}", self.text.history(self.case.size * is_long)
        if is_long and self.case.interface == "/chat":
            (file := self.contender.folder / "chat.json").write_bytes(orjson.dumps(self.dress(self.history)))
            self.contender.command("import", "--yes", "--dialog", self.name, file)
        least = UNTIMED_TURNS if is_long else self.case.size // 2 - 2
        for done in range(1, MOST_UNTIMED_TURNS + 1):
            self.turn()
            if self.contender.is_product:
                self.contender.settle()
            if done >= least and not self._awaits_fold():
                return True
        return False

    def turn(self) -> tuple[bytes, float]:
        interface, (question, reply) = self.case.interface, self.text.history(2)
        self.history.append(question)
        if interface == "/chat":
            body = orjson.dumps({"dialog_id": self.name, "system": self.text.head, "message": question["content"]})
        else:
            body = self.case.body(self.dress(self.history))
        (answer, self.headers), seconds = self._timed(self.contender, PATHS.get(interface, interface), body)
        if interface in PROTOCOLS:
            reply["content"] = PROTOCOLS[interface].read_reply(answer).text
        self.history.append(reply)
        return body, seconds

    def _check_work(self, dialog: str | None) -> None:
        """A turn that passed through, or started another chat, would be timed doing other work."""
        if dialog is None or dialog != self.headers.get("X-Storysofar-Dialog"):
            raise RuntimeError(f"{self.case} was not recognised.")
        if self._awaits_fold():
            raise RuntimeError(f"{self.case} was not folded.")

    def _awaits_fold(self) -> bool:
        return self.case.size > SHORT and self.headers.get("X-Storysofar-Folded") == "0"

    def _timed(self, contender: Contender, path: str, body: bytes) -> tuple[tuple[bytes, dict[str, str]], float]:
        # A back end that calls the model itself has no reply of ours to send back, so it names its chat.
        name = self.name if self.case.interface == "/v1/context" else ""
        return timed(contender, "POST", path, body, name)


def timed(
    contender: Contender, method: str, path: str, body: bytes | None = None, dialog: str = ""
) -> tuple[tuple[bytes, dict[str, str]], float]:
    with contender.connect() as connection:
        started = time.perf_counter()
        return ask(connection, method, path, body, dialog), time.perf_counter() - started

"""Ways to run a long chat, each billed by its own meter."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import update

from benchmarks.embedded import Embedded, embedded
from benchmarks.meter import Meter, tokens_in
from storysofar.chores.sweep import sweep
from storysofar.config.settings import Settings
from storysofar.demo.completions import is_summary_call
from storysofar.demo.provider import StandIn
from storysofar.memory.message import FRAMING_TOKENS
from storysofar.store.models import dialogs

Json = dict[str, Any]

WINDOW_TOKENS = 32_000
# LangChain's prompt asks for no length. This is a twentieth of what sets it off.
PEER_SUMMARY_TOKENS = 800
PEER_TRIGGER_TOKENS, PEER_KEEP_TOKENS = 16_000, 2000
SUBJECT_LETTERS = 4

_ASKED_LENGTH = re.compile(r"(\d+) words|(\d+)字")


class Direct:
    """The client calls the provider itself, with all its history or with a window on it."""

    def __init__(self, head: str, window: int | None = None) -> None:
        self.meter, self.head, self.window = Meter(), {"role": "system", "content": head}, window
        self.history: list[Json] = []

    def turn(self, question: str, reply: str) -> None:
        self.history.append({"role": "user", "content": question})
        if self.window:
            tokens = sum(tokens_in(message["content"]) for message in self.history)
            while tokens > self.window:
                tokens -= tokens_in(self.history.pop(0)["content"])
        self.ask(reply)
        self.history.append({"role": "assistant", "content": reply})

    def ask(self, reply: str) -> None:
        self.meter.call([self.head, *self.history], reply)

    def night(self) -> None:
        self.meter.go_cold()


class LangChain(Direct):
    """The real middleware runs before each call, as it does in an agent. Only its model is simulated."""

    def __init__(self, head: str, **options: Any) -> None:
        from langchain.agents.middleware import SummarizationMiddleware
        from langchain_core.language_models import SimpleChatModel

        super().__init__(head)
        meter = self.meter

        class Summariser(SimpleChatModel):
            _llm_type = "simulated"

            def _call(self, messages: Sequence[Any], *arguments: Any, **options: Any) -> str:
                text = "\n".join(message.text for message in messages)
                summary = " ".join(_pieces(text, PEER_SUMMARY_TOKENS, tokens_in))
                meter.call([{"role": "user", "content": text}], summary, summary=True)
                return summary

        self._middleware = SummarizationMiddleware(
            Summariser(),
            trigger=("tokens", PEER_TRIGGER_TOKENS),
            keep=("tokens", PEER_KEEP_TOKENS),
            token_counter=lambda messages: sum(tokens_in(message.content) + FRAMING_TOKENS for message in messages),
            **options,
        )

    def ask(self, reply: str) -> None:
        from langchain_core.messages import convert_to_messages

        if change := self._middleware.before_model({"messages": convert_to_messages(self.history)}, None):
            _remove_all, *kept = change["messages"]
            self.history = [{"role": "user" if m.type == "human" else "assistant", "content": m.content} for m in kept]
        super().ask(reply)


class Proxied(Direct):
    """A client with a 32k window calls the product, which restores what slid out, so the whole chat is remembered."""

    def __init__(self, head: str, product: Embedded, provider: "Metered") -> None:
        super().__init__(head, WINDOW_TOKENS)
        self.product, self._provider, provider.meter = product, provider, self.meter

    def ask(self, reply: str) -> None:
        self._provider.next_reply = reply
        body = {"messages": [self.head, *self.history], "thinking": {"type": "disabled"}}
        self.product.post("/v1/chat/completions", body)
        self.product.settle()

    def night(self) -> None:
        """An idle fold comes due while the cache is still warm."""
        with self.product.service.database.write() as connection:
            connection.execute(update(dialogs).where(dialogs.c.idle_at.is_not(None)).values(idle_at=time.time()))
        sweep(self.product.service.chats)
        self.product.settle()
        super().night()


class Synced(Proxied):
    """The client tells its story as the SillyTavern extension does, applies the plan, and calls the provider itself."""

    def __init__(self, head: str, product: Embedded, provider: "Metered") -> None:
        super().__init__(head, product, provider)
        self.window, self._told = None, dict[str, object]()

    def turn(self, question: str, reply: str) -> None:
        super().turn(question, reply)
        self._sync(preview=True)
        self.product.settle()

    def ask(self, reply: str) -> None:
        plan, prompt = self._sync(preview=False), [self.head]
        omitted = {at for start, end in plan["omit"] for at in range(start, end)}
        for at, message in enumerate(self.history):
            prompt += [{"role": "user", "content": new["text"]} for new in plan["insert"] if new["before"] == at]
            prompt += [] if at in omitted else [message]
        self.meter.call(prompt, reply)

    def _sync(self, preview: bool) -> Any:
        body = {"messages": self.history[-1:], "room": WINDOW_TOKENS, "preview": preview}
        plan = self.product.post("/dialog/chat/sync", body | self._told)
        self._told = {"since": plan["cursor"], "keep": len(self.history)}
        return plan


class Metered(StandIn):
    """Writes a recap of just the length that is asked for, out of lines that it was shown."""

    meter: Meter
    next_reply = ""

    def complete(self, body: Any) -> tuple[Json, str, Json]:
        messages, summary, answer = body["messages"], is_summary_call(body), self.next_reply
        if summary:
            words, characters = _ASKED_LENGTH.findall(messages[-1]["content"])[-1]
            text = "\n".join(message["content"] for message in messages[1:])
            pieces = _pieces(text, int(words or characters), (lambda line: len(line.split())) if words else len)
            told = _with_facts(pieces) if "<facts>" in messages[-1]["content"] else " ".join(pieces)
            answer = f"<recap>{told}</recap>"
        call = self.meter.call(messages, answer, summary)
        usage = {"prompt_tokens": call.input, "completion_tokens": call.summaries + call.replies}
        return {"role": "assistant", "content": answer}, "stop", usage | {"prompt_cache_hit_tokens": call.harsh_hits}


@contextmanager
def served(head: str, client: type[Proxied] = Proxied, **settings: Any) -> Iterator[Proxied]:
    with (
        Metered(record=False) as provider,
        embedded(Settings(api_base=provider.url, api_key=provider.key, **settings)) as product,
    ):
        yield client(head, product, provider)
        if product.failed_folds:
            raise SystemExit(f"{product.failed_folds} folds failed, so the bill would mean nothing.")


def _with_facts(pieces: Sequence[str]) -> str:
    """A quarter of the pieces are the events. The others pair up as facts, and each repeats a piece as its cues."""
    cut = max(1, len(pieces) // 4)
    facts = [pieces[at : at + 2] for at in range(cut, len(pieces), 2)]
    lines = [f"- {fact[0][:SUBJECT_LETTERS]}: {' '.join(fact)[SUBJECT_LETTERS:]} | {fact[-1]}" for fact in facts]
    return "\n".join([" ".join(pieces[:cut]), "<facts>", *lines, "</facts>"])


def _pieces(text: str, length: int, measure: Any) -> list[str]:
    """Pieces from all over the text, up to `length` by `measure`."""
    pieces = [piece for piece in re.findall(r"[^<>\n]{1,40}(?:\s|$)|[^<>\n]{40}", text, re.MULTILINE) if piece.strip()]
    stride, taken = max(1, sum(map(measure, pieces)) // length), []
    for piece in (piece.strip() for start in range(stride) for piece in pieces[start::stride]):
        if (length := length - measure(piece)) < 0:
            break
        taken.append(piece)
    return taken

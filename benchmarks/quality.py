"""Measures a real model's answers and their cost with the full history, a window and storysofar.

    python -m benchmarks.quality CHATS.jsonl[.gz] [--chats N] [--questions N] [--budget TOKENS]

It calls the provider in your settings, and spends your money. benchmarks/README.md describes the file and the method.
"""

import argparse
import random
import re
import secrets
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import click
from sqlalchemy import func, select

from benchmarks.data import read_chats
from benchmarks.embedded import Embedded, embedded
from storysofar.config.settings import Settings, load_settings
from storysofar.memory.message import Message, total_tokens
from storysofar.store.models import calls

Json = dict[str, Any]

STRATEGIES = ("full history", "window", "storysofar")
INSTRUCTION = "When asked about the conversation so far, answer in a few words, in the question's language."
ANSWER_TOKENS = 64
# The chat goes on with the recorded reply, so the model's own is as short as every provider allows.
TURN_TOKENS = 16

# A Chinese character is a word of its own.
_WORD = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+")
_ARTICLES = frozenset({"a", "an", "the"})


@dataclass
class Result:
    scores: list[float] = field(default_factory=list)
    hit: int = 0
    miss: int = 0
    output: int = 0
    cost: float | None = None
    failed_folds: int = 0


def f1(answer: str, expected: str) -> float:
    """The overlap of their words, as in SQuAD."""
    got, wanted = Counter(_words(answer)), Counter(_words(expected))
    return 2 * (got & wanted).total() / (got.total() + wanted.total()) if got and wanted else float(got == wanted)


def _words(text: str) -> list[str]:
    return [word for word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()) if word not in _ARTICLES]


def load(path: Path, most_chats: int, most_questions: int) -> list[Json]:
    chats = read_chats(path)
    for chat in chats:
        # The right answer to these is a refusal, which word overlap cannot score.
        questions = [question for question in chat.get("questions", ()) if question.get("category") != "adversarial"]
        chat["questions"] = random.Random(0).sample(questions, min(most_questions, len(questions)))
        chat["messages"] = [{"role": "system", "content": INSTRUCTION}, *map(_with_speaker, chat["messages"])]
    return [chat for chat in chats if chat["questions"]][:most_chats]


def _with_speaker(message: Json) -> Json:
    """Questions name the speakers, and not every provider shows the model a message's `name`."""
    name = message.get("name")
    return {"role": message["role"], "content": f"{name}: {message['content']}" if name else message["content"]}


def window(messages: Sequence[Json], budget: int) -> list[Json]:
    """The head, and the newest messages that fit the budget."""
    head = next(at for at, message in enumerate(messages) if message["role"] != "system")
    start = len(messages) - 1
    spare = budget - Message.of(messages[start]).tokens
    while start > head and (spare := spare - Message.of(messages[start - 1]).tokens) >= 0:
        start -= 1
    return [*messages[:head], *messages[start:]]


def requests_of(chat: Json, every_turn: bool) -> Iterator[tuple[list[Json], str | None]]:
    """The history before each recorded reply, if asked for; then each question in turn, with its answer."""
    messages = chat["messages"]
    for at in range(2, len(messages)) if every_turn else ():
        if messages[at]["role"] == "assistant" and messages[at - 1]["role"] == "user":
            yield messages[:at], None
    for question in chat["questions"]:
        yield [*messages, {"role": "user", "content": question["question"]}], str(question["answer"])


def measure(settings: Settings, chats: Sequence[Json], strategy: str, paid_turns: bool) -> Result:
    result, folds = Result(), strategy == "storysofar"
    with embedded(settings) as product:
        quirks = product.service.chats.providers.default.quirks(settings.model)
        fields = {"model": settings.model, "temperature": 0} | quirks.no_thinking
        for number, chat in enumerate(chats):
            # So that no run finds another's prompts in the provider's cache.
            label = {"role": "system", "content": f"Run {secrets.token_hex(4)}."}
            headers = {"X-Storysofar-Dialog": f"chat-{number}"} if folds else {"X-Storysofar-Fold": "off"}
            for history, expected in requests_of(chat, every_turn=folds or paid_turns):
                messages = [label, *(window(history, settings.budget_tokens) if strategy == "window" else history)]
                path = "/v1/chat/completions" if paid_turns or expected is not None else "/v1/context"
                limit = {quirks.limit_field: TURN_TOKENS if expected is None else ANSWER_TOKENS}
                body = product.post(path, {"messages": messages, **limit, **fields}, headers)
                if expected is not None:
                    result.scores.append(f1(body["choices"][0]["message"].get("content") or "", expected))
                product.settle()
        result.hit, result.miss, result.output, result.cost = _bill(product)
        result.failed_folds = product.failed_folds
    return result


def _bill(product: Embedded) -> Any:
    columns = ("hit", "miss", "output", product.service.settings.currency.lower())
    with product.service.database.read() as connection:
        return connection.execute(select(*(func.sum(calls.c[name]) for name in columns))).one()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--chats", type=int, default=2, help="how many chats to take (default: 2)")
    parser.add_argument("--questions", type=int, default=30, help="how many questions a chat (default: 30)")
    parser.add_argument("--budget", type=int, default=4000, help="of the window and of storysofar (default: 4000)")
    parser.add_argument("--every-turn", action="store_true", help="also send each turn to the model, and bill it")
    parser.add_argument("--yes", action="store_true", help="do not ask before spending")
    arguments = parser.parse_args(argv)
    settings = load_settings(budget_tokens=arguments.budget, reply_cache_seconds=0)
    if not (chats := load(arguments.file, arguments.chats, arguments.questions)):
        parser.error("no chat in this file has questions")

    tokens = sum(total_tokens(map(Message.of, chat["messages"])) for chat in chats)
    count = len(STRATEGIES) * sum(1 for chat in chats for _ in requests_of(chat, arguments.every_turn))
    print(f"{len(chats)} chats of {tokens:,} tokens in all; {count:,} calls and the folds go to {settings.model}.")
    if not (arguments.yes or click.confirm("Go on?")):
        return
    print(f"| Strategy | Questions | Answer F1 | Cache hits | Misses | Output | Cost in {settings.currency} |")
    print("| --- " * 7 + "|")
    for strategy in STRATEGIES:
        result = measure(settings, chats, strategy, arguments.every_turn)
        cost = "unknown" if result.cost is None else f"{result.cost:.4f}"
        figures = f"{fmean(result.scores):.3f} | {result.hit:,} | {result.miss:,} | {result.output:,} | {cost}"
        print(f"| {strategy} | {len(result.scores)} | {figures} |", flush=True)
    if result.failed_folds:
        print(f"Folds that failed: {result.failed_folds}. Their messages were sent word for word instead.")


if __name__ == "__main__":
    main()

"""Bills a role-player's chat at Claude's prices: sent directly with each kind of cache mark, and through storysofar.

    python -m benchmarks.claude [--turns 300] [--seed 1]

The provider is simulated. benchmarks/README.md describes the method.
"""

import argparse
import random
import re
from collections.abc import Callable

from benchmarks.embedded import embedded
from storysofar.config.settings import Settings
from storysofar.demo.completions import Json, text_of
from tests.stand_in import FullStandIn
from tests.stand_in.messages import MarkedCache

MODEL = "claude-sonnet-4-5"
INPUT_USD, OUTPUT_USD = 3e-6, 15e-6
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
NOTE_DEPTH = 4
WORDS = (
    "river lamp harbour stone window letter morning salt rope garden winter candle market bridge forest copper "
    "meadow thunder ladder basket shadow village orchard feather kettle mirror valley anchor blanket chimney"
)


class Meter(MarkedCache):
    """Adds up the input of every call."""

    usd = 0.0

    def bill(self, body: Json, output_tokens: int) -> Json:
        usage = super().bill(body, output_tokens)
        brief, long = (usage["cache_creation"][f"ephemeral_{life}_input_tokens"] for life in ("5m", "1h"))
        self.usd += INPUT_USD * (
            usage["input_tokens"] + 0.1 * usage["cache_read_input_tokens"] + 1.25 * brief + 2 * long
        )
        return usage


def request(card: str, history: list[str], marked: bool = False) -> Json:
    """As SillyTavern's Claude source sends it. The best marks are on the card and just above the note."""
    turns: list[Json] = [
        {"role": ("user", "assistant")[at % 2], "content": [{"type": "text", "text": text}]}
        for at, text in enumerate(history)
    ]
    if len(turns) > NOTE_DEPTH:
        noted = turns[-NOTE_DEPTH - 1]["content"]
        noted[0] |= HOUR if marked else {}
        noted.append({"type": "text", "text": "[Keep the mood tense.]"})
    turns[-1]["content"].append({"type": "text", "text": "[Write the keeper's next reply only.]"})
    system = [{"type": "text", "text": card} | (HOUR if marked else {})]
    return {"model": MODEL, "max_tokens": 1000, "system": system, "messages": turns}


DIRECT: dict[str, Callable[[str, list[str]], Json]] = {
    "Direct, no marks": request,
    "Direct, top-level `cache_control`": lambda *chat: request(*chat) | {"cache_control": {"type": "ephemeral"}},
    "Direct, the best marks": lambda card, history: request(card, history, marked=True),
}


def play(turns: int, seed: int, settings: Json) -> dict[str, float]:
    dice, meters = random.Random(seed), {name: Meter() for name in ("storysofar", *DIRECT)}

    def prose(words: int) -> str:
        return " ".join(dice.choices(WORDS.split(), k=dice.randint(words // 2, words * 3 // 2))) + "."

    def recap(body: Json) -> str:
        words = int(re.findall(r"about (\d+) words", text_of(body["messages"][-1]))[-1])
        meters["storysofar"].usd += OUTPUT_USD * words
        return f"<recap>{' '.join(random.Random(words).choices(WORDS.split(), k=words))}</recap>"

    card, history = " ".join(dice.choices(WORDS.split(), k=2000)), list[str]()
    with FullStandIn(record=False) as provider:
        provider.marked_cache, provider.summarise = meters["storysofar"], recap
        provider.reply = lambda body: prose(450)
        named = {"claude": {"kind": "anthropic", "base": provider.url, "key": provider.key}}
        with embedded(Settings(providers=named, recall_tokens=0, **settings)) as product:
            for turn in range(1, turns + 1):
                pause = dice.uniform(300, 1500) if dice.random() < 1 / 3 else dice.uniform(40, 280)
                for meter in meters.values():
                    meter.clock += pause if turn % 50 else 16 * 3600
                history.append(prose(60))
                for name, body in DIRECT.items():
                    meters[name].bill(body(card, history), 0)
                history.append(product.post("/p/claude/v1/messages", request(card, history))["content"][0]["text"])
                product.settle()
            assert not product.failed_folds
    return {name: meter.usd for name, meter in meters.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    bills = play(options.turns, options.seed, {})
    bills["storysofar"] = bills.pop("storysofar")
    bills["storysofar, with a budget of 6,000"] = play(options.turns, options.seed, {"budget_tokens": 6000})[
        "storysofar"
    ]
    for name, usd in bills.items():
        print(f"| {name} | ${usd:.2f} |")


if __name__ == "__main__":
    main()

"""Measures how often the prompt holds the fact that a next turn needs. It replays a model's recaps, and calls none.

    python -m benchmarks.facts DATA_FOLDER

benchmarks/README.md describes the data and the method.
"""

import argparse
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.data import Chat, data_set
from benchmarks.embedded import Embedded, embedded
from benchmarks.meter import Meter, tokens_in
from storysofar.config.settings import Settings
from storysofar.demo.completions import text_of
from storysofar.demo.provider import StandIn

Json = dict[str, Any]

# Each story is then about ten budgets long.
BUDGETS = {"crd3": 16_000, "locomo": 2_000, "zh4o": 2_000}
# Of the table's talk, in characters: how much is played, and the least in a reply and in a player's turn.
TABLE_LENGTH, REPLY_LENGTH, TURN_LENGTH = 600_000, 1500, 40
# All of a probe's patterns must match within this many characters.
NEAR = 300
SUMMARY_SHARE = 0.4
# The provider's cache expires after this many turns, as if the user had left for the day.
SITTING = 50
# The position of the user's first words, which every summary call is shown.
OPENING = 2


def story_of(name: str, chat: Chat) -> list[Json]:
    """A card, a greeting, and turns that alternate. A recorded row's `at` is a position in this list."""
    lines = [message for message in chat["messages"] if message["role"] != "system"]
    card = "\n".join(m["content"] for m in chat["messages"] if m["role"] == "system") or "Stay in character."
    said = _at_the_table(lines) if name == "crd3" else ((line["role"], line["content"]) for line in lines)
    runs = groupby([("system", card), ("assistant", "Hello."), *said], lambda pair: pair[0])
    story = [{"role": role, "content": "\n".join(text for _, text in run)} for role, run in runs]
    return story[:-1] if story[-1]["role"] == "user" else story


def _at_the_table(lines: Sequence[Json]) -> Iterator[tuple[str, str]]:
    """A player's line becomes the user's turn once the reply before it is long enough."""
    played, replied = 0, REPLY_LENGTH
    for line in lines:
        text = f"{line.get('name', 'MATT')}: {line['content']}"
        if line["role"] == "user" and replied >= REPLY_LENGTH and len(text) > TURN_LENGTH:
            if played > TABLE_LENGTH:
                return
            played, replied = played + len(text), 0
            yield "user", text
        elif played:
            played, replied = played + len(text), replied + len(text)
            yield "assistant", text


class RecordedWriter:
    """Answers a request for a chapter with the rows that a model wrote for those messages."""

    def __init__(self, story: Sequence[Json], rows: Sequence[Json]) -> None:
        whole = "\n".join(message["content"] for message in story)
        # Only a message whose words stand nowhere else shows that it is in view.
        self._story = {at: m["content"] for at, m in enumerate(story) if whole.count(m["content"]) == 1}
        self._rows, self._ends = rows, list[int]()

    def __call__(self, body: Json) -> str:
        text = "\n".join(map(text_of, body["messages"]))
        if "<facts>" not in text_of(body["messages"][-1]):
            return self._merged(text)
        log = re.sub(r"(?s)<(story_so_far|recalled)>\n.*?</\1>", "", text.rpartition("\n---\n")[0])
        in_view = [at for at, words in self._story.items() if at > OPENING and len(words) > 9 and words in log]
        start, end = max((at for at in self._ends if at < in_view[0]), default=0), in_view[-1]
        self._ends.append(end)
        rows = [row for row in self._rows if start < row["at"] <= end]
        # A span may be too short to have an event of its own.
        events = " ".join(row["event"] for row in rows if "event" in row) or self._story[end][:60]
        facts = [f"- {'! ' * row['lasting']}{line_of(row)} | {row['cues']}" for row in rows if "fact" in row]
        return "\n".join(["<recap>", events, "<facts>", *facts, "</facts>", "</recap>"])

    def _merged(self, text: str) -> str:
        """It keeps every third sentence."""
        events = " ".join(re.findall(r"(?s)<story_so_far>\n(.*?)\n</story_so_far>", text))
        return f"<recap>{' '.join(re.split(r'(?<=[.。]) ', events)[::3])}</recap>"


def line_of(row: Json) -> str:
    return str(row.get("event") or f"{row['subject']}: {row['fact']}")


def holds(prompt: str, patterns: Sequence[str]) -> bool:
    starts = [[found.start() for found in re.finditer(pattern, prompt, re.IGNORECASE)] for pattern in patterns]
    firsts = (first for own in starts for first in own)
    return any(all(any(first <= at <= first + NEAR for at in own) for own in starts) for first in firsts)


def newest(texts: Sequence[str], room: float) -> list[str]:
    kept: list[str] = []
    for text in reversed(texts):
        if (room := room - tokens_in(text)) < 0:
            break
        kept.append(text)
    return kept[::-1]


def rivals(story: Sequence[Json], rows: Sequence[Json], budget: int) -> dict[str, str]:
    """Their prompts, each a whole budget long. The summary is a kind one: it drops lines, and garbles none."""
    card, *texts = (message["content"] for message in story)
    tail = newest(texts, budget * (1 - SUMMARY_SHARE))
    older = sorted(
        (row for row in rows if row["at"] < len(story) - len(tail)), key=lambda row: bool(row.get("lasting"))
    )
    summary = newest(list(map(line_of, older)), budget * SUMMARY_SHARE)
    prompts = {"a plain window": newest(texts, budget), "one rolling summary": [*summary, *tail]}
    return {name: "\n".join([card, *prompt]) for name, prompt in prompts.items()}


class Player:
    """Sends one story through the proxy, and bills what reaches the provider."""

    def __init__(self, product: Embedded, provider: StandIn, writer: RecordedWriter) -> None:
        self._product, self._provider, self._writer = product, provider, writer
        self.ours, self.direct = Meter(), Meter()
        provider.summarise = self._summarise

    def play(self, story: Sequence[Json]) -> None:
        for turn, at in enumerate(range(3, len(story), 2), start=1):
            self.send(story[:at], story[at]["content"])
            self.direct.call(story[:at], "")
            if turn % SITTING == 0:
                self.ours.go_cold()
                self.direct.go_cold()

    def send(self, messages: Sequence[Json], reply: str = "Hm.") -> str:
        """Returns the prompt, less the user's newest words."""
        sent: list[Json] = []

        def answer(body: Json) -> str:
            sent.extend(body["messages"])
            self.ours.call(sent, "")
            return reply

        self._provider.reply = answer
        self._product.post("/v1/chat/completions", {"model": "deepseek-flash", "messages": messages})
        self._product.settle()
        return "\n".join(map(text_of, sent)).removesuffix(messages[-1]["content"])

    def _summarise(self, body: Json) -> str:
        self.ours.call(body["messages"], answer := self._writer(body), summary=True)
        return answer


def measure(name: str, story: list[Json], rows: list[Json], results: defaultdict[tuple[str, str], list[float]]) -> None:
    probes, written = [row for row in rows if "probe" in row], [row for row in rows if "probe" not in row]
    others = rivals(story, written, BUDGETS[name])
    with StandIn(record=False) as provider:
        settings = Settings(api_base=provider.url, api_key=provider.key, budget_tokens=BUDGETS[name], rate_limit=0)
        with embedded(settings) as product:
            player = Player(product, provider, RecordedWriter(story, written))
            player.play(story)
            results["times cheaper than direct", name].append(
                player.direct.bill.cents()[1] / player.ours.bill.cents()[1]
            )
            results["failed folds", name].append(product.failed_folds)
            plain = [player.send([*story, {"role": "user", "content": "..."}]) for _ in range(2)][-1]
            for probe in probes:
                prompt = player.send([*story, {"role": "user", "content": probe["probe"]}])
                prompts = others | {"storysofar, before this turn's recall": plain, "storysofar": prompt}
                for group in ("all", name, probe["kind"]):
                    for way, text in prompts.items():
                        results[way, group].append(100 * holds(text, probe["keys"]))
                    results["tokens recalled", group].append(max(0, tokens_in(prompt) - tokens_in(plain)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures whether the prompt holds the facts that turns need.")
    parser.add_argument("folder", type=Path, help="holds chats/NAME.jsonl.gz, and facts/ID.jsonl for each story")
    folder, results = parser.parse_args().folder, defaultdict[tuple[str, str], list[float]](list)
    if not (paths := sorted((folder / "facts").glob("*.jsonl"))):
        parser.error(f"there is no facts/*.jsonl in {folder}")
    for path in paths:
        name, lines = path.stem.partition("-")[0], path.read_text("utf-8").splitlines()
        chat = next(chat for chat in data_set(folder / "chats", name) if chat["id"] == path.stem)
        measure(name, story_of(name, chat), list(map(json.loads, lines)), results)
    for way in dict.fromkeys(way for way, _ in results):
        figures = (f"{group} {fmean(each):.1f} of {len(each)}" for (own, group), each in results.items() if own == way)
        print(f"{way}: {', '.join(figures)}")


if __name__ == "__main__":
    main()

"""Measures what recall finds, what it spends and how much CPU it takes. It calls no model.

    python -m benchmarks.recall DATA_FOLDER [found] [spent] [speed]

benchmarks/README.md describes the data and the method.
"""

import argparse
import random
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

from benchmarks.data import Chat, data_set
from benchmarks.recall_speed import report_speed
from storysofar.memory.message import Message
from storysofar.memory.recall import index as indexing
from storysofar.memory.recall.decision import Asking, Decision, PassageSearch, Purse
from storysofar.memory.recall.note import written
from storysofar.memory.recall.ranking import Source
from storysofar.memory.transcript import Transcript

KEEP_TOKENS = 2000
# The lines that make one long reply, which then has about 450 tokens.
REPLY_LINES = {"locomo": 12, "zh4o": 30}


class Replay:
    """A chat whose turns can be asked what they would recall."""

    def __init__(self, messages: Sequence[Message], most: int, head: Sequence[Message] = ()) -> None:
        self.transcript, self.most, self.head = Transcript.of(messages).dated(1e9), most, head
        chat = indexing.Chat(1, 1, self.transcript.keys, self.transcript.times)
        segments = [(span, indexing.segment_of(messages[span.start : span.stop])) for _, span in chat.spans()]
        self._whole = indexing.Index.of(chat, segments)
        self.fold(len(messages))

    def fold(self, length: int) -> None:
        totals = self.transcript.totals
        self.folded = bisect_left(totals, totals[length] - KEEP_TOKENS)
        self._index = self._whole.without(self._whole.rows["position"] >= self.folded)

    def decide(self, transcript: Transcript, purse: Purse) -> Decision:
        asking = Asking(transcript, len(transcript) - 1, 1e9)
        search = PassageSearch(asking, [range(self.folded)], [Source(self._index)], self.most, head=self.head)
        return search.decide(purse)

    def purses(self, budget: int) -> Iterator[Purse]:
        """Plays the chat's own turns, from its first fold on."""
        purse, self.folded = Purse(), 0
        for at, message in enumerate(self.transcript.messages):
            if message.role == "user" and self.transcript.tokens(self.folded, at) > budget:
                self.fold(at)
            if message.role == "user" and self.folded:
                yield (purse := self.decide(self.transcript.extended([], keep=at + 1), purse).purse)
        self.fold(len(self.transcript))


def messages_of(chat: Chat, reply_lines: int) -> list[Message]:
    """As they are, without names, or joined into long replies in which each line starts with its speaker's."""
    story = [message for message in chat["messages"] if message["role"] != "system"]
    if not reply_lines:
        return [Message.said(message["role"], " ".join(message["content"].split())) for message in story]
    lines = [f"{message['name']}: {' '.join(message['content'].split())}" for message in story]
    turns = (lines[at : at + reply_lines + 1] for at in range(0, len(lines) - 1, reply_lines + 1))
    pairs = ((("user", words), ("assistant", "\n\n".join(reply))) for words, *reply in turns)
    return [Message.said(*said) for pair in pairs for said in pair]


def found(chat: Chat, reply_lines: int, most: int, after_own_turns: bool) -> Iterator[bool]:
    """For each question about folded messages, asked alone at the end: whether all its evidence is recalled."""
    card = [Message.of(message) for message in chat["messages"] if message["role"] == "system"]
    replay = Replay(messages := messages_of(chat, reply_lines), most, card)
    purse = [Purse(), *(replay.purses(6000) if after_own_turns else ())][-1]
    tail, by_key = "\n".join(m.text for m in messages[replay.folded :]), {m.key: m for m in messages}
    for question in chat["questions"]:
        evidence = [" ".join(chat["messages"][at]["content"].split()) for at in question["evidence"]]
        if evidence and question["category"] != "adversarial" and not any(text in tail for text in evidence):
            # The Chinese entries are statements, so "Do you remember?" goes before them.
            words = "还记得吗？" * (question["category"] == "fact") + question["question"]
            asked = replay.transcript.extended([Message.said("user", words)])
            quotes = replay.decide(asked, purse).quotes
            note = written(quotes, by_key, 1, 1e9, str) if quotes else ""
            yield all(text in note for text in evidence)


def report_found(folder: Path) -> None:
    for name, lines in REPLY_LINES.items():
        chats = data_set(folder, name)
        for label, reply_lines, most in ("short", 0, 1500), ("long", lines, 1500), ("long", lines, 600):
            for half, own in ("tuning", chats[::2]), ("held out", chats[1::2]):
                full, drawn = ([r for c in own for r in found(c, reply_lines, most, after)] for after in (False, True))
                figures = f"{fmean(full):.1%} with a full purse, {fmean(drawn):.1%} after the chat's own turns"
                print(f"{name}, {label} messages, {most} tokens, {half}, {len(full)} questions: {figures}")


def role_play(chats: list[Chat], seed: int, turns: int = 200) -> list[Message]:
    """Running text cut into user messages of about 60 words and replies of about 450."""
    text = (word for chat in chats for message in chat["messages"] for word in message["content"].split())
    words, dice = islice(text, 50_000 * seed, None), random.Random(seed)
    return [
        Message.said(role, " ".join(islice(words, dice.randint(size // 2, size * 3 // 2))))
        for role, size in [("user", 60), ("assistant", 450)] * turns
    ]


def report_spent(folder: Path) -> None:
    chats = {"role-play": [role_play(data_set(folder, "crd3"), seed) for seed in (2, 3)]}
    chats |= {name: [messages_of(chat, 0) for chat in data_set(folder, name)[1::2]] for name in REPLY_LINES}
    for name, own in chats.items():
        spent = [purse.spent for messages in own for purse in Replay(messages, 1500).purses(14_000)]
        print(f"{name}: {fmean(map(bool, spent)):.0%} of folded turns recall, {fmean(spent):.0f} tokens a turn")


def main() -> None:
    parts = {"found": report_found, "spent": report_spent, "speed": report_speed}
    parser = argparse.ArgumentParser(description="Measures recall on public chats.")
    parser.add_argument("folder", type=Path, help="holds crd3, locomo and zh4o, each as .jsonl.gz")
    parser.add_argument("parts", nargs="*", metavar="PART", help="found, spent or speed; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}")
    for name in arguments.parts or parts:
        parts[name](arguments.folder)


if __name__ == "__main__":
    main()

"""A chat client with SillyTavern's habits. Each message has a label, so every prompt can be held to the promises."""

import itertools
import random
import re
from collections import Counter
from dataclasses import dataclass

from hypothesis import strategies as st

from storysofar.memory.message import text_of
from tests.product import prose, said

SMALL = {"budget_tokens": 1200, "keep_tokens": 150, "first_fold_tokens": 0, "recall_tokens": 0}
LABEL = re.compile(r"\bL\d+\b")
RECAP = re.compile(r"\bR\d+\b")
CARD, NOTE, CLOSING = "You keep a lighthouse.", "[Note: the storm is near.]", "[Write the next reply only.]"
PRESET = [said("user", "Follow the rules below.\n\n[Start a new Chat]")]
# In the community's style: the card in a user message, make-believe replies, and rules after the history.
COMMUNITY_HEAD = [said("user", prose("Jailbreak", 40)), said("assistant", "I will write the story.")]
RULES = [prose(f"Rule {number}:", 120) for number in range(6)]
# A window's first cuts look like deletions.
UNPROVEN_CUTS = 2
ACTIONS = ("turn", "swipe", "edit", "rewind", "delete", "hide", "aside")


@dataclass(frozen=True)
class Quirks:
    window: int | None = None  # the newest messages that it sends
    note_role: str | None = None
    note_depth: int = 4
    closing: bool = False
    merged: bool = False
    status: bool = False  # a regex strips a block from all but the newest replies
    macro: bool = False  # the greeting is different in every request
    lore: bool = False
    preset: bool = False  # part of the head is a user message
    stock_phrases: bool = False
    tools: bool = False
    community: str | None = None  # the role in which such a preset's head ends
    quotes: bool = False  # a rule after the history quotes the newest message, and another rolls dice
    wrapped: bool = False  # a tag stands round the newest message
    shortened: bool = False  # a script cuts old replies down to their last line
    stock_answers: bool = False


QUIRKS = st.builds(
    Quirks,
    window=st.sampled_from([None, None, 16, 25]),
    note_role=st.sampled_from([None, "system", "user", "assistant"]),
    note_depth=st.integers(1, 9),
    community=st.sampled_from([None, "system", "user", "assistant"]),
    **dict.fromkeys(["quotes", "wrapped", "shortened", "stock_answers"], st.booleans()),
    **dict.fromkeys(
        ["closing", "merged", "status", "macro", "lore", "preset", "stock_phrases", "tools"], st.booleans()
    ),
    # With all three, no line of the greeting ever comes back, so it stays with the head: see docs/recognition.md.
).filter(lambda quirks: not (quirks.merged and quirks.macro and quirks.shortened))


class Scribe:
    """Writes recaps, and remembers which messages each one's writer saw."""

    def __init__(self):
        self.saw = {}
        self._numbers = itertools.count()

    def recap(self, messages):
        text = "\n".join(map(text_of, messages))
        seen = set(LABEL.findall(text)) or set().union(*(self.saw[name] for name in RECAP.findall(text)))
        self.saw[name := f"R{next(self._numbers)}"] = seen
        return prose(name, 25)


class Roleplayer:
    """`send(messages, reply)` returns the prompt that the provider got."""

    def __init__(self, send, scribe, quirks=None, seed=0):
        self.least_to_hide = 24
        self.send, self.scribe, self.quirks = send, scribe, quirks or Quirks()
        self.dice, self.labels = random.Random(seed), itertools.count()
        self.history = [self.write("assistant")]
        self.prompts = []
        self.before_proof = set()  # labels that a window may lose, where its first cuts look like a user's
        self.card, self.dropped, self.cuts = prose(f"Card {seed}", 300), 0, 0

    def write(self, role, **fields):
        text = prose(f"L{next(self.labels)}", self.dice.randint(30, 70))
        if role == "assistant" and self.quirks.shortened:
            text = f"{prose(f'Scene {self.dice.random()}', 20)}\n\n{text}"
        return said(role, text, **fields)

    def branch(self, keep):
        other = Roleplayer(self.send, self.scribe, self.quirks, self.dice.random())
        other.labels, other.history = self.labels, self.history[: self._cut(keep)]
        other.card, other.dropped, other.cuts = self.card, self.dropped, self.cuts
        other.least_to_hide = self.least_to_hide
        return other

    def act(self, action):
        """Only messages that the next request will hold can be changed: nobody could know of the others."""
        size = len(self.history)
        first = max(1, size - self.quirks.window + 6) if self.quirks.window else 1
        plain = [at for at in range(first, size) if self.history[at].keys() == {"role", "content"}]
        if action == "turn" or size < 10 or not plain:
            pass
        elif action == "swipe":
            self.history.pop()
            return self.ask()
        elif action == "aside":
            return self.send(
                [*self.request()[0], said("system", "Name the mood in one word.")], said("assistant", "Calm.")
            )
        elif action == "edit":
            at = self.dice.choice(plain)
            self.history[at] = self.write(self.history[at]["role"])
        elif action == "delete" and not self.quirks.merged:
            del self.history[self.dice.choice(plain)]
        elif action == "rewind":
            del self.history[self._cut(max(6, first, size - self.dice.randint(1, 12))) :]
        elif action == "hide" and size >= self.least_to_hide and not self.quirks.window:
            self.least_to_hide = 2 * size  # hiding twice at one size is just what a window does
            del self.history[: self._cut(2 * size // 3)]
        return self.turn()

    def turn(self):
        stock = self.quirks.stock_phrases and self.dice.random() < 0.7
        self.history.append(said("user", self.dice.choice(["continue", "好"])) if stock else self.write("user"))
        if self.quirks.tools and self.dice.random() < 0.3:
            calls = [
                {"id": f"call_{n}", "type": "function", "function": {"name": "look", "arguments": "{}"}} for n in "ab"
            ]
            self.ask(self.write("assistant", tool_calls=calls))
            self.history += [self.write("tool", tool_call_id=call["id"]) for call in calls]
        return self.ask()

    def ask(self, reply=None):
        stock = self.quirks.stock_answers and self.dice.random() < 0.3 and len(self.history) > 4
        reply = reply or (said("assistant", prose("As always")) if stock else self.write("assistant"))
        messages, instructions = self.request()
        prompt = self.send(messages, reply)
        self.audit(messages, instructions, prompt)
        self.prompts.append(prompt)
        self.history.append(reply)
        return prompt

    def request(self):
        quirks, turns = self.quirks, list(self.history)
        if quirks.macro and "L0" in LABEL.findall(turns[0]["content"]):
            turns[0] = {**turns[0], "content": f"{turns[0]['content']} The dice show {self.dice.randrange(10**6)}."}
        if quirks.status and not quirks.shortened:
            block = "\n<status>calm</status>"
            turns[-6:] = [{**m, "content": m["content"] + block * (m["role"] == "assistant")} for m in turns[-6:]]
        if quirks.window:
            dropped = self._cut(max(0, len(turns) - quirks.window))
            self.cuts, self.dropped = self.cuts + (dropped > self.dropped) if dropped else 0, dropped
            turns = turns[dropped:]
        if quirks.shortened:
            turns[:-5] = [{**m, "content": m["content"].rpartition("\n")[2]} for m in turns[:-5]]
        if quirks.wrapped and turns[-1]["role"] == "user":
            turns[-1] = said("user", f"<input>\n{turns[-1]['content']}\n</input>")
        lore = [said("system", f"Lore: well {self.dice.randrange(3)} is dry.")] if quirks.lore else []
        head = [*lore, said("system", CARD), *(PRESET if quirks.preset else [])]
        note = [said(quirks.note_role, NOTE)] if quirks.note_role else []
        closing = [said("system", CLOSING)] if quirks.closing else []
        if quirks.community:
            head += [
                *COMMUNITY_HEAD,
                said("user", self.card),
                said(quirks.community, prose("Last words of the head", 9)),
            ]
            closing += [
                *(said("system", rule) for rule in RULES),
                said("assistant", "Understood."),
                said("user", "Go."),
            ]
        if quirks.quotes:
            words = self.history[-1]["content"][-40:]
            closing += [
                said("user", f"{prose('Answer', 9)} {words}"),
                said("system", f"{prose('Dice', 9)} {self.dice.random()}"),
            ]
        closing += [said("assistant", "The story goes on:")] if quirks.community else []
        at = max(0, len(turns) - quirks.note_depth)
        while at and turns[at]["role"] == "tool":
            at -= 1
        messages = [*head, *turns[:at], *note, *turns[at:], *closing]
        return merged(messages) if quirks.merged else messages, [m["content"] for m in (*head, *note, *closing)]

    def audit(self, request, instructions, prompt):
        text = "\n".join(map(text_of, prompt))
        verbatim, recaps = Counter(LABEL.findall(text)), Counter(RECAP.findall(text))
        covered = set().union(*(self.scribe.saw[name] for name in recaps))
        live = set(LABEL.findall("\n".join(map(text_of, self.history))))
        owed = set(LABEL.findall("\n".join(map(text_of, request))))
        owed |= live - self.before_proof if self.cuts > UNPROVEN_CUTS else set()
        assert owed - covered - set(verbatim) == set(), "a gap"
        assert (covered | set(verbatim)) - live == set(), "stale text"
        assert [name for name, count in (verbatim + recaps).items() if count > 1] == [], "something twice"
        assert [line for line in instructions if text.count(line) != 1] == [], "an instruction lost or doubled"
        assert [m for m in request[-3:] if text_of(m) not in text] == [], "the tail changed"
        waiting = []
        for message in prompt:
            assert bool(waiting) == (message["role"] == "tool"), "a tool call parted from its results"
            waiting = waiting[1:] if waiting else message.get("tool_calls", [])

    def _cut(self, at):
        while 0 < at < len(self.history) and self.history[at]["role"] == "tool":
            at -= 1
        return at


def merged(messages):
    """As SillyTavern's DeepSeek source sends them."""
    result = []
    for message in messages:
        late = message["role"] == "system" and result and result[-1]["role"] != "system"
        role = "user" if late else message["role"]
        if result and result[-1]["role"] == role and message.keys() == result[-1].keys() == {"role", "content"}:
            result[-1] = said(role, f"{result[-1]['content']}\n\n{message['content']}")
        else:
            result.append({**message, "role": role})
    return result


def through(product, scribe, **request):
    """A `send` that goes through the proxy, and lets the worker finish before the next turn."""
    provider = product.provider
    provider.summarise = lambda body: f"<recap>{scribe.recap(body['messages'])}</recap>"

    def send(messages, reply):
        provider.reply = lambda body: reply
        send.response = product.proxy(messages, **request)
        prompt = provider.chat_calls[-1]["messages"]
        assert product.settle() == []
        return prompt

    return send

"""The prompts that ask for a recap, and the check on what comes back."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from storysofar.memory.facts import Fact, listed, read_facts
from storysofar.memory.fold.policy import ends_of_huge, is_huge
from storysofar.memory.fold.profile import Language, Profile, language_of
from storysofar.memory.fold.relevance import is_about, is_repetitive, shows_a_sign_of
from storysofar.memory.markup import framed, without_noise
from storysofar.memory.message import Message, total_tokens
from storysofar.memory.plan.prompt import Layout, Pin, Plan
from storysofar.memory.recap import Recap
from storysofar.memory.tokens import count_tokens

CHAPTER_SHARE = 1 / 12
VOLUME_SHARE = 1 / 3
SHORTEST_RECAP = 80
# Cues make a chapter's answer this much longer than what is stored for the prompt.
WITH_CUES = 1.5
# A recap depends on each instruction that its writer saw. Past this many, it is written without them.
MOST_WITNESSED = 32

_RECAP_TAG = re.compile(r"<\s*(/?)\s*recap\s*>", re.IGNORECASE)
_FACTS = re.compile(r"<\s*facts\s*(?:/\s*>|>(.*?)(?:<\s*/\s*facts\s*>|(?=</recap>)|\Z))", re.IGNORECASE | re.DOTALL)
# A preset has the model add these to every reply: a tagged panel, a row of labelled cells, or a menu of choices.
_STATUS_BARS = re.compile(
    r"^[ \t]*<([^\W\d][\w-]{0,30})[^<>\n]{0,200}>(?s:.{0,3000}?)</\1>[ \t]*$"
    r"|^(?=[^\n]*[:：])[^\n|｜.。`]{0,60}(?:[|｜][^\n|｜.。`]{0,60}){2,}$"
    r"|^[^\n.。]{0,20}(?:1[.、)][^\n.。]{1,60}2|A[.、)][^\n.。]{1,60}B)[.、)][^\n。]{1,100}(?<![.!?])\Z",
    re.MULTILINE,
)


class Junk(Exception):
    """An answer that must not be stored. The text says why, and quotes none of it."""


@dataclass(frozen=True)
class Answer:
    events: str
    facts: str | None  # the text of its `<facts>` block, if it has one


@dataclass(frozen=True)
class Prompt:
    """One way to ask for a recap."""

    messages: list[Message]
    aligned: bool  # it starts as the chat's own prompt does, so the provider has it cached
    witnessed: bytes = b""
    request: str = ""  # the words that close it

    @property
    def asks_for_facts(self) -> bool:
        """A user's own prompt may not."""
        return "<facts>" in self.request


@dataclass(frozen=True)
class RecapRequest:
    """One recap to be written."""

    prompts: list[Prompt]  # tried in order
    source: str  # the text that it is to retell
    source_tokens: int
    wanted_tokens: int
    span: bytes = b""
    parts: tuple[Recap, ...] = ()
    ends: str = ""  # of its huge tool results, which follow the model's text
    abridged: str = ""  # the source, with only those ends

    def answer_tokens(self, prompt: Prompt) -> int:
        return int(self.wanted_tokens * (WITH_CUES if prompt.asks_for_facts else 1))

    def recap(self, id: str, answer: Answer, prompt: Prompt, masked: Callable[[str], str] = str) -> Recap:
        """Raises Junk unless the answer has the form that `prompt` asked for, and retells the source."""
        if self.parts:
            self._check(answer.events, [])
            return Recap.volume(id, masked(answer.events), self.parts)
        if answer.facts is None and prompt.asks_for_facts:
            raise Junk("the answer had no <facts> list, which prompts of your own need not ask for")
        # A weak model copies the request's example.
        facts = [fact for fact in read_facts(masked(answer.facts or ""), id) if fact.line not in prompt.request]
        self._check(answer.events, facts)
        return Recap.chapter(id, masked(answer.events + self.ends), self.span, prompt.witnessed, facts)

    def _check(self, events: str, facts: Sequence[Fact]) -> None:
        text = f"{events}\n{listed(facts)}".strip()
        if count_tokens(text) >= self.source_tokens:
            raise Junk("the recap was no shorter than its source")
        if is_repetitive(events, self.source) or is_repetitive(text, self.source):
            raise Junk("the recap only repeated itself")
        if any(fact.subject for fact in facts) and shows_a_sign_of(text, self.source):
            return
        # It may leave out the middle of a huge tool result.
        if not (is_about(text, self.source) or (self.ends and is_about(text, self.abridged))):
            raise Junk("the recap was not about its source, so the model may have refused")


@dataclass(frozen=True)
class SummaryPrompts:
    """What every summary call of one chat is written with."""

    profile: Profile
    longest: int
    head: Sequence[Message] | None  # None when the provider has no prompt of this chat cached
    pins: Sequence[Pin] = ()
    opening: int = 0
    hide_opening: bool = False
    recalled: Layout | None = None  # the facts that stand among its messages

    def chapter(self, plan: Plan, span: range) -> RecapRequest:
        source = plan.transcript.spoken(span.start, span.stop)
        language = language_of(*(message.text for message in source))
        tokens = total_tokens(source)
        wanted = self._wanted(tokens, CHAPTER_SHARE)
        lines = [without_noise(message.line) for message in source]
        log = framed("chat_log", "\n\n".join(lines))
        text = "\n".join(line.removeprefix(f"{message.role}: ") for message, line in zip(source, lines, strict=True))
        prompts = [self._stand_alone(language, log, self.profile.request(self.profile.first_chapter, language, wanted))]
        if self.head is not None and (earlier := self._also_seen(plan, span)) is not None:
            after_recaps = bool(self.pins) or any(placement.end <= span.start for placement in plan.placements)
            wording = self.profile.chapter if after_recaps else self.profile.first_chapter
            request = self.profile.request(wording, language, wanted)
            history = plan.messages(self.pins, self.opening, self.recalled, end=span.stop, without=self._hidden)
            prompts.insert(0, Prompt([*self.head, *history, Message.said("user", request)], True, earlier, request))
        fingerprints = b"".join(message.fingerprint for message in source)
        ends = ends_of_huge(source)
        rest = "\n".join(line for message, line in zip(source, lines, strict=True) if ends and not is_huge(message))
        return RecapRequest(prompts, text, tokens, wanted, span=fingerprints, ends=ends, abridged=rest + ends)

    def volume(self, parts: Sequence[Recap]) -> RecapRequest:
        """Only the events are retold. Always stand-alone: they are no cached prefix, and so thinking can be off."""
        language = language_of(*(part.text for part in parts))
        tokens = sum(count_tokens(part.text) for part in parts)
        wanted = self._wanted(tokens, VOLUME_SHARE)
        request = self.profile.request(self.profile.volume, language, wanted)
        blocks = "\n".join(framed("story_so_far", part.text) for part in parts)
        text = "\n\n".join(part.text for part in parts)
        return RecapRequest([self._stand_alone(language, blocks, request)], text, tokens, wanted, parts=tuple(parts))

    def _wanted(self, source_tokens: int, share: float) -> int:
        return min(self.longest, source_tokens // 2, max(SHORTEST_RECAP, int(source_tokens * share)))

    def _stand_alone(self, language: Language, source: str, request: str) -> Prompt:
        system = self.profile.filled(self.profile.summariser, language)
        messages = [Message.said("system", system), Message.said("user", f"{source}\n\n{request}")]
        return Prompt(messages, aligned=False, request=request)

    @property
    def _hidden(self) -> frozenset[int]:
        return frozenset(range(self.opening if self.hide_opening else 0))

    def _also_seen(self, plan: Plan, span: range) -> bytes | None:
        """The fingerprints of what else the prompt holds word for word up to the cut; None if that is other story."""
        messages, seen = plan.transcript.messages, []
        for position in sorted({*range(self.opening), *plan.verbatim(span.stop)} - self._hidden):
            if position < self.opening or messages[position].is_instruction:
                seen.append(messages[position].fingerprint)
            elif position < span.start:
                return None
        seen += [messages[plan.newest_words].fingerprint] if self.opening <= plan.newest_words < span.start else []
        return b"".join(dict.fromkeys(seen)) if len(set(seen)) <= MOST_WITNESSED else None


def read_answer(content: str, finish_reason: str | None) -> Answer:
    """Raises Junk unless the answer is whole and has a recap. Reasoning and status bars are left out."""
    if finish_reason != "stop":
        raise Junk(f"the summary call ended with {str(finish_reason)[:40]!r}")
    content = _RECAP_TAG.sub(r"<\1recap>", without_noise(content.replace("\0", "").replace("\r\n", "\n")))
    before, closed, after = content.rpartition("</recap>")
    _, opened, inside = before.rpartition("<recap>")
    if not (opened and closed):
        raise Junk("the answer had no <recap> tags")
    # Some models close the recap first, and list the facts after it.
    blocks = _FACTS.findall(inside) or _FACTS.findall(after)
    events = _FACTS.sub("", inside).strip()
    events = _STATUS_BARS.sub("", events).strip() or events
    if not any(map(str.isalnum, events)):
        raise Junk("the recap was empty")
    return Answer(events, "\n".join(blocks) if blocks else None)

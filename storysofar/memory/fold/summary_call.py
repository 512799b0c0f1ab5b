"""The prompts that ask for a recap, and the check on what comes back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from storysofar.memory.fold.profile import Language, Profile, language_of
from storysofar.memory.fold.relevance import is_about, is_repetitive
from storysofar.memory.message import Message, total_tokens
from storysofar.memory.noise import without_noise
from storysofar.memory.plan.huge import ends_of_huge, is_huge
from storysofar.memory.plan.prompt import Pin, Plan
from storysofar.memory.recap import Recap
from storysofar.memory.tags import framed
from storysofar.memory.tokens import count_tokens

CHAPTER_SHARE = 1 / 12
VOLUME_SHARE = 1 / 3
SHORTEST_RECAP = 80
# A recap depends on each instruction that its writer saw. Past this many, it is written without them.
MOST_WITNESSED = 32

_OPEN, _CLOSE = "<recap>", "</recap>"
_REASONING = re.compile(r"\A\s*<(think|thinking)>.*?</\1>", re.DOTALL)


class Junk(Exception):
    """An answer that must not be stored. The text says why, and quotes none of it."""


@dataclass(frozen=True)
class Prompt:
    """One way to ask for a recap."""

    messages: list[Message]
    aligned: bool  # it starts as the chat's own prompt does, so the provider has it cached
    witnessed: bytes = b""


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

    def check(self, text: str) -> None:
        """Raises Junk unless the model's text retells the source, or all of it but the middle of a huge result."""
        if is_repetitive(text, self.source):
            raise Junk("the recap only repeated itself")
        if not (is_about(text, self.source) or (self.ends and is_about(text, self.abridged))):
            raise Junk("the recap was not about its source, so the model may have refused")

    def recap(self, id: str, text: str, prompt: Prompt) -> Recap:
        if self.parts:
            return Recap.volume(id, text, self.parts)
        return Recap.chapter(id, text, self.span, prompt.witnessed)


@dataclass(frozen=True)
class SummaryPrompts:
    """What every summary call of one chat is written with."""

    profile: Profile
    longest: int
    head: Sequence[Message] | None  # None when the provider has no prompt of this chat cached
    pins: Sequence[Pin] = ()
    opening: int = 0
    hide_opening: bool = False

    def chapter(self, plan: Plan, span: range) -> RecapRequest:
        source = plan.transcript.spoken(span.start, span.stop)
        language = language_of(*(message.text for message in source))
        tokens = total_tokens(source)
        wanted = self._wanted(tokens, CHAPTER_SHARE)
        lines = [without_noise(message.line) for message in source]
        log = framed("chat_log", "\n\n".join(lines))
        text = "\n".join(line.removeprefix(f"{message.role}: ") for message, line in zip(source, lines, strict=True))
        alone = f"{log}\n\n{self.profile.request(self.profile.first_chapter, language, wanted)}"
        prompts = [self._stand_alone(language, alone)]
        if self.head is not None and (earlier := self._also_seen(plan, span)) is not None:
            after_recaps = bool(self.pins) or any(placement.end <= span.start for placement in plan.placements)
            wording = self.profile.chapter if after_recaps else self.profile.first_chapter
            request = Message.said("user", self.profile.request(wording, language, wanted))
            history = plan.messages(self.pins, self.opening, end=span.stop, without=self._hidden)
            prompts.insert(0, Prompt([*self.head, *history, request], aligned=True, witnessed=earlier))
        fingerprints = b"".join(message.fingerprint for message in source)
        ends = ends_of_huge(source)
        rest = "\n".join(line for message, line in zip(source, lines, strict=True) if ends and not is_huge(message))
        return RecapRequest(prompts, text, tokens, wanted, span=fingerprints, ends=ends, abridged=rest + ends)

    def volume(self, parts: Sequence[Recap]) -> RecapRequest:
        """Always stand-alone: its parts are seldom a cached prefix, and so the model's thinking can be off."""
        language = language_of(*(part.text for part in parts))
        tokens = sum(count_tokens(part.text) for part in parts)
        wanted = self._wanted(tokens, VOLUME_SHARE)
        request = self.profile.request(self.profile.volume, language, wanted)
        alone = "\n".join([*(part.block for part in parts), request])
        text = "\n\n".join(part.text for part in parts)
        return RecapRequest([self._stand_alone(language, alone)], text, tokens, wanted, parts=tuple(parts))

    def _wanted(self, source_tokens: int, share: float) -> int:
        return min(self.longest, source_tokens // 2, max(SHORTEST_RECAP, int(source_tokens * share)))

    def _stand_alone(self, language: Language, text: str) -> Prompt:
        system = self.profile.filled(self.profile.summariser, language)
        return Prompt([Message.said("system", system), Message.said("user", text)], aligned=False)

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


def recap_text(content: str, finish_reason: str | None, source_tokens: int) -> str:
    if finish_reason != "stop":
        raise Junk(f"the summary call ended with {str(finish_reason)[:40]!r}")
    inside, closed, _ = _REASONING.sub("", content).rpartition(_CLOSE)
    _, opened, text = inside.rpartition(_OPEN)
    if not (opened and closed):
        raise Junk("the answer had no <recap> tags")
    text = text.replace("\0", "").strip()
    if not any(character.isalnum() for character in text):
        raise Junk("the recap was empty")
    if count_tokens(text) >= source_tokens:
        raise Junk("the recap was no shorter than its source")
    return text

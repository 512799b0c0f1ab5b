"""Facts: the lines of a chapter that code carries word for word, so that no retelling can lose them."""

import re
from collections.abc import Iterable

from msgspec import Struct

from storysofar.memory.message import digest

_BULLET = re.compile(r"\A\s*(?:[-•·–—－・+]|\*(?!\*)|\d{1,3}(?:[.)]\s|[、）]))?\s*")
_LASTING = re.compile(r"\A[\[(（【]?[!！★⭐❗]+[\])）】]?\s*")
# The colon in a time, a URL or a Windows path does not end a subject.
_SUBJECT = re.compile(r"(.{1,60}?)\s*(?:：|:(?=\s)|(?<![\d:]):(?![/\\:]))\s*(.+)")
# A bar inside backticks is a shell's pipe.
_CUES = re.compile(r"[|｜]([^|｜`]*)\Z")


class Fact(Struct, frozen=True, omit_defaults=True):
    """One line about one subject. It belongs to the chapter that listed it, and holds for as long as that does."""

    id: str  # it stays the same when the user corrects the fact
    subject: str
    text: str
    lasting: bool = False  # its writer expects it to matter for the whole story
    cues: str = ""  # words by which someone might allude to it; searched, and never sent to a model
    original: str = ""  # the writer's line, once the user has corrected it
    pinned: bool = False
    removed: bool = False  # it is kept only so that a rewrite does not bring it back
    lasting_by_user: bool = False  # it was the user who set `lasting`
    renamed: bool = False  # its only correction was made to many facts at once, which the prompt may not all hold

    @property
    def line(self) -> str:
        return f"{self.subject}: {self.text}" if self.subject else self.text

    @property
    def must_be_shown(self) -> bool:
        """What the user pinned or corrected stays in the prompt, however little room there is."""
        return (self.pinned or (bool(self.original) and not self.renamed)) and not self.removed

    @property
    def is_marked(self) -> bool:
        """The user has corrected, pinned or removed it, and no model's writing may undo that."""
        return bool(self.original) or self.pinned or self.removed or self.lasting_by_user


def fact_id(recap_id: str, line: str) -> str:
    return digest(f"{recap_id} {line}".encode()).hex()[:12]


def read_facts(block: str, recap_id: str) -> list[Fact]:
    """The facts in a writer's `<facts>` block, each once. A line is `- ! subject: text | cues`, read kindly."""
    facts: dict[str, Fact] = {}
    for line in block.splitlines():
        line, is_lasting = _LASTING.subn("", _BULLET.sub("", line).strip().removeprefix("**"))
        cues = ""
        if found := _CUES.search(line):
            line, cues = line[: found.start()], found[1].strip()
        line = line.strip().rstrip("。;；").removesuffix(".")
        if parts := _SUBJECT.fullmatch(line):
            subject, text = parts[1].strip("* "), parts[2].removeprefix("**").strip()
        else:
            subject, text = "", line
        # Without a subject, a short line is "none" or a heading.
        if any(map(str.isalnum, text)) and (subject or (len(text.encode()) > 24 and text[-1] not in ":：")):
            id = fact_id(recap_id, f"{subject}: {text}")
            facts.setdefault(id, Fact(id, subject, text, bool(is_lasting), cues))
    return list(facts.values())


def by_subject(facts: Iterable[Fact]) -> list[list[Fact]]:
    """In the order given. A fact without a subject stands alone."""
    groups: dict[str, list[Fact]] = {}
    for fact in facts:
        groups.setdefault(fact.subject.casefold() or fact.id, []).append(fact)
    return list(groups.values())


def listed(facts: Iterable[Fact]) -> str:
    """As a prompt shows them: one line for each subject, with its facts in the order given, and no cues."""
    return "\n".join("; ".join([f"- {first.line}", *(f.text for f in rest)]) for first, *rest in by_subject(facts))

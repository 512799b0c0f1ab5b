"""Facts that the user has corrected, pinned or removed, and how they outlive the chapter that listed them."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from storysofar.memory.facts import Fact
from storysofar.memory.fold.amending import replaced
from storysofar.memory.message import unpack
from storysofar.memory.recall.index import language_in, terms_of
from storysofar.memory.recap import Recap

# A new fact says the same as an old one if either has this share of the other's terms.
SAME_TERMS_SHARE = 0.6


def reworded(fact: Fact, subject: str, text: str) -> Fact:
    """The fact in the user's words. Typing the writer's own words again takes the correction back."""
    new, original = replace(fact, subject=subject, text=text), fact.original or fact.line
    return fact if new == fact else replace(new, original="" if new.line == original else original, renamed=False)


def renamed(fact: Fact, old: str, new: str) -> Fact:
    """The fact with other words for `old`. That alone does not keep it in the prompt."""
    changed = reworded(fact, replaced(fact.subject, old, new), replaced(fact.text, old, new))
    return fact if changed == fact else replace(changed, renamed=fact.renamed or not fact.original)


def with_facts(
    recaps: Sequence[Recap], facts_of: Callable[[Recap], Iterable[Fact]], new_id: Callable[[], str]
) -> tuple[Recap, ...]:
    """The same story, with the facts that `facts_of` gives each chapter. No volume is taken apart or retold."""

    def revised(recap: Recap) -> Recap:
        parts = with_facts(recap.parts, facts_of, new_id)
        facts = () if parts else tuple(facts_of(recap))
        if (parts, facts) == (recap.parts, recap.facts):
            return recap
        return recap.changed(id=new_id(), parts=parts, facts=facts)

    return tuple(map(revised, recaps))


def marked(chapter: Recap) -> list[Fact]:
    return [fact for fact in chapter.facts if fact.is_marked]


def with_marks_of(old: Recap, new: Recap) -> Recap:
    """A chapter that was written again from the same messages keeps what the user did to its facts."""
    if not (marks := marked(old)):
        return new
    # The old facts may rest on other messages that their writer saw, so the chapter now does too.
    witnessed = b"".join(dict.fromkeys(unpack(new.witnessed + old.witnessed)))
    # A writer can put a removed or corrected fact in any other words, so no new list is sure to be free of it.
    if any(fact.text and (fact.removed or fact.original) for fact in marks):
        return new.changed(facts=old.facts, witnessed=witnessed)
    others = [fact for fact in old.facts if not fact.is_marked]
    return new.changed(facts=tuple(among(new.facts, marks, others)), witnessed=witnessed)


def among(written: Sequence[Fact], marks: Sequence[Fact], others: Sequence[Fact] = ()) -> list[Fact]:
    """A writer's facts, with each of the user's in the place of those that restate it, or else at the end.

    `others` stood beside the user's. A fact that is closer to one of them restates that one, and stays.
    """
    language = language_in(" ".join(fact.text for fact in written))

    def terms(line: str) -> set[str]:
        return set(terms_of(line, language))

    known = [(terms(line), fact) for fact in (*others, *marks) for line in (fact.line, fact.original) if line]

    def restated(fact: Fact) -> Fact:
        whole, subject = terms(fact.line), terms(fact.subject)
        # The subject alone must not make two facts alike, and two subjects are two facts.
        alike = [
            (len(whole & old) / len(whole | old), candidate)
            for old, candidate in known
            if (not subject or subject & old) and _overlap(whole - subject, old - subject) >= SAME_TERMS_SHARE
        ]
        closest = max(alike, key=lambda each: each[0], default=(0, fact))[1]
        return closest if closest.is_marked and not fact.is_marked else fact

    return list({fact.id: fact for fact in (*map(restated, written), *marks)}.values())


def _overlap(one: set[str], other: set[str]) -> float:
    return len(one & other) / max(1, min(len(one), len(other)))

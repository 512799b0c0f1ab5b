"""Listing a chat's facts, and correcting, pinning and removing them."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from storysofar.chats.chats import Chats
from storysofar.errors import BadInput, Conflict, NotFound
from storysofar.memory.dialog import Dialog
from storysofar.memory.facts import Fact
from storysofar.memory.fold.amending import renamings, replaced
from storysofar.memory.fold.marked_facts import among, marked, renamed, reworded, with_facts
from storysofar.memory.fold.policy import Cause
from storysofar.memory.message import unpack
from storysofar.memory.recall.index import language_in, terms_of
from storysofar.memory.recap import Placement, Recap, place
from storysofar.store.database import Connection, Database
from storysofar.store.dialogs import storable
from storysofar.store.versions import add_version, new_recap_id
from storysofar.stories.history import users_work
from storysofar.stories.story import changing

LONGEST_FACT, LONGEST_SUBJECT = 2000, 200


@dataclass(frozen=True)
class Entry:
    fact: Fact
    chapter: Placement | None = None  # None if the fact is outdated
    in_prompt: bool = False


@dataclass(frozen=True)
class Change:
    """None leaves a field as it is."""

    subject: str | None = None
    text: str | None = None
    lasting: bool | None = None
    pinned: bool | None = None
    removed: bool | None = None

    def made_to(self, fact: Fact) -> Fact:
        subject = fact.subject if self.subject is None else _one_line(self.subject, "A subject", 0, LONGEST_SUBJECT)
        text = fact.text if self.text is None else _one_line(self.text, "A fact", 1, LONGEST_FACT)
        if self.lasting not in (None, fact.lasting):
            fact = replace(fact, lasting=self.lasting, lasting_by_user=not fact.lasting_by_user)
        flags = {name: value for name in ("pinned", "removed") if (value := getattr(self, name)) is not None}
        return replace(reworded(fact, subject, text), **flags)


@dataclass(frozen=True)
class Listing:
    standing: list[Entry]  # by subject, and oldest first within one; removed ones too
    outdated: list[Entry]


def list_facts(database: Database, dialog: Dialog, words: str = "") -> Listing:
    entries = _matching([entry for entry in _standing(dialog).values() if entry.fact.text], words)
    entries.sort(key=lambda entry: (not entry.fact.subject, entry.fact.subject.casefold()))
    return Listing(entries, _matching([Entry(fact) for fact in outdated_facts(database, dialog)], words))


def outdated_facts(database: Database, dialog: Dialog) -> list[Fact]:
    """The user's changes that went out of use because the messages behind them changed."""
    with database.snapshot() as connection:
        return [fact for fact, _ in _outdated(connection, dialog).values()]


def change_fact(chats: Chats, dialog: Dialog, id: str, change: Change) -> None:
    """Changing an outdated fact says that it still holds, so the chapter that has its messages now takes it over."""
    with changing(chats, dialog) as (connection, current):
        if (entry := _standing(current).get(id)) and entry.fact.text:
            _replace(connection, current, {id: change.made_to(entry.fact)})
        else:
            fact, chapter = _find_outdated(connection, current, id)
            _adopt(connection, current, change.made_to(fact), chapter)


def remove_fact(chats: Chats, dialog: Dialog, id: str) -> None:
    """An outdated fact is only taken off the list, by a blank one in its place."""
    with changing(chats, dialog) as (connection, current):
        if entry := _standing(current).get(id):
            _replace(connection, current, {id: replace(entry.fact, removed=True)})
        else:
            _adopt(connection, current, Fact(id, "", "", removed=True), _find_outdated(connection, current, id)[1])


def rename(chats: Chats, dialog: Dialog, old: str, new: str) -> int:
    """Replaces whole words in every fact, in one version. Returns how many facts had them."""
    old, new = (_one_line(name, "A name", 1, LONGEST_SUBJECT) for name in (old, new))
    with changing(chats, dialog) as (connection, current):
        facts = (fact for recap in current.plan().recaps for fact in recap.all_facts())
        changed = {fact.id: other for fact in facts if (other := renamed(fact, old, new)) != fact}
        _replace(connection, current, changed)
    return len(changed)


def name_left_in_facts(dialog: Dialog, old_text: str, new_text: str) -> tuple[str, str] | None:
    """A name that the user replaced in a recap and that facts still have, with its replacement.

    It is only offered: they may have meant that someone else did the deed.
    """
    lines = "\n".join(fact.line for recap in dialog.plan().recaps for fact in recap.all_facts())
    return next((names for names in renamings(old_text, new_text).items() if replaced(lines, *names) != lines), None)


def find_fact(dialog: Dialog, id: str) -> Entry:
    if (entry := _standing(dialog).get(id)) is None:
        raise _no_such_fact()
    return entry


def _replace(connection: Connection, dialog: Dialog, changed: Mapping[str, Fact]) -> None:
    recaps = with_facts(dialog.recaps, lambda chapter: (changed.get(f.id, f) for f in chapter.facts), new_recap_id)
    if recaps != dialog.recaps:
        add_version(connection, dialog, recaps, Cause.EDIT)


def _adopt(connection: Connection, dialog: Dialog, fact: Fact, former: Recap) -> None:
    messages = set(unpack(former.span))
    shared = {each.recap.id: len(messages.intersection(unpack(each.recap.span))) for each in _chapters(dialog)}
    if not shared:
        raise Conflict("This dialog has no chapter to hold the fact until its next fold.", "no_chapter_yet")
    heir = max(reversed(shared), key=shared.__getitem__)

    def facts_of(chapter: Recap) -> Sequence[Fact]:
        others = [other for other in chapter.facts if other.id != fact.id]
        return among(others, [fact]) if chapter.id == heir else others

    add_version(connection, dialog, with_facts(dialog.recaps, facts_of, new_recap_id), Cause.EDIT)


def _standing(dialog: Dialog) -> dict[str, Entry]:
    shown = {fact.id for recap in dialog.plan().recaps for fact in recap.shown}
    return {fact.id: Entry(fact, each, fact.id in shown) for each in _chapters(dialog) for fact in each.recap.facts}


def _chapters(dialog: Dialog) -> Iterator[Placement]:
    def within(placements: Iterable[Placement]) -> Iterator[Placement]:
        for each in placements:
            parts = each.recap.parts
            yield from within(place(dialog.transcript, parts, each.end, each.start)) if parts else [each]

    return within(dialog.plan().placements)


def _outdated(connection: Connection, dialog: Dialog) -> dict[str, tuple[Fact, Recap]]:
    """Each with the chapter that listed it."""
    marks = users_work(connection, dialog, lambda recap: [(fact.id, (fact, recap)) for fact in marked(recap)])
    standing = {fact.id for top in dialog.plan().recaps for recap in top.with_parts() for fact in recap.facts}
    return {id: (fact, chapter) for id, (fact, chapter) in marks.items() if fact.text and id not in standing}


def _find_outdated(connection: Connection, dialog: Dialog, id: str) -> tuple[Fact, Recap]:
    if (found := _outdated(connection, dialog).get(id)) is None:
        raise _no_such_fact()
    return found


def _no_such_fact() -> NotFound:
    return NotFound("This dialog has no such fact. Its chapter may have been written again.", "no_such_fact")


def _matching(entries: list[Entry], words: str) -> list[Entry]:
    """Each word must be part of the fact, or another form of one of its words."""
    if not words.split():
        return entries
    language = language_in(" ".join(entry.fact.text for entry in entries))
    wanted = {_folded(word): set(terms_of(word, language)) for word in words.split()}

    def matches(fact: Fact) -> bool:
        text = _folded(f"{fact.line} {fact.cues}")
        terms = set(terms_of(text, language))
        return all(word in text or (stems and stems <= terms) for word, stems in wanted.items())

    return [entry for entry in entries if matches(entry.fact)]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _one_line(text: str, what: str, least: int, most: int) -> str:
    text = " ".join(storable(text).split())
    if not least <= len(text) <= most:
        raise BadInput(f"{what} needs from {least} to {most:,} characters.", "bad_fact")
    return text

"""The library: a tenant's chats, by character and by search."""

from dataclasses import dataclass, field

from storysofar.memory.dialog import Dialog
from storysofar.reports.paging import Page, page_of
from storysofar.store import library
from storysofar.store.cards import SHARED, Proof
from storysofar.store.database import Database
from storysofar.store.dialogs import storable
from storysofar.store.library import Among, Character, Listed, Sharing

PAGE_SIZE = 25
MOST_FOUND = 100
MOST_CHARACTERS = 200
MOST_RELATED = 20
MOST_OFFERS = 3


@dataclass(frozen=True)
class Found:
    page: Page[Listed]
    excerpts: dict[int, str] = field(default_factory=dict)  # by `pk`, the words around a match in a message


@dataclass(frozen=True)
class Offers:
    stories: list[Listed]  # chats that wait to be continued
    memories: list[Sharing]


def find_chats(database: Database, among: Among, search: str = "", number: int = 1) -> Found:
    """Newest first."""
    with database.snapshot() as connection:
        if words := storable(search).strip():
            matches = library.search_chats(connection, among, words, MOST_FOUND + 1)
            page = page_of(list(matches), number, PAGE_SIZE, MOST_FOUND)
            excerpts = {chat.pk: quote.excerpt() for chat in page.items if (quote := matches[chat])}
            return Found(page, excerpts)
        rows = page_of(range(library.count_chats(connection, among)), number, PAGE_SIZE)
        listed = library.list_chats(connection, among, PAGE_SIZE, (rows.number - 1) * PAGE_SIZE)
    return Found(Page(listed, rows.number, rows.last, rows.total))


def recent_chats(database: Database, tenant: str, limit: int) -> list[Listed]:
    return database.query(library.list_chats, Among(tenant), limit)


def characters(database: Database, among: Among) -> list[Character]:
    return database.query(library.list_characters, among, MOST_CHARACTERS)


def listed(database: Database, dialog: Dialog) -> Listed | None:
    return database.query(library.read_listed, dialog.pk)


def other_branches(database: Database, dialog: Dialog) -> list[Listed]:
    return database.query(library.list_branches, dialog.pk, dialog.family, MOST_RELATED)


def sequels(database: Database, dialog: Dialog) -> list[Listed]:
    return database.query(library.list_sequels, dialog.pk, MOST_RELATED)


def possible_sequels(database: Database, dialog: Dialog) -> list[Listed]:
    return database.query(library.list_possible_sequels, dialog, MOST_OFFERS)


def unconfirmed(database: Database, among: Among) -> list[Listed]:
    return database.query(library.list_unconfirmed, among, MOST_FOUND)


def sharing(database: Database, tenant: str) -> list[Sharing]:
    return database.query(library.list_sharing, tenant, MOST_CHARACTERS)


def offers(database: Database, dialog: Dialog) -> Offers:
    """What the chat would have been given, had its card been proven."""
    stories, row = database.query(library.list_awaiting, dialog, MOST_OFFERS), listed(database, dialog)
    if not (row and row.card) or row.card_proof in (Proof.USER, Proof.CLIENT):
        return Offers(stories, [])
    shared = sharing(database, dialog.tenant)
    own = [each for each in shared if each.card == row.card]
    if row.memory:
        return Offers(stories, [] if row.card_proof or row.memory != SHARED + row.card else own)
    # A chat with no name may be anyone's.
    return Offers(stories, own or ([] if row.character else shared[:MOST_OFFERS]))

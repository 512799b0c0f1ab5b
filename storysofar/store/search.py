"""Finds the chats whose names and story hold a search's words, newest first.

Common words are soon found by walking back from the newest chat, and rare ones by listing their matches. A search does
both in turn, with twice the effort each time, so it costs about as much as the cheaper of the two.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import count, takewhile
from typing import Any, NamedTuple

from sqlalchemy import Boolean, ColumnElement, Connection, Row, Select, and_, case, literal_column, select, true

from storysofar.memory.message import unpack
from storysofar.memory.phrases import Phrase, phrases_of, plain
from storysofar.store.models import UNINDEXED, dialogs, entries
from storysofar.store.postings import entries_with, insist_on_postings
from storysofar.store.search_index import IS_BEHIND, NAMES, plain_names, read_entries, read_story, read_texts

BATCH = 50
# For each chat that has been tried, so many matches are worth listing, as a whole list ends the walk.
MATCHES_A_CHAT = 40
PKS_A_STATEMENT = 5000

Chat = Row[*tuple[Any, ...]]

_CHATS = select(
    dialogs.c.seen_at,
    dialogs.c.pk,
    dialogs.c.family,
    literal_column(f"({UNINDEXED})", Boolean).label("is_behind"),
    *NAMES,
)


class Place(NamedTuple):
    """Where a chat stands in a list that has the newest first."""

    seen_at: float
    pk: int


class Quote(NamedTuple):
    """A message that holds one of the phrases."""

    phrase: Phrase
    text: str

    def excerpt(self) -> str:
        return self.phrase.excerpt(self.text)


def newest_first(query: Select[*tuple[Any, ...]], after: Place | None) -> Select[*tuple[Any, ...]]:
    query = query.where(~dialogs.c.dormant).order_by(dialogs.c.seen_at.desc(), dialogs.c.pk.desc())
    if after is None:
        return query
    return query.where(
        dialogs.c.seen_at <= after.seen_at, (dialogs.c.seen_at < after.seen_at) | (dialogs.c.pk < after.pk)
    )


def search(
    connection: Connection, tenant: str, words: str, *conditions: ColumnElement[bool], after: Place | None = None
) -> Iterator[tuple[int, Quote | None]]:
    """Each dialog that meets the conditions and is found, with a quote unless its names hold all the words.

    It works only as far as it is read, so take a page and stop. Give it a snapshot, or a chat that the worker indexes
    meanwhile may be missed.
    """
    insist_on_postings(connection)
    phrases, wanted = phrases_of(words), and_(dialogs.c.tenant == tenant, *conditions)
    for chats in _batches(connection, tenant, phrases, wanted, after) if phrases else ():
        likely = cache(partial(_likely_messages, connection, tenant, [chat.pk for chat in chats]))
        for chat in chats:
            names = plain_names((chat.title, chat.character))
            lacking = [phrase for phrase in phrases if not phrase.is_in(names)]
            if chat.is_behind or all(chat.pk in likely(phrase.terms) for phrase in lacking):
                tries = (_quote(connection, chat, phrase, likely(phrase.terms).get(chat.pk, ())) for phrase in lacking)
                if len(quotes := list(takewhile(bool, tries))) == len(lacking):
                    yield chat.pk, next(iter(quotes), None)


def ruled_out(connection: Connection, tenant: str, pk: int, phrases: Sequence[Phrase]) -> set[bytes]:
    """The keys of those of a chat's messages that the index knows not to hold all the phrases. Give it a snapshot."""
    insist_on_postings(connection)
    terms = tuple(term for phrase in phrases for term in phrase.terms)
    return _indexed_besides(connection, pk, _likely_messages(connection, tenant, [pk], terms).get(pk, ()))


def _batches(
    connection: Connection, tenant: str, phrases: Sequence[Phrase], wanted: ColumnElement[bool], after: Place | None
) -> Iterator[Sequence[Chat]]:
    """Newest first, leaving out only chats that cannot match."""
    for walked in count(1):
        yield (chats := connection.execute(newest_first(_CHATS.where(wanted), after).limit(BATCH)).all())
        if len(chats) < BATCH:
            return
        after = Place(*chats[-1][:2])
        if walked.bit_count() == 1:
            lists = (_matches(connection, tenant, phrase, walked * BATCH * MATCHES_A_CHAT) for phrase in phrases)
            if whole := [pks for pks in lists if pks is not None]:
                rest = _listed(connection, list(set.intersection(*whole)), wanted, after)
                yield from (rest[start : start + BATCH] for start in range(0, len(rest), BATCH))
                return


def _matches(connection: Connection, tenant: str, phrase: Phrase, most: int) -> set[int] | None:
    """The dialogs whose entries may hold the phrase. None if there are too many entries."""
    query = entries_with(connection, tenant, phrase.terms)
    has_more = connection.scalar(query.with_only_columns(true(), maintain_column_froms=True).offset(most).limit(1))
    return None if has_more else set(connection.scalars(query))


def _listed(connection: Connection, pks: Sequence[int], wanted: ColumnElement[bool], after: Place) -> list[Chat]:
    """These chats, and those that the index is behind with."""
    # As a condition, `wanted` would tempt the planner to walk all of the tenant's chats.
    # Outside a CASE, SQLite would work out every part of it for each chat, even once the answer is known.
    query = _CHATS.add_columns(case((and_(wanted, ~dialogs.c.dormant), true())).label("is_wanted"))
    chats = set(connection.execute(query.where(IS_BEHIND)))
    for start in range(0, len(pks), PKS_A_STATEMENT):
        chats.update(connection.execute(query.where(dialogs.c.pk.in_(pks[start : start + PKS_A_STATEMENT]))))
    return sorted((chat for chat in chats if chat.is_wanted and chat[:2] < after), key=lambda c: c[:2], reverse=True)


def _likely_messages(
    connection: Connection, tenant: str, pks: Sequence[int], terms: tuple[str, ...]
) -> Mapping[int, Sequence[bytes]]:
    """By dialog, the keys in the entries that have all of the terms."""
    likely = defaultdict(list)
    for pk, keys in connection.execute(entries_with(connection, tenant, terms, pks).add_columns(entries.c.messages)):
        likely[pk].append(keys)
    return likely


def _indexed_besides(connection: Connection, pk: int, likely: Sequence[bytes]) -> set[bytes]:
    """The keys that a chat's other entries hold."""
    return set().union(*read_entries(connection, pk).values()).difference(unpack(b"".join(likely)))


def _quote(connection: Connection, chat: Chat, phrase: Phrase, likely: Sequence[bytes]) -> Quote | None:
    if chat.is_behind:
        unlikely = _indexed_besides(connection, chat.pk, likely)
        keys = [key for key in read_story(connection, chat.pk) if key not in unlikely]
    else:
        keys = unpack(b"".join(likely))
    texts = read_texts(connection, chat.family, keys)
    return next((Quote(phrase, text) for text in texts if phrase.is_in(plain(text))), None)

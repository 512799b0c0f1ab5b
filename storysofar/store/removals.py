"""Deletes what was made from a message that has been edited or removed."""

from collections.abc import Iterable, Iterator, Sequence, Set

from msgspec.structs import replace
from sqlalchemy import Connection, update

from storysofar.memory.dialog import Dialog, title_of
from storysofar.memory.echoes import echoing
from storysofar.memory.message import HASH_SIZE, digest, unpack
from storysofar.memory.recap import Recap
from storysofar.memory.transcript import Transcript
from storysofar.store.dialogs import change_dialog, storable
from storysofar.store.idempotency import withdraw_answer
from storysofar.store.models import dialogs, versions
from storysofar.store.search_index import drop_outdated_entries
from storysofar.store.versions import read_versions, store_recaps

# No message has this fingerprint, so a recap that witnessed it never holds.
_NO_MESSAGE = bytes(HASH_SIZE)


def delete_traces(connection: Connection, before: Dialog, after: Dialog, message_id: int) -> None:
    """Under the family's lock, once `after` is saved. Tidying then deletes the rows that nothing refers to."""
    old, new = (storable(title_of(each.transcript)) for each in (before, after))
    connection.execute(update(dialogs).filter_by(pk=after.pk, title=old).values(title=new or after.id))
    drop_outdated_entries(connection, after.pk)
    withdraw_answer(connection, after.pk, message_id)
    stored = read_versions(connection, after.pk, after.family)
    gone = lost_messages(before.transcript, after.transcript, (recap for each in stored for recap in each.recaps))
    for version in stored:
        left = list(untouched(version.recaps, gone))
        if (ids := [recap.id for recap in left]) != [recap.id for recap in version.recaps]:
            store_recaps(connection, after.family, [recap for recap in left if _is_touched(recap, gone)])
            connection.execute(update(versions).filter_by(dialog=after.pk, number=version.number).values(recaps=ids))
            change_dialog(connection, after.pk)


def lost_messages(before: Transcript, after: Transcript, recaps: Iterable[Recap]) -> set[bytes]:
    """The fingerprints of the messages that are gone, and one of each later chapter that repeats their words."""
    return set(unpack(before.fingerprints)).difference(unpack(after.fingerprints)) | echoing(before, after, recaps)


def untouched(recaps: Sequence[Recap], gone: Set[bytes]) -> Iterator[Recap]:
    """A recap whose writer saw the message can never hold again, and may quote it. What the user wrote stays."""
    for recap in recaps:
        if recap.edited or any(fact.must_be_shown for fact in recap.facts) or not _is_touched(recap, gone):
            yield _only_users_words(recap, gone)
        else:
            yield from untouched(recap.parts, gone)


def _only_users_words(recap: Recap, gone: Set[bytes]) -> Recap:
    """Enough to show the user what has gone out of use. Every version that lists the recap gets the same copy."""
    if not _is_touched(recap, gone):
        return recap
    text, parts = recap.text if recap.edited else "", tuple(_only_users_words(part, gone) for part in recap.parts)
    facts = tuple(replace(fact, cues="", original=fact.original and "…") for fact in recap.facts if fact.must_be_shown)
    if (text, parts, facts) == (recap.text, recap.parts, recap.facts):
        return recap
    id = digest(recap.id.encode() + b"".join(sorted(gone))).hex()
    return recap.changed(id=id, text=text, parts=parts, facts=facts, witnessed=recap.witnessed + _NO_MESSAGE)


def _is_touched(recap: Recap, gone: Set[bytes]) -> bool:
    return not gone.isdisjoint(unpack(recap.span + recap.witnessed))

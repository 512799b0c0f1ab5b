"""Deletes what was made from a message that has been edited or removed."""

from collections.abc import Iterator, Sequence, Set

from sqlalchemy import Connection, update

from storysofar.memory.dialog import Dialog, title_of
from storysofar.memory.message import unpack
from storysofar.memory.recap import Recap
from storysofar.memory.transcript import Transcript
from storysofar.store.dialogs import change_dialog, storable
from storysofar.store.idempotency import withdraw_answer
from storysofar.store.models import dialogs, versions
from storysofar.store.search_index import drop_outdated_entries
from storysofar.store.versions import read_versions


def delete_traces(connection: Connection, before: Dialog, after: Dialog, message_id: int) -> None:
    """Under the family's lock, once `after` is saved. Tidying then deletes the rows that nothing refers to."""
    old, new = (storable(title_of(each.transcript)) for each in (before, after))
    connection.execute(update(dialogs).filter_by(pk=after.pk, title=old).values(title=new or after.id))
    drop_outdated_entries(connection, after.pk)
    withdraw_answer(connection, after.pk, message_id)
    gone = lost_messages(before.transcript, after.transcript)
    for version in read_versions(connection, after.pk, after.family):
        ids = [recap.id for recap in untouched(version.recaps, gone)]
        if ids != [recap.id for recap in version.recaps]:
            connection.execute(update(versions).filter_by(dialog=after.pk, number=version.number).values(recaps=ids))
            change_dialog(connection, after.pk)


def lost_messages(before: Transcript, after: Transcript) -> set[bytes]:
    return set(unpack(before.fingerprints)).difference(unpack(after.fingerprints))


def untouched(recaps: Sequence[Recap], gone: Set[bytes]) -> Iterator[Recap]:
    """A recap whose writer saw the message can never hold again, and may quote it. What the user wrote stays."""
    for recap in recaps:
        if recap.edited or gone.isdisjoint(unpack(recap.span + recap.witnessed)):
            yield recap
        else:
            yield from untouched(recap.parts, gone)

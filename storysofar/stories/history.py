"""Reads a chat's versions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import unified_diff
from typing import TypeVar

from storysofar.errors import NotFound
from storysofar.memory.dialog import Dialog
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recap import Recap
from storysofar.store.database import Connection, Database
from storysofar.store.versions import Version, read_user_changes, read_versions

Work = TypeVar("Work")


def list_versions(
    database: Database, dialog: Dialog, before: int | None = None, limit: int | None = None
) -> list[Version]:
    """Newest first."""
    end = dialog.version + 1 if before is None else max(0, min(before, dialog.version + 1))
    numbers = range(0 if limit is None else max(0, end - limit), end)
    with database.snapshot() as connection:
        return read_versions(connection, dialog.pk, dialog.family, numbers)


def get_version(database: Database, dialog: Dialog, number: int) -> Version:
    if not 0 < number <= dialog.version or not (found := list_versions(database, dialog, number + 1, 1)):
        raise NotFound(f"This dialog has no version {number}.", "no_such_version")
    return found[0]


def diff_versions(database: Database, dialog: Dialog, old: int, new: int) -> list[str]:
    """The lines of a unified diff."""
    before, after = (get_version(database, dialog, number).text.splitlines() for number in (old, new))
    return list(unified_diff(before, after, f"version {old}", f"version {new}", lineterm=""))


@dataclass(frozen=True)
class Standing:
    """What a version's recaps come to against the story as it is now."""

    in_use: tuple[Recap, ...]  # with the chapters that stand in for a volume which no longer holds
    outdated: tuple[Recap, ...]  # those of its own whose messages have changed


def standing(dialog: Dialog, version: Version) -> Standing:
    """Tells what a rollback to `version` would put into the prompt, or has."""
    in_use = plan(dialog.transcript, version.recaps, tail=0).recaps
    ids = {recap.id for recap in in_use}
    return Standing(in_use, tuple(recap for recap in version.recaps if recap.id not in ids))


def outdated_edits(database: Database, dialog: Dialog) -> list[Recap]:
    """The user's edits that went out of use because their messages changed. They are kept in the history."""
    # Not by id: a volume gets a new one whenever a merge changes which facts it carries.
    in_use = {(part.span, part.text) for recap in dialog.plan().recaps for part in recap.with_parts()}
    with database.snapshot() as connection:
        edits = users_work(connection, dialog, lambda recap: [(recap.id, recap)] if recap.edited else [])
    return [edit for edit in edits.values() if (edit.span, edit.text) not in in_use]


def users_work(
    connection: Connection, dialog: Dialog, work_in: Callable[[Recap], Iterable[tuple[str, Work]]]
) -> dict[str, Work]:
    """What the user has put into recaps and not taken back since, by the ids that `work_in` gives. Oldest first."""
    work: dict[str, Work] = {}
    for before, after in read_user_changes(connection, dialog):
        replaced = {id for recap in before for id, _ in work_in(recap)}
        work = {id: each for id, each in work.items() if id not in replaced}
        work.update(each for recap in after for each in work_in(recap))
    return work

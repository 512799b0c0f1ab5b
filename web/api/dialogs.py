"""A dialog's summary, versions and jobs."""

from dataclasses import replace

from flask import Response, request

from storysofar.chats.owning import for_a_token
from storysofar.errors import Forbidden
from storysofar.files.exporting import export_chat
from storysofar.memory.dialog import Dialog, Kind
from storysofar.memory.fold.policy import Cause
from storysofar.store.dialogs import storable
from storysofar.stories import catalogue, history, story
from web import schemas
from web.addresses import reachable_id
from web.context import checked, service, tenant
from web.guards import client, open_to_clients
from web.openapi import Api

NO_JOINING = "This token cannot name an end user or a memory, which would reach other chats."

api = Api("dialogs", __name__)


def dialog_named(id: str) -> Dialog:
    return within_reach(story.get_dialog(service().chats.cache, tenant(), id))


def dialog_if_any(id: str) -> Dialog | None:
    dialog = story.find_dialog(service().chats.cache, tenant(), id)
    return dialog and within_reach(dialog)


def dialog_or_new(id: str) -> Dialog:
    dialog = story.dialog_or_new(service().chats, tenant(), reachable_id(id))
    return within_reach(replace(dialog, kind=Kind.SYNCED) if client() and not dialog.story_stamp else dialog)


def dialog_at_this_address() -> str | None:
    """An id such as `inbox/messages/7` has always been allowed, so a dialog of that name comes first."""
    id = request.path.removeprefix("/dialog/")
    return id if service().chats.cache.by_id(tenant(), storable(id)) else None


def within_reach(dialog: Dialog) -> Dialog:
    return for_a_token(dialog) if client() else dialog


@api.serves("GET", "/dialog/<path:id>/summary")
@open_to_clients
def summary(id: str) -> schemas.CurrentSummary:
    """Read the story so far.

    It is null before the first fold, and for an unknown id.
    """
    dialog = dialog_if_any(id)
    return schemas.CurrentSummary(dialog_id=id, cached_summary=dialog.plan().text if dialog else None)


@api.serves("POST", "/dialog/<path:id>/summary", status=202)
@open_to_clients
def fold(id: str, body: schemas.FoldRequest) -> schemas.JobState:
    """Fold now, keeping only the last 4 messages.

    It answers 409 when there is nothing to fold.
    """
    return schemas.JobState.of(story.request_fold(service().chats, dialog_named(id), Cause(body.mode)))


@api.serves("GET", "/jobs/<id>")
@open_to_clients
def job(id: str) -> schemas.JobState:
    """Read a job's state."""
    return schemas.JobState.of(story.get_job(service().database, tenant(), id))


@api.serves("GET", "/dialog/<path:id>/summaries")
def versions(id: str, query: schemas.VersionsQuery) -> schemas.Versions:
    """List the versions."""
    dialog = dialog_if_any(id)
    found = history.list_versions(service().database, dialog, query.before, query.limit) if dialog else []
    return schemas.Versions(versions=[schemas.VersionState.of(version) for version in found])


@api.serves("GET", "/dialog/<path:id>/diff")
def diff(id: str, query: schemas.DiffQuery) -> schemas.Diff:
    """Compare two versions."""
    lines = history.diff_versions(service().database, dialog_named(id), query.old, query.new)
    return schemas.Diff(diff="\n".join(lines))


@api.serves(
    "GET", "/dialog/<path:id>/export", answers={200: "A JSON file with the title, the messages and the recaps."}
)
def export(id: str) -> Response:
    """Export the chat with its recaps, as `storysofar import` reads it."""
    return Response(export_chat(service().database, dialog_named(id)), content_type="application/json")


@api.serves("POST", "/dialog/<path:id>/rollback")
def rollback(id: str, body: schemas.VersionNumber) -> schemas.RolledBack:
    """Add a version with the recaps of an earlier one."""
    dialog = dialog_named(id)
    added = story.roll_back(service().chats, dialog, body.version)
    now = history.standing(dialog, history.get_version(service().database, dialog, body.version))
    return schemas.RolledBack(version=added, recaps_in_use=len(now.in_use), recaps_outdated=len(now.outdated))


@api.serves("DELETE", "/dialog/<path:id>/cache")
def clear(id: str) -> schemas.Done:
    """Add an empty version.

    The history and the old versions stay, and nothing is queued.
    """
    if dialog := dialog_if_any(id):
        story.clear(service().chats, dialog)
    return schemas.Done(message="The dialog has no summary now.")


@api.serves("PATCH", "/dialog/<path:id>")
@open_to_clients
def set_options(id: str, body: schemas.Options) -> schemas.Done:
    """Set the dialog's options.

    The dialog need not exist yet.
    """
    if client() and {"user", "memory"} & body.model_fields_set:
        raise Forbidden(NO_JOINING, "not_synced")
    catalogue.describe(service().chats, dialog_or_new(id), **body.model_dump(exclude_unset=True))
    return schemas.Done(message="Saved.")


@api.serves("DELETE", "/dialog/<path:id>")
@open_to_clients
def erase(id: str, query: schemas.EraseQuery) -> schemas.Done:
    """Erase the dialog and all that was made from it, except what another branch still holds."""
    dialog_if_any(id)
    story.erase_dialog(service().chats, tenant(), id, query.keep_carried)
    return schemas.Done(message="The dialog is erased.")


def erase_as_asked(id: str) -> schemas.Done:
    """For a dialog whose id has led the request to another view."""
    return erase(id, checked(schemas.EraseQuery, request.args.to_dict()))

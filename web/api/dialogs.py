"""A dialog's summary, versions and jobs."""

from flask import Blueprint, Response, request

from storysofar.files.exporting import export_chat
from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.policy import Cause
from storysofar.stories import catalogue, history, story
from web import schemas
from web.addresses import reachable_id
from web.context import checked, json_body, json_response, service, tenant
from web.openapi import documented

blueprint = Blueprint("dialogs", __name__)


def dialog_named(id: str) -> Dialog:
    return story.get_dialog(service().chats, tenant(), id)


def dialog_or_new(id: str) -> Dialog:
    return story.dialog_or_new(service().chats, tenant(), reachable_id(id))


@blueprint.get("/dialog/<path:id>/summary")
@documented({200: schemas.CurrentSummary})
def summary(id: str) -> Response:
    """Read the story so far.

    It is null before the first fold, and for an unknown id.
    """
    dialog = story.find_dialog(service().chats, tenant(), id)
    return json_response(schemas.CurrentSummary(dialog_id=id, cached_summary=dialog.plan().text if dialog else None))


@blueprint.post("/dialog/<path:id>/summary")
@documented({202: schemas.JobState}, schemas.FoldRequest)
def fold(id: str) -> Response:
    """Fold now, keeping only the last 4 messages.

    It answers 409 when there is nothing to fold.
    """
    cause = Cause(checked(schemas.FoldRequest, json_body(optional=True)).mode)
    return json_response(schemas.JobState.of(story.request_fold(service().chats, dialog_named(id), cause)), 202)


@blueprint.get("/jobs/<id>")
@documented({200: schemas.JobState})
def job(id: str) -> Response:
    """Read a job's state."""
    return json_response(schemas.JobState.of(story.get_job(service().chats, tenant(), id)))


@blueprint.get("/dialog/<path:id>/summaries")
@documented({200: schemas.Versions}, query=schemas.VersionsQuery)
def versions(id: str) -> Response:
    """List the versions."""
    query, dialog = (
        checked(schemas.VersionsQuery, request.args.to_dict()),
        story.find_dialog(service().chats, tenant(), id),
    )
    found = history.list_versions(service().database, dialog, query.before, query.limit) if dialog else []
    return json_response(schemas.Versions(versions=[schemas.VersionState.of(version) for version in found]))


@blueprint.get("/dialog/<path:id>/diff")
@documented({200: schemas.Diff}, query=schemas.DiffQuery)
def diff(id: str) -> Response:
    """Compare two versions."""
    query = checked(schemas.DiffQuery, request.args.to_dict())
    lines = history.diff_versions(service().database, dialog_named(id), query.old, query.new)
    return json_response(schemas.Diff(diff="\n".join(lines)))


@blueprint.get("/dialog/<path:id>/export")
@documented({200: "A JSON file with the title, the messages and the recaps."})
def export(id: str) -> Response:
    """Export the chat with its recaps, as `storysofar import` reads it."""
    return Response(export_chat(service().database, dialog_named(id)), content_type="application/json")


@blueprint.post("/dialog/<path:id>/rollback")
@documented({200: schemas.RolledBack}, schemas.VersionNumber)
def rollback(id: str) -> Response:
    """Add a version with the recaps of an earlier one."""
    number = checked(schemas.VersionNumber, json_body()).version
    chats, dialog = service().chats, dialog_named(id)
    added = story.roll_back(chats, dialog, number)
    now = history.standing(dialog, history.get_version(service().database, dialog, number))
    used, outdated = len(now.in_use), len(now.outdated)
    return json_response(schemas.RolledBack(version=added, recaps_in_use=used, recaps_outdated=outdated))


@blueprint.delete("/dialog/<path:id>/cache")
@documented({200: schemas.Done})
def clear(id: str) -> Response:
    """Add an empty version.

    The history and the old versions stay, and nothing is queued.
    """
    if dialog := story.find_dialog(service().chats, tenant(), id):
        story.clear(service().chats, dialog)
    return json_response(schemas.Done(message="The dialog has no summary now."))


@blueprint.patch("/dialog/<path:id>")
@documented({200: schemas.Done}, schemas.Options)
def set_options(id: str) -> Response:
    """Set the dialog's options.

    The dialog need not exist yet.
    """
    options = checked(schemas.Options, json_body()).model_dump(exclude_unset=True)
    catalogue.describe(service().chats, dialog_or_new(id), **options)
    return json_response(schemas.Done(message="Saved."))


@blueprint.delete("/dialog/<path:id>")
@documented({200: schemas.Done})
def erase(id: str) -> Response:
    """Erase the dialog and all that was made from it, except what another branch still holds."""
    story.erase_dialog(service().chats, tenant(), id)
    return json_response(schemas.Done(message="The dialog is erased."))

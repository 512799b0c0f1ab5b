"""Correcting a dialog's memory: recaps, pins and stories carried over."""

from flask import Blueprint, Response

from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.policy import Cause
from storysofar.stories import history, pinning, story
from web import schemas
from web.addresses import reachable_id
from web.api.dialogs import dialog_named, dialog_or_new
from web.context import checked, json_body, json_response, service
from web.openapi import documented

blueprint = Blueprint("memory", __name__)


@blueprint.get("/dialog/<path:id>/recaps")
@documented({200: schemas.Recaps})
def recaps(id: str) -> Response:
    """List the recaps in use."""
    dialog = dialog_named(id)
    standing = [schemas.RecapState.of(recap) for recap in dialog.plan().recaps]
    outdated = [schemas.RecapState.of(recap) for recap in history.outdated_edits(service().database, dialog)]
    return json_response(schemas.Recaps(version=dialog.version, recaps=standing, outdated_edits=outdated))


@blueprint.put("/dialog/<path:id>/recaps/<recap_id>")
@documented({200: schemas.VersionNumber}, schemas.Text)
def edit_recap(id: str, recap_id: str) -> Response:
    """Edit a recap, in a new version.

    No fold replaces or merges an edited recap.
    """
    text = checked(schemas.Text, json_body()).text
    return json_response(
        schemas.VersionNumber(version=story.edit_recap(service().chats, dialog_named(id), recap_id, text))
    )


@blueprint.post("/dialog/<path:id>/recaps/<recap_id>/rewrite")
@documented({202: schemas.JobState})
def rewrite_recap(id: str, recap_id: str) -> Response:
    """Have the model write one recap again."""
    job = story.request_fold(service().chats, dialog_named(id), Cause.REWRITE, recap_id)
    return json_response(schemas.JobState.of(job), 202)


@blueprint.get("/dialog/<path:id>/pins")
@documented({200: schemas.Pins})
def pins(id: str) -> Response:
    """List the pins."""
    return _pins(dialog_named(id))


@blueprint.post("/dialog/<path:id>/pins")
@documented({201: schemas.PinState}, schemas.Text)
def pin(id: str) -> Response:
    """Pin a fact, which then stays in every prompt word for word.

    The dialog need not exist yet.
    """
    text = checked(schemas.Text, json_body()).text
    return json_response(schemas.PinState.of(pinning.pin(service().chats, dialog_or_new(id), text)), 201)


@blueprint.delete("/dialog/<path:id>/pins/<pin_id>")
@documented({200: schemas.Done})
def unpin(id: str, pin_id: str) -> Response:
    """Remove a pin."""
    pinning.unpin(service().chats, dialog_named(id), pin_id)
    return json_response(schemas.Done(message="The pin is removed."))


@blueprint.post("/dialog/<path:id>/carry")
@documented({200: schemas.Pins}, schemas.CarryRequest)
def carry(id: str) -> Response:
    """Start this dialog from another's story so far.

    The dialog need not exist yet. It gets the story and the other's pins as pins of its own.
    """
    source = dialog_named(checked(schemas.CarryRequest, json_body()).source)
    return _pins(pinning.carry_over(service().chats, source, reachable_id(id)))


def _pins(dialog: Dialog) -> Response:
    return json_response(schemas.Pins(pins=[schemas.PinState.of(pin) for pin in dialog.pins]))

"""Correcting a dialog's memory: recaps, pins and stories carried over."""

from storysofar.memory.dialog import Dialog
from storysofar.memory.fold.policy import Cause
from storysofar.stories import history, pinning, story
from web import schemas
from web.api.dialogs import dialog_named, dialog_or_new
from web.context import service
from web.guards import open_to_clients
from web.openapi import Api

api = Api("memory", __name__)


@api.serves("GET", "/dialog/<path:id>/recaps")
@open_to_clients
def recaps(id: str) -> schemas.Recaps:
    """List the recaps in use."""
    dialog = dialog_named(id)
    standing = [schemas.RecapState.of(recap) for recap in dialog.plan().recaps]
    outdated = [schemas.RecapState.of(recap) for recap in history.outdated_edits(service().database, dialog)]
    return schemas.Recaps(version=dialog.version, recaps=standing, outdated_edits=outdated)


@api.serves("PUT", "/dialog/<path:id>/recaps/<recap_id>")
@open_to_clients
def edit_recap(id: str, recap_id: str, body: schemas.Text) -> schemas.VersionNumber:
    """Edit a recap, in a new version.

    No fold replaces or merges an edited recap.
    """
    return schemas.VersionNumber(version=story.edit_recap(service().chats, dialog_named(id), recap_id, body.text))


@api.serves("POST", "/dialog/<path:id>/recaps/<recap_id>/rewrite", status=202)
@open_to_clients
def rewrite_recap(id: str, recap_id: str) -> schemas.JobState:
    """Have the model write one recap again."""
    return schemas.JobState.of(story.request_fold(service().chats, dialog_named(id), Cause.REWRITE, recap_id))


@api.serves("GET", "/dialog/<path:id>/pins")
@open_to_clients
def pins(id: str) -> schemas.Pins:
    """List the pins."""
    return _pins(dialog_named(id))


@api.serves("POST", "/dialog/<path:id>/pins", status=201)
@open_to_clients
def pin(id: str, body: schemas.Text) -> schemas.PinState:
    """Pin a fact, which then stays in every prompt word for word.

    The dialog need not exist yet.
    """
    return schemas.PinState.of(pinning.pin(service().chats, dialog_or_new(id), body.text))


@api.serves("DELETE", "/dialog/<path:id>/pins/<pin_id>")
@open_to_clients
def unpin(id: str, pin_id: str) -> schemas.Done:
    """Remove a pin."""
    pinning.unpin(service().chats, dialog_named(id), pin_id)
    return schemas.Done(message="The pin is removed.")


@api.serves("POST", "/dialog/<path:id>/carry")
@open_to_clients
def carry(id: str, body: schemas.CarryRequest) -> schemas.Pins:
    """Start this dialog from another's story so far.

    The dialog need not exist yet. It gets the story and the other's pins as pins of its own.
    """
    return _pins(pinning.carry_over(service().chats, dialog_named(body.source), id, dialog_or_new(id).kind))


def _pins(dialog: Dialog) -> schemas.Pins:
    return schemas.Pins(pins=[schemas.PinState.of(pin) for pin in dialog.pins])

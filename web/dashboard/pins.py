"""Pinning facts, and taking a story on into another chat."""

from dataclasses import asdict

from flask import current_app, request
from flask_babel import gettext as _
from itsdangerous import BadData, URLSafeSerializer
from werkzeug import Response

from storysofar.errors import NotFound
from storysofar.memory.dialog import Dialog
from storysofar.memory.plan.prompt import Pin
from storysofar.stories import characters, pinning
from web.context import service
from web.dashboard.blueprint import Pages
from web.dashboard.chats import story
from web.dashboard.page import dialog_named, done, done_for_the_prompt, go_to

blueprint = Pages("pins", __name__, url_prefix="/story")


@blueprint.post("/pin/<path:id>")
def pin(id: str) -> Response:
    dialog = dialog_named(id)
    pinning.pin(service().chats, dialog, request.form["text"])
    return done_for_the_prompt(_("Pinned. It will be in every prompt."), dialog)


@blueprint.post("/repin/<path:id>")
def edit(id: str) -> Response:
    dialog = dialog_named(id)
    pinning.edit_pin(service().chats, dialog, request.form["pin"], request.form["text"])
    return done_for_the_prompt(_("Saved. The next reply will use your words."), dialog)


@blueprint.post("/unpin/<path:id>")
def unpin(id: str) -> str:
    """The store keeps nothing of a removed pin, so the page holds it for the undo."""
    dialog = dialog_named(id)
    removed, sources = pinning.unpin(service().chats, dialog, request.form["pin"])
    return story(id, undo=_seal(dialog).dumps([asdict(removed), sources]))


@blueprint.post("/restore/<path:id>")
def restore(id: str) -> Response:
    dialog = dialog_named(id)
    try:
        fields, sources = _seal(dialog).loads(request.form["undo"])
    except BadData:
        raise NotFound("That pin was not removed from this chat.", "no_such_pin") from None
    pinning.restore_pin(service().chats, dialog, Pin(**fields), sources)
    return done(_("The pin is back."), "chats.story", id)


@blueprint.post("/continue/<path:id>")
def continue_in_new_chat(id: str) -> Response:
    characters.continue_in_new_chat(service().chats, dialog_named(id), "cancel" not in request.form)
    return go_to("chats.story", id)


@blueprint.post("/take-up/<path:id>")
def take_up(id: str) -> Response:
    dialog, sequel = dialog_named(id), dialog_named(request.form["to"])
    characters.take_up(service().chats, dialog, sequel)
    return done(_("The story is carried over to this chat."), "chats.story", sequel.id)


@blueprint.post("/carry/<path:id>")
def carry(id: str) -> Response:
    heir = pinning.carry_over(service().chats, dialog_named(id), dialog_named(request.form["to"]).id)
    return done(_("The story is carried over to this chat."), "chats.story", heir.id)


def _seal(dialog: Dialog) -> URLSafeSerializer:
    return URLSafeSerializer(str(current_app.secret_key), salt=f"pin of {dialog.pk}")

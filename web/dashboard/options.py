"""A chat's settings: its name, profile and steady prefix, and exporting or erasing it."""

from flask import flash, request
from flask_babel import gettext as _
from werkzeug import Response

from storysofar.chats.profiles import profile_names, profile_of
from storysofar.config.settings import LEAST_BUDGET
from storysofar.errors import BadInput
from storysofar.files.exporting import export_chat
from storysofar.reports import listing
from storysofar.store.library import Among
from storysofar.stories import characters, story
from web.context import service, tenant
from web.dashboard.blueprint import Pages
from web.dashboard.page import dialog_named, done, download, go_to, render

MOST_HEIRS = 50

blueprint = Pages("options", __name__, url_prefix="/story")


@blueprint.get("/options/<path:id>")
def show(id: str) -> str:
    dialog, database = dialog_named(id), service().database
    return render(
        "options.html",
        dialog,
        profiles=profile_names(service().settings),
        profile=profile_of(service().settings, dialog),
        others=[chat for chat in listing.recent_chats(database, tenant(), MOST_HEIRS) if chat.pk != dialog.pk],
        shelf=listing.characters(database, Among(tenant())),
        sequels=listing.sequels(database, dialog),
        can_be_continued=characters.can_be_continued(dialog),
        awaits_sequel=characters.awaits_sequel(database, dialog),
    )


@blueprint.post("/rename/<path:id>")
def rename(id: str) -> Response:
    dialog = dialog_named(id)
    if not request.form["text"].strip():
        flash(_("A name cannot be empty."), "warning")
        return go_to("options.show", id)
    story.set_options(service().chats, dialog, title=request.form["text"])
    return done(_("Saved."), "options.show", id)


@blueprint.post("/card/<path:id>")
def move(id: str) -> Response:
    characters.move_chats(service().database, tenant(), [dialog_named(id).id], request.form["card"] or None)
    return done(_("Saved."), "chats.story", id)


@blueprint.post("/memory/<path:id>")
def tune_memory(id: str) -> Response:
    dialog, budget = dialog_named(id), request.form["budget_tokens"].strip()
    if budget and not (budget.isdecimal() and len(budget) < 9 and int(budget) >= LEAST_BUDGET):
        raise BadInput(f"A budget is a whole number from {LEAST_BUDGET} up.", "bad_budget")
    remember = {"on": True, "off": False}.get(request.form["remember_hidden"])
    story.set_options(service().chats, dialog, budget_tokens=int(budget) if budget else None, remember_hidden=remember)
    return done(_("Saved."), "options.show", id)


@blueprint.post("/profile/<path:id>")
def choose_profile(id: str) -> Response:
    story.set_options(service().chats, dialog_named(id), profile=request.form["profile"])
    return done(_("Saved."), "options.show", id)


@blueprint.post("/steady/<path:id>")
def switch_steady(id: str) -> Response:
    story.set_options(service().chats, dialog_named(id), steady_prefix=request.form["steady"] == "on")
    return done(_("Saved."), "chats.cost", id)


@blueprint.get("/export/<path:id>")
def export(id: str) -> Response:
    dialog = dialog_named(id)
    return download(dialog, export_chat(service().database, dialog), ".json")


@blueprint.get("/erase/<path:id>")
def confirm_erase(id: str) -> str:
    dialog = dialog_named(id)
    return render("erase.html", dialog, sequels=listing.sequels(service().database, dialog))


@blueprint.post("/erase/<path:id>")
def erase(id: str) -> Response:
    dialog = dialog_named(id)
    if "sure" not in request.form:
        raise BadInput("Confirm the erasure.", "not_confirmed")
    story.erase_dialog(service().chats, dialog.tenant, dialog.id)
    return done(_("The chat is erased."), "library.index")

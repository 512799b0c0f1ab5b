"""The library: all chats, by character and by search."""

from flask import flash, redirect, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from werkzeug import Response

from storysofar.reports import listing
from storysofar.store.dialogs import storable
from storysofar.store.library import Among
from storysofar.stories import characters
from web.context import service, tenant
from web.dashboard.blueprint import Pages
from web.dashboard.links import here
from web.dashboard.page import name_new_chats, page_number, render

blueprint = Pages("library", __name__)


@blueprint.get("/chats")
def index() -> ResponseReturnValue:
    name_new_chats()
    database, search = service().database, request.args.get("q", "")[:200].strip()
    among = Among(tenant(), storable(request.args.get("card", "")) or None, "all" in request.args)
    shelf = listing.characters(database, among) if among.card or not search else []
    if among.card and not shelf:  # its chats have been erased, or put under another card
        return redirect(here(card=None))
    found = listing.find_chats(database, among, search, page_number())
    shares = among.card and characters.shares_memory(database, tenant(), among.card)
    unconfirmed = listing.unconfirmed(database, among) if shares else []
    doubtful = [] if among.card or search else [each for each in listing.sharing(database, tenant()) if each.guessed]
    return render(
        "library.html",
        shares=shares,
        unconfirmed=unconfirmed,
        doubtful=doubtful,
        found=found,
        search=search,
        among=among,
        shelf=shelf,
    )


@blueprint.post("/character/name")
def rename() -> Response:
    if name := storable(request.form["text"]).strip():
        characters.rename_character(service().database, tenant(), request.form["card"], name)
        flash(_("Saved."))
    else:
        flash(_("A name cannot be empty."), "warning")
    return _back()


@blueprint.post("/character/memory")
def share_memory() -> Response:
    characters.share_memory(service().database, tenant(), request.form["card"], request.form["share"] == "on")
    return _back()


@blueprint.post("/character/chats")
def confirm_chats() -> Response:
    card = None if "apart" in request.form else request.form["card"]
    characters.move_chats(service().database, tenant(), request.form.getlist("chat"), card)
    return _back()


def _back() -> Response:
    return redirect(url_for("library.index", card=request.form["card"]), 303)

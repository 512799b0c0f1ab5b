"""The reader: every message of a chat."""

from flask import redirect, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from storysofar.reports.reader import Reader, page_with
from storysofar.stories.start import can_move_start, lost_by_moving, move_start
from web.context import service
from web.dashboard.blueprint import Pages
from web.dashboard.page import dialog_named, done, page_number, render

blueprint = Pages("reader", __name__, url_prefix="/story")


@blueprint.get("/read/<path:id>")
def show(id: str) -> ResponseReturnValue:
    dialog = dialog_named(id)
    reader, search = Reader(dialog), request.args.get("q", "")[:200].strip()
    turn, number = request.args.get("turn", type=int), request.args.get("message", type=int)
    if number := number if turn is None else reader.start_of(turn):
        in_head = 1 if number < 0 else None
        return redirect(
            url_for("reader.show", id=id, page=page_with(number), head=in_head, _anchor=f"message-{number}")
        )
    page = reader.search(service().database, search, page_number()) if search else reader.page(page_number())
    if loose := bool(search) and not page.total:
        page = reader.search_loosely(service().database, search, page_number())
    return render(
        "reader.html",
        dialog,
        page=page,
        search=search,
        loose=loose,
        turns=reader.turns,
        head=reader.head() if page.number == 1 else [],
        movable=can_move_start(dialog),
    )


@blueprint.post("/start/<path:id>")
def set_start(id: str) -> ResponseReturnValue:
    dialog, position = dialog_named(id), request.form.get("position", -1, type=int)
    if "sure" not in request.form and (lost := lost_by_moving(dialog, position)):
        return render("move_start.html", dialog, position=position, lost=lost)
    move_start(service().chats, dialog, position)
    return done(_("The story now starts there."), "reader.show", id)

"""Editing a recap beside its source, and asking for folds."""

from flask import redirect, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from werkzeug import Response

from storysofar.chats.profiles import load_profile
from storysofar.folds.writing import likely_cost
from storysofar.memory.fold.policy import Cause
from storysofar.memory.recap import Recap
from storysofar.reports import reading
from storysofar.stories import facts, story
from web.context import service
from web.dashboard.blueprint import Pages
from web.dashboard.formats import currency
from web.dashboard.page import dialog_named, done, done_for_the_prompt, go_to, page_number, render

blueprint = Pages("recaps", __name__, url_prefix="/story")


@blueprint.get("/recap/<recap_id>/<path:id>")
def show(id: str, recap_id: str, asking: bool = False) -> str:
    dialog = dialog_named(id)
    placement = reading.find_recap(dialog, recap_id)
    page = reading.source_messages(dialog, placement, page_number())
    parts = reading.parts_of(dialog, placement)
    return render("recap.html", dialog, placement=placement, parts=parts, page=page, asking=asking)


@blueprint.post("/recap/<recap_id>/<path:id>")
def edit(id: str, recap_id: str) -> Response:
    dialog = dialog_named(id)
    recap = reading.find_recap(dialog, recap_id).recap
    if not _was_typed_in(recap):
        return done(_("Nothing was changed."), "chats.story", id)
    story.edit_recap(service().chats, dialog, recap_id, request.form["text"])
    if names := facts.name_left_in_facts(dialog, recap.text, request.form["text"]):
        return redirect(url_for("facts.show", id=id, old=names[0], new=names[1], offer=1, _anchor="rename"), 303)
    return done_for_the_prompt(_("Saved. The next reply will use your words."), dialog)


@blueprint.post("/rewrite/<recap_id>/<path:id>")
def rewrite(id: str, recap_id: str) -> ResponseReturnValue:
    dialog = dialog_named(id)
    recap = reading.find_recap(dialog, recap_id).recap
    if "sure" not in request.form and (recap.edited or _was_typed_in(recap)):
        return show(id, recap_id, asking=True)
    story.request_fold(service().chats, dialog, Cause.REWRITE, recap_id)
    return go_to("chats.story", id)


@blueprint.post("/fold/<path:id>")
def fold(id: str) -> Response:
    story.request_fold(service().chats, dialog_named(id), Cause.INCREMENTAL)
    return go_to("chats.story", id)


@blueprint.post("/redo/<path:id>")
def redo(id: str) -> ResponseReturnValue:
    """Writes all recaps again, with the profile that is ticked, once the user has seen the cost."""
    chats, dialog = service().chats, dialog_named(id)
    profile = load_profile(chats.settings, request.form["profile"]).name
    if "sure" not in request.form:
        sizes = [
            dialog.transcript.tokens(span.start, span.stop)
            for span in story.spans_to_fold(chats.settings, dialog, Cause.FULL)
        ]
        cost = likely_cost(chats, dialog, sizes, currency())
        return render("redo.html", dialog, profile=profile, tokens=sum(sizes), cost=cost)
    story.set_options(chats, dialog, profile=profile)
    story.request_fold(chats, dialog, Cause.FULL)
    return go_to("chats.story", id)


def _was_typed_in(recap: Recap) -> bool:
    """Browsers change line ends by themselves."""
    return request.form["text"].strip().splitlines() != recap.text.strip().splitlines()

"""A chat's versions: the list, what changed, and rolling back."""

from flask import flash, request
from flask_babel import gettext as _
from werkzeug import Response

from storysofar.chats.policy import fold_status
from storysofar.folds.writing import likely_cost
from storysofar.reports.changes import changes
from storysofar.reports.paging import page_of
from storysofar.reports.rollback import effect_of
from storysofar.stories import history, story
from web.context import service
from web.dashboard.blueprint import Pages
from web.dashboard.formats import currency
from web.dashboard.page import dialog_named, done, go_to, page_number, render

PAGE_SIZE = 15

blueprint = Pages("versions", __name__, url_prefix="/story")


@blueprint.get("/versions/<path:id>")
def index(id: str) -> str:
    dialog = dialog_named(id)
    page = page_of(range(dialog.version, 0, -1), page_number(), PAGE_SIZE)
    versions = history.list_versions(service().database, dialog, page.items[0] + 1, PAGE_SIZE) if page.items else []
    outdated = versions and versions[0].number == dialog.version and history.standing(dialog, versions[0]).outdated
    return render("versions.html", dialog, page=page, versions=versions, outdated=outdated)


@blueprint.get("/version/<int:number>/<path:id>")
def diff(id: str, number: int) -> str:
    dialog, old = dialog_named(id), request.args.get("old", number - 1, type=int)
    version = history.get_version(service().database, dialog, number)
    before = history.get_version(service().database, dialog, old).text if old else ""
    return render("diff.html", dialog, version=version, old=old, changes=changes(before, version.text))


@blueprint.get("/rollback/<int:number>/<path:id>")
def confirm(id: str, number: int) -> str:
    chats, dialog = service().chats, dialog_named(id)
    version = history.get_version(chats.database, dialog, number)
    effect = effect_of(dialog, version.recaps, fold_status(chats.settings, dialog).policy.budget)
    unfolded = effect.tokens_then - effect.tokens_now
    refolding = likely_cost(chats, dialog, [unfolded], currency()) if effect.over_budget else None
    standing = history.standing(dialog, version)
    return render("rollback.html", dialog, version=version, standing=standing, effect=effect, refolding=refolding)


@blueprint.post("/rollback/<int:number>/<path:id>")
def roll_back(id: str, number: int) -> Response:
    story.roll_back(service().chats, dialog_named(id), number)
    dialog = dialog_named(id)
    standing = history.standing(dialog, history.get_version(service().database, dialog, number))
    if not standing.outdated:
        return done(_("The story is back at version %(number)s.", number=number), "chats.story", id)
    if standing.in_use:
        flash(
            _("Only part of version %(number)s is in use: some of its messages have changed.", number=number), "warning"
        )
    else:
        flash(_("No recap of version %(number)s is in use: its messages have changed.", number=number), "warning")
    return go_to("chats.story", id)

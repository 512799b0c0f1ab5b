"""A chat's facts: reading, correcting, pinning and removing them."""

from collections.abc import Callable

from flask import flash, redirect, request, url_for
from flask_babel import gettext as _
from werkzeug import Response

from storysofar.files.lorebook import export_lorebook
from storysofar.reports.paging import page_of
from storysofar.stories import facts
from web.context import service
from web.dashboard.blueprint import Pages
from web.dashboard.page import dialog_named, download, render

PAGE_SIZE = 60
VIEWS: dict[str, Callable[[facts.Entry], bool]] = {
    "all": lambda entry: not entry.fact.removed,
    "prompt": lambda entry: entry.in_prompt,
    "yours": lambda entry: entry.fact.is_marked and not entry.fact.removed,
    "removed": lambda entry: entry.fact.removed,
}

blueprint = Pages("facts", __name__, url_prefix="/story")


@blueprint.get("/facts/<path:id>")
def show(id: str) -> str:
    dialog, search = dialog_named(id), request.args.get("q", "")[:200].strip()
    view = chosen if (chosen := request.args.get("view", "")) in VIEWS else "all"
    found = facts.list_facts(service().database, dialog, search)
    # The fact that was just changed keeps its place, so that the change can be undone there.
    changed = request.args.get("changed")
    entries = [entry for entry in found.standing if VIEWS[view](entry) or entry.fact.id == changed]
    at = next((at for at, entry in enumerate(entries) if entry.fact.id == changed), 0)
    return render(
        "facts.html",
        dialog,
        page=page_of(entries, request.args.get("page", at // PAGE_SIZE + 1, type=int), PAGE_SIZE),
        counts={name: sum(map(belongs, found.standing)) for name, belongs in VIEWS.items()},
        outdated=found.outdated,
        search=search,
        view=view,
    )


@blueprint.post("/fact/<path:id>")
def change(id: str) -> Response:
    form = request.form
    flags = {name: form[name] == "1" for name in ("pinned", "removed") if name in form}
    lasting = "lasting" in form if "text" in form else None
    wanted = facts.Change(form.get("subject"), form.get("text"), lasting, **flags)
    facts.change_fact(service().chats, dialog_named(id), form["fact"], wanted)
    return _back(id, form["fact"])


@blueprint.post("/drop-fact/<path:id>")
def dismiss(id: str) -> Response:
    facts.remove_fact(service().chats, dialog_named(id), request.form["fact"])
    return _back(id)


@blueprint.post("/rename-in-facts/<path:id>")
def rename(id: str) -> Response:
    dialog, old, new = dialog_named(id), request.form["old"], request.form["new"]
    if not (count := facts.rename(service().chats, dialog, old, new)):
        flash(_("No fact has these words. Upper and lower case count."), "warning")
        return redirect(url_for("facts.show", id=id, old=old, new=new), 303)
    flash(_("Facts changed: %(count)s. You can take this back under Versions.", count=count))
    return redirect(url_for("facts.show", id=id, q=new), 303)


@blueprint.get("/lorebook/<path:id>")
def lorebook(id: str) -> Response:
    dialog = dialog_named(id)
    return download(dialog, export_lorebook(dialog), "-lorebook.json")


def _back(id: str, changed: str | None = None) -> Response:
    """To the fact, within the same search."""
    q, view = request.args.get("q"), request.args.get("view")
    anchor = changed and f"fact-{changed}"
    return redirect(url_for("facts.show", id=id, q=q, view=view, changed=changed, _anchor=anchor), 303)

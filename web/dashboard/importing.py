"""Importing chats from files: the likely cost first, then the progress."""

from typing import IO

from flask import flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from storysofar.chats.profiles import profile_names
from storysofar.errors import BadInput, Conflict, Refusal, TooLarge
from storysofar.files.chat_file import LeftOut
from storysofar.files.gathering import Gathering, is_wanted
from storysofar.files.importing import estimate, import_chats
from storysofar.files.refusals import BadFile, Remedy, UnknownFile
from storysofar.reports.activity import recent_imports
from storysofar.store.library import ONE_OFF_LENGTH
from web.context import MOST_BODY_BYTES, service, tenant
from web.dashboard.blueprint import Pages
from web.dashboard.errors import explained
from web.dashboard.formats import currency
from web.dashboard.page import done, go_to, render

# Chats pack to about a quarter of their size. This bounds the work of one upload.
MOST_UNPACKED_BYTES = 8 * MOST_BODY_BYTES
MOST_FILES = 20_000

blueprint = Pages("importing", __name__, url_prefix="/import")


@blueprint.url_value_preprocessor
def allow_a_whole_folder(endpoint: str | None, values: object) -> None:
    """This hook is the one that runs before the form is parsed for its token."""
    request.max_form_parts = MOST_FILES


@blueprint.get("")
def show(**outcome: object) -> str:
    imports, profiles = recent_imports(service().chats, tenant()), profile_names(service().settings)
    return render(
        "import.html", None, imports=imports, profiles=profiles, kinds=_kinds(), in_words=_in_words, **outcome
    )


@blueprint.get("/progress")
def progress() -> str:
    return render_template("imports.html", imports=recent_imports(service().chats, tenant()))


@blueprint.post("/estimate")
def check() -> str:
    """Nothing is kept: the browser sends the files again to import them."""
    found = _uploaded()
    return show(
        found=found, likely=estimate(service().chats, tenant(), found.chats, profile=_profile(), currency=currency())
    )


@blueprint.post("")
def start() -> ResponseReturnValue:
    found = _uploaded()
    if not found.chats:
        return show(found=found)
    estimate(service().chats, tenant(), found.chats, profile=_profile())  # so that a refusal stores nothing
    folding = short = False
    for imported in import_chats(service().chats, tenant(), found.chats, profile=_profile()):
        folding |= imported.job is not None
        short |= len(imported.dialog.transcript) <= ONE_OFF_LENGTH
    if len(found.chats) == 1:
        return done(_("The chat is imported."), "chats.story", imported.dialog.id)
    flash(_("The chats are imported."))
    if folding:
        return go_to("importing.show")
    # The library hides the shortest chats unless it is asked for all.
    return redirect(url_for("library.index", all=1 if short else None), 303)


@blueprint.errorhandler(BadInput)
@blueprint.errorhandler(Conflict)
@blueprint.errorhandler(TooLarge)
def refused(refusal: Refusal) -> ResponseReturnValue:
    return show(problem=_explained(refusal)), refusal.status


def _explained(refusal: Refusal) -> tuple[str, str | None]:
    """The refusal's own message names the file."""
    if isinstance(refusal, UnknownFile):
        return _("%(name)s is an unknown kind of file. Nothing was imported.", name=refusal.name), None
    if isinstance(refusal, BadFile):
        return _("Nothing was imported. %(why)s", why=_in_words(refusal)), refusal.cause
    words = {
        "bad_file": _("This file cannot be read as a chat. Nothing was imported."),
        "dialog_id_taken": _("Another chat has this chat's id. Erase that one first. Nothing was imported."),
    }
    return (words[refusal.code], refusal.message) if refusal.code in words else explained(refusal)


def _in_words(fault: BadFile) -> str:
    """Where the fault is and what to do about it. Its technical cause is known only in English."""
    remedies = {
        Remedy.MEND: _("It is damaged. Mend it, or export the chat again."),
        Remedy.UTF8: _("It is not UTF-8. Save the file again as UTF-8."),
        Remedy.SPLIT: _("The chat has too many messages. Split it there."),
        Remedy.UNPACK: _("This ZIP is damaged or has a password. Unpack it, and import the folder."),
        Remedy.DOWNLOAD: _("It holds only links. Download conversations-000.zip from its link, and import that."),
        Remedy.COMMAND: _(
            "It holds too much for one upload. Import it in parts, or with the command storysofar import."
        ),
    }
    place = _("%(name)s, line %(line)s", name=fault.name, line=fault.line) if fault.line else fault.name
    return f"{place}: {remedies[fault.remedy]}"


def _kinds() -> dict[LeftOut, str]:
    return {
        LeftOut.BRANCHES: _("Messages on other branches or swipes"),
        LeftOut.THOUGHTS: _("The model's thoughts"),
        LeftOut.TOOLS: _("Tool calls and results"),
        LeftOut.DOCUMENTS: _("Canvas documents and artifacts"),
        LeftOut.FILES: _("Pictures and files"),
        LeftOut.BLANK: _("Messages with no text"),
        LeftOut.OTHER: _("Notices and other parts"),
    }


def _profile() -> str | None:
    return request.form.get("profile") or None


def _uploaded() -> Gathering:
    files, folder = _chosen("files"), _chosen("folder")
    if not (files or folder):
        raise BadInput("Choose a file.", "no_file")
    merged = {"yes": True, "no": False}.get(request.form.get("merged", ""))
    found = Gathering(merged, room=MOST_UNPACKED_BYTES, longest=MOST_BODY_BYTES)
    for stream, name in files:
        found.add_file(stream, name)
    if folder:
        # A browser names each file by its path, starting with the folder that was chosen.
        members = ((stream, name) for stream, name in folder if is_wanted(name.split("/", 1)[-1]))
        found.add_folder(folder[0][1].partition("/")[0], members)
    return found


def _chosen(field: str) -> list[tuple[IO[bytes], str]]:
    return [(file.stream, file.filename) for file in request.files.getlist(field) if file.filename]

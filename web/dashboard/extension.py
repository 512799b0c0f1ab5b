"""Installing the SillyTavern extension."""

from io import BytesIO

from flask import Response, flash, request, send_file
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from storysofar.errors import Refusal
from storysofar.setup.extension import extension_zip, install_extension
from web.dashboard.blueprint import Pages
from web.dashboard.errors import explained
from web.dashboard.page import go_to, render
from web.dashboard.settings import require_owner

blueprint = Pages("extension", __name__, url_prefix="/extension")


@blueprint.get("")
def show(problem: tuple[str, str | None] | None = None) -> str:
    return render("extension.html", problem=problem)


@blueprint.get("/download")
def download() -> Response:
    return send_file(BytesIO(extension_zip(_address())), as_attachment=True, download_name="storysofar-extension.zip")


@blueprint.post("")
def install() -> ResponseReturnValue:
    """Only for the owner, since it writes to the server's disk."""
    require_owner()
    try:
        folder = install_extension(request.form.get("folder", ""), _address())
    except Refusal as refusal:
        words = {
            "installed_from_git": _("SillyTavern has installed it already. Update it there, under Manage extensions."),
            "no_sillytavern": _("That folder holds no SillyTavern, or one that has never been started."),
            "sillytavern_not_running": _("Cannot tell where SillyTavern is. Start it, or enter its folder."),
        }
        return show((words[refusal.code], None) if refusal.code in words else explained(refusal)), refusal.status
    flash(_("Installed in %(folder)s. Now reload SillyTavern's page.", folder=folder))
    return go_to("extension.show")


def _address() -> str:
    return request.host_url.rstrip("/")

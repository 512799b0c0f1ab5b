"""What every page needs: its frame, the chat that it is about, and the way back after a form."""

import re
import time
from io import BytesIO

from flask import current_app, flash, g, redirect, render_template, request, send_file, session, url_for
from flask_babel import gettext as _
from werkzeug import Response

from storysofar.access.keys import OWNER
from storysofar.chores.cataloguing import name_chats
from storysofar.memory.dialog import Dialog
from storysofar.reports.alarms import alarms
from storysofar.reports.listing import listed
from storysofar.stories.story import get_dialog
from web.context import service, tenant

NAMING_SECONDS = 0.03
MOST_DISMISSED = 20


def render(template: str, dialog: Dialog | None = None, **values: object) -> str:
    found = alarms(service().chats, tenant(), time.monotonic() - current_app.extensions["started"], dialog)
    row = dialog and listed(service().database, dialog)
    frame = {"alarms": found, "owner": g.tenant == OWNER, "dismissed": session.get("dismissed", ())}
    return render_template(template, dialog=dialog, listed=row, **frame, **values)


def name_new_chats() -> None:
    """So that a chat that has just begun is under its character without waiting for the worker."""
    name_chats(service().database, tenant(), NAMING_SECONDS)


def dialog_named(id: str) -> Dialog:
    return get_dialog(service().chats.cache, tenant(), id)


def page_number() -> int:
    return request.args.get("page", 1, type=int)


def dismiss(notice: str) -> None:
    """For this browser."""
    session["dismissed"] = [*session.get("dismissed", ()), notice[:40]][-MOST_DISMISSED:]


def done(message: str, endpoint: str, id: str | None = None) -> Response:
    flash(message)
    return go_to(endpoint, id)


def done_for_the_prompt(promise: str, dialog: Dialog) -> Response:
    """The comparison group's requests pass through as they came, so the promise would not hold there."""
    if dialog.in_control_group:
        flash(_("Saved, but this chat is in the comparison group, whose prompts get no pins or recaps."), "warning")
    else:
        flash(promise)
    return go_to("chats.story", dialog.id)


def download(dialog: Dialog, content: bytes, ending: str) -> Response:
    """A file that is named after the chat."""
    row = listed(service().database, dialog)
    name = re.sub(r"\W+", "-", f"{row.character or ''} {row.title}" if row else "")[:60].strip("-") or "chat"
    return send_file(BytesIO(content), as_attachment=True, download_name=name + ending)


def go_to(endpoint: str, id: str | None = None) -> Response:
    return redirect(url_for(endpoint, id=id), 303)

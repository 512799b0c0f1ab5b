"""Approving a client for synced chats, and taking that back."""

from flask import request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from storysofar.access.keys import approve_client, check_client
from storysofar.store.access import read_clients, remove_clients
from storysofar.store.dialogs import storable
from web.context import service, tenant
from web.dashboard.blueprint import Pages
from web.dashboard.page import done, render

blueprint = Pages("connecting", __name__, url_prefix="/connect")


@blueprint.get("")
def show() -> str:
    """With `origin` and `code`, it asks about that client. It always lists those that are approved."""
    origin, code = request.args.get("origin"), request.args.get("code", "")
    if origin is not None:
        check_client(origin, code)
    approved, providers = service().database.query(read_clients, tenant()), service().chats.providers
    asking = None if any(client.hash == code for client in approved) else origin
    writer = chosen[0] if (chosen := providers.chosen_summariser()) else None
    return render("connect.html", asking=asking, code=code, approved=approved, writer=writer, default=providers.default)


@blueprint.post("")
def approve() -> ResponseReturnValue:
    approve_client(service().database, tenant(), request.form["origin"], request.form["code"])
    return done(_("Connected. You can close this tab and go back to your chat."), "connecting.show")


@blueprint.post("/remove")
def remove() -> ResponseReturnValue:
    service().database.change(remove_clients, tenant(), storable(request.form["code"]))
    return done(_("Disconnected. Its chats stay here until you erase them."), "connecting.show")

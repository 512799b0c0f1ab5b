"""Logging in with an access key, and out again."""

import re

from flask import current_app, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from storysofar.access import logins
from storysofar.access.keys import OWNER
from storysofar.errors import RateLimited, Unauthorized
from web.context import service
from web.dashboard.blueprint import Pages, check_token
from web.dashboard.errors import explained
from web.guards import gate

WRONG_KEYS = RateLimitItemPerMinute(10)  # for each address and each web process

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")

blueprint = Pages("login", __name__, public=True)


@blueprint.get("/login")
def form() -> ResponseReturnValue:
    return render_template("login.html") if gate().required() else redirect(url_for("overview.show"))


@blueprint.post("/login")
def log_in() -> ResponseReturnValue:
    check_token()
    if gate().required():
        try:
            session["ticket"] = _ticket_for(request.form["key"])
        except Unauthorized as refusal:
            return render_template("login.html", problem=explained(refusal)), refusal.status
        session.permanent = True
        session.pop("csrf_token", None)
    back = request.args.get("next", "")
    return redirect(back if _OWN_PATH.fullmatch(back) else url_for("overview.show"), 303)


@blueprint.post("/logout")
def log_out() -> ResponseReturnValue:
    """It takes no token, so that it works from a tab older than the login. The Origin guard keeps other sites out."""
    if ticket := session.pop("ticket", None):
        logins.log_out(service().database, ticket)
    return redirect(url_for("login.form"), 303)


def _ticket_for(key: str) -> str:
    if "wrong_keys" not in current_app.extensions:
        current_app.extensions["wrong_keys"] = FixedWindowRateLimiter(MemoryStorage())
    wrong_keys, address = current_app.extensions["wrong_keys"], request.remote_addr or ""
    if not wrong_keys.test(WRONG_KEYS, address):
        raise RateLimited("Too many wrong keys.", "rate_limited", WRONG_KEYS.get_expiry())
    try:
        # A link logs in by itself, so another tenant could use one to have the user work in the wrong account.
        if "scanned" in request.form and gate().tenant(key) != OWNER:
            raise Unauthorized("Only the owner's key logs in from a link.", "not_logged_in")
        return logins.log_in(service().database, gate(), key)
    except Unauthorized:
        wrong_keys.hit(WRONG_KEYS, address)
        raise

"""The front page: money, the cache, and anything that needs attention."""

from flask import request
from werkzeug import Response

from storysofar.reports.activity import failing_chats, is_unused
from storysofar.reports.listing import recent_chats
from storysofar.reports.trends import PERIODS, spending
from web.context import service, tenant
from web.dashboard import setup
from web.dashboard.blueprint import Pages
from web.dashboard.formats import currency
from web.dashboard.page import dismiss, go_to, name_new_chats, render

blueprint = Pages("overview", __name__)


@blueprint.get("/")
def show() -> str:
    if is_unused(service().database, tenant()):
        return setup.show()
    name_new_chats()
    asked = request.args.get("days", 0, type=int)
    days = asked if asked in PERIODS else 30
    return render(
        "overview.html",
        days=days,
        periods=PERIODS,
        spending=spending(service().database, tenant(), days, currency()),
        failing=failing_chats(service().database, tenant()),
        chats=recent_chats(service().database, tenant(), 5),
    )


@blueprint.post("/dismiss")
def dismiss_notice() -> Response:
    dismiss(request.form["notice"])
    id = request.form.get("chat")
    return go_to("chats.story", id) if id else go_to("overview.show")

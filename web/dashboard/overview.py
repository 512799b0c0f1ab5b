"""The front page: money, the cache, and anything that needs attention."""

from flask import request
from werkzeug import Response

from storysofar.reports.activity import failing_chats, is_unused
from storysofar.reports.listing import recent_chats
from storysofar.reports.obstacles import latest_unfolded
from storysofar.reports.report import report, total
from storysofar.reports.trends import PERIODS, spending
from storysofar.store.ledger import start_of_last
from storysofar.store.spending import sum_synced_tokens
from web.context import service, tenant
from web.dashboard import setup
from web.dashboard.blueprint import Pages
from web.dashboard.formats import currency
from web.dashboard.page import dismiss, go_to, name_new_chats, render
from web.dashboard.settings import require_owner

blueprint = Pages("overview", __name__)


@blueprint.get("/")
def show() -> str:
    if is_unused(service().database, tenant()):
        return setup.show()
    name_new_chats()
    days = _days()
    return render(
        "overview.html",
        days=days,
        periods=PERIODS,
        spending=spending(service().database, tenant(), days, currency()),
        synced_tokens=service().database.query(sum_synced_tokens, tenant(), start_of_last(days)),
        unfolded=latest_unfolded(service().chats, tenant()),
        failing=failing_chats(service().database, tenant()),
        chats=recent_chats(service().database, tenant(), 5),
    )


@blueprint.get("/spending")
def server() -> str:
    """Every access key together, which is what the daily cap counts."""
    require_owner()
    days = _days()
    today, period = (report(service().database, currency(), None, "key", count) for count in (1, days))
    return render(
        "spending.html",
        days=days,
        periods=PERIODS,
        today=total(today),
        total=total(period),
        keys=period,
        today_by_key={row.label: row.cost for row in today},
    )


@blueprint.post("/dismiss")
def dismiss_notice() -> Response:
    dismiss(request.form["notice"])
    id = request.form.get("chat")
    return go_to("chats.story", id) if id else go_to("overview.show")


def _days() -> int:
    asked = request.args.get("days", 0, type=int)
    return asked if asked in PERIODS else 30

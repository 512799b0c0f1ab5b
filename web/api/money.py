"""The bill, the cache doctor, feedback and metrics."""

from flask import Response

from storysofar.access.keys import OWNER
from storysofar.errors import Forbidden
from storysofar.reports.report import as_csv, report, total, turns
from storysofar.reports.trial import compare_groups, rate_last_reply
from storysofar.reports.verdict import cheaper_summariser, verdict
from web import money_schemas as schemas
from web.api.dialogs import dialog_named
from web.context import service, tenant
from web.openapi import Api
from web.schemas import Done

api = Api("money", __name__)


@api.serves("GET", "/report", answers={200: schemas.Report})
def spending(query: schemas.ReportQuery) -> schemas.Report | Response:
    """Read what was spent and saved, as JSON or CSV.

    A key sees its own calls. The owner's report by key covers every key.
    """
    currency = service().settings.currency
    whose = None if query.by == "key" and tenant() == OWNER and not query.user else _whose(query.all_keys)
    dialog = None if query.dialog is None else dialog_named(query.dialog).pk
    if (query.by in ("chat", "user") or query.user) and whose is None:
        raise Forbidden("Dialogs and end users are seen only by their own key. Leave out `all_keys`.", "own_chats_only")
    rows = report(service().database, currency, whose, query.by, query.days, dialog, query.user)
    if query.format == "csv":
        download = {"Content-Disposition": f'attachment; filename="storysofar-by-{query.by}.csv"'}
        return Response(as_csv(rows, query.by, currency), content_type="text/csv; charset=utf-8", headers=download)
    return schemas.Report(currency=currency, by=query.by, rows=rows, total=total(rows))


@api.serves("GET", "/report/groups")
def groups(query: schemas.PeriodQuery) -> schemas.Groups:
    """Compare folded chats with the share that is left unfolded."""
    found = compare_groups(service().database, service().settings.currency, _whose(query.all_keys), query.days)
    return schemas.Groups(currency=service().settings.currency, groups=found)


@api.serves("GET", "/dialog/<path:id>/doctor")
def doctor(id: str, query: schemas.DoctorQuery) -> schemas.Diagnosis:
    """Read where each request's prompt parted from the one before, the costliest cause and its remedy."""
    dialog, chats, currency = dialog_named(id), service().chats, service().settings.currency
    return schemas.Diagnosis(
        currency=currency,
        verdict=verdict(chats, dialog, currency),
        cheaper_summariser=cheaper_summariser(chats.database, chats.providers, dialog, currency),
        requests=list(map(schemas.DiagnosedRequest.of, turns(chats.database, currency, dialog.pk, query.limit))),
    )


@api.serves("POST", "/dialog/<path:id>/feedback")
def feedback(id: str, body: schemas.Feedback) -> Done:
    """Rate the dialog's last reply."""
    rate_last_reply(service().database, dialog_named(id).pk, body.rating)
    return Done(message="Saved.")


@api.serves("GET", "/metrics", answers={200: "Prometheus's text format."})
def metrics() -> Response:
    """Read the whole service's metrics. Only the owner may."""
    from storysofar.reports.metrics import exposition

    _whose(all_keys=True)
    text = exposition(service().database, service().settings.currency)
    return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")


def _whose(all_keys: bool) -> str | None:
    if all_keys and tenant() != OWNER:
        raise Forbidden("This covers every key, so it needs the owner's key.", "owner_only")
    return None if all_keys else tenant()

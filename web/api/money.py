"""The bill, the cache doctor, feedback and metrics."""

from dataclasses import asdict
from datetime import UTC, datetime

from flask import Blueprint, Response, request

from storysofar.access import OWNER
from storysofar.errors import Forbidden
from storysofar.reports.report import report, total, turns
from storysofar.reports.spreadsheet import as_csv
from storysofar.reports.summariser import cheaper_summariser
from storysofar.reports.trial import compare_groups, rate_last_reply
from storysofar.reports.verdict import verdict
from web import money_schemas as schemas
from web.api.dialogs import dialog_named
from web.context import checked, json_body, json_response, service, tenant
from web.openapi import documented
from web.schemas import Done

blueprint = Blueprint("money", __name__)


@blueprint.get("/report")
@documented({200: schemas.Report}, query=schemas.ReportQuery)
def spending() -> Response:
    """Read what was spent and saved, as JSON or CSV.

    A key sees its own calls. The owner's report by key covers every key.
    """
    query, currency = checked(schemas.ReportQuery, request.args.to_dict()), service().settings.currency
    whose = None if query.by == "key" and tenant() == OWNER and not query.user else _whose(query.all_keys)
    dialog = None if query.dialog is None else dialog_named(query.dialog).pk
    if (query.by in ("chat", "user") or query.user) and whose is None:
        raise Forbidden("Dialogs and end users are seen only by their own key. Leave out `all_keys`.", "own_chats_only")
    rows = report(service().database, currency, whose, query.by, query.days, dialog, query.user)
    if query.format == "csv":
        download = {"Content-Disposition": f'attachment; filename="storysofar-by-{query.by}.csv"'}
        return Response(as_csv(rows, query.by, currency), content_type="text/csv; charset=utf-8", headers=download)
    return json_response(schemas.Report(currency=currency, by=query.by, rows=rows, total=total(rows)))


@blueprint.get("/report/groups")
@documented({200: schemas.Groups}, query=schemas.PeriodQuery)
def groups() -> Response:
    """Compare folded chats with the share that is left unfolded."""
    query = checked(schemas.PeriodQuery, request.args.to_dict())
    found = compare_groups(service().database, service().settings.currency, _whose(query.all_keys), query.days)
    return json_response(schemas.Groups(currency=service().settings.currency, groups=found))


@blueprint.get("/dialog/<path:id>/doctor")
@documented({200: schemas.Diagnosis}, query=schemas.DoctorQuery)
def doctor(id: str) -> Response:
    """Read where each request's prompt parted from the one before, the costliest cause and its remedy."""
    query, dialog = checked(schemas.DoctorQuery, request.args.to_dict()), dialog_named(id)
    database, currency = service().database, service().settings.currency
    rows = turns(database, currency, dialog.pk, query.limit)
    requests = [{**asdict(turn), "at": datetime.fromtimestamp(turn.at, UTC)} for turn in rows]
    diagnosis = {"currency": currency, "verdict": verdict(service().chats, dialog, currency), "requests": requests}
    advice = {"cheaper_summariser": cheaper_summariser(database, service().chats.providers, dialog, currency)}
    return json_response(schemas.Diagnosis.model_validate(diagnosis | advice))


@blueprint.post("/dialog/<path:id>/feedback")
@documented({200: Done}, schemas.Feedback)
def feedback(id: str) -> Response:
    """Rate the dialog's last reply."""
    rating = checked(schemas.Feedback, json_body()).rating
    rate_last_reply(service().database, dialog_named(id).pk, rating)
    return json_response(Done(message="Saved."))


@blueprint.get("/metrics")
@documented({200: "Prometheus's text format."})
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

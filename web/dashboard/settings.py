"""The server's settings, which hold from the moment that they are saved."""

from flask import request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from storysofar.access import OWNER
from storysofar.chats.profiles import load_profile, profile_names
from storysofar.errors import Forbidden
from storysofar.providers.table import KINDS
from storysofar.reports.alarms import provider_alarms
from storysofar.settings import SUMMARY_PROVIDER, SettingsError
from web.context import service, tenant
from web.dashboard.blueprint import Pages
from web.dashboard.page import done, render

FIELDS = (
    "budget_tokens",
    "recall_tokens",
    "profile",
    "remember_hidden",
    "steady_prefix",
    "model",
    "summary_provider",
    "summary_model",
    "currency",
    "daily_alert",
    "daily_cap",
)

blueprint = Pages("settings", __name__, url_prefix="/settings")


def require_owner() -> None:
    if tenant() != OWNER:
        raise Forbidden("Only the server's owner can see its settings.", "owner_only")


@blueprint.get("")
def show(**outcome: object) -> str:
    require_owner()
    providers = service().chats.providers
    return render(
        "settings.html",
        None,
        providers=[provider for name, provider in providers.by_name.items() if name != SUMMARY_PROVIDER],
        troubled={alarm.provider for alarm in provider_alarms(service().database, providers)},
        kinds=KINDS,
        profiles=profile_names(service().settings),
        **outcome,
    )


@blueprint.post("")
def save() -> ResponseReturnValue:
    require_owner()
    settings = service().settings
    if not settings.supervised:
        raise Forbidden("Only under `storysofar up` does the worker read the same file.", "cannot_save")
    values = {field: request.form[field].strip() or None for field in FIELDS if field in request.form}
    if profile := values.get("profile"):
        values["profile"] = load_profile(settings, profile).name
    if _lacks_a_model(values):
        return show(unfit="summary_model"), 400
    try:
        settings.save(**values)
    except SettingsError as error:
        return show(unfit=error.field, detail=str(error)), 400
    return done(_("Saved. It holds from the next message on."), "settings.show")


def _lacks_a_model(values: dict[str, str | None]) -> bool:
    providers, name = service().chats.providers, values.get("summary_provider")
    model = values.get("summary_model", service().settings.summary_model)
    return bool(name and not model and not providers.usual_model(providers.get(name)))

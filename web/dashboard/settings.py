"""The server's settings, which hold from the moment that they are saved."""

from flask import flash, request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from storysofar.access.keys import OWNER
from storysofar.chats.profiles import load_profile, profile_names
from storysofar.config.settings import DEFAULT_PROVIDER, SUMMARY_PROVIDER, SettingsError
from storysofar.errors import Forbidden
from storysofar.providers.table import KINDS
from storysofar.reports.alarms import provider_alarms
from web.context import service, tenant
from web.dashboard.blueprint import Pages
from web.dashboard.page import done, render

AMOUNTS = ("daily_alert", "daily_cap")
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
    *AMOUNTS,
)

Values = dict[str, str | None]

blueprint = Pages("settings", __name__, url_prefix="/settings")


def require_owner() -> None:
    if tenant() != OWNER:
        raise Forbidden("Only the server's owner can see this page.", "owner_only")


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
    if values.get("model") == settings.model:  # or the default would count as the user's choice
        del values["model"]
    if unfit := _unfit_writer(values):
        return show(unfit=unfit), 400
    if _has_leftover_model(values):
        return show(leftover=True), 400
    converted = _converted_amounts(values)
    try:
        settings.save(**values | converted)
    except SettingsError as error:
        return show(unfit=error.field, detail=str(error)), 400
    if converted:
        rate = f"{settings.cny_per_usd:g}"
        flash(_("Your amounts were converted, at %(rate)s yuan to the dollar.", rate=rate))
    return done(_("Saved. It holds from the next message on."), "settings.show")


def _unfit_writer(values: Values) -> str | None:
    """The field with which no recap could be written. The page may be older than a provider's removal."""
    providers, name = service().chats.providers, values.get("summary_provider")
    if not name:
        return None
    if name not in providers.by_name:
        return "summary_provider"
    model = values.get("summary_model", service().settings.summary_model)
    return None if model or providers.usual_model(providers.get(name)) else "summary_model"


def _has_leftover_model(values: Values) -> bool:
    """Was the writer's provider changed, while its model stayed as the page had shown it?"""
    provider, model = values.get("summary_provider"), values.get("summary_model")
    shown_provider, shown_model = request.form.get("shown_provider"), request.form.get("shown_model")
    if "summary_provider" not in values or not model or model != shown_model:
        return False
    return (provider or DEFAULT_PROVIDER) != (shown_provider or DEFAULT_PROVIDER)


def _converted_amounts(values: Values) -> Values:
    """An amount that the user left alone keeps its worth when the currency changes."""
    settings, currency = service().settings, values.get("currency")
    if currency in (None, settings.currency):
        return {}
    rate = settings.cny_per_usd if currency == "CNY" else 1 / settings.cny_per_usd
    saved = {field: amount for field in AMOUNTS if (amount := getattr(settings, field))}
    untouched = (field for field, amount in saved.items() if field not in values or _is_same(values[field], amount))
    return {field: f"{saved[field] * rate:.6g}" for field in untouched}


def _is_same(typed: str | None, amount: float) -> bool:
    try:
        return float(typed or "") == amount
    except ValueError:
        return False

"""Adding, testing and removing providers. The forms are on Settings, and the default provider's also on Set up."""

from flask import flash, g, request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from storysofar.config.settings import DEFAULT_PROVIDER
from storysofar.errors import BadInput, Forbidden, Refusal
from storysofar.reports.alarms import provider_alarms
from storysofar.setup import providers
from web.context import service, tenant
from web.dashboard import settings, setup
from web.dashboard.blueprint import Pages
from web.dashboard.errors import error_page, explained
from web.dashboard.page import done, go_to, render

blueprint = Pages("providers", __name__, url_prefix="/providers")


@blueprint.post("/save")
def save() -> ResponseReturnValue:
    kind, base, key = (request.form.get(field) for field in ("kind", "base", "key"))
    if "new" in request.form and _name() in service().chats.providers.by_name:
        raise BadInput("There is a provider of that name.", "provider_name_taken")
    writer = _writer()
    proven = providers.save_provider(service().chats, tenant(), _name(), kind, base, key, _headers())
    if not proven:
        flash(_("Saved. This provider does not tell a good key from a bad one, so send a message to be sure."))
    else:
        flash(_("The key works, and is saved."))
    _warn_of_lasting_trouble()
    _warn_if_changed(writer)
    return go_to(_page())


@blueprint.post("/check")
def check() -> ResponseReturnValue:
    proven = providers.check_provider(service().chats, tenant(), _name())
    if not _warn_of_lasting_trouble():
        flash(
            _("The key works.") if proven else _("The provider answers, but does not tell a good key from a bad one.")
        )
    return go_to(_page())


@blueprint.get("/remove")
def confirm_removal() -> ResponseReturnValue:
    settings.require_owner()
    if (name := request.args.get("name")) not in service().settings.providers:
        return go_to("settings.show")
    return render("remove_provider.html", provider=service().chats.providers.get(name))


@blueprint.post("/remove")
def remove() -> ResponseReturnValue:
    writer = _writer()
    providers.remove_provider(service().chats, tenant(), _name())
    _warn_if_changed(writer)
    return done(_("The provider is removed."), _page())


@blueprint.errorhandler(Refusal)
def refused(refusal: Refusal) -> ResponseReturnValue:
    """The form comes back as it was filled in, but for the key."""
    if "tenant" not in g or isinstance(refusal, Forbidden) or refusal.code == "stale_form":
        return error_page(refusal)
    show = setup.show if "on_setup" in request.form else settings.show
    return show(key_problem=explained(refusal)), refusal.status


def _warn_of_lasting_trouble() -> bool:
    alarms = provider_alarms(service().database, service().chats.providers)
    if lasts := any(alarm.provider and alarm.provider.name == _name() for alarm in alarms):
        words = _("The provider answers, but only a reply can show that the trouble above is over. Send a message.")
        flash(words, "warning")
    return lasts


def _writer() -> tuple[str | None, str | None]:
    return service().settings.summary_provider, service().settings.summary_model


def _warn_if_changed(writer: tuple[str | None, str | None]) -> None:
    if writer != _writer():
        flash(_("That provider wrote the recaps. Each chat's own model does so now."), "warning")


def _headers() -> dict[str, str] | None:
    """None keeps the saved ones, which the form never shows."""
    lines = [line.partition(":") for line in request.form.get("headers", "").splitlines() if line.strip()]
    if not all(colon for _name, colon, _value in lines):
        raise BadInput("A header has no colon.", "bad_provider_headers")
    return {name.strip(): value for name, _colon, value in lines} if lines or "drop_headers" in request.form else None


def _name() -> str:
    """A new provider that is given no name is called by its kind."""
    unnamed = request.form.get("kind", "") if "new" in request.form else DEFAULT_PROVIDER
    return request.form.get("name", "").strip() or unnamed


def _page() -> str:
    return "setup.show" if "on_setup" in request.form else "settings.show"

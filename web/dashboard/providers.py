"""Adding, testing and removing providers. The forms are on Settings, and the default provider's also on Set up."""

from flask import flash, g, request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from storysofar import provider_key
from storysofar.errors import BadInput, Forbidden, Refusal
from storysofar.reports.alarms import provider_alarms
from storysofar.settings import DEFAULT_PROVIDER
from web.context import service, tenant
from web.dashboard import settings, setup
from web.dashboard.blueprint import Pages
from web.dashboard.errors import error_page, explained
from web.dashboard.page import done, go_to

blueprint = Pages("providers", __name__, url_prefix="/providers")


@blueprint.post("/save")
def save() -> ResponseReturnValue:
    kind, base, key = (request.form.get(field) for field in ("kind", "base", "key"))
    if "new" in request.form and _name() in service().chats.providers.by_name:
        raise BadInput("There is a provider of that name.", "provider_name_taken")
    if provider_key.save_provider(service().chats, tenant(), _name(), kind, base, key):
        return done(_("The key works, and is saved."), _page())
    return done(
        _("Saved. This provider does not tell a good key from a bad one, so send a message to be sure."), _page()
    )


@blueprint.post("/check")
def check() -> ResponseReturnValue:
    proven = provider_key.check_provider(service().chats, tenant(), _name())
    alarms = provider_alarms(service().database, service().chats.providers)
    if any(alarm.provider and alarm.provider.name == _name() for alarm in alarms):
        flash(
            _("The provider answers, but only a reply can show that the trouble above is over. Send a message."),
            "warning",
        )
    else:
        flash(
            _("The key works.") if proven else _("The provider answers, but does not tell a good key from a bad one.")
        )
    return go_to(_page())


@blueprint.post("/remove")
def remove() -> ResponseReturnValue:
    provider_key.remove_provider(service().chats, tenant(), _name())
    return done(_("The provider is removed."), _page())


@blueprint.errorhandler(Refusal)
def refused(refusal: Refusal) -> ResponseReturnValue:
    """The form comes back as it was filled in, but for the key."""
    if "tenant" not in g or isinstance(refusal, Forbidden) or refusal.code == "stale_form":
        return error_page(refusal)
    show = setup.show if "on_setup" in request.form else settings.show
    return show(key_problem=explained(refusal)), refusal.status


def _name() -> str:
    """A new provider that is given no name is called by its kind."""
    unnamed = request.form.get("kind", "") if "new" in request.form else DEFAULT_PROVIDER
    return request.form.get("name", "").strip() or unnamed


def _page() -> str:
    return "setup.show" if "on_setup" in request.form else "settings.show"

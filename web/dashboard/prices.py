"""The page on which the owner gives a model's price, or says that it is free."""

from flask import request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from pydantic import ValidationError

from storysofar.config.settings import Rates
from storysofar.errors import Forbidden, NotFound
from storysofar.money.pricing import model_prices, save_price
from web.context import service
from web.dashboard.blueprint import Pages
from web.dashboard.formats import SIGNS
from web.dashboard.page import done, render
from web.dashboard.settings import require_owner

blueprint = Pages("prices", __name__, url_prefix="/prices")


@blueprint.get("")
def show(unfit: bool = False) -> str:
    require_owner()
    chats = service().chats
    providers = chats.providers.by_name.values()
    return render(
        "prices.html", models=model_prices(chats), providers=providers, signs=SIGNS, can_save=_can_save(), unfit=unfit
    )


@blueprint.post("")
def save() -> ResponseReturnValue:
    require_owner()
    if not _can_save():
        raise Forbidden("This cannot be saved from here. Set STORYSOFAR_PRICES.", "cannot_save")
    chats, model = service().chats, request.form["model"].strip()
    if (provider := chats.providers.by_name.get(request.form["provider"])) is None:
        raise NotFound("That provider has been removed.", "unknown_provider")
    try:
        rates = _rates()
    except ValidationError:
        return show(unfit=True), 400
    if not model:
        return show(unfit=True), 400
    save_price(chats, provider, model, rates)
    if rates is None:
        return done(_("Your price is removed."), "prices.show")
    return done(_("Saved. Earlier calls that had no price now have this one."), "prices.show")


def _can_save() -> bool:
    settings = service().settings
    return settings.supervised and not settings.is_fixed("prices")


def _rates() -> Rates | None:
    """With no price for cached input, it costs as much as any other."""
    form = request.form
    if "remove" in form:
        return None
    if "free" in form:
        return Rates(hit=0, miss=0, output=0)
    typed = {name: form.get(name, "").strip() for name in ("hit", "miss", "output", "currency")}
    return Rates.model_validate(typed | {"hit": typed["hit"] or typed["miss"]})

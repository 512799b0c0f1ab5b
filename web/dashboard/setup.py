"""The first run: the provider's key, the address for the chat client, and a chat box to try."""

from flask import Response, make_response, redirect, render_template, request, url_for

from storysofar.errors import Refusal
from storysofar.providers.table import KINDS
from storysofar.reports.activity import last_request
from storysofar.reports.alarms import capped, provider_alarms
from storysofar.reports.reading import newest_messages
from storysofar.setup import providers
from storysofar.stories.story import clean_text, find_dialog
from storysofar.turns.chat import answer_of, chat
from storysofar.turns.question import Question
from web.context import caller, service, tenant
from web.dashboard.blueprint import Pages
from web.dashboard.errors import explained
from web.dashboard.page import render
from web.guards import holds_a_stream

TRIAL = "try-it"

blueprint = Pages("setup", __name__, url_prefix="/setup")


@blueprint.get("")
def show(**problems: object) -> str:
    settings, trial = service().settings, find_dialog(service().chats.cache, tenant(), TRIAL)
    return render(
        "setup.html",
        None,
        key_source=providers.key_source(settings),
        can_save=providers.can_save_key(settings, tenant()),
        provider=service().chats.providers.default,
        kinds=KINDS,
        messages=newest_messages(trial, 6) if trial else [],
        **_state(),
        **problems,
    )


@blueprint.get("/arrival")
def arrival() -> str:
    return render_template("arrival.html", **_state())


@blueprint.post("/try")
@holds_a_stream
def try_chat() -> Response:
    try:
        answer_of(chat(service().chats, caller(), Question(TRIAL, clean_text(request.form["text"], "A message"))))
    except Refusal as refusal:
        return make_response(show(trial_problem=explained(refusal)), refusal.status)
    return make_response(redirect(url_for("setup.show", _anchor="trial"), 303))


def _state() -> dict[str, object]:
    troubles = provider_alarms(service().database, service().chats.providers) + capped(service().chats, tenant())
    arrival, failure = last_request(service().chats, tenant())
    return {"arrival": arrival, "failure": failure, "troubles": troubles}

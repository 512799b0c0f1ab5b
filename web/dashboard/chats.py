"""The pages that only show a chat: its story, its cost and its last prompt."""

from flask import Response, render_template

from storysofar.chats.carrying import is_too_long_to_carry
from storysofar.chats.policy import fold_status, keeps_steady
from storysofar.memory.fold.policy import TAIL
from storysofar.memory.message import total_tokens
from storysofar.reports import listing, reading, trends
from storysofar.reports.activity import failing_chats, work_on
from storysofar.reports.obstacles import unfolded_chat
from storysofar.reports.report import turns
from storysofar.reports.verdict import cheaper_summariser, reports_hits, verdict
from storysofar.stories.characters import awaits_sequel
from storysofar.stories.facts import outdated_facts
from storysofar.stories.history import outdated_edits
from web.context import service, tenant
from web.dashboard.blueprint import Pages
from web.dashboard.formats import currency
from web.dashboard.page import dialog_named, name_new_chats, page_number, render

blueprint = Pages("chats", __name__)


@blueprint.get("/chats/<path:id>")
def story(id: str, **outcome: object) -> str:
    name_new_chats()
    # Asked first, or a fold that ends in between would leave the page without its recap and without a reload.
    work = work_on(service().chats, dialog_named(id))
    dialog = dialog_named(id)
    return render(
        "story.html",
        dialog,
        work=work,
        makeup=reading.makeup(dialog, fold_status(service().settings, dialog)),
        newest=reading.newest_messages(dialog, TAIL),
        tokens=trends.chat_tokens(service().database, dialog, currency()),
        outdated=reading.still_missed(outdated_edits(service().database, dialog), dialog),
        outdated_facts=len(outdated_facts(service().database, dialog)),
        unfolded=unfolded_chat(service().chats, dialog),
        failing=failing_chats(service().database, tenant(), dialog),
        branches=listing.other_branches(service().database, dialog),
        shared_pins=service().chats.indexes.pins(dialog),
        awaits_sequel=awaits_sequel(service().database, dialog),
        possible_sequels=listing.possible_sequels(service().database, dialog),
        offers=listing.offers(service().database, dialog),
        outgrown=is_too_long_to_carry(service().settings, dialog),
        **outcome,
    )


@blueprint.get("/story/work/<path:id>")
def work(id: str) -> str:
    dialog = dialog_named(id)
    work = work_on(service().chats, dialog)
    failing = not work and failing_chats(service().database, tenant(), dialog)
    return render_template("work.html", dialog=dialog, work=work, failing=failing)


@blueprint.get("/story/cost/<path:id>")
def cost(id: str) -> str:
    dialog = dialog_named(id)
    return render(
        "cost.html",
        dialog,
        total=trends.chat_total(service().database, dialog, currency()),
        tokens=trends.chat_tokens(service().database, dialog, currency()),
        verdict=verdict(service().chats, dialog, currency()),
        reports_hits=reports_hits(service().chats, dialog),
        cheaper=cheaper_summariser(service().database, service().chats.providers, dialog, currency()),
        steady=keeps_steady(service().settings, dialog),
    )


@blueprint.get("/story/prompt/<path:id>")
def prompt(id: str) -> str:
    dialog = dialog_named(id)
    sent = next(iter(turns(service().database, currency(), dialog.pk, 1)), None)
    return render(
        "prompt.html",
        dialog,
        page=reading.last_prompt(dialog, page_number()),
        tokens=total_tokens(dialog.last.sent),
        recalled=reading.recalled(dialog),
        sent=sent,
        outdated=reading.is_last_prompt_outdated(dialog, sent.version if sent else None),
    )


@blueprint.get("/story/prompt.json/<path:id>")
def prompt_json(id: str) -> Response:
    return Response(reading.last_prompt_json(dialog_named(id)), content_type="application/json")

"""A dialog's facts."""

from flask import Response

from storysofar.files.lorebook import export_lorebook
from storysofar.memory.dialog import Dialog
from storysofar.stories import facts
from web import schemas
from web.api import dialogs
from web.context import checked, json_body, service
from web.guards import open_to_clients
from web.openapi import Api

api = Api("facts_api", __name__)


@api.serves("GET", "/dialog/<path:id>/facts")
@open_to_clients
def list_facts(id: str, query: schemas.FactsQuery) -> schemas.Facts:
    """List or search the facts."""
    dialog = dialogs.dialog_named(id)
    found = facts.list_facts(service().database, dialog, query.q)
    return schemas.Facts(
        version=dialog.version,
        facts=[_state(dialog, entry) for entry in found.standing if not entry.fact.removed],
        removed=[_state(dialog, entry) for entry in found.standing if entry.fact.removed],
        outdated=[_state(dialog, entry) for entry in found.outdated],
    )


@api.serves(
    "PATCH",
    "/dialog/<path:id>/facts/<string(length=12):fact_id>",
    answers={200: schemas.FactState},
    body=schemas.FactChange,
)
@open_to_clients
def change(id: str, fact_id: str) -> schemas.Body:
    """Correct or pin a fact, in a new version.

    A corrected or pinned fact stays in the prompt through every merge and rewrite.
    An outdated one comes back into use.
    """
    if whole := dialogs.dialog_at_this_address():
        return dialogs.set_options(whole, checked(schemas.Options, json_body()))
    wanted = facts.Change(**checked(schemas.FactChange, json_body()).model_dump())
    facts.change_fact(service().chats, dialogs.dialog_named(id), fact_id, wanted)
    dialog = dialogs.dialog_named(id)
    return _state(dialog, facts.find_fact(dialog, fact_id))


@api.serves("DELETE", "/dialog/<path:id>/facts/<string(length=12):fact_id>")
@open_to_clients
def remove(id: str, fact_id: str) -> schemas.Done:
    """Remove a fact, in a new version.

    It leaves the prompt and recall, and a rewrite does not bring it back. An outdated one is taken off that list.
    """
    if whole := dialogs.dialog_at_this_address():
        return dialogs.erase_as_asked(whole)
    facts.remove_fact(service().chats, dialogs.dialog_named(id), fact_id)
    return schemas.Done(message="The fact is removed.")


@api.serves("POST", "/dialog/<path:id>/facts/rename")
@open_to_clients
def rename(id: str, body: schemas.Renaming) -> schemas.Renamed:
    """Replace a name in all the facts, in one new version."""
    return schemas.Renamed(changed=facts.rename(service().chats, dialogs.dialog_named(id), body.old, body.new))


@api.serves("GET", "/dialog/<path:id>/lorebook", answers={200: "A JSON file for SillyTavern's World Info."})
@open_to_clients
def lorebook(id: str) -> Response:
    """Export the facts as a SillyTavern lorebook."""
    return Response(export_lorebook(dialogs.dialog_named(id)), content_type="application/json")


def _state(dialog: Dialog, entry: facts.Entry) -> schemas.FactState:
    chapter, id_at, messages = entry.chapter, dialog.transcript.micros, None
    if chapter:
        after = str(id_at(chapter.start - 1)) if chapter.start else None
        messages = schemas.FactMessages(first=str(id_at(chapter.start)), last=str(id_at(chapter.end - 1)), after=after)
    return schemas.FactState.of(
        entry.fact,
        original=entry.fact.original or None,
        in_prompt=entry.in_prompt,
        recap_id=chapter and chapter.recap.id,
        messages=messages,
    )

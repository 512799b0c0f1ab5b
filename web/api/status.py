"""The server's own state and description."""

from flask import Response, current_app

from storysofar.reports.health import health
from web import schemas
from web.context import json_response, service
from web.guards import checks_access_itself
from web.openapi import Api, openapi_document

api = Api("status", __name__)


@api.serves("GET", "/healthz", answers={200: schemas.HealthState})
@checks_access_itself
def healthz() -> Response:
    """Check the server. It needs no key.

    It answers 200 while proxied chats can be served, which they can without the store.
    """
    return json_response({name: value for name, value in vars(health(service().chats)).items() if value is not None})


@api.get("/openapi.json")
def openapi() -> Response:
    return json_response(openapi_document(current_app))

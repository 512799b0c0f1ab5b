"""schemathesis against the document that the app serves."""

import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.product import said
from tests.steps import make_due

pytestmark = pytest.mark.usefixtures("no_waiting")


@pytest.mark.parametrize("examples", [2, pytest.param(40, marks=pytest.mark.slow)])
def test_no_generated_request_gets_a_5xx(on_each_store, examples):
    server = on_each_store()
    schema = schemathesis.openapi.from_dict(server.ok("GET", "/openapi.json"))
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 20
    # A named provider's routes have the same views as the default one's.
    for operation in (each for each in operations if examples > 2 or not each.path.startswith("/p/")):
        fuzz(server, operation, real_names(server, operation.path), examples)
        server.settle()


def test_the_document_has_every_route_of_the_api(product):
    server = product()
    paths = server.ok("GET", "/openapi.json")["paths"]
    routes = {
        (method.lower(), re.sub(r"<(?:[^:>]+:)?(\w+)>", r"{\1}", rule.rule))
        for rule in server.app.url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
        if server.app.view_functions[rule.endpoint].__module__.startswith("web.api.")
    }
    assert routes - {(method, path) for path in paths for method in paths[path]} == {("get", "/openapi.json")}
    assert all(operation["summary"] for methods in paths.values() for operation in methods.values())


def real_names(server, path):
    """Made-up ids alone would get little further than a 404."""
    if path.startswith("/dialog/{id}/messages"):
        return {"id": "kept", "message_id": server.dialog("POST", "kept", "/messages", said("user", "Hello"))["id"]}
    if not path.startswith("/dialog/"):
        return {"provider": "default"}
    make_due(server)
    server.settle()
    recaps = server.dialog("GET", "story", "/recaps")["recaps"]
    return {"id": "story"} | ({"recap_id": recaps[0]["id"]} if recaps else {})


def fuzz(server, operation, names, examples):
    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]), st.booleans())
    def no_server_error(case, real):
        if real and isinstance(case.path_parameters, dict):
            case.path_parameters |= {name: names[name] for name in names.keys() & case.path_parameters.keys()}
        response = case.call(app=server.app)
        assert response.status_code < 500, response.text
        case.validate_response(response, checks=[response_schema_conformance])

    no_server_error()

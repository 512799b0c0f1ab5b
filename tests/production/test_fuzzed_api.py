"""schemathesis against the document that the app serves."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.production.steps import make_due


@pytest.mark.parametrize("examples", [2, pytest.param(40, marks=pytest.mark.slow)])
def test_no_generated_request_gets_a_5xx(on_each_store, examples):
    server = on_each_store()
    schema = schemathesis.openapi.from_dict(server.ok("GET", "/openapi.json"))
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 20
    for operation in operations:
        fuzz(server, operation, real_names(server), examples)
        server.settle()


def real_names(server):
    """Made-up ids alone would get little further than a 404."""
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

    no_server_error()

import itertools
import re
from typing import get_args
from urllib.parse import parse_qs, urlsplit

import jsonschema_rs
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from pydantic import ValidationError
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import negative_data_rejection, positive_data_acceptance

from kernelgateway.policy.operations import Condition
from kernelgateway.server.routes import ROUTES
from tests.server.calls import conversation_on, run

FEW = settings(max_examples=4, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
# The manual lists these. Any other 400 for a request that fits the schema is a fault.
BEYOND_A_SCHEMA = re.compile(
    '"(unknown_profile|bad_cursor|bad_time|bad_search|invalid_metadata)"|must be printable'
    "|`with_forks` needs a `user`"
)


@pytest.fixture(scope="module")
def schema(gateway):
    return schemathesis.openapi.from_url(f"{gateway.url}/openapi.json")


@pytest.fixture(scope="module")
def token(gateway):
    return gateway.make_token("schemathesis", ["agent", "reviewer", "approver", "admin"], "fuzzed")


@pytest.fixture(scope="module")
def known(gateway, token):
    """Path parameters that exist, so that requests get past the 404."""
    http = gateway.client(token)
    with conversation_on(http) as path:
        cell = run(http, path, "open('default', 'w').write('text')")["id"]
        yield {"id": path.rpartition("/")[2], "cell": cell, "name": "default"}
    for info in http.get("/v1/conversations", params={"status": "open"}).json()["conversations"]:
        http.delete(f"/v1/conversations/{info['id']}")


def test_the_document_is_valid_openapi(schema):
    schema.validate()
    described = {operation.ok().label for operation in schema.get_all_operations()}
    # schemathesis leaves out the document's own route.
    assert {*described, "GET /openapi.json"} == {f"{r.method} {r.path}" for r in ROUTES}


def test_the_schema_of_a_condition_takes_exactly_what_the_gateway_does(schema):
    described = schema.raw_schema["components"]["schemas"]["Condition"]
    validator = jsonschema_rs.Draft202012Validator(described)
    values = [{}, *({"value": value} for value in (None, "a", 1, 0.5, True, [], ["a", 1], {}))]
    tests = get_args(Condition.model_fields["test"].annotation)
    for test, value in itertools.product(tests, values):
        condition = {"column": "a", "test": test, **value}
        try:
            taken = bool(Condition.model_validate(condition))
        except ValidationError:
            taken = False
        assert validator.is_valid(condition) == taken, condition


@pytest.mark.parametrize(
    "route",
    sorted(ROUTES, key=lambda route: route.method == "DELETE"),
    ids=lambda route: route.endpoint.__name__,
)
def test_schemathesis_finds_no_fault(schema, token, known, route):
    operation = schema[route.path][route.method]
    parameters = {name: value for name, value in known.items() if f"{{{name}}}" in route.path}

    def check(case):
        # A case may be wrong only in its token. Given ours, it would be a valid request.
        spoils_token = any(m.parameter == "Authorization" for m in case.meta.phase.data.mutations)
        reply = case.call(headers={} if spoils_token else {"Authorization": f"Bearer {token}"})
        excused = reply.status_code == 400 and BEYOND_A_SCHEMA.search(reply.text)
        excluded = [positive_data_acceptance] if excused else []
        # A URL cannot carry a null or an empty list, so such a fault never reaches the gateway.
        sent = parse_qs(urlsplit(reply.request.url).query, keep_blank_values=True)
        if set(case.query or ()) - set(sent):
            excluded.append(negative_data_rejection)
        case.validate_response(reply, excluded_checks=excluded)

    for mode in GenerationMode if route.body or route.query else [GenerationMode.POSITIVE]:
        cases = operation.as_strategy(generation_mode=mode, path_parameters=parameters)
        FEW(given(cases)(check))()

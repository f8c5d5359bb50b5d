import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import positive_data_acceptance

from kernelgateway.server.routes import ROUTES
from tests.server.calls import conversation_on, run

FEW = settings(max_examples=4, phases=[Phase.generate], suppress_health_check=list(HealthCheck))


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


@pytest.mark.parametrize(
    "route",
    sorted(ROUTES, key=lambda route: route.method == "DELETE"),
    ids=lambda route: route.endpoint.__name__,
)
def test_schemathesis_finds_no_fault(schema, token, known, route):
    operation = schema[route.path][route.method]
    parameters = {name: value for name, value in known.items() if f"{{{name}}}" in route.path}

    def check(case):
        case.call_and_validate(
            headers={"Authorization": f"Bearer {token}"},
            # The schema cannot say which profiles and cursors exist, or which test takes a value.
            excluded_checks=[positive_data_acceptance],
        )

    for mode in GenerationMode if route.body or route.query else [GenerationMode.POSITIVE]:
        cases = operation.as_strategy(generation_mode=mode, path_parameters=parameters)
        FEW(given(cases)(check))()

"""The description is whole and valid, and requests that are generated from it get answers that fit it."""

import re

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import response_schema_conformance

from callwall.server.management.app import API_ROUTES
from callwall.server.management.routing import PREFIX
from tests.support.server import EVALUATE, serve

# A generated address must never be connected to, nor a generated command run, nor a generated name resolved.
REACHES_OUT = re.compile(r"^(POST|PUT) .*/(mcp_servers|notice-targets|upstreams)|^\w+ /v1|/firewall/mcp(/|$)")
EXAMPLES = 6


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("fuzzed")) as running:
        yield running


def test_the_description_has_every_route(server):
    document = server.request("GET", "/openapi.json").json()
    schemathesis.openapi.from_dict(document).validate()
    described = {operation["operationId"] for path in document["paths"].values() for operation in path.values()}
    assert {route.operation_id for route in API_ROUTES} < described
    assert len({route.operation_id for route in API_ROUTES}) == len(API_ROUTES)
    assert "/api/v1/firewall/epoch" in document["paths"] and "428" in document["paths"][EVALUATE]["post"]["responses"]
    assert {EVALUATE, "/v1/messages", "/api/v1/firewall/mcp/{server}", "/readyz"} < document["paths"].keys()
    assert set(re.findall(r"#/components/schemas/([^']+)", str(document))) <= document["components"]["schemas"].keys()


def test_every_field_of_an_answer_is_described(server):
    described = server.request("GET", "/openapi.json").json()["components"]["schemas"]
    answer = server.evaluate(server.key(), "t", floor={"verdict": "pending_approval", "reason": "r"}).json()
    assert {"approval_id", "masked"} <= answer.keys() <= described["WireDecision"]["properties"].keys()
    assert {"tool", "floor", "findings", "ask", "place"} < described["Call"]["properties"].keys()
    assert {"text", "prompt_kind", "result", "conversation"} < described["Call"]["properties"].keys()
    assert described["DryRun"]["properties"].keys() - described["Call"]["properties"].keys() > {"at", "addresses"}
    assert {"cause", "wait_seconds"} < described["WireDecision"]["properties"].keys()


def test_generated_requests_get_no_server_error(server):
    token, key = server.token("admin"), server.key()
    policy = server.request("POST", f"{PREFIX}/templates/apply", {"template": "support"}, token).json()
    real = {"policy_id": policy["id"], "rule_id": policy["rules"][0]["id"]}
    schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    statuses = set()

    for operation in (each for each in operations if not REACHES_OUT.search(each.label)):
        secret = token if operation.path.startswith(PREFIX) else key

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]), st.booleans())
        def drive(secret, case, with_real_ids):
            if with_real_ids and case.method != "DELETE":
                case.path_parameters.update({name: real[name] for name in real.keys() & case.path_parameters.keys()})
            if case.path == EVALUATE and isinstance(case.body, dict):
                case.body.pop("destination", None)
            response = case.call(headers={"Authorization": f"Bearer {secret}"})
            statuses.add(response.status_code)
            assert response.status_code < 500, (case.as_curl_command(), server.output())
            case.validate_response(response, checks=[response_schema_conformance])

        drive(secret)
    assert {200, 201, 400, 404} <= statuses

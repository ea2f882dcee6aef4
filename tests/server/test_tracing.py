"""One traced server, whose spans the real SDK exports to a collector on loopback."""

import os
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from callwall.server.tracing import Tracing
from tests.mcp.wires import AWS_KEY, ENVELOPE, GATEWAY, HELLO, Scripted, message
from tests.support.model_provider import Raw, scripted_provider
from tests.support.model_wire import Use
from tests.support.receiver import receiving
from tests.support.server import EVALUATE, serve, wait_until

POLICY = [
    {"label": "no wiping", "tool": ["wipe", "*.wipe"], "verdict": "deny"},
    {"tool": "refund", "stage": "call", "verdict": "pending_approval"},
]
PRIVATE = "for-nobody-s-eyes"
CALLER = "cd" * 8


def values(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}


class Traced:
    def __init__(self, server, collector, provider):
        self.server, self.collector, self.provider = server, collector, provider
        self.key = server.key(agent="support-bot")

    def exported(self):
        exports = [ExportTraceServiceRequest.FromString(request.body) for request in list(self.collector.received)]
        return [each for export in exports for each in export.resource_spans]

    def spans(self, trace):
        return {
            span.name: SimpleNamespace(
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                kind=span.kind,
                failed=span.status.code == Status.STATUS_CODE_ERROR,
                links=[link.span_id.hex() for link in span.links],
                about=values(span.attributes),
            )
            for resource in self.exported()
            for scope in resource.scope_spans
            for span in scope.spans
            if span.trace_id.hex() == trace
        }

    def ask(self, path, body=None, headers=None, **options):
        """The answer, the request's own span, and the others of its trace."""
        trace, method = os.urandom(16).hex(), "POST" if body or options else "GET"
        headers = {"traceparent": f"00-{trace}-{CALLER}-01", "X-Callwall-Run": "run-7", **(headers or {})}
        answer = self.server.request(method, path, body, self.key, headers, **options)
        name = wait_until(lambda: next((name for name in self.spans(trace) if name.startswith(method)), None))
        spans = self.spans(trace)
        spans[name].name = name
        return answer, spans.pop(name), spans


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    home = tmp_path_factory.mktemp("traced")
    with receiving() as collector, scripted_provider() as provider:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}
        env |= {"OTEL_RESOURCE_ATTRIBUTES": "service.name=wall", "OPENAI_API_KEY": PRIVATE, "GEMINI_API_KEY": PRIVATE}
        flags = ["--otel", "--upstream", f"openai={provider.url}", "--upstream", f"gemini={provider.url}"]
        with serve(home, POLICY, flags, env) as server:
            server.cli("mcp", "add", "crm", "--", *Scripted(home / "crm").command)
            yield (running := Traced(server, collector, provider))
    sent = b"".join(request.body for request in collector.received)
    assert [secret for secret in (PRIVATE, AWS_KEY, running.key) if secret.encode() in sent] == []
    assert "Traceback" not in server.output()


def test_a_decision_is_a_child_of_its_request(traced):
    call = {"tool": "wipe", "arguments": {"what": PRIVATE}, "call_id": "c1", "context": {"user": PRIVATE}}
    answer, request, spans = traced.ask(f"{EVALUATE}?token={PRIVATE}", call)
    assert (request.name, request.parent, request.kind) == (f"POST {EVALUATE}", CALLER, Span.SPAN_KIND_SERVER)
    expected = {"url.path": EVALUATE, "url.scheme": "http", "http.response.status_code": 403}
    assert request.about.items() > expected.items() and request.about["callwall.verdict"] == "deny"
    [decision] = spans.values()
    assert (decision.parent, decision.failed, request.failed) == (request.id, False, False)
    assert decision.about == {
        "gen_ai.tool.name": "wipe",
        "gen_ai.tool.call.id": "c1",
        "gen_ai.agent.name": "support-bot",
        "gen_ai.conversation.id": "run-7",
        "callwall.stage": "mcp",
        "callwall.verdict": "deny",
        "callwall.cause": "rule",
        "callwall.rule": "no wiping",
        "callwall.event_id": answer.json()["event_id"],
    }
    assert {values(each.resource.attributes)["service.name"] for each in traced.exported()} == {"wall"}


def test_the_service_has_a_name_by_default(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    tracing = Tracing()
    tracing.close()
    assert tracing._provider.resource.attributes["service.name"] == "callwall"


def test_names_are_masked_and_routes_hold_no_caller_s_text(traced):
    _, _, spans = traced.ask(EVALUATE, {"tool": AWS_KEY, "run_id": AWS_KEY, "stage": "result", "result": PRIVATE})
    assert spans["decide result"].about["callwall.verdict"] == "allow"
    for path, name in {
        f"/api/v1/firewall/approvals/{AWS_KEY}": "GET /api/v1/firewall/approvals/{id}",
        "/api/workspace/firewall/events/e1": "GET /api/workspace/firewall/events/{",
        f"/no/such/page/{AWS_KEY}": "GET",
    }.items():
        found = traced.ask(path)[1].name
        assert found.startswith(name) and path not in found and (name != "GET" or found == name)


@pytest.mark.parametrize(
    ("path", "body", "name", "provider"),
    [
        ("/v1/chat/completions", {"model": "gpt-4o", "messages": []}, "chat gpt-4o", "openai"),
        (
            "/relay/openai/openai/deployments/gpt-4o/chat/completions",
            {"messages": []},
            "chat gpt-4o",
            "azure.ai.openai",
        ),
        ("/v1/responses", {"model": "gpt-4o", "input": PRIVATE, "stream": True}, "chat gpt-4o", "openai"),
        (
            "/v1beta/models/gemini-2.5-pro:generateContent",
            {"contents": []},
            "generate_content gemini-2.5-pro",
            "gcp.gemini",
        ),
    ],
)
def test_a_relayed_request_has_the_model_s_span(traced, path, body, name, provider):
    traced.provider.script([PRIVATE, Use("search", {"for": PRIVATE})])
    _, request, spans = traced.ask(path, body)
    model = spans[name]
    assert (model.parent, model.kind, model.failed) == (request.id, Span.SPAN_KIND_CLIENT, False)
    operation, asked = name.split()
    assert {key.removeprefix("gen_ai."): value for key, value in model.about.items() if "gen_ai" in key} == {
        "operation.name": operation,
        "provider.name": provider,
        "request.model": asked,
        "response.model": asked,
        "usage.input_tokens": 20,
        "usage.output_tokens": 10,
        "agent.name": "support-bot",
        "conversation.id": "run-7",
    }
    assert spans["decide response"].about["gen_ai.tool.name"] == "search"


@pytest.mark.parametrize(
    ("turn", "status", "failures"),
    [
        (Raw([PRIVATE.encode()], 503), 503, ["503", "503"]),
        (Raw([PRIVATE.encode()], 429), 429, [None, "429"]),
        ([Use("refund", {})], 400, [None, None]),
    ],
)
def test_a_span_fails_only_for_its_own_fault(traced, turn, status, failures):
    traced.provider.script(turn)
    answer, request, spans = traced.ask("/v1/chat/completions", {"model": "gpt-4o", "messages": []})
    both = request, spans["chat gpt-4o"]
    assert (answer.status_code, [span.about.get("error.type") for span in both]) == (status, failures)
    assert [span.failed for span in both] == list(map(bool, failures))


@pytest.fixture(scope="module")
def session(traced):
    answer, _, spans = traced.ask(f"{GATEWAY}/crm", message("initialize", HELLO, 1))
    assert spans["initialize"].about["mcp.method.name"] == "initialize"
    headers = {"Mcp-Session-Id": answer.headers["Mcp-Session-Id"], "MCP-Protocol-Version": HELLO["protocolVersion"]}
    assert "notifications/initialized" in traced.ask(f"{GATEWAY}/crm", message("notifications/initialized"), headers)[2]
    return headers


def test_an_mcp_call_has_its_own_span(traced, session):
    call = message("tools/call", {"name": "echo", "arguments": {"text": PRIVATE}}, 2)
    _, request, spans = traced.ask(f"{GATEWAY}/crm", call, session)
    span = spans["tools/call echo"]
    assert (request.name, span.parent, span.failed) == (f"POST {GATEWAY}/{{server}}", request.id, False)
    assert span.about == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": HELLO["protocolVersion"],
        "jsonrpc.request.id": "2",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "echo",
        "network.transport": "tcp",
        "network.protocol.name": "http",
    }
    assert [spans[f"decide {stage}"].parent for stage in ("mcp", "result")] == [span.id, span.id]


def test_the_trace_in_a_message_outranks_its_request_s(traced):
    trace = os.urandom(16).hex()
    call = message(
        "tools/call", {"name": "crm.wipe", "_meta": ENVELOPE | {"traceparent": f"00-{trace}-{'ef' * 8}-01"}}, 3
    )
    routing = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "crm.wipe"}
    _, request, _ = traced.ask(GATEWAY, call, routing)
    span = traced.spans(trace)["tools/call crm.wipe"]
    assert (span.parent, span.links, span.about["error.type"]) == ("ef" * 8, [request.id], "tool_error")


def test_each_message_of_a_streamed_batch_gets_its_own_outcome(traced, session):
    calls = [
        ("tools/call", {"name": "chatty", "_meta": {"progressToken": 1}}),
        ("tools/call", {"name": "wipe"}),
        ("tools/call", {"name": 7}),
        ("ping", {}),
    ]
    batch = [message(method, params, number) for number, (method, params) in enumerate(calls, 10)]
    answer, _, spans = traced.ask(f"{GATEWAY}/crm", batch, session)
    assert answer.headers["content-type"] == "text/event-stream"
    names = "tools/call chatty", "tools/call wipe", "tools/call", "ping"
    assert [spans[name].about.get("error.type") for name in names] == [None, "tool_error", None, None]
    assert spans["tools/call"].about["rpc.status_code"] == "-32602"


@pytest.mark.parametrize("body", [b"\xff{", b"[" * 100_000, b"[1]"], ids=range(3))
@pytest.mark.parametrize("path", [f"{GATEWAY}/crm", "/v1/chat/completions"])
def test_a_bad_body_is_refused_as_it_is_without_tracing(traced, path, body):
    answer, request, _ = traced.ask(path, data=body)
    assert 400 <= answer.status_code < 500 and not request.failed

"""The OpenAPI description of the agent routes. They are bare ASGI, so no framework can read it from their code."""

from types import GenericAlias
from typing import Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from callwall.enforcement.client import HoldState as State
from callwall.enforcement.client import RequestRule
from callwall.enforcement.client.wire import LINKS_NEEDED, Extras, WireDecision
from callwall.engine.call import PUBLIC_TYPES, SERVERS_OWN
from callwall.engine.decision import Decision, TraceStep
from callwall.policy.model import Verdict
from callwall.web.asgi import AGENT_API

_Json = dict[str, Any]
_ABOUT_CALL = "`tool_name` may stand for `tool`. `arguments` are an object, or its raw JSON text."
_CALL = [(name, kind, UNSET) for name, kind in PUBLIC_TYPES.items()]
_SENT = [field for field in _CALL if field[0] not in SERVERS_OWN]
_DECIDED = [
    (field.name, field.type) if field.required else (field.name, field.type, field.default)
    for field in msgspec.structs.fields(WireDecision)
    if field.name in Decision.__struct_fields__
]
_Call = msgspec.defstruct("Call", _SENT, bases=(Extras,), namespace={"__doc__": _ABOUT_CALL})
_Decision = msgspec.defstruct("Decision", [*_DECIDED, ("trace", list[TraceStep] | UnsetType, UNSET)])
_Problem = msgspec.defstruct("Problem", [("code", str), ("message", str), ("details", list[_Json] | None, None)])
_CALLBACK = [("reviewer", str | None, None), ("note", str | None, None)]
_RECORDS: dict[str, list[Any]] = {
    "Plan": [("calls", GenericAlias(list, _Call))],
    "PlanOutcome": [("verdict", Verdict), ("decisions", GenericAlias(list, _Decision))],
    "HoldState": [("id", str), ("state", State)],
    "Callback": [("approval_id", str), ("decision", Literal["approve", "reject"]), *_CALLBACK],
    "Error": [("error", _Problem)],
    "LinksNeeded": [("error", _Problem), ("paths", list[str])],
    "Epoch": [("epoch", int)],
    "RequestRules": [("rules", list[RequestRule])],
}
_TYPES = [WireDecision, *(msgspec.defstruct(*record) for record in _RECORDS.items())]
AGENT_SCHEMAS = msgspec.json.schema_components(_TYPES, ref_template="#/components/schemas/{name}")[1]
PUBLIC_CALL = msgspec.json.schema(msgspec.defstruct("Call", _CALL))["$defs"]["Call"]


def ref(name: str) -> _Json:
    return {"$ref": f"#/components/schemas/{name}"}


def json_content(name: str) -> _Json:
    return {"application/json": {"schema": ref(name) if name else {"type": "object"}}}


def _parameter(place: str, name: str, required: bool = False, kind: str = "string") -> _Json:
    return {"in": place, "name": name, "required": required, "schema": {"type": kind}}


_CALLER = [_parameter("header", f"X-Callwall-{name}") for name in ("Run", "Agent", "Context", "Approval")]
_SIGNED = [_parameter("header", f"webhook-{part}", True) for part in ("id", "timestamp", "signature")]
_REFUSALS = {"4XX": "Refused.", "503": "No decision: do not run."}
AGENT_PATHS: _Json = {}


def _route(route: str, name: str, summary: str, answers: _Json, given: Any = (), body: str = "", out: str = "") -> None:
    """`body` and `out` name the schemas of the request and the answer. A route with an `out` refuses with `Error`."""
    method, path = route.split()
    for_agents = path.startswith((AGENT_API, "/v1"))
    described = _REFUSALS | answers if for_agents else answers
    responses: _Json = {status: {"description": text} for status, text in described.items()}
    for status in responses if out else ():
        responses[status]["content"] = json_content(out if status in answers else "Error")
    in_path = [_parameter("path", part.partition("}")[0], True) for part in path.split("{")[1:]]
    operation = {"operationId": name, "summary": summary, "parameters": [*in_path, *given], "responses": responses}
    operation["tags"] = ["agents" if for_agents else "server"]
    operation["security"] = (
        [{"agentKey": []}] if for_agents and name not in ("approval_callback", "slack_click") else []
    )
    if method == "post":
        operation["requestBody"] = {"required": True, "content": json_content(body)}
    AGENT_PATHS.setdefault(path, {})[method] = operation


_VERDICTS = {"200": "Go ahead, with its `arguments`.", "202": "Held: repeat it once approved.", "403": "Denied."}
_route(f"post {AGENT_API}/evaluate", "evaluate", "Judge and log a call.", _VERDICTS, _CALLER, "Call", "WireDecision")
AGENT_PATHS[f"{AGENT_API}/evaluate"]["post"]["responses"][str(LINKS_NEEDED)] = {
    "description": "Nothing is logged yet: add where each of `paths` leads to `place.links`, and send the call again.",
    "content": json_content("LinksNeeded"),
}
_route(f"get {AGENT_API}/epoch", "epoch", "Count the changes of configuration.", {"200": "The number."}, out="Epoch")
_RULES = "List the requests that a proxy must see."
_route(f"get {AGENT_API}/request_rules", "request_rules", _RULES, {"200": "The matchers."}, out="RequestRules")
_PLAN = {"200": "The strictest verdict, and each decision."}
_route(f"post {AGENT_API}/evaluate_plan", "evaluate_plan", "Dry-run calls.", _PLAN, _CALLER, "Plan", "PlanOutcome")
_HOLD, _STATE = f"{AGENT_API}/approvals/{{id}}", {"200": "The hold's state."}
_WAIT = [_parameter("query", "wait", kind="number")]
_route(f"get {_HOLD}", "approval_state", "Wait up to `wait` seconds for a hold.", _STATE, _WAIT, out="HoldState")
_DECIDE = "Decide a hold, signed as Standard Webhooks with the workspace's callback secret."
_route(f"post {_HOLD}/callback", "approval_callback", _DECIDE, _STATE, _SIGNED, "Callback", "HoldState")
_CLICK = [_parameter("header", f"X-Slack-{part}", True) for part in ("Request-Timestamp", "Signature")]
_route(f"post {AGENT_API}/slack/{{target}}", "slack_click", "Take a click from Slack.", {"200": "Received."}, _CLICK)
AGENT_PATHS[f"{AGENT_API}/slack/{{target}}"]["post"]["requestBody"]["content"] = {
    "application/x-www-form-urlencoded": {}
}

for _name, _path in {"mcp": f"{AGENT_API}/mcp", "mcp_server": f"{AGENT_API}/mcp/{{server}}"}.items():
    _route(f"post {_path}", _name, "Send an MCP message.", {"2XX": "JSON-RPC, a stream of it, or nothing."}, _CALLER)
    _route(f"get {_path}", f"{_name}_stream", "Open the session's stream.", {"200": "Events."})
    _route(f"delete {_path}", f"{_name}_end", "End the session.", {"2XX": "Ended."})

_RELAYED = {
    "200": "The provider's answer, without the calls that were denied.",
    "400": "`firewall_blocked` or `firewall_approval_pending`, in that API's error shape.",
}
for _name, _path in {
    "chat_completions": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "generate_content": "/v1beta/models/{model}:generateContent",
    "stream_generate_content": "/v1beta/models/{model}:streamGenerateContent",
}.items():
    _route(f"post {_path}", _name, "Relay a request.", _RELAYED, [*_CALLER, _parameter("header", "X-Callwall-Key")])

_route("get /healthz", "health", "Whether the process is up.", {"200": "It is."})
_route("get /readyz", "readiness", "Whether calls can be judged.", {"200": "They can.", "503": "They cannot."})
_route("get /metrics", "metrics", "Prometheus metrics.", {"200": "The text format."})
_route("get /openapi.json", "openapi", "This description.", {"200": "OpenAPI 3.1."})

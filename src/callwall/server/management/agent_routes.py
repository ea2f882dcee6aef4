"""The OpenAPI description of the agent routes. They are bare ASGI, so no framework can read it from their code."""

from typing import Any, get_args

from callwall.enforcement.client import HoldState
from callwall.engine.call import MAX_COST_CENTS, MAX_NAME, STAGES
from callwall.policy.model import Severity, Verdict
from callwall.web.asgi import AGENT_API


def ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}


def json_content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _record(*required: str, **properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required)}


def _text(description: str, **more: Any) -> dict[str, Any]:
    return {"type": "string", "description": description, **more}


def _parameter(place: str, name: str, description: str, required: bool = False, kind: str = "string") -> dict[str, Any]:
    required = required or place == "path"
    return {"in": place, "name": name, "description": description, "required": required, "schema": {"type": kind}}


def _answer(description: str, schema: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"description": description} | ({"content": json_content(schema)} if schema else {})


def _operation(
    name: str,
    summary: str,
    answers: dict[str, Any],
    *parameters: dict[str, Any],
    body: dict[str, Any] | None = None,
    keyed: bool = True,
) -> dict[str, Any]:
    refusals = {"4XX": _answer("Refused.", ref("Error")), "503": _answer("No decision: do not run.", ref("Error"))}
    return {
        "operationId": name,
        "summary": summary,
        "tags": ["agents" if keyed or body else "server"],
        "security": [{"agentKey": []}] if keyed else [],
        "parameters": list(parameters),
        "responses": refusals | answers if keyed or body else answers,
    } | ({"requestBody": {"required": True, "content": json_content(body)}} if body else {})


_OBJECT = {"type": "object"}
_TEXT_OR_NULL = {"type": ["string", "null"]}
_VERDICT = {"enum": list(get_args(Verdict))}
_CALL = _record(
    tool=_text("The tool's name; `tool_name` is accepted too.", maxLength=MAX_NAME),
    arguments={"type": ["object", "string"], "description": "An object, or its raw JSON text."},
    stage={"enum": list(STAGES), "default": "mcp"},
    agent=_text("Who calls, unless the key fixes that.", maxLength=MAX_NAME),
    skill=_text("The skill that owns the tool.", maxLength=MAX_NAME),
    context=_OBJECT | {"description": "Metadata from the application."},
    schema=_OBJECT | {"description": "The tool's JSON Schema."},
    destination=_text("At the stage `egress`: a URL, host or IP address."),
    run_id=_text("The agent run.", maxLength=MAX_NAME),
    cost_cents={"type": "number", "minimum": 0, "maximum": MAX_COST_CENTS},
)
_DECISION = _record(
    "verdict",
    "reason",
    verdict=_VERDICT,
    reason={"type": "string"},
    rule=_TEXT_OR_NULL,
    guard=_TEXT_OR_NULL,
    severity={"enum": [*get_args(Severity), None]},
    would_verdict={"enum": [*get_args(Verdict), None]},
    arguments={"description": "What to forward, after masking."},
    trace={"type": "array", "items": _OBJECT, "description": "In a dry run: what became of each rule."},
)
_LOGGED = _record(
    "event_id",
    "seal",
    event_id={"type": "string"},
    seal={"type": "string"},
    approval_id=_text("The hold that the call waits on, or has used."),
)
AGENT_SCHEMAS: dict[str, Any] = {
    "Call": _CALL,
    "Decision": _DECISION,
    "Outcome": {"allOf": [ref("Decision"), _LOGGED]},
    "HoldState": _record("id", "state", id={"type": "string"}, state={"enum": list(get_args(HoldState))}),
    "Error": _record(
        "error",
        error=_record(
            "code",
            "message",
            code={"type": "string"},
            message={"type": "string"},
            details={"type": ["array", "null"], "items": _OBJECT},
        ),
    ),
}

_CALLER = (
    _parameter("header", "X-Callwall-Run", "The agent run."),
    _parameter("header", "X-Callwall-Agent", "The agent's name, unless the key fixes it."),
    _parameter("header", "X-Callwall-Context", "A JSON object of metadata."),
    _parameter("header", "X-Callwall-Approval", "The hold that this call repeats."),
)
_HOLD = _parameter("path", "id", "The hold's id.")


def _relayed(name: str, api: str, *parameters: dict[str, Any]) -> dict[str, Any]:
    answers = {
        "200": _answer("The provider's answer, without the calls that were denied."),
        "400": _answer("`firewall_blocked` or `firewall_approval_pending`, in that API's error shape."),
        "4XX": _answer("Refused, here or by the provider."),
        "503": _answer("No decision could be logged."),
    }
    key = _parameter("header", "X-Callwall-Key", "The agent key, when the client sends the provider's key itself.")
    return {"post": _operation(name, f"Relay {api}.", answers, *parameters, *_CALLER, key, body=_OBJECT)}


def _gateway(name: str, offers: str, *parameters: dict[str, Any]) -> dict[str, Any]:
    answers = {"200": _answer("JSON-RPC, or a stream of it."), "202": _answer("Accepted.")}
    return {
        "post": _operation(name, f"Send an MCP message to {offers}.", answers, *parameters, *_CALLER, body=_OBJECT),
        "get": _operation(f"{name}_stream", "Open the session's stream.", {"200": _answer("Events.")}, *parameters),
        "delete": _operation(f"{name}_end", "End the session.", {"2XX": _answer("Ended.")}, *parameters),
    }


def _probe(name: str, summary: str, answers: dict[str, str]) -> dict[str, Any]:
    return {"get": _operation(name, summary, {status: _answer(text) for status, text in answers.items()}, keyed=False)}


_EVALUATE = _operation(
    "evaluate",
    "Judge and log a call.",
    {
        "200": _answer("Go ahead, with the `arguments` of the answer.", ref("Outcome")),
        "202": _answer("Held. Repeat the call once it is approved.", ref("Outcome")),
        "403": _answer("Denied.", ref("Outcome")),
    },
    *_CALLER,
    body=ref("Call"),
)
_PLAN_ANSWER = _record("verdict", "decisions", verdict=_VERDICT, decisions={"type": "array", "items": ref("Decision")})
_EVALUATE_PLAN = _operation(
    "evaluate_plan",
    "Dry-run calls in order.",
    {"200": _answer("The strictest verdict, and each decision.", _PLAN_ANSWER)},
    *_CALLER,
    body=_record("calls", calls={"type": "array", "items": ref("Call")}),
)
_APPROVAL = _operation(
    "approval_state",
    "Read a hold's state.",
    {"200": _answer("The state.", ref("HoldState"))},
    _HOLD,
    _parameter("query", "wait", "Seconds to wait while the hold is pending.", kind="number"),
)
_CALLBACK = _operation(
    "approval_callback",
    "Decide a hold from another system, signed as Standard Webhooks with the workspace's callback secret.",
    {"200": _answer("The new state.", ref("HoldState"))},
    _HOLD,
    *(_parameter("header", f"webhook-{part}", "Standard Webhooks.", True) for part in ("id", "timestamp", "signature")),
    body=_record(
        "approval_id",
        "decision",
        approval_id=_text("The hold's id, again."),
        decision={"enum": ["approve", "reject"]},
        reviewer=_text("Who decided."),
        note=_text("What the agent is told after a rejection."),
    ),
    keyed=False,
)
_MODEL = _parameter("path", "model", "The model's name.")

AGENT_PATHS: dict[str, Any] = {
    f"{AGENT_API}/evaluate": {"post": _EVALUATE},
    f"{AGENT_API}/evaluate_plan": {"post": _EVALUATE_PLAN},
    f"{AGENT_API}/approvals/{{id}}": {"get": _APPROVAL},
    f"{AGENT_API}/approvals/{{id}}/callback": {"post": _CALLBACK},
    f"{AGENT_API}/mcp": _gateway("mcp", "all servers, whose tools are named `server.tool`"),
    f"{AGENT_API}/mcp/{{server}}": _gateway(
        "mcp_server", "one server", _parameter("path", "server", "The server's name.")
    ),
    "/v1/chat/completions": _relayed("chat_completions", "OpenAI's Chat Completions"),
    "/v1/responses": _relayed("responses", "OpenAI's Responses"),
    "/v1/messages": _relayed("messages", "Anthropic's Messages"),
    "/v1beta/models/{model}:generateContent": _relayed("generate_content", "Gemini", _MODEL),
    "/v1beta/models/{model}:streamGenerateContent": _relayed("stream_generate_content", "Gemini's streams", _MODEL),
    "/healthz": _probe("health", "Whether the process is up.", {"200": "It is."}),
    "/readyz": _probe("readiness", "Whether calls can be judged.", {"200": "They can.", "503": "They cannot."}),
    "/metrics": _probe("metrics", "Prometheus metrics.", {"200": "The text format."}),
    "/openapi.json": _probe("openapi", "This description.", {"200": "OpenAPI 3.1."}),
}

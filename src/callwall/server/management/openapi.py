"""/openapi.json: the management routes as Litestar reads them from the code, and the agent routes."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
from litestar import Litestar, MediaType, Response, Router, get
from litestar.di import Provide
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig

from callwall.admin.policies.saved import PolicySummary
from callwall.policy.load.boundary import BOUNDARY_KEYS
from callwall.policy.load.rules import RULE_KEYS
from callwall.policy.load.settings import SETTING_KEYS
from callwall.policy.load.shapes import record_schema
from callwall.readers.json_text import write_json
from callwall.server.management.agent_routes import AGENT_PATHS, AGENT_SCHEMAS, PUBLIC_CALL, json_content, ref
from callwall.store.settings import Settings

_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
_SCHEMES = {
    "accessToken": {"type": "http", "scheme": "bearer", "description": "A user's access token: `cwu_...`."},
    "agentKey": {"type": "http", "scheme": "bearer", "description": "An agent key: `cwk_...`."},
}
_REFUSED = {"description": "Refused: see `error.code`.", "content": json_content("Error")}


def openapi_route(routes: Sequence[HTTPRouteHandler], dependencies: Mapping[str, Provide]) -> HTTPRouteHandler:
    @cache
    def text() -> bytes:
        return write_json(_describe(routes, dependencies))

    @get("/openapi.json", sync_to_thread=True)
    def serve() -> Response[bytes]:
        return Response(text(), media_type=MediaType.JSON)

    return serve


def _describe(routes: Sequence[HTTPRouteHandler], dependencies: Mapping[str, Provide]) -> dict[str, Any]:
    # An application of its own, because one with a schema also serves pages that load scripts from a CDN.
    config = OpenAPIConfig("callwall", version("callwall"), description="A firewall for AI agents' tool calls.")
    app = Litestar(
        [Router("/", route_handlers=routes)], dependencies=dependencies, openapi_config=config, logging_config=None
    )
    document: dict[str, Any] = app.openapi_schema.to_schema()
    declared = {route.operation_id: route for route in routes}
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["security"] = [{"accessToken": []}]
            operation["responses"].pop("400", None)
            operation["responses"]["4XX"] = _REFUSED
            operation["responses"].get("204", {}).pop("content", None)
            route = declared[operation["operationId"]]
            if route.opt["body"]:
                operation["requestBody"]["content"] = json_content(route.opt["body"])
            for answer in route.opt["answer"]:
                operation["responses"][str(route.status_code)]["content"] = json_content(answer)
    document["paths"] |= AGENT_PATHS
    document["components"]["schemas"] |= AGENT_SCHEMAS | _policy_schemas()
    document["components"]["securitySchemes"] = _SCHEMES
    return document


def _policy_schemas() -> dict[str, Any]:
    """For what the policy loader reads and its writer writes, from the loader's own tables."""
    own, boundary, settings = map(record_schema, (RULE_KEYS, BOUNDARY_KEYS, SETTING_KEYS))
    placed = {"policy_id": _TEXT, "version": _NUMBER, "updated_at": _TEXT}
    policy = {"rules": _list_of("Rule"), "enabled": _FLAG, "is_default": _FLAG}
    draft = {"description": "A draft: an object, a list of rules, or YAML text.", "type": ["object", "array", "string"]}
    return {
        "Rule": {"anyOf": [own, boundary]},
        "RuleFields": {"anyOf": [_with(own, placed) | {"required": []}, _with(boundary, placed)]},
        "PolicyFields": _with(settings, policy | {"id": _TEXT, "version": _NUMBER, "text": _TEXT}),
        "SavedRule": _with(own, {"id": _NUMBER, "policy_id": _TEXT, "updated_at": _TEXT}),
        "Policy": _with(settings, _schema_of(PolicySummary)["properties"] | {"rules": _list_of("SavedRule")}),
        "DryRun": _with(PUBLIC_CALL, {"policy_id": _TEXT, "policy": draft}),
        "Settings": _schema_of(Settings),
    }


def _schema_of(struct: type[msgspec.Struct]) -> dict[str, Any]:
    schema: dict[str, Any] = msgspec.json.schema_components([struct])[1][struct.__name__]
    return schema


def _list_of(name: str) -> dict[str, Any]:
    return {"type": "array", "items": ref(name)}


def _with(schema: dict[str, Any], properties: dict[str, Any]) -> dict[str, Any]:
    return schema | {"properties": schema["properties"] | properties}

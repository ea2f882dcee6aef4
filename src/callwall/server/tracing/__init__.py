"""OpenTelemetry spans, sent over OTLP to where the standard OTEL_* variables say. An extra.

It watches from outside, around the ASGI handler and the agent keys' clients, so a server that does not trace runs none
of it. No span holds an argument, a prompt, a result, a reason, a query or a header, and names are masked as in the log.
"""

from collections.abc import Awaitable, Callable, MutableMapping
from importlib.metadata import version
from typing import Any

from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind

from callwall.enforcement.client.keys import KeyClient
from callwall.server.tracing.decisions import TracedClient
from callwall.server.tracing.exchange import CURRENT, Exchange, describe, fail
from callwall.server.tracing.mcp import McpExchange
from callwall.server.tracing.models import ModelExchange
from callwall.web.asgi import AGENT_API, Receive, Scope, Send

_EXCHANGES: dict[str, type[Exchange]] = {"mcp": McpExchange, "relay": ModelExchange}
_TEMPLATES = {
    "approval": f"{AGENT_API}/approvals/{{id}}",
    "callback": f"{AGENT_API}/approvals/{{id}}/callback",
    "slack": f"{AGENT_API}/slack/{{target}}",
}


class Tracing:
    def __init__(self) -> None:
        given = Resource.create()
        own = Resource({SERVICE_NAME: "callwall", SERVICE_VERSION: version("callwall")})
        is_named = not str(given.attributes[SERVICE_NAME]).startswith("unknown_service")
        resource = own.merge(given) if is_named else own.merge(given).merge(Resource({SERVICE_NAME: "callwall"}))
        self._provider = TracerProvider(resource=resource)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("callwall")

    def client(self, *arguments: Any) -> KeyClient:
        return TracedClient(self._tracer, *arguments)

    async def trace(
        self, route: str, scope: Scope, receive: Receive, send: Send, serve: Callable[[Receive, Send], Awaitable[None]]
    ) -> None:
        """Serves in a child of the caller's span."""
        parent = propagate.extract({name.decode(): value.decode(errors="replace") for name, value in scope["headers"]})
        method, path = scope["method"], scope["path"]
        known = {"http.request.method": method, "url.scheme": scope["scheme"], "url.path": path}
        span = self._tracer.start_span(method, parent, SpanKind.SERVER, describe(known))
        exchange = _EXCHANGES.get(route, Exchange)(self._tracer, span, scope)

        async def receiving() -> MutableMapping[str, Any]:
            message = await receive()
            exchange.receive(message)
            return message

        def sending(message: MutableMapping[str, Any]) -> Awaitable[None]:
            exchange.send(message.get("body", b""))
            return send(message)

        token, failure = CURRENT.set(exchange), None
        try:
            await serve(receiving, sending)
        except BaseException as error:
            failure = type(error).__qualname__
            raise
        finally:
            CURRENT.reset(token)
            status = scope.get("callwall.status", 0)  # 0 if the client left first
            exchange.end(status, failure)
            if template := _template(route, path, scope):
                span.update_name(f"{method} {template}")
            learned = {
                "http.route": template,
                "http.response.status_code": status or None,
                "network.protocol.version": scope["http_version"],
                "client.address": (scope.get("client") or [None])[0],
                **{f"callwall.{name}": value for name, value in scope.get("callwall.decided", {}).items()},
            }
            span.set_attributes(describe(learned))
            fail(span, failure or (str(status) if status >= 500 else None))
            span.end()

    def close(self) -> None:
        self._provider.shutdown()


def _template(route: str, path: str, scope: Scope) -> str | None:
    """The route without the caller's own text, so that spans have few names."""
    if route in ("management", "console"):
        return scope.get("path_template")
    if route == "mcp":
        return f"{AGENT_API}/mcp" + "/{server}" * bool(path.removeprefix(f"{AGENT_API}/mcp").strip("/"))
    return f"/{path.split('/')[1]}/*" if route == "relay" else _TEMPLATES.get(route, path)

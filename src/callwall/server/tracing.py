"""OpenTelemetry spans for requests, sent over OTLP to where the standard OTEL_* variables say. An extra."""

import os
from collections.abc import Awaitable

from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from callwall.web.asgi import Scope


class Tracing:
    def __init__(self) -> None:
        service = {"service.name": os.environ.get("OTEL_SERVICE_NAME", "callwall")}
        self._provider = TracerProvider(resource=Resource.create(service))
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("callwall")

    async def trace(self, scope: Scope, route: str, serving: Awaitable[None]) -> None:
        """Serves in a child of the caller's span. No argument, query or header is recorded."""
        parent = propagate.extract({name.decode(): value.decode(errors="replace") for name, value in scope["headers"]})
        name, attributes = f"{scope['method']} {route}", {"http.request.method": scope["method"], "http.route": route}
        kind = trace.SpanKind.SERVER
        with self._tracer.start_as_current_span(name, parent, kind, attributes, record_exception=False) as span:
            await serving
            span.set_attribute("http.response.status_code", scope["callwall.status"])
            span.set_attributes({f"callwall.{name}": value for name, value in scope["callwall.decided"].items()})

    def close(self) -> None:
        self._provider.shutdown()

"""A span for each MCP request or notification that a client sends, as the MCP semantic conventions have it."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field
from opentelemetry import propagate
from opentelemetry.trace import Link, Span, SpanKind, get_current_span, set_span_in_context

from callwall.mcp.gateway.app import MAX_BATCH
from callwall.mcp.protocol.messages import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR, VERSION_KEY
from callwall.server.tracing.exchange import Exchange, describe, fail

_RESOURCE_NOT_FOUND = -32002
_CALLERS_FAULTS = (PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, _RESOURCE_NOT_FOUND)
_TARGETS = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}


class _Meta(Struct):
    traceparent: str = ""
    tracestate: str = ""
    version: str = field(default="", name=VERSION_KEY)


class _Part(Struct):
    """Of `params`, `result` or `error`. The rest is skipped, so arguments and results are never built."""

    name: Any = None
    meta: _Meta | None = field(default=None, name="_meta")
    is_error: bool | None = field(default=None, name="isError")
    code: int | None = None


class _Message(Struct):
    id: str | int | float | None = None
    method: str | None = None
    params: _Part | None = None
    result: _Part | None = None
    error: _Part | None = None


_DECODER = msgspec.json.Decoder(_Message | list[msgspec.Raw])


def _messages(text: bytes) -> list[_Message]:
    with suppress(ValueError, RecursionError):
        read = _DECODER.decode(text)
        if isinstance(read, _Message):
            return [read]
        return [msgspec.json.decode(each, type=_Message) for each in read[:MAX_BATCH]]
    return []


class McpExchange(Exchange):
    reads_body = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._open: list[tuple[object, Span]] = []

    def read(self, body: bytes) -> None:
        self._open = [(each.id, self._start(each, each.method)) for each in _messages(body) if each.method]
        if len(self._open) == 1:
            self.parent = set_span_in_context(self._open[0][1])

    def _start(self, message: _Message, method: str) -> Span:
        params = message.params or _Part()
        meta, target = params.meta or _Meta(), _TARGETS.get(method, "")
        version = dict(self.scope["headers"]).get(b"mcp-protocol-version", b"").decode("latin-1")
        about = describe(
            {
                "mcp.method.name": method,
                "mcp.protocol.version": meta.version or version,
                "jsonrpc.request.id": None if message.id is None else str(message.id),
                "gen_ai.operation.name": "execute_tool" if method == "tools/call" else None,
                "network.transport": "tcp",
                "network.protocol.name": "http",
                target: params.name if target and isinstance(params.name, str) else None,
            }
        )
        name = f"{about['mcp.method.name']} {about.get(target, '')}".rstrip()
        # The client's span is the parent, whatever request carried its message.
        stated = propagate.extract({"traceparent": meta.traceparent, "tracestate": meta.tracestate})
        if get_current_span(stated).get_span_context().is_valid:
            return self.tracer.start_span(name, stated, SpanKind.SERVER, about, [Link(self.span.get_span_context())])
        return self.tracer.start_span(name, self.parent, SpanKind.SERVER, about)

    def send(self, chunk: bytes) -> None:
        """The gateway writes a whole answer or a whole event at a time, with its JSON on one line."""
        if not self._open:
            return
        text = chunk if chunk[:1] in b"{[" else chunk.partition(b"data:")[2].partition(b"\n")[0]
        for answer in _messages(text):
            waiting = [each for each in self._open if each[0] == answer.id and answer.id is not None]
            if waiting and answer.method is None:
                self._open.remove(waiting[0])
                span, code = waiting[0][1], answer.error and answer.error.code
                if code is not None:
                    span.set_attribute("rpc.status_code", str(code))
                    fail(span, None if code in _CALLERS_FAULTS else str(code))
                fail(span, "tool_error" if answer.result and answer.result.is_error else None)
                span.end()

    def end(self, status: int, failure: str | None) -> None:
        for _, span in self._open:
            fail(span, failure or (str(status) if status >= 400 else None))
            span.end()
        self._open = []

"""One traced HTTP request, and what all spans share."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode, Tracer, set_span_in_context

from callwall.enforcement.client.keys import Cost
from callwall.engine.call import Call
from callwall.store.log.redaction import loggable_name
from callwall.web.asgi import Scope


class Exchange:
    """A protocol's subclass adds the spans of its own operations. No method may raise on what a peer sent."""

    reads_body = False

    def __init__(self, tracer: Tracer, span: Span, scope: Scope) -> None:
        self.tracer, self.span, self.scope = tracer, span, scope
        self.parent: Context = set_span_in_context(span)  # of the decisions that are made for it
        self._parts: list[bytes] = []

    def receive(self, message: Mapping[str, Any]) -> None:
        if self.reads_body and message["type"] == "http.request":
            self._parts.append(message["body"])
            if not message.get("more_body"):
                body, self._parts = b"".join(self._parts), []
                self.read(body)

    def read(self, body: bytes) -> None:
        """The whole request, once its handler has taken it."""

    def send(self, chunk: bytes) -> None:
        """A part of the answer."""

    def ask_model(self, call: Call) -> None:
        """A model request goes ahead."""

    def settle(self, cost: Cost) -> None:
        """It has ended."""

    def end(self, status: int, failure: str | None) -> None:
        """The request is over. `failure` is the type of an exception that broke its answer off."""


CURRENT: ContextVar[Exchange | None] = ContextVar("traced exchange", default=None)


def describe(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Those that have a value, with their text masked and cut as in the log."""
    return {
        name: loggable_name(value) if isinstance(value, str) else value
        for name, value in attributes.items()
        if value not in (None, "")
    }


def caller_of(call: Call) -> dict[str, Any]:
    return {"gen_ai.agent.name": call.agent or call.claimed_agent, "gen_ai.conversation.id": call.run_id}


def fail(span: Span, error_type: str | None) -> None:
    """With no description, since an error's text may quote the request."""
    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)

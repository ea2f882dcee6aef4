"""A span for each request that the relay makes of a model, as the GenAI semantic conventions have it."""

import time
from contextlib import suppress
from typing import Any, cast

import msgspec
from opentelemetry.trace import Span, SpanKind

from callwall.enforcement.client.keys import Cost
from callwall.engine.call import MICROCENTS, Call
from callwall.relay.routes import find_route
from callwall.server.tracing.exchange import Exchange, caller_of, describe, fail
from callwall.web.asgi import Request

# By the route's mount, else by its family. Others go by the family's own name.
_PROVIDERS = {"azure": "azure.ai.openai", "vertex": "gcp.vertex_ai", "gemini": "gcp.gemini", "bedrock": "aws.bedrock"}


class _Asked(msgspec.Struct):
    model: str = ""


class ModelExchange(Exchange):
    reads_body = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._model = ""
        self._asking: Span | None = None
        self._settled_at: int | None = None
        self._answered = False

    def read(self, body: bytes) -> None:
        with suppress(ValueError, RecursionError):
            self._model = msgspec.json.decode(body, type=_Asked).model

    def ask_model(self, call: Call) -> None:
        self.end(0, None)  # after denied calls, the relay may ask again
        route = find_route(Request(self.scope, cast("Any", None)))
        if route.bills not in ("model", "embeddings"):
            return
        natively_gemini = route.path.lower().endswith("generatecontent")
        operation = "embeddings" if route.bills == "embeddings" else "generate_content" if natively_gemini else "chat"
        about = describe(
            {
                "gen_ai.operation.name": operation,
                "gen_ai.provider.name": _PROVIDERS.get(route.mount or "") or _PROVIDERS.get(route.family, route.family),
                "gen_ai.request.model": route.model or self._model,
                "callwall.upstream": route.upstream,
                **caller_of(call),
            }
        )
        name = f"{operation} {about.get('gen_ai.request.model', '')}".rstrip()
        self._asking = self.tracer.start_span(name, self.parent, SpanKind.CLIENT, about)

    def settle(self, cost: Cost) -> None:
        if self._asking:
            self._settled_at, details = time.time_ns(), cost.details
            used = {
                "gen_ai.response.model": details.get("model"),
                "gen_ai.usage.input_tokens": details.get("input_tokens"),
                "gen_ai.usage.output_tokens": details.get("output_tokens"),
                "callwall.cost_cents": cost.amount / MICROCENTS,
                "callwall.estimated": details.get("estimated"),
            }
            self._answered = not details.get("refunded")
            self._asking.set_attributes(describe(used))

    def end(self, status: int, failure: str | None) -> None:
        if self._asking:
            # Once the model has answered, a status below 500 is the firewall's: a held call, say.
            refused = status >= (500 if self._answered else 400)
            fail(self._asking, failure or (str(status) if refused else None))
            self._asking.end(self._settled_at)
        self._asking, self._settled_at, self._answered = None, None, False

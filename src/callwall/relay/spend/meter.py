"""What one request to a model has cost, from its reply."""

import math
from collections import Counter
from typing import Any

from callwall.enforcement.client.keys import Cost
from callwall.relay.dialect import Dialect, Reader
from callwall.relay.fields import Json
from callwall.relay.spend.prices import MAX_MODEL, Counts, Prices, Service, bounded, counts_in, prices_of
from callwall.relay.spend.tokens import CHARACTERS_PER_TOKEN, likely_tokens

UNSEEN_OUTPUT_TOKENS = 4096  # a guess, for a reply that has no limit and that the relay does not see
_SERVICE_KEYS = ("service_tier", "speed")


def _service(*sources: Json) -> Service:
    named = {key: source[key][:32] for source in sources for key in _SERVICE_KEYS if type(source.get(key)) is str}
    return tuple(named.items())


class Meter:
    def __init__(self, dialect: Dialect, request: Json, body: bytes, model: str | None, origin: str) -> None:
        self._dialect, self._body, self.origin = dialect, body, origin
        self.model = str(model or request.get("model") or "")[:MAX_MODEL]
        self.names = {self.model}  # with that of the model which has answered to it before
        self.limit, self.answers = dialect.output_limit(request)
        self.service = _service(request)
        self._fees = {"web_searches": 1} if "web_search_options" in request or "-search-" in self.model else {}
        self.is_certain = False  # the model's name here says more than the reply's does
        self.stored = 0  # tokens of the history that the provider keeps, where that was looked up

    def unseen(self) -> Cost:
        """A likely cost, for a reply that the provider writes out of the relay's sight."""
        counts = {"input_tokens": self._likely(), "output_tokens": (self.limit or UNSEEN_OUTPUT_TOKENS) * self.answers}
        return priced(prices_of(self.model, self.origin, self.service), self.model, counts, exact=False)

    def _likely(self) -> int:
        return likely_tokens(self._body) + self.stored

    def reported(self, reader: Reader[Any]) -> Counts | None:
        return counts_in(reader.usage, *self._dialect.prices) if reader.usage else None

    def used(self, reader: Reader[Any]) -> Cost:
        """The cost of the reply as far as it was read."""
        counts, exact = self.reported(reader), reader.usage_final
        if counts is None:
            counts, exact = {"input_tokens": self._likely()}, False
        if not exact:
            written = math.ceil(reader.written / CHARACTERS_PER_TOKEN)
            counts["output_tokens"] = max(written, counts.get("output_tokens", 0))
        counts |= self._fees | reader.fees
        service = _service(dict(self.service), reader.usage, {"service_tier": reader.tier})
        # The reply names the model behind an alias, but a gateway's own name for it may be unknown.
        model, prices = reader.model[:MAX_MODEL], prices_of(reader.model, self.origin, service)
        if not prices.known or (self.is_certain and prices_of(self.model, self.origin).known):
            model, prices = self.model, prices_of(self.model, self.origin, service)
        cost = priced(prices, model, counts, exact=exact)
        if type(iterations := reader.usage.get("iterations")) is list:
            steps: Counter[str] = Counter()
            for step in iterations:
                if type(step) is dict and (used := counts_in(step, *self._dialect.prices)):
                    step_prices = prices_of(str(step.get("model") or model), self.origin, service)
                    steps[str(step.get("type"))] += step_prices.cost(used)
            # Only the model's own turns are in the totals, and perhaps not those that another model took over.
            own, fallen_back = steps.pop("message", 0), steps.pop("fallback_message", 0)
            fees = prices.cost({"web_searches": counts.get("web_searches", 0)})
            cost.amount = bounded(max(cost.amount, fallen_back and own + fallen_back + fees) + steps.total())
        return cost


def priced(prices: Prices, model: str, counts: Counts, *, exact: bool) -> Cost:
    tokens = {key: counts.get(key, 0) for key in ("input_tokens", "output_tokens")}
    return Cost(prices.cost(counts), {"model": model, **tokens, "estimated": not (exact and prices.known)})

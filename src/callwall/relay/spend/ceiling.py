"""The most that a request to a model can be billed, and the limits that keep it within what a cap could reserve."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from msgspec import Struct

from callwall.enforcement.client.keys import Cost
from callwall.relay.dialect import Dialect, Offered, Reader
from callwall.relay.fields import Json, count_at
from callwall.relay.spend.meter import UNSEEN_OUTPUT_TOKENS, Meter
from callwall.relay.spend.prices import Prices, bounded, prices_of
from callwall.relay.spend.tokens import UNKNOWN, most_tokens

# Where a request sets no limit: the shortest answer worth asking for, and one that is seldom cut off.
SHORT_OUTPUT_TOKENS, AMPLE_OUTPUT_TOKENS = 512, 32_768
_AMPLE_USES, MAX_HOSTED_USES = 8, 64
# The most that a model writes, by its name. It has to be right only in not being too low.
_LONGEST_ANSWERS = (
    (re.compile(r"gpt-(4o|4-|4$|3\.5)"), 16_384),
    (re.compile(r"gpt-4\.1"), 32_768),
    (re.compile(r"gemini-[123]"), 65_536),
)
_LONGEST_ANSWER = 131_072
_TOOL_PROMPT_TOKENS = 1024  # what a provider adds to explain tools
_RESULT_TOKENS = 16_384  # an allowance for what one use of a hosted tool brings in, which nothing bounds
_HOSTED_FEES = {"search": "web_searches", "code_interpreter": "containers", "image_generation": "images"}
_UNSEEN_PROMPTS = ("stored_prompt", "cachedContent")  # offered as tools, but not called
_WHOLE_WINDOW = ". Its input may fill the model's whole window, as a stored context or file of unknown size could."
_OUTPUT_KINDS = ("output_tokens", "output_reasoning_tokens", "output_audio_tokens", "output_image_tokens")


class Quote(Struct, frozen=True):
    """As in `ModelRequest`."""

    least: int = 0
    most: int = 0
    enough: int = 0
    if_lost: int = 0
    loose: bool = False
    hint: str = ""  # for a client that a cap refuses


class Ceiling:
    def __init__(
        self,
        meter: Meter,
        dialect: Dialect,
        request: Json,
        body: bytes,
        tools: Sequence[Offered],
        prices: Prices,
        measured: int | None,
    ) -> None:
        """`measured` is another bound on the request's own tokens, if there is one."""
        self._meter, self._dialect, self._prices = meter, dialect, prices
        bound = most_tokens(request, len(body), meter.model)
        bound.tokens = min(bound.tokens, measured or bound.tokens)
        hidden = UNKNOWN if any(tool.name == "stored_prompt" and tool.provider_run for tool in tools) else 0
        self.tokens = min(bound.tokens + meter.stored + hidden + _TOOL_PROMPT_TOKENS * bool(tools), prices.window)
        self._kinds = ["input_tokens", *["input_audio_tokens"] * bound.audio]
        if not dialect.caches_on_request or b"cache_control" in body:
            self._kinds += ["cache_write_tokens", *["cache_write_1h_tokens"] * (b'"1h"' in body)]
        hosted = {id(tool.entry): tool for tool in tools if tool.provider_run and tool.name not in _UNSEEN_PROMPTS}
        self._reach = self.tokens + _RESULT_TOKENS * bool(hosted)  # decides the tier of prices
        passes = dialect.passes(request, self.tokens)
        self._input = self.tokens * prices.dearest(self._reach, *self._kinds)
        self._fixed = passes * self._input + prices.cost({})
        self._per_token = passes * meter.answers * prices.dearest(self._reach, *_OUTPUT_KINDS)
        self._per_use = Decimal(0)
        self._add_hosted(request, list(hosted.values()))
        self._longest = meter.limit or max(map(_longest_answer, meter.names))
        self.imposed = 0  # the output limit that the relay has set

    def _add_hosted(self, request: Json, tools: list[Offered]) -> None:
        costs = [(self._dialect.use_limit(request, tool), self._one_use(tool)) for tool in tools]
        stated, open_ended = [cost * uses for uses, cost in costs if uses], [cost for uses, cost in costs if not uses]
        if self._dialect.one_use_limit:  # the dearest tool may take every use
            stated, open_ended = sorted(stated)[-1:], sorted(open_ended)[-1:]
        self._fixed += sum(stated)
        self._per_use += sum(open_ended)

    def _one_use(self, tool: Offered) -> Decimal:
        names, prices = " ".join((tool.name, *tool.aliases)).lower(), self._prices
        fee = prices.cost({unit: 1 for word, unit in _HOSTED_FEES.items() if word in names})
        cost = fee + _RESULT_TOKENS * prices.dearest(self._reach, *self._kinds) + self._input * self._dialect.rereads
        if "advisor" in tool.aliases:
            advisor = prices_of(str(tool.entry.get("model")), self._meter.origin)
            advice = count_at(tool.entry, "max_tokens") or AMPLE_OUTPUT_TOKENS
            cost += advisor.cost({"input_tokens": self._reach + self._meter.limit, "output_tokens": advice})
        return cost

    def _cost(self, output: int, uses: int) -> int:
        return bounded(
            self._fixed + self._per_token * (self._meter.limit or min(output, self._longest)) + self._per_use * uses
        )

    def quote(self, *, can_limit: bool) -> Quote:
        enough = self._cost(AMPLE_OUTPUT_TOKENS, _AMPLE_USES)
        if_lost = self._input + self._per_token * min(self._longest, UNSEEN_OUTPUT_TOKENS)
        if not can_limit:
            return Quote(enough, enough, enough, bounded(if_lost), loose=True)
        least, most = self._cost(SHORT_OUTPUT_TOKENS, 1), self._cost(self._longest, MAX_HOSTED_USES)
        hint = _WHOLE_WINDOW if self.tokens == self._prices.window else ""
        return Quote(least, most, enough, bounded(if_lost), self._fixed * 10 > least, hint)

    def impose(self, request: Json, reserved: int) -> bool:
        """Sets the limits that the request lacks and the reservation needs. Whether it was changed."""
        uses = 0
        if self._per_use:
            spare = reserved - self._cost(SHORT_OUTPUT_TOKENS, 0)
            affordable = max(reserved - self._cost(self._longest, 0), spare // 2) / self._per_use
            # A power of two, since a tool that changes with each request would spoil the prompt cache.
            uses = 1 << (max(min(int(affordable), MAX_HOSTED_USES), 1).bit_length() - 1)
        changed = bool(uses) and self._dialect.limit_uses(request, uses)
        if not self._meter.limit and self._per_token and reserved < self._cost(self._longest, uses):
            self.limit_output(request, int((reserved - self._fixed - self._per_use * uses) / self._per_token))
        return changed or bool(self.imposed)

    def limit_output(self, request: Json, tokens: int) -> None:
        self.imposed = max(tokens, SHORT_OUTPUT_TOKENS)
        self._dialect.limit_output(request, self.imposed)

    def unseen(self, reserved: int, reader: Reader[Any] | None) -> Cost:
        """All that the provider can bill for a reply whose end the relay has not seen."""
        counts = (self._meter.reported(reader) if reader else None) or {}
        read = counts.get("input_tokens", self.tokens)
        stated = self._prices.cost({key: count for key, count in counts.items() if not key.startswith("output_")})
        amount = reserved - max(int(self._input) - stated, 0) if counts.get("input_tokens") else reserved
        written = (self.imposed or self._longest) * self._meter.answers
        return Cost(
            bounded(amount),
            {"model": self._meter.model, "input_tokens": read, "output_tokens": written, "estimated": True},
        )


def _longest_answer(model: str) -> int:
    return next((tokens for name, tokens in _LONGEST_ANSWERS if name.search(model)), _LONGEST_ANSWER)

"""Prices, and where each API states its usage. Both are the data bundled with genai-prices, loaded on first use.

Counts nest as the providers report them: cached tokens are among the input's. So each count's rate is what it adds to
the rates of the counts that hold it, and a cost is one sum of products.
"""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from callwall.engine.call import MAX_COST_CENTS, MICROCENTS
from callwall.relay.fields import Json

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, UsageExtractorMapping

Counts = dict[str, int]
Rates = dict[str, Decimal]
Service = tuple[tuple[str, str], ...]  # such as the service tier

MAX_MODEL = 200
_FREE = "free"  # as an origin, which a request cannot choose as it can a model's name
BEDROCK_ID = re.compile(r"arn:aws|([a-z-]+\.){1,2}[a-z][^/]*$")  # as in `us.anthropic.claude-`...
_DOLLAR = 100 * MICROCENTS
_LARGEST_WINDOW = 1_048_576
# In dollars each, where the list has no price. A model that is not on it is taken for a large one, so that caps bite.
_FEES = {"web_searches": "0.01", "storage_searches": "0.0025", "containers": "0.03", "images": "0.25"}
_UNKNOWN_MODEL = {"input_tokens": "5e-6", "output_tokens": "25e-6"}


class Prices(Struct, frozen=True):
    tiers: list[tuple[int, Rates]]  # falling: the rates for more input tokens than that
    window: int  # the most input tokens that the model takes
    known: bool

    def rates(self, input_tokens: int) -> Rates:
        return next(rates for start, rates in self.tiers if input_tokens > start)

    def cost(self, counts: Counts) -> int:
        rates = self.rates(counts.get("input_tokens", 0))
        total = rates.get("requests", 0) + sum(rates[key] * count for key, count in counts.items() if key in rates)
        return bounded(total)

    def dearest(self, input_tokens: int, *keys: str) -> Decimal:
        """The rate of a token that is of the first kind, and of each of the others that makes it dearer."""
        rates = self.rates(input_tokens)
        return Decimal(sum(max(rates.get(key, 0), 0) for key in keys))


def bounded(cost: Decimal | float) -> int:
    return max(min(math.ceil(cost), MAX_COST_CENTS * MICROCENTS), 0)


def priced_as(model: str, origin: str, stated: Mapping[str, str] | None) -> tuple[str, str]:
    """The model and the origin to look up, after what the policy says. Of several globs, the longest counts."""
    if not stated:
        return model, origin
    globs = [model] if model in stated else [glob for glob in stated if fnmatchcase(model[:MAX_MODEL], glob)]
    named = stated[max(globs, key=len)] if globs else model
    return (model, _FREE) if globs and named == _FREE else (named, origin)


def prices_of(model: str, origin: str, service: Service = ()) -> Prices:
    return _prices(model[:MAX_MODEL], origin, service, int(time.time()) // 60)  # some change with the hour


@lru_cache(maxsize=1024)
def _prices(name: str, origin: str, service: Service, minute: int) -> Prices:
    from genai_prices.data_units import unit_data

    if origin == _FREE:
        return Prices([(-1, {})], _LARGEST_WINDOW, True)
    fees = {key: Decimal(dollars) * _DOLLAR for key, dollars in _FEES.items()}
    if (model := _model(name, origin)) is None:
        rates = {key: Decimal(dollars) * _DOLLAR for key, dollars in _UNKNOWN_MODEL.items()}
        return Prices([(-1, fees | rates)], _LARGEST_WINDOW, False)
    listed = vars(model.get_prices(datetime.fromtimestamp(minute * 60, UTC), dict(service)))
    units = [(key, unit, listed.get(unit.get("price_key", key))) for key, unit in unit_data.items()]
    units = sorted((entry for entry in units if entry[2] is not None), key=lambda entry: len(entry[1]["dimensions"]))
    starts = sorted({-1, *(tier.start for *_, price in units for tier in getattr(price, "tiers", ()))}, reverse=True)
    tiers = []
    for start in starts:
        rates = {}
        for key, unit, price in units:
            reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
            own: Any = reached[-1] if reached else getattr(price, "base", price)
            outer = (
                rates[other] for other in rates if unit_data[other]["dimensions"].items() <= unit["dimensions"].items()
            )
            rates[key] = own * _DOLLAR / unit["per"] - sum(outer)
        tiers.append((start, fees | rates))
    # A price for inputs past the window shows that the model can be asked to take more.
    window = model.context_window if (model.context_window or 0) > max(starts[0], 0) else None
    return Prices(tiers, window or _LARGEST_WINDOW, True)


@lru_cache(maxsize=1024)
def _model(name: str, origin: str) -> "ModelInfo | None":
    """By the upstream's own price list, else by its maker's. Not the library's lookup, whose cache has no bound."""
    from genai_prices.data_snapshot import get_snapshot

    providers = get_snapshot().providers
    name = name.lower()
    bare = name.rpartition("/")[2]
    sellers = [(provider, name) for provider in providers if re.match(provider.api_pattern, origin)]
    if BEDROCK_ID.match(name):  # its prices differ by region, and it is often reached at a private address
        sellers += [(provider, bare) for provider in providers if provider.id == "aws"]
    makers = [
        (provider, bare) for provider in providers if provider.model_match and provider.model_match.is_match(bare)
    ]
    makers += [(provider, bare) for provider in providers if provider.id == "openai"]  # its names have no one form
    found = (provider.find_model(spelling, all_providers=providers) for provider, spelling in sellers + makers)
    return next(filter(None, found), None)


@cache
def dearest_model(provider_id: str) -> str:
    """Of that maker's list, by what it charges for writing."""
    from genai_prices.data_snapshot import get_snapshot

    def rate(model: "ModelInfo") -> Any:
        price = vars(model.get_prices(datetime.now(UTC), {})).get("output_mtok") or 0
        return getattr(price, "base", price)

    ranked = sorted(get_snapshot().find_provider(None, provider_id, None).models, key=rate, reverse=True)
    return next(model.id for model in ranked if _model(model.id, ""))


def counts_in(usage: Json, provider_id: str, flavor: str) -> Counts | None:
    """None if the usage is missing, or is not that API's."""
    counts: Counts = {}
    for first, rest, mapping in _mappings(provider_id, flavor):
        value = usage.get(first)
        for step in rest if value is not None else ():
            if type(step) is str:
                value = value.get(step) if type(value) is dict else None
            else:
                value = step.extract(_named(value, step.field))
        if isinstance(value, int | float | Decimal) and 0 <= value < 1e12:
            counts[mapping.dest] = counts.get(mapping.dest, 0) + math.ceil(value)
        elif value is not None or mapping.required:
            return None
    # Counts that contradict each other, as when more is cached than was read, earn no discount.
    if counts.get("cache_read_tokens", 0) > counts.get("input_tokens", 0):
        return {key: count for key, count in counts.items() if not key.startswith("cache_")}
    return counts or None


def _named(entries: Any, field: str) -> list[Mapping[str, Any]]:
    return (
        [one for one in entries if type(one) is dict and type(one.get(field)) is str] if type(entries) is list else []
    )


@cache
def _mappings(provider_id: str, flavor: str) -> "list[tuple[str, list[Any], UsageExtractorMapping]]":
    from genai_prices.data_snapshot import get_snapshot

    provider = get_snapshot().find_provider(None, provider_id, None)
    extractor = next(extractor for extractor in provider.extractors or () if extractor.api_flavor == flavor)
    paths = [([one.path] if isinstance(one.path, str) else list(one.path), one) for one in extractor.mappings]
    return [(str(path[0]), path[1:], mapping) for path, mapping in paths]

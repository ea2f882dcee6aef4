"""One request's bill, from its quote to its settlement. This is all that the relay's flow knows of spend."""

import asyncio
import re
from collections.abc import Awaitable, Sequence
from decimal import Decimal
from typing import Any

from msgspec.structs import replace
from yarl import URL

from callwall.enforcement.client.keys import Cost, KeyClient, Reservation
from callwall.readers.json_text import write_json
from callwall.relay.dialect import Offered
from callwall.relay.fields import Json
from callwall.relay.providers import Habits, Provider
from callwall.relay.reply import Reply
from callwall.relay.routes import Route
from callwall.relay.spend.ceiling import SHORT_OUTPUT_TOKENS, Ceiling, Quote
from callwall.relay.spend.media import MediaMeter
from callwall.relay.spend.meter import Meter
from callwall.relay.spend.prefixes import WORTH_MEASURING, Prefixes
from callwall.relay.spend.prices import Prices, dearest_model, priced_as, prices_of
from callwall.relay.spend.tokens import UNKNOWN
from callwall.web.credentials import is_loopback

_DISPENSABLE = ("stream_options", "max_tool_calls")  # the relay's additions that some compatible servers refuse
_ABOUT_THE_LIMIT = re.compile(rb"max\w{0,12}[ _]?(tokens|context|length)", re.IGNORECASE)
_MAX_RETRIES = 6
FIRST_REPLY_SECONDS = 30
_AS_THE_DEAREST = ". No reply has told which model this name stands for, so it counts as the dearest: see `priced_as`."


class Bill:
    def __init__(self, firewall: KeyClient, route: Route, provider: Provider, habits: Habits) -> None:
        self._firewall, self._route, self._origin, self._habits = firewall, route, provider.base, habits
        self._meter: Meter | None = None
        self._ceiling: Ceiling | None = None
        self._prefixes: Prefixes | None = None
        self._media: MediaMeter | None = None
        self._reservation: Reservation | None = None
        self._capped = self._background = self._in_conversation = False
        self._correction: asyncio.Future[None] | None = None
        self._first_of: tuple[str, str, str] | None = None  # the name whose other requests wait for this one
        self.guesses = False  # the name was quoted as the dearest model, for want of a reply that names its own
        self.is_probe = False
        self._retries, self._lowered = 0, False
        self._dropped: list[str] = []
        self.added: list[str] = []  # the keys of `_DISPENSABLE` that the relay has put in the request
        self.reads_on = False  # if the client leaves, the reply's usage is worth waiting for
        self.running = False  # the provider has the request, and has not refused it
        self.served = ""  # the model behind the deployment, where a header of the reply names it

    def _digest(self, stored_id: str) -> str:
        return self._firewall.store.digest("stored", write_json([self._firewall.workspace, self._origin, stored_id]))

    async def quote(self, request: Json | None, body: bytes, tools: Sequence[Offered]) -> Quote:
        route, dialect, firewall = self._route, self._route.dialect, self._firewall
        capped, stated = firewall.policy.caps_spend, firewall.policy.document.priced_as
        if route.bills != "model" or request is None:
            self._media = await asyncio.to_thread(MediaMeter, route, body, self._origin, request, stated)
            most = self._media.most if capped and route.bills != "items" else 0
            return Quote(most, if_lost=most, loose=True)
        model, seller = priced_as(str(route.model or request.get("model") or ""), self._origin, stated)
        self._meter = meter = Meter(dialect, request, body, model, seller)
        meter.is_certain = route.family == "bedrock"
        self._background, self._in_conversation = bool(request.get("background")), "conversation" in request
        if not capped:
            return Quote()
        key = self._origin, meter.model, "model"
        if key in self._habits:
            self.guesses = False
            self._let_others_go()
        elif firewall.policy.enforces_caps and not prices_of(meter.model, seller).known:
            stands_in = self._may_stand_in()
            if not (self.is_probe or self.guesses):
                await self._await_first_reply(key, stands_in)
            self.guesses = stands_in and key not in self._habits
        hidden = dearest_model(dialect.prices[0]) if self.guesses else self._habits.get(key, meter.model)
        meter.names = {meter.model, hidden}
        # A project may have a dearer tier as its default, which only a reply tells.
        tier = self._habits.get((self._origin, meter.model, "tier"), "")
        services = (meter.service, (("service_tier", tier),)) if tier else (meter.service,)
        prices = max((prices_of(name, seller, one) for name in meter.names for one in services), key=_output_rate)
        if turn := dialect.stored_context(request):
            known = await firewall.stored_tokens(self._digest(turn))
            meter.stored = min(UNKNOWN if known is None else known, prices.window)
        scope = firewall.workspace, firewall.epoch, self._origin, route.path
        large = len(body) >= WORTH_MEASURING
        self._prefixes = Prefixes(request, meter.model, scope, self._habits.prefixes) if large else None
        measured = self._prefixes.most_tokens() if self._prefixes else None
        self._ceiling = Ceiling(meter, dialect, request, body, tools, prices, measured)
        acts = any(tool.provider_run and ("mcp" in tool.aliases or tool.name == "multi_agent") for tool in tools)
        self.reads_on = firewall.policy.enforces_caps and not self._background and not acts
        quote = self._ceiling.quote(can_limit=not route.path.endswith("/compact"))
        return replace(quote, hint=_AS_THE_DEAREST) if self.guesses else quote

    def _may_stand_in(self) -> bool:
        """Whether a reply may name a listed model. A server on this machine is taken to run the one asked for."""
        route = self._route
        if route.family in ("bedrock", "ollama"):
            return route.dialect.prices[0] == "anthropic"  # Converse's replies name none
        return route.mount is not None or not is_loopback(URL(self._origin).host or "")

    async def _await_first_reply(self, key: tuple[str, str, str], stands_in: bool = False) -> None:
        """An unlisted name's first request goes alone, since its reply tells the others what to reserve."""
        habits = self._habits
        try:
            async with asyncio.timeout(FIRST_REPLY_SECONDS):
                while key not in habits and key in habits.first_requests:
                    await habits.first_requests[key].wait()
        except TimeoutError:
            if stands_in:
                return
            habits.setdefault(key, key[1])
        if key not in habits:
            habits.first_requests[key], self._first_of = asyncio.Event(), key

    def _let_others_go(self) -> None:
        if self._first_of:
            self._habits.first_requests.pop(self._first_of).set()
            self._first_of = None

    def open(self, reservation: Reservation, request: Json | None) -> bool:
        """The request goes ahead. Whether it had to be changed, to keep within its reservation or to state usage."""
        self._reservation, self._capped = reservation, reservation.operation.limited
        if request is None or not self._ceiling or not self._meter:
            return False
        before = {key: request.get(key) for key in _DISPENSABLE}
        changed = self._route.dialect.ask_for_usage(request)
        if self._capped and not self._route.path.endswith("/compact"):
            changed |= self._ceiling.impose(request, reservation.cost)
        for key, given in before.items():
            if request.get(key) != given:
                if given is None and (self._origin, self._meter.model, key) in self._habits:
                    del request[key]
                else:
                    self.added.append(key)
        return changed

    @property
    def may_retry(self) -> bool:
        return self._retries < _MAX_RETRIES and bool(self.added or (self._ceiling and self._ceiling.imposed))

    def relent(self, request: Json, error: bytes) -> bool:
        """If the provider has refused what the relay added, asks for less. An output limit is never dropped."""
        assert self._ceiling and self._meter
        self._retries += 1
        for key in self.added:
            if key.encode() in error:
                self.added.remove(key)
                self._dropped.append(key)
                del request[key]
                return True
        limit = self._ceiling.imposed
        # An error that quotes the limit is about its size, even if it names both keys, as vLLM's does.
        if limit and b"max_completion_tokens" in error and b"%d" % limit not in error and "max_tokens" in request:
            request["max_completion_tokens"] = request.pop("max_tokens")  # a reasoning model, by another name
            return True
        if limit <= SHORT_OUTPUT_TOKENS or not _ABOUT_THE_LIMIT.search(error):
            return False
        # The error usually names the model's own limit, or its window.
        named = [n for n in map(int, re.findall(rb"\b[0-9]{4,6}\b", error)) if n < limit and not self._lowered]
        self._lowered = True
        self._ceiling.limit_output(request, max(named, default=limit // 2))
        return True

    def watch(self, chunk: bytes) -> None:
        if self._media:
            self._media.watch(chunk)

    def settle(self, reply: Reply | None) -> Awaitable[Any] | None:
        """Queues the cost, once. Under a cap, the client's next request must find it: wait for what is returned."""
        self._let_others_go()  # they wake after the cost below is queued
        if self._route.kind == "retrieve":
            return self._correct(reply) if reply and reply.reader.usage_final else None
        reservation, self._reservation = self._reservation, None
        if reservation is None or not (self.running or reservation.cost):
            return None
        if not self.running:
            cost = Cost(0, {"refunded": True})
        else:
            cost = self._media_cost(self._media) if self._media else self._model_cost(reservation, reply)
        committed = self._firewall.settle(reservation, cost)
        # Shielded, or a client that leaves would take its bill with it.
        return asyncio.shield(committed) if self._firewall.policy.caps_spend else None

    def _media_cost(self, media: MediaMeter) -> Cost:
        cost = Cost(0) if self._route.bills == "items" else media.used(self._capped)
        if grown := re.search(r"/conversations/([^/]+)/items", self._route.path):
            cost.context = self._digest(grown[1]), UNKNOWN  # until the next reply states its size
        elif self._route.kind == "offer" and (stored_id := media.stored_id()):
            cost.context = self._digest(stored_id), media.tokens
        return cost

    def _model_cost(self, reservation: Reservation, reply: Reply | None) -> Cost:
        meter, reader = self._meter, reply.reader if reply else None
        assert meter
        for key in self._dropped if reply else ():  # only now is it clear that the error was not about something else
            self._habits.note((self._origin, meter.model, key), "refused")
        if reader and self.served:
            reader.model = self.served
        ceiling = self._ceiling if self._capped else None
        finished = bool(reply and (reply.reader.usage_final or (reply.ended and not self._background)))
        if reply and (finished or (reply.streamed and not ceiling and not self._background)):
            cost = meter.used(reply.reader)
            if self._prefixes and reply.reader.usage_final:
                self._prefixes.note((meter.reported(reply.reader) or {}).get("input_tokens", 0))
        else:
            cost = ceiling.unseen(reservation.cost, reader) if ceiling else meter.unseen()
        if ceiling and ceiling.imposed:
            cost.details["output_limit"] = ceiling.imposed
        if reader and not finished and reader.id and self._background:
            cost.reply = self._digest(reader.id)
        if reader and self._ceiling:
            if finished or reader.model:
                self._note_model(meter, cost.details["model"])
            if reader.tier and dict(meter.service).get("service_tier", "auto") == "auto":
                self._habits.note((self._origin, meter.model, "tier"), reader.tier)
            self._note_size(cost, reader.turn, known=finished)
        elif reader and self._in_conversation:
            self._note_size(cost, reader.turn, known=False)  # a size from when there was a cap is out of date
        return cost

    def _note_model(self, meter: Meter, named: str) -> None:
        """Keeps the dearest that has answered to the name: a router's replies differ."""
        key = self._origin, meter.model, "model"
        if (noted := self._habits.get(key)) != named:
            names = (named, noted or named)
            self._habits.note(key, max(names, key=lambda name: _output_rate(prices_of(name, meter.origin))))

    def _note_size(self, cost: Cost, turn: str, *, known: bool) -> None:
        if turn:
            size = cost.details["input_tokens"] + cost.details["output_tokens"]
            cost.context = self._digest(turn), size if known else UNKNOWN

    def _correct(self, reply: Reply) -> Awaitable[None]:
        """A reply that was fetched: if it was made in the background, its estimate gives way to its usage."""
        if self._correction is None:
            reader = reply.reader
            model, seller = priced_as(reader.model, self._origin, self._firewall.policy.document.priced_as)
            reader.model = self.served or reader.model
            cost = Meter(self._route.dialect, {}, b"", model, seller).used(reader)
            self._note_size(cost, reader.turn if reader.turn == reader.id else "", known=True)
            self._correction = asyncio.ensure_future(self._firewall.correct(self._digest(reader.id), cost))
        return asyncio.shield(self._correction)


def _output_rate(prices: Prices) -> Decimal:
    return prices.dearest(0, "output_tokens")

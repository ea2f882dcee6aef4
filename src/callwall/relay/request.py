"""One request through the relay: the inbound stage, the provider, the response stage, and the bill."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from aiohttp import ClientResponse, ConnectionTimeoutError
from msgspec.structs import replace

from callwall.enforcement.client import Unavailable, Wait
from callwall.enforcement.client.keys import KeyClient, Reservation
from callwall.engine.call import MAX_NAME, Call
from callwall.guards.finding import fault
from callwall.readers.json_text import canonical_json, write_json
from callwall.relay.dialect import Offered, Problem
from callwall.relay.errors import UNINSPECTABLE, blocked, held
from callwall.relay.fields import Uninspectable, parse_object
from callwall.relay.headers import outbound, require_plain_text, returned, session_id
from callwall.relay.judging import Judge, why_blocked
from callwall.relay.providers import Provider, Providers
from callwall.relay.response import RelayedResponse
from callwall.relay.routes import Route
from callwall.relay.spend import Meter
from callwall.relay.writer import ResponseWriter
from callwall.shared_state import held_responses as kept
from callwall.web.asgi import HttpError, Request

_PARSED_ON_THE_LOOP = 4 * 1024 * 1024
_REFUSED = (
    "The firewall does not relay this route or upgrade, because it could not inspect the tool calls in it."
    " It relays Chat Completions, Responses, Messages and generateContent, over HTTP."
)


class RelayedRequest:
    def __init__(
        self, request: Request, route: Route, firewall: KeyClient, providers: Providers, writer: ResponseWriter
    ) -> None:
        self._request, self._body, self._route = request, b"", route
        self._firewall, self._providers, self._writer = firewall, providers, writer
        self._dialect = route.dialect
        self._caller = request.fill(Call(stage="inbound"))
        self._take_run(session_id(request))
        self._meter: Meter | None = None
        self._unsettled: Reservation | None = None
        self._delivery: RelayedResponse | None = None
        self._unseen = False  # the provider may go on writing, and billing, when the relay no longer reads
        self._in_background = False
        self._hide_usage = False
        self._calls_unruled = False
        self._paid_turn: str | None = None
        self.dispatched = False

    def _take_run(self, session: str | None) -> None:
        if session and not self._caller.run_id:
            self._caller.run_id = session[:MAX_NAME]

    async def read_request(self) -> None:
        if self._route.kind == "refused":
            raise HttpError(403, UNINSPECTABLE, _REFUSED)
        self._body = await self._request.body()
        if self._route.kind != "harmless" and self._request.header(b"content-encoding") not in (None, "identity"):
            raise HttpError(415, UNINSPECTABLE, "The firewall takes no compressed requests.")

    async def log_refusal(self, problem: Problem) -> None:
        """For what was stopped without the policy being asked. It is refused all the same if the store is down."""
        cut_off = self._calls_unruled and problem.code.startswith("upstream_")
        if not cut_off and problem.code not in (UNINSPECTABLE, "body_too_large"):
            return
        scope, why = self._request.scope, problem.message
        # The cause is among the arguments too, since a denial by the policy would give its own reason.
        told = {"route": f"{scope['method']} {scope['path']}", "cause": why}
        call = replace(self._caller, stage="response" if self.dispatched else "inbound", arguments=told)
        call.findings = (fault(why),)
        with suppress(Unavailable):
            scope["callwall.outcome"] = await self._firewall.decide_async(call)

    async def run(self) -> None:
        firewall = self._firewall
        epoch, has_held_replies = await firewall.read_async(
            kept.glance, firewall.store, firewall.workspace, firewall.key_id
        )
        if epoch != firewall.epoch:
            await firewall.current_epoch()
        provider = await self._providers.find(firewall, self._route.upstream)
        try:
            await self._relay(provider, has_held_replies)
        finally:
            self._settle()
            reply = self._delivery.reply if self._delivery else None
            without_usage = reply and reply.streamed and reply.ended and not reply.reader.usage
            if without_usage and self._meter and self._meter.has_price():
                self._providers.note_no_usage(provider, self._meter.model)
            self._calls_unruled = bool(reply and reply.calls())
            self._delivery = None  # it refers back to this, and large bodies should not wait for the collector

    async def _relay(self, provider: Provider, has_held_replies: bool) -> None:
        if self._route.kind in ("harmless", "retrieve"):
            told = {"route": f"{self._request.scope['method']} {self._request.scope['path']}"}
            if barred := await self._firewall.stop_if_barred(replace(self._caller, arguments=told)):
                raise blocked(barred.decision.reason)
            judge, body = Judge(self._firewall, self._caller, ()), self._body
        else:
            judge, prepared = await self._prepare(provider, has_held_replies)
            if prepared is None:
                return
            body = prepared
        headers, query = outbound(self._request, self._route, provider)
        self.dispatched = True
        method, url = self._request.scope["method"], provider.url(self._route.path, query)
        session = self._providers.session(provider)
        try:
            response = await session.request(method, url, data=body or None, headers=headers, allow_redirects=False)
        except (asyncio.CancelledError, TimeoutError) as error:
            self._unseen = not isinstance(error, ConnectionTimeoutError)
            raise
        # Leaving this block before the body's end closes the connection, which is what stops the model.
        async with response:
            await self._answer(response, judge)

    async def _prepare(self, provider: Provider, has_held_replies: bool) -> tuple[Judge, bytes | None]:
        """The body to send, or None if a held reply has answered. The parsed request is not kept: it is large."""
        large = len(self._body) > _PARSED_ON_THE_LOOP
        request = await asyncio.to_thread(parse_object, self._body) if large else parse_object(self._body)
        dialect, firewall = self._dialect, self._firewall
        self._take_run(dialect.session(request))
        judge = Judge(firewall, self._caller, dialect.offered(request))
        if self._route.kind == "generate":
            self._meter = meter = Meter(dialect, request, self._body, self._route.model, provider.base)
            if firewall.policy.caps_spend and self._providers.withholds_usage(provider, meter.model):
                self._hide_usage = dialect.ask_for_usage(request)
        if has_held_replies and (earlier := await asyncio.to_thread(self._find_held_reply)):
            judge.recall_request()
            self.dispatched = True
            await self._new_delivery(judge).replay(earlier)
            return judge, None
        turn = dialect.earlier_turn(request)
        owed = await firewall.read_async(kept.find_results, firewall.store, firewall.key_id, turn) if turn else []
        if stripped := await self._admit(judge):
            dialect.strip(request, stripped)
        changed = dialect.mend_history(request, owed) or self._hide_usage
        # Many requests may follow one response, but a conversation takes each result once.
        self._paid_turn = turn if owed and request.get("conversation") else None
        self._in_background = bool(request.get("background"))
        return judge, write_json(request) if changed or stripped else self._body

    async def _admit(self, judge: Judge) -> list[Offered]:
        """The tools to strip. Raises Problem unless the request goes ahead."""
        least, most = self._meter.reservation() if self._meter and self._firewall.policy.caps_spend else (0, 0)

        async def attempt() -> list[Reservation]:
            return [await judge.reserve(self._body, least, most)]

        [reservation] = await self._firewall.until_reviewed(attempt, Wait(tick=self._writer.while_held))
        self._request.scope["callwall.outcome"] = reservation
        if not reservation.decision.goes_ahead:
            raise held(reservation) if reservation.decision.held else blocked(why_blocked(reservation))
        self._unsettled = reservation
        return judge.stripped

    async def _answer(self, response: ClientResponse, judge: Judge) -> None:
        writer, content = self._writer, response.content
        if 300 <= response.status < 400:
            raise Uninspectable("it is a redirect, which would take the client past the firewall")
        writer.status, writer.headers = response.status, returned(response)
        if response.status >= 400 or self._route.kind in ("harmless", "offer"):
            while (chunk := await content.readany()) and not content.at_eof():
                await writer.write(chunk)
            if billing := self._bill():
                await billing
            return await writer.write(chunk, last=True)
        self._unseen = True
        require_plain_text(response)
        if self._paid_turn:
            await asyncio.to_thread(kept.keep_results, self._firewall.store, self._firewall.key_id, self._paid_turn, [])
        return await self._new_delivery(judge).run(content.readany, content.at_eof)

    def _new_delivery(self, judge: Judge) -> RelayedResponse:
        parts = self._firewall, judge, self._writer, self._dialect
        self._delivery = RelayedResponse(*parts, self._digest, self._bill, self._hide_usage)
        return self._delivery

    def _digest(self) -> str:
        """What makes a request a repeat of another."""
        caller, route = self._caller, self._route
        request = parse_object(self._body) if self._body else None
        parts = [caller.agent, caller.run_id, caller.context, route.upstream, route.path, self._request.query("alt")]
        return self._firewall.store.digest("held reply", canonical_json([*parts, request]))

    def _find_held_reply(self) -> kept.HeldReply | None:
        return kept.find_reply(self._firewall.store, self._firewall.key_id, self._digest())

    def _settle(self) -> "asyncio.Future[Any] | None":
        reservation, self._unsettled = self._unsettled, None
        if reservation is None or self._meter is None:
            return None
        reply = self._delivery.reply if self._delivery else None
        if reply and (reply.reader.usage_final or ((reply.streamed or reply.ended) and not self._in_background)):
            cost, details = self._meter.used(reply.reader)
        elif self._unseen:
            cost, details = self._meter.unseen()
        elif reservation.cost:
            cost, details = 0, {"refunded": True}
        else:
            return None
        return self._firewall.settle(reservation, cost, details)

    def _bill(self) -> Awaitable[Any] | None:
        """Queues the cost. Under a cap, the client's next request must find it, on whatever worker: wait for it."""
        committed = self._settle()
        # Shielded, or a client that leaves would take its bill with it.
        return asyncio.shield(committed) if committed and self._firewall.policy.caps_spend else None

"""One request through the relay: the inbound stage, the provider, the response stage, and the bill."""

import asyncio
from contextlib import suppress

from aiohttp import ClientError, ClientResponse, SocketTimeoutError
from msgspec.structs import replace

from callwall.enforcement.client import Unavailable, Wait
from callwall.enforcement.client.keys import KeyClient, Reservation
from callwall.engine.call import MAX_NAME, Call
from callwall.guards.finding import fault
from callwall.readers.json_text import canonical_json, write_json
from callwall.relay.dialect import Problem
from callwall.relay.errors import UNINSPECTABLE, blocked, held
from callwall.relay.fields import Uninspectable, parse_object
from callwall.relay.headers import outbound, require_plain_text, returned, session_id
from callwall.relay.judging import Judge, why_blocked
from callwall.relay.providers import Provider, Providers
from callwall.relay.response import RelayedResponse
from callwall.relay.routes import Route
from callwall.relay.spend.bill import Bill
from callwall.relay.spend.ceiling import Quote
from callwall.relay.writer import ResponseWriter
from callwall.shared_state import held_responses as kept
from callwall.web.asgi import HttpError, Request

READ_ON_SECONDS = 25
_ERROR_BYTES = 8192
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
        self._bill: Bill | None = None
        self._delivery: RelayedResponse | None = None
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
        self._writer.request_bytes = len(self._body)
        is_read = self._route.kind != "harmless" or self._route.bills
        if is_read and self._request.header(b"content-encoding") not in (None, "identity"):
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
        bill = self._bill = Bill(firewall, self._route, provider, self._providers.habits)
        try:
            await self._relay(provider, bill, has_held_replies)
        finally:
            reply = self._delivery.reply if self._delivery else None
            bill.settle(reply)
            self._calls_unruled = bool(reply and reply.calls()) and not self._writer.abandoned
            self._delivery = None  # it refers back to this, and large bodies should not wait for the collector

    async def until_abandoned(self) -> None:
        """Returns once the client has left, or a little later: only the reply's end tells a cap the real cost."""
        await self._request.disconnected()
        self._writer.abandoned = True
        reply = self._delivery.reply if self._delivery else None
        if self._bill and self._bill.reads_on and self._bill.running and not (reply and reply.ended):
            await asyncio.sleep(READ_ON_SECONDS)

    async def _relay(self, provider: Provider, bill: Bill, has_held_replies: bool) -> None:
        judge, body = Judge(self._firewall, self._caller, ()), self._body
        if self._route.kind in ("generate", "offer"):
            judge, prepared = await self._prepare(bill, has_held_replies)
            if prepared is None:
                return None
            body = prepared
        elif self._route.bills:
            bill.open(await self._admit(judge, await bill.quote(None, body, ())), None)
        else:
            told = {"route": f"{self._request.scope['method']} {self._request.scope['path']}"}
            if barred := await self._firewall.stop_if_barred(replace(self._caller, arguments=told)):
                raise blocked(barred.decision.reason)
        while True:
            self._hide_usage = "stream_options" in bill.added
            # Leaving this block before the body's end closes the connection, which is what stops the model.
            async with await self._send(provider, bill, body) as response:
                start = b""
                if response.status in (400, 422) and bill.may_retry:
                    start = await _start_of_error(response)
                    if bill.relent(request := parse_object(body), start):
                        body = write_json(request)
                        continue
                return await self._answer(response, judge, bill, start)

    async def _send(self, provider: Provider, bill: Bill, body: bytes) -> ClientResponse:
        headers, query = outbound(self._request, self._route, provider)
        self.dispatched = bill.running = True
        method, url = self._request.scope["method"], provider.url(self._route.path, query)
        session = self._providers.session(provider)
        try:
            response = await session.request(method, url, data=body or None, headers=headers, allow_redirects=False)
        except ClientError as error:
            # A provider that fell silent may be at work; one that was not reached, or hung up, is not.
            bill.running = isinstance(error, SocketTimeoutError)
            raise
        bill.running = response.status < 300
        return response

    async def _prepare(self, bill: Bill, has_held_replies: bool) -> tuple[Judge, bytes | None]:
        """The body to send, or None if a held reply has answered. The parsed request is not kept: it is large."""
        large = len(self._body) > _PARSED_ON_THE_LOOP
        request = await asyncio.to_thread(parse_object, self._body) if large else parse_object(self._body)
        dialect, firewall = self._dialect, self._firewall
        self._take_run(dialect.session(request))
        judge = Judge(firewall, self._caller, offered := dialect.offered(request))
        judge.remarks = not dialect.parses_text(request)
        if has_held_replies and (earlier := await asyncio.to_thread(self._find_held_reply)):
            judge.recall_request()
            self.dispatched = True
            await self._new_delivery(judge).replay(earlier)
            return judge, None
        turn = dialect.earlier_turn(request)
        owed = await firewall.read_async(kept.find_results, firewall.store, firewall.key_id, turn) if turn else []
        if firewall.policy.caps_spend and any(tool.provider_run for tool in offered):
            judge.recall_request()  # nothing is reserved for a hosted tool that will be taken out
            doomed = set(map(id, judge.stripped))
            offered = [tool for tool in offered if id(tool) not in doomed]
        reservation = await self._admit(judge, await bill.quote(request, self._body, offered))
        changed = bill.open(reservation, request)
        if judge.stripped:
            dialect.strip(request, judge.stripped)
        changed |= dialect.mend_history(request, owed)
        # Many requests may follow one response, but a conversation takes each result once.
        self._paid_turn = turn if owed and request.get("conversation") else None
        return judge, write_json(request) if changed or judge.stripped else self._body

    async def _admit(self, judge: Judge, quote: Quote) -> Reservation:
        """Raises Problem unless the request goes ahead."""

        async def attempt() -> list[Reservation]:
            return [await judge.reserve(self._body, quote)]

        [reservation] = await self._firewall.until_reviewed(attempt, Wait(tick=self._writer.while_held))
        self._request.scope["callwall.outcome"] = reservation
        if not reservation.decision.goes_ahead:
            hint = quote.hint if reservation.decision.cause == "cap" else ""
            raise held(reservation) if reservation.decision.held else blocked(why_blocked(reservation) + hint)
        return reservation

    async def _answer(self, response: ClientResponse, judge: Judge, bill: Bill, start: bytes) -> None:
        """`start` has been read of the body already."""
        writer, content = self._writer, response.content
        if 300 <= response.status < 400:
            raise Uninspectable("it is a redirect, which would take the client past the firewall")
        writer.status, writer.headers = response.status, returned(response)
        if response.status >= 400 or self._route.kind in ("harmless", "offer"):
            chunk = start or await content.readany()
            while chunk and not content.at_eof():
                bill.watch(chunk)
                await writer.write(chunk)
                chunk = await content.readany()
            bill.watch(chunk)
            if billing := bill.settle(None):
                await billing
            return await writer.write(chunk, last=True)
        require_plain_text(response)
        if self._paid_turn:
            await asyncio.to_thread(kept.keep_results, self._firewall.store, self._firewall.key_id, self._paid_turn, [])
        return await self._new_delivery(judge).run(content.readany, content.at_eof)

    def _new_delivery(self, judge: Judge) -> RelayedResponse:
        assert self._bill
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


async def _start_of_error(response: ClientResponse) -> bytes:
    try:
        return await response.content.readexactly(_ERROR_BYTES)
    except asyncio.IncompleteReadError as whole:
        return whole.partial

"""One request through the relay: its own stages, each round with the provider, the response stage, and the bill."""

import asyncio
from contextlib import suppress
from typing import Any

from aiohttp import ClientError, ClientResponse
from msgspec.structs import replace

from callwall.enforcement.client import Unavailable, Wait
from callwall.enforcement.client.keys import KeyClient, Recalled, Reservation
from callwall.engine.call import MAX_NAME, Call
from callwall.guards.finding import fault
from callwall.readers.json_text import canonical_json, write_json
from callwall.relay.apis.continuations import CONTINUATIONS
from callwall.relay.continuation import MAX_CONTINUATIONS, Continuation, Round
from callwall.relay.conversation import Conversation
from callwall.relay.dialect import Problem
from callwall.relay.errors import UNINSPECTABLE, blocked, held
from callwall.relay.fields import LARGE_BODY, Json, Uninspectable, parse_object, parse_request
from callwall.relay.headers import brings_own_key, require_plain_text, returned, session_id
from callwall.relay.judging import Judge, why_blocked
from callwall.relay.ownership import NOT_OWNER, Ownership, in_container, names_in
from callwall.relay.probe import probe
from callwall.relay.providers import Providers
from callwall.relay.response import RelayedResponse
from callwall.relay.routes import Route
from callwall.relay.sending import Sender
from callwall.relay.spend.bill import Bill
from callwall.relay.spend.ceiling import Quote
from callwall.relay.storage import Storage
from callwall.relay.writer import ResponseWriter
from callwall.shared_state import held_responses as kept
from callwall.web.asgi import HttpError, Request

READ_ON_SECONDS = 25
_ERROR_BYTES = 8192


class RelayedRequest:
    _any_files: bool  # whether anyone has stored a file or a cache through the relay
    _ownership: Ownership | None  # unless the client has a key of its own for the provider

    def __init__(
        self, request: Request, route: Route, firewall: KeyClient, providers: Providers, writer: ResponseWriter
    ) -> None:
        self._request, self._body, self._route = request, b"", route
        self._firewall, self._writer = firewall, writer
        self._sender = Sender(request, route, firewall, providers, writer)
        self._storage: Storage | None = None
        self._dialect = route.dialect
        self._caller = request.fill(Call(stage="inbound"))
        self._take_run(session_id(request))
        self._conversation = Conversation(firewall, self._caller, route.dialect)
        self._earlier_turn: str | None = None  # as the provider knows it
        self._bill: Bill | None = None
        self._delivery: RelayedResponse | None = None
        self._answering: tuple[ClientResponse, Judge, bytes] | None = None  # with what has been read of its body
        self._continues = False  # whether the model is asked again when all its calls are denied
        self._continuation: Continuation[Any] | None = None
        self._hide_usage = False
        self._calls_unruled = False
        self._paid_turn: str | None = None

    @property
    def dispatched(self) -> bool:
        return self._sender.dispatched

    def _take_run(self, session: str | None) -> None:
        if session and not self._caller.run_id:
            self._caller.run_id = session[:MAX_NAME]

    async def read_request(self) -> None:
        if self._route.kind == "refused":
            raise HttpError(403, UNINSPECTABLE, self._route.why_refused)
        self._body = await self._request.body()
        self._writer.request_bytes, self._conversation.body = len(self._body), self._body
        is_read = self._route.kind != "harmless" or self._route.bills or in_container(self._route)
        if is_read and self._request.header(b"content-encoding") not in (None, "identity"):
            raise HttpError(415, UNINSPECTABLE, "The firewall takes no compressed requests.")

    async def log_refusal(self, problem: Problem) -> None:
        """For what was stopped without the policy being asked. It is refused all the same if the store is down."""
        cut_off = self._calls_unruled and problem.code.startswith("upstream_")
        if not cut_off and problem.code not in (UNINSPECTABLE, NOT_OWNER, "body_too_large"):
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
        epoch, has_held_replies, self._any_files = await firewall.read_async(
            kept.glance, firewall.store, firewall.workspace, firewall.key_id
        )
        if epoch != firewall.epoch:
            await firewall.current_epoch()
        await self._sender.find_provider()
        self._ownership = None if brings_own_key(self._request) else Ownership(firewall, self._sender.provider.base)
        self._bill = self._sender.new_bill()
        try:
            await self._begin(has_held_replies)
            while self._answering:
                response, judge, start = self._answering
                self._answering = None
                # Leaving this block before the body's end closes the connection, which is what stops the model.
                async with response:
                    await self._answer(response, judge, start)
        finally:
            if self._answering:
                self._answering[0].close()
            reply = self._delivery.reply if self._delivery else None
            if self._bill:
                self._bill.settle(reply)
            if reply and self._conversation.maker:
                self._conversation.maker.claim_response(reply.reader)  # one that broke off may go on in the background
            self._calls_unruled = bool(reply and reply.calls()) and not self._writer.abandoned
            self._delivery = None  # it refers back to this, and large bodies should not wait for the collector

    async def until_abandoned(self) -> None:
        """Returns once the client has left, or a little later: only the reply's end tells a cap the real cost."""
        await self._request.disconnected()
        self._writer.abandoned = True
        reply = self._delivery.reply if self._delivery else None
        if self._bill and self._bill.reads_on and self._bill.running and not (reply and reply.ended):
            await asyncio.sleep(READ_ON_SECONDS)

    async def _begin(self, has_held_replies: bool) -> None:
        judge, body, bill = Judge(self._firewall, self._caller, ()), self._body, self._bill
        assert bill
        if self._route.kind == "generate":
            self._conversation.maker = self._ownership
        elif self._ownership:
            self._storage = Storage(self._ownership, self._sender)
            body = await self._storage.admit(body)
        if self._route.kind in ("generate", "offer"):
            judge, prepared = await self._prepare(bill, has_held_replies)
            if prepared is None:
                return
            body = prepared
        elif self._route.bills:
            bill.open(await self._admit(judge, body, await bill.quote(None, body, ())), None)
        else:
            told = {"route": f"{self._request.scope['method']} {self._request.scope['path']}"}
            if barred := await self._firewall.stop_if_barred(replace(self._caller, arguments=told)):
                raise blocked(barred.decision.reason)
            if self._route.kind == "list":
                self._take_run(self._route.stored_id)
            elif self._route.kind == "retrieve" and self._route.stored_id:
                await self._conversation.follow(self._route.stored_id, adopt_run=True)
                await self._firewall.decide_recalled(self._conversation.read({}, ()))
        await self._ask(judge, bill, body)

    async def _ask(self, judge: Judge, bill: Bill, body: bytes) -> None:
        """Sets `_answering`, once the provider's headers have come."""
        while True:
            self._hide_usage = "stream_options" in bill.added
            response = await self._sender.send(bill, body)
            self._answering = response, judge, b""
            if response.status not in (400, 422) or not bill.may_retry:
                return
            self._answering = response, judge, (start := await _start_of_error(response))
            if not bill.relent(request := parse_object(body), start):
                return
            response.release()
            body = write_json(request)

    async def _go_on(self, cut: Round[Any]) -> bool:
        """Asks the model again, as a request of its own under the caps. If that fails, the client gets the denial."""
        continuation = self._continuation or CONTINUATIONS[type(self._dialect)]()
        before = self._delivery, self._bill, self._request.scope.get("callwall.outcome")
        self._delivery, self._bill = None, (bill := self._sender.new_bill())
        with suppress(Problem, ClientError, TimeoutError, Uninspectable):
            request, turn = await parse_request(self._body), continuation.turn(cut)
            self._conversation.apply_again(request)
            self._point_to_turn(request)
            await self._mend(request)
            judge = self._judge_of(request)  # while the request still names the tools that a thread keeps
            continuation.extend(request, [*continuation.added, turn])
            body = write_json(request)
            await self._ask(judge, bill, write_json(request) if await self._open(judge, bill, request, body) else body)
            if bill.running:
                continuation.go_on(cut, turn)
                self._continuation = continuation
                return True
        if self._answering:
            self._answering[0].close()
        bill.settle(None)
        self._answering, (self._delivery, self._bill, self._request.scope["callwall.outcome"]) = None, before
        return False

    def _judge_of(self, request: Json) -> Judge:
        judge = Judge(self._firewall, self._caller, self._dialect.offered(request))
        judge.remarks = not self._dialect.parses_text(request)
        return judge

    async def _prepare(self, bill: Bill, has_held_replies: bool) -> tuple[Judge, bytes | None]:
        """The body to send, or None if a held reply has answered. The parsed request is not kept: it is large."""
        request, dialect, conversation = await parse_request(self._body), self._dialect, self._conversation
        self._take_run(self._route.stored_id or dialect.session(request))
        if self._ownership and (names := names_in(request, self._body, files=self._any_files)):
            await self._ownership.require_own(names)
        judge, self._writer.in_lines = self._judge_of(request), dialect.streams_lines(request)
        if self._firewall.policy.document.on_response_deny == "continue":
            _, answers = dialect.output_limit(request)
            self._continues = answers == 1 and not request.get("background")
        if turn := dialect.earlier_turn(request):
            self._earlier_turn = await conversation.follow(turn, may_be_new=bool(request.get("conversation")))
        changed = self._point_to_turn(request)
        if len(self._body) > LARGE_BODY:
            recalled = await asyncio.to_thread(conversation.read, request, judge.offered)
        else:
            recalled = conversation.read(request, judge.offered)
        if has_held_replies and (earlier := await asyncio.to_thread(self._find_held_reply)):
            judge.recall_request()
            await self._firewall.decide_recalled(recalled)
            conversation.apply()
            self._sender.dispatched = True
            await self._new_delivery(judge).replay(earlier)
            return judge, None
        changed |= await self._open(judge, bill, request, self._body, recalled)
        changed |= await self._mend(request)
        return judge, write_json(request) if changed else self._body

    def _point_to_turn(self, request: Json) -> bool:
        if not self._earlier_turn or self._earlier_turn == self._dialect.earlier_turn(request):
            return False
        self._dialect.go_on_from(request, self._earlier_turn)
        return True

    async def _mend(self, request: Json) -> bool:
        """Makes the history valid after withheld calls. Whether the request was changed."""
        firewall, turn = self._firewall, self._earlier_turn
        owed = await firewall.read_async(kept.find_results, firewall.store, firewall.key_id, turn) if turn else []
        # Many requests may follow one response, but a conversation takes each result once.
        self._paid_turn = turn if owed and request.get("conversation") else None
        return self._dialect.mend_history(request, owed)

    async def _open(
        self, judge: Judge, bill: Bill, request: Json, body: bytes, recalled: Recalled | None = None
    ) -> bool:
        """The stages `prompt`, `result` and `inbound`, in one commit. Whether the request was changed."""
        offered = judge.offered
        if self._firewall.policy.caps_spend and any(tool.provider_run for tool in offered):
            judge.recall_request()  # nothing is reserved for a hosted tool that will be taken out
            doomed = set(map(id, judge.stripped))
            offered = [tool for tool in offered if id(tool) not in doomed]
        quote = await bill.quote(request, body, offered)
        if bill.guesses and not self._route.path.endswith("/compact"):
            await probe(self._sender, self._caller, request, quote.enough)
            quote = await bill.quote(request, body, offered)
        reservation = await self._admit(judge, body, quote, recalled)
        self._continues &= not reservation.decision.reviewed  # another round would need another approval
        changed = bill.open(reservation, request)
        changed |= self._conversation.apply()
        if judge.stripped:
            self._dialect.strip(request, judge.stripped)
        return changed or bool(judge.stripped)

    async def _admit(self, judge: Judge, body: bytes, quote: Quote, recalled: Recalled | None = None) -> Reservation:
        """Raises Problem unless the request goes ahead."""

        async def attempt() -> list[Reservation]:
            return [await judge.reserve(body, quote, recalled)]

        [reservation] = await self._firewall.until_reviewed(attempt, Wait(tick=self._writer.while_held))
        self._request.scope["callwall.outcome"] = reservation
        if not reservation.decision.goes_ahead:
            hint = quote.hint if reservation.decision.cause == "cap" else ""
            raise held(reservation) if reservation.decision.held else blocked(why_blocked(reservation) + hint)
        return reservation

    async def _answer(self, response: ClientResponse, judge: Judge, start: bytes) -> None:
        writer, content, bill = self._writer, response.content, self._bill
        assert bill
        if 300 <= response.status < 400:
            raise Uninspectable("it is a redirect, which would take the client past the firewall")
        writer.status, writer.headers = response.status, returned(response)
        if response.status >= 400 or self._route.kind in ("harmless", "offer"):
            chunk = start or (self._storage and await self._storage.answer(response)) or await content.readany()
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
        parts = self._firewall, judge, self._writer, self._dialect, self._conversation
        earlier = self._continuation
        go_on = self._go_on if self._continues and not (earlier and len(earlier.added) >= MAX_CONTINUATIONS) else None
        self._delivery = RelayedResponse(*parts, self._digest, self._bill, self._hide_usage, go_on, earlier)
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

"""One client's connection, once it is authenticated: a tunnel that is judged whole, or requests that are judged each.

A tunnel is opened only if its host has a credential or a rule on requests. Nothing is looked up or connected to until a
request in it has been decided and logged.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from callwall.egress import forwarding
from callwall.egress.bodies import Body
from callwall.egress.channels import TLS_GREETING, Channel, TlsChannel, read_greeting, stop
from callwall.egress.forwarding import ESTABLISHED, Forwarder
from callwall.egress.messages import (
    Headers,
    ProxyRequest,
    Refusal,
    Unanswered,
    authority_of,
    bad_request,
    read_request,
    without,
)
from callwall.egress.origins import CONNECT_SECONDS, Origin, Origins, unresolved
from callwall.egress.placeholders import Placeholders, filled
from callwall.egress.reviews import OpenConnections, Watched
from callwall.enforcement.client import Client, Outcome, RequestRule, Wait
from callwall.engine.call import Call
from callwall.guards.finding import CREDENTIAL_GUARD, Finding
from callwall.policy.model import Requests
from callwall.readers.hosts import Destination, read_destination
from callwall.readers.http_requests import RequestPattern, methods_of, paths_of
from callwall.web.credentials import is_loopback

if TYPE_CHECKING:
    from callwall.egress.authority import Authority

HOLD_SECONDS = 60
# These would have a server act on another path or host than the one that was judged.
_REROUTING = (b"x-original-url", b"x-rewrite-url", b"x-forwarded-host", b"x-host", b"forwarded", b"x-forwarded-prefix")


class Outfit(NamedTuple):
    """What the proxy has for one caller."""

    authority: "Authority | None" = None  # without it, no TLS is opened
    placeholders: Placeholders = Placeholders()


class Caller(NamedTuple):
    firewall: Client
    outfit: Callable[[], Awaitable[Outfit]]  # as of its latest decision


class Shared(NamedTuple):
    origins: Origins
    connections: OpenConnections
    warn: Callable[[str], None]


class Session:
    def __init__(self, client: Channel, caller: Caller, call: Call, shared: Shared) -> None:
        """`call` is that of the first request, and says who the caller is."""
        self.client, self.method = client, b""  # of the request that is to be answered
        (self._firewall, self._outfit), self._call, self._shared = caller, call, shared
        self._origin: Origin | None = None
        self._opened_tls = False  # TLS that is meant for the destination, not for the proxy itself

    async def serve(self, request: ProxyRequest) -> bool:
        """Whether the connection can be closed at once, since the client has nothing more to send."""
        destination = read_destination(self._call.destination or "")
        self._authority, self._placeholders = await self._outfit()
        try:
            if destination and not request.is_tunnel:
                forwarder = await self._forward(request, destination, self._call.destination or "")
                return forwarder.sent and self.client.is_quiet
            if destination and (authority := await self._authority_for(destination)):
                await self._serve_opened(destination, authority)
                return False
            await self._tunnel(destination)
            return True
        finally:
            self._drop_origin()

    async def _authority_for(self, destination: Destination) -> "Authority | None":
        rules = await self._firewall.request_rules()
        if not (self._placeholders.bound_to(destination) or _concerning(rules, destination)):
            return None
        if self._authority and self._authority.vouches_for(destination):
            return self._authority
        self._shared.warn(f"the rules on requests to `{destination}` are newer than this run: start it again")
        return None

    async def _tunnel(self, destination: Destination | None) -> None:
        async with self._shared.connections.watching(self._firewall, self._call) as watched:
            outcome = await self._judge(watched)
            if not destination or destination.port is None:
                raise bad_request("the destination cannot be read")  # let through by shadow mode alone
            self._origin = await self._shared.origins.open(destination, outcome.addresses, "")
            rules = await self._firewall.request_rules()
            upward = self._tunnelled(destination, rules) if rules else None
            await Forwarder(self.client, self._origin.channel).tunnel(upward)

    async def _tunnelled(self, destination: Destination, rules: Sequence[RequestRule]) -> AsyncIterator[bytes]:
        """A tunnel to an address or another name, whose TLS asks for a host with rules, is judged as that host too."""
        if await self.client.peek() == TLS_GREETING:
            greeting, name = await read_greeting(self.client)
            named = read_destination(f"{name}:{destination.port}") if name else None
            if named and named != destination and _concerning(rules, named):
                call = replace(self._call, destination=str(named), addresses=())
                if not (outcome := await self._firewall.decide_async(call)).decision.goes_ahead:
                    self._shared.warn(str(_refusal(call, outcome)))
                    raise ConnectionAbortedError
            yield greeting
        while data := await self.client.read():
            yield data

    async def _serve_opened(self, destination: Destination, authority: "Authority") -> None:
        await self.client.write(ESTABLISHED)
        async with asyncio.timeout(forwarding.IDLE_SECONDS):
            tls = await self.client.peek() == TLS_GREETING  # some clients tunnel plain HTTP too
        if tls:
            await self._open_tls(destination, authority)
        scheme, own = "https://" if tls else "http://", authority_of(destination, tls)
        while True:
            request = await self._next_request()
            hosts = (host.decode("latin-1") for host in request.all(b"host"))
            if any(host != own and read_destination(scheme + host) != destination for host in hosts):
                raise Refusal(421, "misdirected", f"the request's `Host` is not `{destination}`, to which it connected")
            url = scheme + own + request.path.decode(errors="replace")
            was_idle = self._origin is not None and self._origin.channel.is_quiet
            try:
                if not (await self._forward(request, destination, url)).client_reusable:
                    return
            except Unanswered:
                if was_idle:
                    return  # the client knows best whether to repeat what crossed a server's closing
                raise

    async def _open_tls(self, destination: Destination, authority: "Authority") -> None:
        channel = TlsChannel(self.client, authority.context_for(destination))
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await channel.shake_hands()
        except ssl.SSLError as error:
            why = "it must trust the CA in SSL_CERT_FILE, and ask for that very host"
            self._shared.warn(f"a program gave up TLS with the proxy for `{destination}` ({error.reason}): {why}")
            raise
        self.client, self._opened_tls = channel, True

    async def _next_request(self) -> ProxyRequest:
        self.method = b""
        async with asyncio.timeout(forwarding.IDLE_SECONDS):
            return await read_request(self.client, inside=True)

    async def _rules_for(self, destination: Destination) -> list[RequestRule]:
        return _concerning(await self._firewall.request_rules(), destination, by_address=True)

    async def _forward(self, request: ProxyRequest, destination: Destination, url: str) -> Forwarder:
        self.method = request.method
        tls, body = self._opened_tls, Body(self.client, request)
        rules = await self._rules_for(destination)
        call = replace(self._call, destination=url, addresses=self._origin.addresses if self._origin else ())
        call.method = "|".join(await body.methods()) if rules else request.method.decode()
        if any(rule.holds and _may_match(rule, call) for rule in rules):
            call.context = {"request": {"method": call.method, "url": url, **await body.shown()}}
        if self._placeholders.names:
            call.findings = self._placeholders.strays(request, destination, safe=tls or is_loopback(destination.host))
        async with self._shared.connections.watching(self._firewall, call) as watched:
            outcome = await self._judge(watched)
            self._placeholders = (await self._outfit()).placeholders
            # The decision may have brought a newer policy than the request was read for.
            if not rules and (rules := await self._rules_for(destination)) and await body.methods() != [call.method]:
                raise _policy_changed()
            if self._origin and not self._origin.channel.is_quiet:
                self._drop_origin()  # it has closed meanwhile, or sent what nobody asked for
            scheme = "https" if tls else "" if request.is_websocket else "http"
            origin = self._origin = self._origin or await self._shared.origins.open(
                destination, outcome.addresses, scheme
            )
            headers = request.passed_on()
            if rules:
                headers = without(headers, (*_REROUTING, *[b"expect"] * body.continued))
            target, headers = self._with_credentials(request, headers, destination, origin)
            host = authority_of(destination, tls).encode()
            if origin.forwarder is not None:
                target, headers = b"http://" + host + target, headers + origin.forwarder
            scrubber = self._placeholders.scrubber if self._placeholders.bound_to(destination) else None
            inspect = partial(self._inspect_body, call, destination) if self._placeholders.names else None
            forwarder = Forwarder(self.client, origin.channel, scrubber)
            await forwarder.exchange(request, request.head_for(host, target, headers), body.pieces(inspect))
        if not forwarder.origin_reusable:
            self._drop_origin()
        return forwarder

    def _with_credentials(
        self, request: ProxyRequest, headers: Headers, destination: Destination, origin: Origin
    ) -> tuple[bytes, Headers]:
        placeholders, target = self._placeholders, request.path
        if not (credentials := placeholders.bound_to(destination)):
            return target, headers
        on_loopback = origin.forwarder is None and all(map(is_loopback, (destination.host, *origin.addresses)))
        if isinstance(origin.channel, TlsChannel) or on_loopback:
            target, headers = filled(credentials, request.method, target, without(headers, _REROUTING))
        for left in placeholders.found_in_head(target, headers):
            if placeholders.is_news(left, destination, "left"):
                self._shared.warn(
                    f"the placeholder of {placeholders.named({left})} went to `{destination}` as it is, since it is not"
                    " the whole of a header for keys, or of such a parameter in a GET. To name the field, write"
                    " FIELD@HOST for its host"
                )
        return target, placeholders.scrubber.asking(request, headers)

    async def _inspect_body(self, call: Call, destination: Destination, data: bytes) -> None:
        """The request goes on: a model's API is sent whatever its agent has seen, and a placeholder is no secret."""
        placeholders = self._placeholders
        for found in placeholders.found_in(data):
            if not placeholders.is_news(found, destination, "body"):
                continue
            said = f"the placeholder of {placeholders.named({found})} was sent in a body to `{destination}`"
            if any(each.placeholder == found for each in placeholders.bound_to(destination)):
                self._shared.warn(f"{said}. It went as it is: a body never gets the real value")
            else:
                alert = Finding("audit", f"{said}, a host that it is not for", guard=CREDENTIAL_GUARD, severity="high")
                await self._firewall.decide_async(replace(call, findings=(alert,), can_ask=True))
                self._shared.warn(alert.reason)

    async def _judge(self, watched: Watched) -> Outcome:
        call = watched.call
        if call.context:
            outcome = await self._judge_and_wait(watched)
        elif (outcome := await self._firewall.decide_async(call)).decision.held or outcome.decision.reviewed:
            raise _policy_changed()
        if not outcome.decision.goes_ahead:
            if outcome.decision.cause == "unresolved":
                raise unresolved(read_destination(call.destination or ""))
            raise _refusal(call, outcome)
        call.addresses, call.findings = outcome.addresses, ()
        return outcome

    async def _judge_and_wait(self, watched: Watched) -> Outcome:
        stirred = asyncio.create_task(self.client.peek())

        async def tick(outcome: Outcome | None) -> bool:
            """An approval is not used up for a client that has left."""
            if outcome and not watched.held:
                watched.held = True
                self._shared.warn(f"{_subject(watched.call)} is held: callwall approvals show {outcome.approval_id}")
            return not (stirred.done() and (stirred.exception() or not stirred.result()))

        try:
            outcome = await self._firewall.decide_and_wait_async(lambda: watched.call, Wait(None, HOLD_SECONDS, tick))
        finally:
            await stop(stirred)
        watched.held |= outcome.decision.reviewed
        return outcome

    def _drop_origin(self) -> None:
        if self._origin:
            self._origin.channel.close()
            self._origin = None


def _policy_changed() -> Refusal:
    return Refusal(503, "firewall_unavailable", "the policy has just changed: send the request again")


def _subject(call: Call) -> str:
    destination = read_destination(call.destination or "") or "this destination"
    return f"the {call.method} request to `{destination}`" if call.method else f"the connection to `{destination}`"


def _refusal(call: Call, outcome: Outcome) -> Refusal:
    code, fate, details = "firewall_blocked", "is denied", {"event_id": outcome.event_id}
    if outcome.decision.held and outcome.approval_id:
        code, fate = "firewall_approval_pending", f"can be repeated once {outcome.approval_id} is approved"
        details["approval_id"] = outcome.approval_id
    return Refusal(403, code, f"{_subject(call)} {fate}: {outcome.decision.reason}", **details)


@lru_cache(maxsize=32768)
def _pattern(request: Requests) -> RequestPattern:
    return RequestPattern(request.host, request.method, request.path)


def _concerning(
    rules: Sequence[RequestRule], destination: Destination, *, by_address: bool = False
) -> list[RequestRule]:
    """`by_address` adds those that may turn out to, once the name is resolved."""
    if not rules:
        return []
    patterns = ((rule, _pattern(rule.request)) for rule in rules)
    return [rule for rule, each in patterns if each.host_fact(destination) or (by_address and each.names_addresses)]


def _may_match(rule: RequestRule, call: Call) -> bool:
    url = call.destination or ""
    return _pattern(rule.request).request_fact(methods_of(call.method, url), paths_of(url)) is not False

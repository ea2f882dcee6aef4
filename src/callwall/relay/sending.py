"""Sends to the provider on behalf of one client's request: its rounds, a probe, and the later pages of a list."""

from urllib import parse

from aiohttp import ClientError, ClientResponse, SocketTimeoutError

from callwall.enforcement.client.keys import KeyClient
from callwall.relay.headers import outbound
from callwall.relay.providers import Provider, Providers
from callwall.relay.routes import Route
from callwall.relay.spend.bill import Bill
from callwall.relay.writer import ResponseWriter
from callwall.web.asgi import ClientLeft, Request


class Sender:
    provider: Provider

    def __init__(
        self, request: Request, route: Route, firewall: KeyClient, providers: Providers, writer: ResponseWriter
    ) -> None:
        self.request, self.route, self.firewall, self.writer = request, route, firewall, writer
        self._providers = providers
        self.dispatched = False  # the provider has had the client's own request

    async def find_provider(self) -> None:
        self.provider = await self._providers.find(self.firewall, self.route.upstream)

    def new_bill(self) -> Bill:
        return Bill(self.firewall, self.route, self.provider, self._providers.habits)

    async def send(self, bill: Bill, body: bytes, cursor: dict[str, str] | None = None) -> ClientResponse:
        headers, query, identity = outbound(self.request, self.route, self.provider)
        if cursor:
            query = parse.urlencode(dict(parse.parse_qsl(query)) | cursor, quote_via=parse.quote)
        method, url = self.request.scope["method"], self.provider.url(self.route.path, query)
        if bill.is_probe:  # or its reply would be given for the client's request
            headers = [header for header in headers if header[0] != "idempotency-key"]
        if identity:
            headers += await identity.headers(method, url, body)
        if self.writer.abandoned:
            raise ClientLeft  # this task is about to be cancelled, which would cost its whole reservation
        self.dispatched |= not bill.is_probe
        bill.running = True
        session = self._providers.session(self.provider)
        try:
            response = await session.request(method, url, data=body or None, headers=headers, allow_redirects=False)
        except ClientError as error:
            # A provider that fell silent may be at work; one that was not reached, or hung up, is not.
            bill.running = isinstance(error, SocketTimeoutError)
            raise
        bill.running, bill.served = response.status < 300, response.headers.get("x-ms-served-model", "")
        return response

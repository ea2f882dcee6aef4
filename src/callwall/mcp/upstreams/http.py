"""Servers reached over Streamable HTTP, with the credentials that the gateway keeps and never the client's."""

import re
import time
from collections.abc import Callable

import aiohttp
from yarl import URL

from callwall.mcp.protocol.framing import MAX_MESSAGE_BYTES, TOO_LARGE
from callwall.mcp.protocol.headers import SESSION
from callwall.mcp.protocol.messages import Message, ProtocolError, read_server_messages
from callwall.mcp.upstreams.credentials import Presented, Renewable
from callwall.mcp.upstreams.exchange import Exchange, Sink, Unreachable
from callwall.shared_state.mcp_servers import ServerConnection
from callwall.web.client import why_unreached
from callwall.web.reach import why_not_public
from callwall.web.sse import EventTooLarge, Framer, SseEvent

_RETRY = re.compile(rb"(?m)^retry: ?([0-9]{1,9})\r?$")
_BOTH_TYPES = "application/json, text/event-stream"


class HttpUpstream:
    """`client` must be `public_only` if the connection is."""

    def __init__(self, connection: ServerConnection, client: aiohttp.ClientSession, presented: Presented) -> None:
        self._client = client
        self._endpoint = URL(connection.endpoint or "")
        # An address needs no resolver, so it is checked here, as the client will read it.
        urls = [str(URL(url).origin()) for url in connection.urls] if connection.public_only else []
        self._barred = next(filter(None, map(why_not_public, urls)), None)
        self._presented = presented
        self._token = presented if isinstance(presented, Renewable) else None

    async def exchange(self, exchange: Exchange, sink: Sink, hold: Callable[[int], None]) -> None:
        """`hold` is told how many bytes of the reply are in memory."""
        if self._barred:
            raise Unreachable(f"the endpoint is not public ({self._barred})")
        try:
            async with await self._authorised_request(exchange) as response:
                await _relay(response, exchange, sink, hold)
        except aiohttp.ClientConnectorError as error:
            raise Unreachable(f"cannot connect to the server: {why_unreached(error)}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"the connection to the server broke ({type(error).__name__})") from None
        except EventTooLarge:
            raise Unreachable(f"the server's answer was dropped: {TOO_LARGE}") from None

    async def _authorised_request(self, exchange: Exchange) -> aiohttp.ClientResponse:
        headers = {"accept": _BOTH_TYPES} | exchange.headers
        if exchange.session:
            headers[SESSION] = exchange.session
        body = exchange.message and exchange.message.as_judged()
        if body:
            headers["content-type"] = "application/json"
        presented, token = self._presented, self._token
        for _ in range(2):
            if token and time.monotonic() >= token.expires_at:
                await token.renew()
            headers.update(sent := presented.headers)
            response = await self._client.request(
                exchange.verb, self._endpoint, data=body, headers=headers, allow_redirects=False
            )
            if response.status not in (401, 403):
                return response
            response.release()
            if response.status == 403 or not token:
                break
            token.note_refused(sent)
        raise presented.refusal(response)


async def _relay(response: aiohttp.ClientResponse, exchange: Exchange, sink: Sink, hold: Callable[[int], None]) -> None:
    status, session = response.status, response.headers.get(SESSION)
    if 300 <= status < 400:
        raise Unreachable(f"the server redirects (HTTP {status}): register the address that it redirects to")
    if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        await sink.begin(status, session, streamed=True)
        framer, size = Framer(), 0
        async for chunk in response.content.iter_any():
            hold(size := size + len(chunk))
            for event in framer.feed(chunk):
                await _relay_event(event, sink)
                hold(size := size - len(event.raw))
        return
    messages = _messages_in(await _read_body(response, hold))
    asked = exchange.message
    if not messages and status >= 400:
        messages = [exchange.refusal(f"the server answered HTTP {status}")]
    elif not messages and status != 202 and asked and asked.is_request:
        raise Unreachable("the server's answer is no MCP message")
    await sink.begin(status, session)
    for message in messages:
        await sink.deliver(message)


async def _relay_event(event: SseEvent, sink: Sink) -> None:
    event_id = None if event.id is None else event.id.decode("latin-1")
    messages = _messages_in(event.data or b"")
    retry = None if messages else _RETRY.search(event.raw)
    for message in messages[:-1]:
        await sink.deliver(message)
    await sink.deliver(messages[-1] if messages else None, event_id, int(retry[1]) if retry else None)


def _messages_in(text: bytes) -> list[Message]:
    """A web framework's own error page may be JSON too."""
    try:
        messages = read_server_messages(text) if text else []
    except ProtocolError:
        return []
    return [message for message in messages if "jsonrpc" in message.fields]


async def _read_body(response: aiohttp.ClientResponse, hold: Callable[[int], None] | None = None) -> bytes:
    chunks, size = [], 0
    while chunk := await response.content.readany():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
            raise Unreachable(f"the server's answer was dropped: {TOO_LARGE}")
        if hold:
            hold(size)
    return b"".join(chunks)

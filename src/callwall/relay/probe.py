"""Finds out which model is behind a name, by a request that costs next to nothing.

Until then the name is reserved as the dearest model, which a cap may have no room for.
"""

import asyncio
from contextlib import suppress

from aiohttp import ClientError, ClientResponse
from msgspec.structs import replace

from callwall.engine.call import Call
from callwall.readers.json_text import write_json
from callwall.relay.apis.chat import Chat
from callwall.relay.apis.gemini import Gemini
from callwall.relay.apis.responses import Responses
from callwall.relay.dialect import Dialect
from callwall.relay.fields import Json, Uninspectable
from callwall.relay.judging import Judge
from callwall.relay.reply import CutOff, Reply
from callwall.relay.sending import Sender
from callwall.relay.spend.bill import FIRST_REPLY_SECONDS
from callwall.relay.streams.forms import open_reply

_TOKENS = 16  # the least that every API takes
_KEPT = ("model", "anthropic_version")


async def probe(sender: Sender, caller: Call, request: Json, needed: int) -> None:
    """Only if the caps have no room for `needed`. It is reserved and logged like any request, on its own bill."""
    firewall, dialect, bill = sender.firewall, sender.route.dialect, sender.new_bill()
    bill.is_probe = True
    for short in _short_requests(dialect, {key: request[key] for key in _KEPT if key in request}):
        quote = await bill.quote(short, body := write_json(short), ())
        whole, small = await firewall.plan_async([replace(caller, cost=cost) for cost in (needed, quote.most)])
        if whole.cause != "cap" or not small.goes_ahead:
            return
        if not (reservation := await Judge(firewall, caller, ()).reserve(body, quote, None)).decision.goes_ahead:
            return
        bill.open(reservation, None)
        reply, status = None, 0
        try:
            with suppress(ClientError, TimeoutError, Uninspectable, CutOff):
                async with asyncio.timeout(FIRST_REPLY_SECONDS), await sender.send(bill, body) as response:
                    if (status := response.status) < 300:
                        reply = await _read(dialect, response)
        finally:
            committed = bill.settle(reply)
        if committed:
            await committed
        if status != 400:
            return


def _short_requests(dialect: Dialect, kept: Json) -> list[Json]:
    """A later one is for a model that refuses the one before."""
    if isinstance(dialect, Gemini):
        contents = [{"role": "user", "parts": [{"text": "Hi"}]}]
        return [kept | {"contents": contents, "generationConfig": {"maxOutputTokens": _TOKENS}}]
    if isinstance(dialect, Responses):
        return [kept | {"input": "Hi", "store": False, "max_output_tokens": _TOKENS}]
    limits = ("max_tokens", "max_completion_tokens") if isinstance(dialect, Chat) else ("max_tokens",)
    return [kept | {"messages": [{"role": "user", "content": "Hi"}], limit: _TOKENS} for limit in limits]


async def _read(dialect: Dialect, response: ClientResponse) -> Reply:
    reply = None
    async for chunk in response.content.iter_any():
        if reply or not chunk.isspace():
            (reply := reply or open_reply(dialect, chunk)).feed(chunk)
            reply.advance()
    if reply is None:
        raise Uninspectable("it is empty")
    reply.close()
    while reply.advance():
        pass
    return reply

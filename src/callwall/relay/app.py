"""The relay as an ASGI handler."""

from collections.abc import Collection

from callwall.enforcement.client.keys import AgentKeys
from callwall.relay.errors import problem_of
from callwall.relay.headers import agent_key
from callwall.relay.providers import Providers
from callwall.relay.request import RelayedRequest
from callwall.relay.routes import find_route
from callwall.relay.writer import ResponseWriter
from callwall.web.agents import agent_client
from callwall.web.asgi import ClientLeft, Receive, Request, Scope, Send
from callwall.web.watching import run_until

_UNWATCHED_SECONDS = 0.02  # so that the watching task is started while the model thinks


class Relay:
    def __init__(self, agent_keys: AgentKeys, upstreams: dict[str, str], share_keys_with: Collection[str]) -> None:
        self._agent_keys = agent_keys
        self._providers = Providers(upstreams, share_keys_with)

    async def close(self) -> None:
        await self._providers.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        route = find_route(request)
        writer = ResponseWriter(request, send, route.dialect)
        exchange = None
        try:
            firewall = await agent_client(self._agent_keys, agent_key(request))
            exchange = RelayedRequest(request, route, firewall, self._providers, writer)
            await exchange.read_request()
            if not await run_until(exchange.until_abandoned, exchange.run(), _UNWATCHED_SECONDS):
                raise ClientLeft
        except ClientLeft:
            raise
        except Exception as error:
            problem = problem_of(error, in_reply=exchange is not None and exchange.dispatched)
            if exchange:
                await exchange.log_refusal(problem)
            await writer.fail(problem)

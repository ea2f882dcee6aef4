"""A session of the combined endpoint: its links to the servers, kept in the store so that any worker can serve it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from callwall.ids import HOUR, new_id, now
from callwall.mcp.catalog import Ask
from callwall.mcp.gateway.context import RequestContext
from callwall.mcp.gateway.tasks import own_tasks_only, shows_tasks
from callwall.mcp.protocol.filter import CallMessage
from callwall.mcp.protocol.messages import CANCELLED, INVALID_REQUEST, Message, ProtocolError, as_id, own_request
from callwall.mcp.protocol.tasks import renamed_tasks
from callwall.mcp.upstreams.client_session import Bond, ClientSession
from callwall.mcp.upstreams.exchange import NotConnected, Rejected, Unreachable
from callwall.readers.json_text import read_json, write_json
from callwall.shared_state.mcp_servers import Registration

SESSION_SECONDS = 7 * 24 * 60 * 60
TIMEOUT_SECONDS = 15  # with one server, while the others have answered
_AVOID_SECONDS = 30
_CONNECT_SECONDS = 120
_STATELESS_BOND_SECONDS = 600
_RENEW_MICROSECONDS = HOUR
_HEAD = ""
_Result = TypeVar("_Result")


class Member:
    """One server in one session. It connects on first use, and again when the server has forgotten the session."""

    def __init__(self, session: "CombinedSession", server: Registration, bond: Bond | None) -> None:
        self._session = session
        self._context = context = session.context
        self.name = server.name
        self.revision = server.revision
        self.interceptor = context.interceptor(server)
        self.upstream = context.pool.upstream(server)
        self.link = ClientSession(self.upstream, context.firewall.key_id, bond, not context.session) if bond else None

    async def connected(self) -> ClientSession:
        if self.link is None:
            # A server that is slow to start goes on starting, and is there for the next request.
            self.link = await asyncio.shield(
                self._context.pool.once((self._session.address, self.revision), self._connect)
            )
        return self.link

    async def offers(self, capability: str) -> bool:
        return capability in (await self.connected()).bond.capabilities

    async def ask(
        self, message: Message, headers: dict[str, str] | None = None, call: CallMessage | None = None
    ) -> Message:
        for _ in range(2):
            with suppress(Rejected):  # the request has not run
                response = await (await self.connected()).ask(message, self.pass_news, headers)
                if call is None and shows_tasks(response):
                    response = await own_tasks_only(self.interceptor, response) or response
                return await self.interceptor.to_client(response, call) if message.method != "tools/list" else response
            self.link = None
        raise Unreachable("the server keeps losing its session")

    def asker(self, like: Message) -> Ask:
        return lambda method, params: self.ask(own_request(method, params, like))

    async def pass_news(self, message: Message | None) -> None:
        """The id of a server's own request takes the server's name, so that the answer finds its way back."""
        if message is not None and shows_tasks(message):
            message = await own_tasks_only(self.interceptor, message)
        if message is not None:
            if message.is_request:
                message = message.changed(id=self._public_id(message.id))
            elif message.method == CANCELLED:
                message = message.with_params(requestId=self._public_id(message.params.get("requestId")))
            message = renamed_tasks(await self.interceptor.to_client(message), self.public_task)
        await self._context.responder.deliver(message)

    def public_task(self, task: str) -> str:
        return f"{self.name}.{task}"

    def own_task(self, task: str) -> str:
        return task.removeprefix(f"{self.name}.")

    def _public_id(self, request_id: Any) -> str:
        return f"{self.name}:{write_json(request_id).decode()}"

    async def _connect(self) -> ClientSession:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                link = await ClientSession.connect(self.upstream, self._context.firewall.key_id, self._session.hello)
        except NotConnected:
            raise
        except (ProtocolError, TimeoutError) as error:
            cause = str(error) or "the server did not answer the handshake"
            self.upstream.report(cause)
            raise Unreachable(f"`{self.name}` is down: {cause}") from None
        self.upstream.avoid_until = 0
        seconds = _STATELESS_BOND_SECONDS if link.bond.stateless else SESSION_SECONDS
        await self._context.pool.queue.post(self._session.address, link.bond, seconds, self.revision)
        return link


class CombinedSession:
    """A key's stateless requests share one, which has no `hello` and no id."""

    def __init__(self, context: RequestContext, servers: dict[str, Registration]) -> None:
        self.context = context
        self.servers = servers
        self.hello: dict[str, Any] | None = None
        self._bonds: dict[str, Any] = {}
        self._members: dict[str, Member] = {}

    @property
    def address(self) -> str:
        return self.context.address("mcp-session")

    async def create(self, hello: dict[str, Any]) -> str:
        self.context.session, self.hello = new_id("mcp"), hello
        self._bonds, self._members = {}, {}
        await self._save_head()
        return self.context.session

    async def load(self) -> None:
        """Raises Rejected if the request names a session that is not this key's."""
        queue = self.context.pool.queue
        self._bonds, self._members = await queue.read(self.address), {}
        if self.context.session is None:
            return
        if _HEAD not in self._bonds:
            raise Rejected(404, INVALID_REQUEST, "the session has ended")
        self.hello = self._bonds[_HEAD]["hello"]
        if now() > self._bonds[_HEAD]["at"] + _RENEW_MICROSECONDS:
            await self._save_head()
            await queue.extend(self.address, SESSION_SECONDS)

    async def end(self) -> None:
        await self.context.pool.queue.discard(self.address)
        await asyncio.gather(*(member.link.close() for member in self.members() if member.link))

    def member(self, name: str) -> Member | None:
        if name not in self._members and (server := self.servers.get(name)):
            saved = self._bonds.get(server.revision)
            self._members[name] = Member(self, server, saved and msgspec.convert(saved, Bond))
        return self._members.get(name)

    def members(self) -> list[Member]:
        return [member for name in self.servers if (member := self.member(name))]

    def addressee(self, response: Message) -> tuple[Member, Message] | None:
        """The server whose request a client's response answers, and that response with the server's own id."""
        name, _, own_id = str(response.id).partition(":")
        try:
            member, request_id = self.member(name), as_id(read_json(own_id))
        except ValueError:
            return None
        return (member, renamed_tasks(response, member.own_task).changed(id=request_id)) if member else None

    async def _save_head(self) -> None:
        await self.context.pool.queue.post(self.address, {"hello": self.hello, "at": now()}, SESSION_SECONDS, _HEAD)


async def from_each(
    members: Iterable[Member], work: Callable[[Member], Awaitable[_Result]]
) -> list[tuple[Member, _Result]]:
    """Asks all at once. One that fails or keeps the others waiting is left out."""

    async def attempt(member: Member) -> list[tuple[Member, _Result]]:
        if time.monotonic() < member.upstream.avoid_until:
            return []
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return [(member, await work(member))]
        except TimeoutError:
            member.upstream.avoid_until = time.monotonic() + _AVOID_SECONDS
            member.upstream.report(f"the server did not answer in {TIMEOUT_SECONDS} s")
        except ProtocolError:
            pass
        return []

    return [pair for pairs in await asyncio.gather(*map(attempt, members)) for pair in pairs]

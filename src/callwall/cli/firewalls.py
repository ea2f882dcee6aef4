"""The client of a command that runs for long, kept equal to its policy file."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import closing, contextmanager

from callwall.cli.reporting import warn
from callwall.enforcement.client.choice import local_client
from callwall.enforcement.client.embedded import EmbeddedClient
from callwall.enforcement.client.policy_files import PolicyFile
from callwall.enforcement.client.remote import RemoteClient
from callwall.enforcement.client.sandboxed import SandboxedClient, own_policy
from callwall.engine.policy import Policy
from callwall.errors import UserError
from callwall.inside import in_sandbox
from callwall.web.background import Background


@contextmanager
def opened_firewall(
    policy: str | None, server: str | None, key: str | None, agent: str | None
) -> Iterator[tuple[EmbeddedClient | RemoteClient, Callable[[Awaitable[int]], Coroutine[None, None, int]]]]:
    """The client, and what keeps it equal to its policy file while some work runs."""
    if policy and server:
        raise UserError("give either --policy FILE or --server URL")
    file = PolicyFile(policy or "")
    firewall: EmbeddedClient | RemoteClient
    if in_sandbox():
        firewall = SandboxedClient(own_policy(policy) if policy else None, agent)
    elif server:
        firewall = RemoteClient(server, key or "")
    else:
        firewall = local_client(Policy(file.load()) if policy else None, agent)

    async def following(work: Awaitable[int]) -> int:
        background = Background()
        if policy and isinstance(firewall, EmbeddedClient):
            background.spawn(file.follow(firewall.use, warn))
        try:
            return await work
        finally:
            await background.cancel()

    with closing(firewall):
        yield firewall, following

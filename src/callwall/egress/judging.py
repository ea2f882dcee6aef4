"""Judging a connection: the name first, then one look-up, then every address. It is logged as one event."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence

from callwall.enforcement.client import Client, Outcome
from callwall.enforcement.floors import Floor
from callwall.enforcement.local import LocalClient
from callwall.engine.call import Call
from callwall.engine.decision import Decision
from callwall.readers.hosts import read_destination

Resolver = Callable[[str], Awaitable[Sequence[str]]]

MAX_ADDRESSES = 32
RESOLVE_SECONDS = 10
UNRESOLVED = "the destination's name does not resolve, so its addresses cannot be judged"


async def system_resolver(name: str) -> list[str]:
    answers = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [str(answer[4][0]) for answer in answers]


async def judge_destination(
    firewall: Client, call: Call, resolve: Resolver = system_resolver, *, floor: Floor | None = None
) -> tuple[Outcome, tuple[str, ...]]:
    """The outcome, and the only addresses that the caller may connect to: none unless it goes ahead."""
    if not isinstance(firewall, LocalClient):
        outcome = await firewall.judge_async(call, floor=floor)  # the server does all of this
        return outcome, outcome.addresses if outcome.decision.goes_ahead else ()
    addresses: tuple[str, ...] = ()
    call.addresses = addresses
    destination = read_destination(call.destination or "")
    if destination and destination.address is not None:
        addresses = (destination.host,)
    elif destination and not (floor and floor.verdict == "deny"):
        # A look-up carries data out by itself, so a name that is denied is never resolved.
        by_name = await _foreseen(firewall, call)
        if by_name.goes_ahead:
            call.addresses = addresses = await _resolved(destination.host, resolve)
        if not addresses:
            floor = Floor("deny", UNRESOLVED, shadowed=True) if by_name.goes_ahead else Floor("deny", by_name.reason)
    outcome = await firewall.judge_async(call, floor=floor)
    return outcome, addresses if outcome.decision.goes_ahead else ()


async def _foreseen(firewall: LocalClient, call: Call) -> Decision:
    """What the call would get, with nothing logged or counted."""
    policy = await firewall.current_policy()
    admitted, _, floors = firewall.caller.admit(call, 0)
    if floors or policy.keeps_history:
        return (await firewall.plan_async([call]))[0]
    admitted.at = None
    return policy.decide(admitted)


async def _resolved(name: str, resolve: Resolver) -> tuple[str, ...]:
    try:
        async with asyncio.timeout(RESOLVE_SECONDS):
            return tuple(dict.fromkeys(await resolve(name)))[:MAX_ADDRESSES]
    except (OSError, UnicodeError):
        return ()
